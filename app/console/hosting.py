"""Runs the console with the supervisor inside it, so that the supervisor outlives the terminal.

The shell waits for a small launcher. A worker does the work: the console on the main thread, the
supervisor on another. When the console ends, for whatever reason, the launcher exits and the worker
leaves the terminal and serves on until its children have ended.

The worker is a new program, since on a Mac FSEvents and SQLite are not safe in a fork. So whatever
the launcher imports delays the console.
"""

import io
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from pi_subagents.supervisor.daemon import command, drop_standard_streams
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home

WORKER = command("pi_subagents.app.console.hosting")
_ENDINGS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


def run_console(home: Home) -> NoReturn:
    home.make_state()
    launcher, worker = socket.socketpair()
    worker.set_inheritable(True)
    for number in _ENDINGS:
        signal.signal(number, lambda *_: launcher.shutdown(socket.SHUT_WR))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The worker gets the terminal's own.
    argv = [*WORKER, str(home.agent_dir), str(worker.fileno())]
    try:
        # A signal waits until the worker has a handler for it.
        os.posix_spawn(argv[0], argv, os.environ, setsigmask=_ENDINGS)
    except OSError as error:
        raise Refusal(f"Cannot start the console with {argv[0]}: {error.strerror}.") from error
    worker.close()
    os._exit((launcher.recv(1) or b"\1")[0])


def work(agent_dir: str, descriptor: str) -> NoReturn:
    home, launcher = Home(agent_dir), socket.socket(fileno=int(descriptor))
    launcher.set_inheritable(False)
    for number in _ENDINGS:
        signal.signal(number, lambda *_: os._exit(1))  # Nothing is hosted yet.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDINGS)
    from pi_subagents.supervisor.client import Client

    client = Client(agent_dir=home.agent_dir, hosts=True)
    # Textual paints only what has changed, but at 60 a second a key may wait two frames for it.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    from pi_subagents.app.console.app import ConsoleApp
    from pi_subagents.supervisor.service.host import Host

    app, host = ConsoleApp(client), Host(home)
    for number in _ENDINGS:
        signal.signal(number, lambda *_: app.hang_up())
    guard_terminal(app.hang_up)

    def follow_launcher() -> None:
        with suppress(OSError):
            launcher.recv(1)
        app.hang_up()

    threading.Thread(target=follow_launcher, daemon=True).start()
    host.start()
    code = 1
    try:
        app.run()
        code = app.return_code or 0
    except BaseException:  # Whatever happened to the console, the children go on.
        with suppress(OSError):
            traceback.print_exc()
    for number in (signal.SIGCONT, signal.SIGTSTP, signal.SIGWINCH):
        signal.signal(number, signal.SIG_DFL)  # Textual's handlers would take the terminal back.
    signal.signal(signal.SIGTERM, lambda *_: host.leave(stop_children=True))
    os.setsid()
    os.chdir("/")
    drop_standard_streams()
    with suppress(OSError):
        launcher.send(bytes([code]))
    if host.leave():
        host.join()
    os._exit(0)


def guard_terminal(gone: Callable[[], None]) -> None:
    """Textual draws on stderr, and deadlocks if a write to it fails."""
    sys.__stderr__ = _Terminal(gone)  # type: ignore[misc]


class _Terminal(io.TextIOWrapper):
    def __init__(self, gone: Callable[[], None]) -> None:
        buffer = io.BufferedWriter(io.FileIO(2, "w", closefd=False), 1 << 16)
        super().__init__(buffer, encoding="utf-8", errors="replace")
        self._gone = gone

    def write(self, text: str) -> int:
        self._guarded(lambda: io.TextIOWrapper.write(self, text))
        return len(text)

    def flush(self) -> None:
        self._guarded(super().flush)

    def _guarded(self, act: Callable[[], object]) -> None:
        try:
            act()
        except OSError:
            drop_standard_streams()
            self._gone()


if __name__ == "__main__":
    work(*sys.argv[1:])
