"""The supervisor on its socket: greets clients and runners, and knows when to leave."""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.locations import VERSION, Home
from pi_subagents.supervisor.pi.profile import version_key
from pi_subagents.supervisor.protocol import MAX_REQUEST_BYTES, PROTOCOL, requests
from pi_subagents.supervisor.protocol.events import Bye
from pi_subagents.supervisor.protocol.replies import Welcome
from pi_subagents.supervisor.protocol.requests import Request
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.runner.remote import RemoteRunner
from pi_subagents.supervisor.service.connection import Connection
from pi_subagents.supervisor.service.supervisor import Supervisor
from pi_subagents.supervisor.timings import Timings

log = logging.getLogger(__name__)

MAX_SOCKET_PATH_BYTES = 100
MAX_WAITS = 4_096
_LOOK_SECONDS = 5
_RETIRING_LOOK_SECONDS = 0.05
_ONLY_WAIT = (requests.Wait, requests.HoldExit, requests.WaitForResult, requests.WaitForAll)


class Server:
    def __init__(self, home: Home, timings: Timings, *, hosted: bool) -> None:
        """The caller holds the home's lock."""
        self._home, self._timings, self._hosted = home, timings, hosted
        self._supervisor = Supervisor(home, timings)
        self._lock = _identity(home.lock)
        self._connections: set[Connection] = set()
        self._tasks = Tasks()
        self._requests_under_way = 0
        self._last_used = asyncio.get_running_loop().time()
        self._retiring = asyncio.Event()
        self._shutting_down = self._closed = False

    @property
    def _busy(self) -> bool:
        supervisor = self._supervisor
        unsaved = not supervisor.store.database.is_saved and not self._shutting_down
        return supervisor.launches.busy or self._requests_under_way > 0 or unsaved

    def _is_displaced(self) -> bool:
        """The state folder was deleted, so another supervisor may have taken a new lock."""
        return _identity(self._home.lock) != self._lock

    def retire(self) -> None:
        """Leave as soon as no launch needs it. Clients reconnect to whoever comes next."""
        self._hosted = False
        self._retiring.set()

    def shut_down(self) -> None:
        self._shutting_down = True
        self._supervisor.shut_down()
        self.retire()

    async def run(self, listening: Callable[[], None] = lambda: None) -> None:
        with _socket_path(self._home) as path:
            server = await asyncio.start_unix_server(self._accept, path, limit=MAX_REQUEST_BYTES)
            path.chmod(0o600)
            listening()
            await self._until_unneeded()
            self._closed = True
            server.close()
        await self._supervisor.pool.close()
        self._supervisor.close()
        for connection in self._connections:
            connection.send(Bye())
        closing = [asyncio.create_task(each.close_after_sending()) for each in self._connections]
        if closing:
            await asyncio.wait(closing, timeout=0.5)

    async def _until_unneeded(self) -> None:
        """It looks rather than listens, so that no change that it misses can keep it for ever."""
        clock = asyncio.get_running_loop().time
        seconds = min(_LOOK_SECONDS, self._timings.unused)
        while not self._retiring.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._retiring.wait(), seconds)
            if self._is_displaced():
                self.retire()
            elif self._busy or self._hosted or self._connections:
                self._last_used = clock()
            elif clock() - self._last_used >= self._timings.unused:
                return
        while self._busy:
            if self._shutting_down:
                self._supervisor.shut_down()  # A launch may have been on its way in.
            await asyncio.sleep(_RETIRING_LOOK_SECONDS)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Python 3.11 logs an error if a task of its own is cancelled as the loop closes."""
        self._tasks.start(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer)
        self._connections.add(connection)
        try:
            async for seq, request in connection.requests():
                if self._closed:
                    break
                if isinstance(request, requests.OfferRunner):
                    self._take_runner(connection, request)
                    break
                # In order of arrival, each runs at least to its first wait before the next starts.
                self._tasks.start(self._answer(connection, seq, request))
        finally:
            connection.close()
            self._tasks.start(self._forget(connection))

    def _take_runner(self, connection: Connection, offer: requests.OfferRunner) -> None:
        runner = RemoteRunner(connection.take_socket())
        if offer.protocol == PROTOCOL:
            self._supervisor.runners.runner_connected(offer.client, runner, offer.secrets)
        else:
            runner.dismiss()

    async def _forget(self, connection: Connection) -> None:
        self._connections.discard(connection)
        self._last_used = asyncio.get_running_loop().time()
        for task in connection.waits.values():
            task.cancel()
        if not self._closed:
            self._supervisor.disconnect(connection)

    async def _answer(self, connection: Connection, seq: int | None, request: Request[Any]) -> None:
        starts = isinstance(request, requests.Call | requests.Start | requests.Preview)
        if starts and self._is_displaced():
            self.retire()
            if not self._supervisor.launches.busy:
                return
            cause = f"{self._home.state} was deleted while children ran."
            connection.reply(seq, {"error": f"{cause} New ones can start once those have ended."})
            return
        if self._closed or (self._shutting_down and starts):
            return  # After our `bye`, the client takes it to the next supervisor.
        can_be_stopped = isinstance(request, requests.Merge) and request.options.runs_commands
        if (isinstance(request, _ONLY_WAIT) or can_be_stopped) and (task := asyncio.current_task()):
            connection.waits[seq] = task
        is_work = not isinstance(request, _ONLY_WAIT)  # The next supervisor can take up a wait.
        self._requests_under_way += is_work
        try:
            reply = {"value": await self._carry_out(connection, request)}
        except Refusal as error:
            reply = {"confirm" if isinstance(error, NeedsConfirmation) else "error": str(error)}
        except Exception as error:
            log.exception("A %s request failed", type(request).__name__)
            reply = {"error": f"{type(error).__name__} in the supervisor. See {self._home.log}"}
        finally:
            self._requests_under_way -= is_work
            connection.waits.pop(seq, None)
        # A newer client need not hear that we are too old, if we are leaving at once.
        if connection.greeted or not self._retiring.is_set() or self._busy:
            connection.reply(seq, reply)

    async def _carry_out(self, connection: Connection, request: Request[Any]) -> object:
        if isinstance(request, requests.Hello):
            return request.reply(self._greet(connection, request))
        if not connection.greeted:
            raise Refusal("The first request must be a hello.")
        if isinstance(request, requests.Cancel):
            if task := connection.waits.get(request.request):
                task.cancel()
            return None
        if len(connection.waits) > MAX_WAITS:
            raise Refusal(f"A connection can wait for {MAX_WAITS:,} things at once.")
        return await self._supervisor.handle(request, connection)

    def _greet(self, connection: Connection, hello: requests.Hello) -> Welcome:
        newer = (hello.protocol, version_key(hello.version)) > (PROTOCOL, version_key(VERSION))
        if not self._hosted and (newer or (hello.hosts and not self._supervisor.launches.busy)):
            self.retire()
        if hello.protocol > PROTOCOL:
            older = f"An older supervisor ({VERSION}) is still at work."
            if self._hosted:
                raise Refusal(f"{older} Close its console.")
            self._supervisor.launches.hand_over()
            raise Refusal(f"{older} It leaves when its running children have ended.")
        if hello.protocol < PROTOCOL or hello.client is None:
            raise Refusal(
                f"The supervisor ({VERSION}) is newer. Restart this program, or /reload Pi."
            )
        connection.greeted = True
        self._supervisor.connect(connection, hello.client)
        damage = tuple(self._supervisor.store.database.damage)
        return Welcome(VERSION, os.getpid(), hosted=self._hosted, problems=damage)


def _identity(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


@contextmanager
def _socket_path(home: Home) -> Iterator[Path]:
    """Where that path is too long for a socket, it becomes a link to a short, private one."""
    if home.socket.is_symlink():  # A killed supervisor's.
        with suppress(OSError):
            if (old := home.socket.resolve()).is_socket():
                old.unlink()
                old.parent.rmdir()
    home.socket.unlink(missing_ok=True)
    folder = None
    if len(bytes(home.socket.resolve())) > MAX_SOCKET_PATH_BYTES:
        folder = Path(tempfile.mkdtemp(prefix="pi-subagents-", dir="/tmp"))
        home.socket.symlink_to(folder / "socket")
    lock = _identity(home.lock)
    try:
        yield home.socket.resolve()
    finally:
        if _identity(home.lock) == lock:  # Otherwise the socket is the next supervisor's.
            home.socket.unlink(missing_ok=True)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
