"""The entry point. It may host the supervisor, so it restarts Python to ignore PYTHON* settings."""

import os
import sys

from pi_subagents.supervisor.daemon import PYTHON_OPTIONS

_HARMLESS = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")


def main() -> None:
    settings = [name for name in os.environ if name.startswith("PYTHON") and name not in _HARMLESS]
    is_customised = settings or sys.getfilesystemencoding() != "utf-8"
    if is_customised and not sys.flags.ignore_environment:
        # The variables stay in the environment, since children need them.
        again = [*PYTHON_OPTIONS, "-m", "pi_subagents.app.cli", *sys.argv[1:]]
        os.execv(sys.executable, [sys.executable, *again])

    from pi_subagents.app.cli.main import run

    run()


if __name__ == "__main__":
    main()
