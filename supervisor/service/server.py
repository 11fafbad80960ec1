"""The supervisor on its socket: greets clients, routes their requests and knows when to leave."""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pi_subagents.supervisor import protocol as p
from pi_subagents.supervisor.children.outcome import Cause
from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.locations import VERSION, Home
from pi_subagents.supervisor.parents import upkeep
from pi_subagents.supervisor.parents.registry import Registry
from pi_subagents.supervisor.parents.shared import Shared
from pi_subagents.supervisor.pi.profile import version_key
from pi_subagents.supervisor.service import from_human, from_pi
from pi_subagents.supervisor.service.connection import AnyRequest, Connection
from pi_subagents.supervisor.store import Store

log = logging.getLogger(__name__)

MAX_SOCKET_PATH_BYTES = 100
MAX_WAITS = 4_096


class Server:
    def __init__(self, home: Home, timings: Timings, hosted: bool) -> None:
        """The caller holds the home's lock."""
        self.hosted = hosted
        self._shared = Shared(home, Store(home.database), timings)
        self._registry = Registry(self._shared)
        self._connections: set[Connection] = set()
        self._recovered = asyncio.Event()
        self._acting = 0
        self._retiring = self._shutting_down = self._closed = False

    @property
    def busy(self) -> bool:
        shared = self._shared
        unsaved = shared.store.problem and not self._shutting_down
        return bool(shared.seats or self._acting or unsaved or not self._recovered.is_set())

    def retire(self) -> None:
        """Leave as soon as no child lives. Clients reconnect to whoever comes next."""
        self._retiring, self.hosted = True, False
        self._shared.announce()

    def shut_down(self) -> None:
        self._shutting_down = True
        for parent in list(self._registry.parents.values()):
            parent.standbys.drop()
            parent.stop_all(Cause.SHUTDOWN)
        self.retire()

    async def run(self, listening: Callable[[], None] = lambda: None) -> None:
        shared = self._shared
        with _socket_path(shared.home) as path:
            server = await asyncio.start_unix_server(self._serve, path, limit=p.MAX_REQUEST_BYTES)
            path.chmod(0o600)
            listening()
            await upkeep.recover(shared)
            self._recovered.set()
            rounds = asyncio.create_task(upkeep.do_rounds(self._registry))
            await self._until_unneeded()
            self._closed = True
            rounds.cancel()
            server.close()
        for connection in self._connections:
            connection.send({"event": "bye"})
            connection.close()
        shared.store.close()
        await shared.until(lambda: not self._connections, 0.5)

    async def _until_unneeded(self) -> None:
        shared, clock = self._shared, asyncio.get_running_loop().time

        def is_used() -> bool:
            return self.busy or (not self._retiring and bool(self.hosted or self._connections))

        while True:
            await shared.until(lambda: not is_used())
            give_up = clock() + shared.timings.unused
            await shared.until(lambda: is_used() or self._retiring, shared.timings.unused)
            if not is_used() and (self._retiring or clock() >= give_up - 0.01):
                return

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer)
        self._connections.add(connection)
        self._shared.announce()
        try:
            async for seq, request in connection.requests():
                if self._closed:
                    break
                # In order of arrival, each runs at least to its first wait before the next starts.
                self._shared.spawn(self._answer(connection, seq, request))
        except asyncio.CancelledError:
            pass  # The loop is closing.
        finally:
            connection.close()
            self._shared.spawn(self._forget(connection))

    async def _forget(self, connection: Connection) -> None:
        await self._recovered.wait()
        self._connections.discard(connection)
        for task in connection.waits.values():
            task.cancel()
        if not self._closed:
            self._registry.detach(connection)

    async def _answer(self, connection: Connection, seq: int | None, request: AnyRequest) -> None:
        if self._closed or (
            self._shutting_down and isinstance(request, p.Call | p.Start | p.Standby)
        ):
            return  # After our `bye`, the client takes it to the next supervisor.
        only_waits = isinstance(request, p.Wait | p.HoldExit | p.Finish)
        if only_waits and (task := asyncio.current_task()):
            connection.waits[seq] = task
        self._acting += 1
        try:
            reply = {"value": await self._carry_out(connection, request)}
        except Refusal as error:
            reply = {"confirm" if isinstance(error, NeedsConfirmation) else "error": str(error)}
        except Exception as error:
            log.exception("A %s request failed", type(request).__name__)
            reply = {
                "error": f"{type(error).__name__} in the supervisor. See {self._shared.home.log}"
            }
        finally:
            self._acting -= 1
            connection.waits.pop(seq, None)
        # A newer client need not hear that we are too old, if we are leaving at once.
        if connection.greeted or not self._retiring or self.busy:
            connection.send({"seq": seq, **reply})

    async def _carry_out(self, connection: Connection, request: AnyRequest) -> object:
        if isinstance(request, p.Hello):
            return self._greet(connection, request)
        if not connection.greeted:
            raise Refusal("The first request must be a hello.")
        if len(connection.waits) > MAX_WAITS:
            raise Refusal(f"A connection can wait for {MAX_WAITS:,} things at once.")
        await self._recovered.wait()
        if isinstance(request, p.Cancel):
            if task := connection.waits.get(request.request):
                task.cancel()
            return None
        if isinstance(request, p.PiRequest):
            return await from_pi.handle(request, connection, self._registry)
        return await from_human.handle(request, connection, self._registry)

    def _greet(self, connection: Connection, hello: p.Hello) -> p.Welcome:
        newer = (hello.protocol, version_key(hello.version)) > (p.PROTOCOL, version_key(VERSION))
        if not self.hosted and (newer or (hello.hosts and not self._shared.seats)):
            self.retire()
        if hello.protocol > p.PROTOCOL:
            remedy = (
                "Close its console." if self.hosted else "It leaves when its children have ended."
            )
            raise Refusal(f"An older supervisor ({VERSION}) is still at work. {remedy}")
        if hello.protocol < p.PROTOCOL:
            raise Refusal(
                f"The supervisor ({VERSION}) is newer. Restart this program, or /reload Pi."
            )
        connection.greeted = True
        return p.Welcome(VERSION, os.getpid(), self.hosted)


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
    try:
        yield home.socket.resolve()
    finally:
        home.socket.unlink(missing_ok=True)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
