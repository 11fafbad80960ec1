"""Starts and detaches our background processes, the supervisor and the runners."""

import os
import sys
from collections.abc import Callable

SUPERVISOR = "pi_subagents.supervisor"
RUNNER = "pi_subagents.supervisor.runner"
SANDBOX = "pi_subagents.supervisor.sandbox"
# The user's PYTHONPATH, folder and locale are for their own programs, and must not shape ours.
PYTHON_OPTIONS = ("-E", "-P", "-X", "utf8")


def command(module: str) -> tuple[str, ...]:
    return (sys.executable, *PYTHON_OPTIONS, "-m", module)


def start(module: str, *arguments: str, env: dict[str, str] | None = None) -> str | None:
    """Returns once the process is ready: None, or else the reason why it could not start."""
    import subprocess  # Only a command that has to start one pays for the import.

    try:
        done = subprocess.run(
            [*command(module), *arguments],
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        return str(error)
    if done.returncode == 0:
        return None
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line or f"It exited with status {done.returncode}."


def detach() -> Callable[[], None]:
    """Go on in a fork with a session of its own. Call the result when that is ready.

    Until then the original process stays, so that its starter reads any error on stderr.
    """
    waiting, telling = os.pipe()
    if os.fork():
        _exit_once_ready(waiting, telling)
    os.close(waiting)
    return settle(telling)


def detach_anew(module: str, *arguments: str, env: dict[str, str]) -> None:
    """As `detach`, but in a new program, which passes its last argument to `settle`.

    On a Mac, SQLite and Apple's frameworks are not safe in a fork. This never returns.
    """
    waiting, telling = os.pipe()
    os.set_inheritable(telling, True)
    os.posix_spawn(sys.executable, [*command(module), *arguments, str(telling)], env)
    _exit_once_ready(waiting, telling)


def _exit_once_ready(waiting: int, telling: int) -> None:
    os.close(telling)
    os._exit(0 if os.read(waiting, 1) else 1)


def settle(telling: int) -> Callable[[], None]:
    """Leave the starter's session and folder. The result tells it that this process is ready."""
    os.setsid()
    os.chdir("/")
    os.set_inheritable(telling, False)

    def ready() -> None:
        drop_standard_streams()
        try:
            os.write(telling, b".")
        except BrokenPipeError:
            return  # Ctrl+C reached the original process, and nobody waits any more.
        finally:
            os.close(telling)

    return ready


def drop_standard_streams() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(nowhere, fd)
    os.close(nowhere)
