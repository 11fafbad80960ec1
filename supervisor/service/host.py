"""Who runs the supervisor: a process of its own, or a thread of the console.

Whoever holds the lock is the supervisor, which settles every start-up race.
"""

import asyncio
import fcntl
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.service.server import Server
from pi_subagents.supervisor.timings import Timings

log = logging.getLogger(__name__)

LOG_BYTES = 1 << 20
OPEN_FILES = 10_240


def serve(home: Home, listening: Callable[[], None] = lambda: None, *, stay: bool = False) -> bool:
    """Be the headless supervisor. False if there already is one."""

    async def main() -> None:
        server = Server(home, Timings(), hosted=stay)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.shut_down)
        await server.run(listening)

    with _holding_lock(home, wait=False) as held:
        if held:
            asyncio.run(main())
        return held


class Host(threading.Thread):
    """Waits for the lock, and then runs the supervisor on a loop that no terminal can stall."""

    def __init__(self, home: Home, timings: Timings | None = None) -> None:
        super().__init__(name="supervisor", daemon=True)
        self._home, self._timings = home, timings or Timings()
        self._guard = threading.Lock()
        self._wanted = True
        self._running: tuple[asyncio.AbstractEventLoop, Server] | None = None

    def run(self) -> None:
        # If this fails, the console's client starts a headless one, which says what is wrong.
        with suppress(Refusal), _holding_lock(self._home, wait=True):
            asyncio.run(self._serve())

    async def _serve(self) -> None:
        with self._guard:
            if not self._wanted:
                return
            server = Server(self._home, self._timings, hosted=True)
            self._running = asyncio.get_running_loop(), server
        await server.run()

    def leave(self, *, stop_children: bool = False) -> bool:
        """Ask it to end. True if it is the supervisor, and so is worth joining."""
        with self._guard:
            self._wanted = False
        if self._running:
            loop, server = self._running
            with suppress(RuntimeError):  # Its loop has already closed.
                loop.call_soon_threadsafe(server.shut_down if stop_children else server.retire)
        return self._running is not None


@contextmanager
def _holding_lock(home: Home, *, wait: bool) -> Iterator[bool]:
    """Whether this process holds the lock, and with it writes the log."""
    home.make_state()
    try:
        with home.lock.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                yield False
                return
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            with suppress(ValueError, OSError):  # Four a child; macOS starts with 256.
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
            with _logging_to(home):
                yield True
    except OSError as error:
        raise Refusal(f"Cannot use {error.filename or home.state}: {error.strerror}.") from error


@contextmanager
def _logging_to(home: Home) -> Iterator[None]:
    handler = RotatingFileHandler(home.log, "a", LOG_BYTES, 1, "utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter(f"%(asctime)s {os.getpid()} %(levelname)s %(message)s"))
    logging.raiseExceptions = False  # A full disk must not write over the console.
    loggers = [logging.getLogger(name) for name in ("pi_subagents", "asyncio")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    except Exception:
        log.exception("The supervisor failed")
        raise
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
