"""`python -P -m pi_subagents.supervisor AGENT_DIR` makes sure that a supervisor runs.

It exits once one listens, or with the reason why none can. Clients start it on their own.
"""

import os
import sys

# Each launch brings its own environment, so ours need not hold a key, nor a child's marker.
_KEPT = ("PATH", "HOME", "USER", "LANG", "LC_", "TMPDIR", "PYTHON", "LD_LIBRARY_PATH", "__CF_")
_CLEAN = "--clean"


def main() -> None:
    if _CLEAN not in sys.argv:
        kept = {name: value for name, value in os.environ.items() if name.startswith(_KEPT)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:], _CLEAN], kept)
    os.chdir("/")
    listening, tell = os.pipe()
    if os.fork():
        os.close(tell)
        os._exit(0 if os.read(listening, 1) else 1)
    os.setsid()

    def detach() -> None:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(nowhere, fd)
        os.write(tell, b".")

    from pi_subagents.supervisor.errors import Refusal
    from pi_subagents.supervisor.locations import Home
    from pi_subagents.supervisor.service.host import serve

    try:
        if not serve(Home(sys.argv[1]), detach):
            detach()
    except Refusal as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
