"""`python -m pi_subagents.supervisor AGENT_DIR` makes sure that a supervisor runs.

It exits once one listens, or with the reason why none can. Clients start it on their own.
"""

import os
import sys

from pi_subagents.supervisor import daemon

# Each client brings its own environment, so ours need not hold a key, nor a child's marker.
_KEPT = ("PATH", "HOME", "USER", "TMPDIR", "LD_LIBRARY_PATH")
_CLEAN = "--clean"


def main() -> None:
    agent_dir = os.path.abspath(sys.argv[1])
    if _CLEAN not in sys.argv:
        kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
        daemon.detach_anew(daemon.SUPERVISOR, agent_dir, _CLEAN, env=kept)
    ready = daemon.settle(int(sys.argv[-1]))
    os.umask(0o077)

    from pi_subagents.supervisor.errors import Refusal
    from pi_subagents.supervisor.locations import Home
    from pi_subagents.supervisor.service.host import serve

    try:
        if not serve(Home(agent_dir), ready):
            ready()
    except Refusal as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
