"""`run MODE PROGRAM…` runs a program confined. `may-write MODE PATH` asks about one path.

Both take the current folder for the child's, and exit with `REFUSED` and the cause on stderr.
"""

import os
import signal
import sys

from pi_subagents.supervisor.sandbox import paths

REFUSED = 126


def main(verb: str, mode: str, *words: str) -> None:
    policy = paths.policy(mode, os.getcwd(), os.environ)
    if verb == "may-write":
        # Before 1.11, Pi drops a leading @.
        if not policy.permits(words[0]) or not policy.permits(words[0].removeprefix("@")):
            raise PermissionError(f"{words[0]} is outside what you may change")
        return
    from pi_subagents.supervisor.sandbox import confine

    confine.confine(policy)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(words[0], words)


try:
    main(*sys.argv[1:])
except (OSError, RuntimeError, ValueError) as error:
    print(f"Sandbox ({sys.argv[2]}): {error}.", file=sys.stderr)
    sys.exit(REFUSED)
