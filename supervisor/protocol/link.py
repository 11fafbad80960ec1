"""A client's end of the socket. It starts a supervisor or a runner when one is needed."""

import asyncio
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import msgspec

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.data import Json, Update, answer_type, dumps
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal, Unreachable
from pi_subagents.supervisor.locations import VERSION, Home, require_own
from pi_subagents.supervisor.protocol import PROTOCOL, requests
from pi_subagents.supervisor.protocol.events import ANY_EVENT, Bye, RunnerWanted, Updated
from pi_subagents.supervisor.protocol.replies import Welcome
from pi_subagents.supervisor.protocol.requests import ClientInfo, Request
from pi_subagents.supervisor.publisher import Tasks

T = TypeVar("T")

CONNECT_SECONDS = 15
RETRY_SECONDS = 0.02
RESTART_SECONDS = 1.0
_MAX_REPLY_BYTES = 1 << 30


class _SteppedDown(Unreachable):
    """The supervisor left in good order, and did not act on the request."""


class Link:
    def __init__(self, home: Home, client: ClientInfo, *, start: bool, hosts: bool) -> None:
        self.listeners: list[Callable[[Update | None], None]] = []
        """Each hears every update, and None when the connection ends."""
        self.welcome: Welcome | None = None
        self._home, self._start, self._hosts = home, start, hosts
        self._client, self._tasks = client, Tasks()
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self._replies: dict[int, asyncio.Future[Json]] = {}
        self._sequence = itertools.count()
        self._connecting = asyncio.Lock()

    async def request(self, request: Request[T]) -> T:
        while True:
            await self.connect()
            with suppress(_SteppedDown):
                return await self._exchange(request)

    async def connect(self) -> None:
        async with self._connecting:
            if self.welcome:
                return
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await self._reach()
            except TimeoutError:
                await self.close()
                raise Unreachable(f"The supervisor does not answer. See {self._home.log}") from None

    async def close(self) -> None:
        if self._writer and self._reading:
            self._writer.transport.abort()
            await asyncio.shield(self._reading)

    async def _reach(self) -> None:
        clock = asyncio.get_running_loop().time
        # A console's own thread is about to take the lock, and is left the time to.
        start_at = clock() + (3 * RESTART_SECONDS if self._hosts else 0)
        while not await self._greet():
            if not self._start:
                raise Unreachable("No supervisor is running.")
            if clock() >= start_at:
                await self._start_supervisor()
                start_at = clock() + RESTART_SECONDS
            else:
                await asyncio.sleep(RETRY_SECONDS)

    async def _greet(self) -> bool:
        try:
            require_own(path := self._home.socket.resolve())
            reader, self._writer = await asyncio.open_unix_connection(path, limit=_MAX_REPLY_BYTES)
        except OSError:
            return False
        self._reading = asyncio.create_task(self._read(reader, self._writer))
        hello = requests.Hello(PROTOCOL, VERSION, hosts=self._hosts, client=self._client)
        try:
            welcome = await self._exchange(hello)
        except Unreachable:
            return False
        except Refusal:
            await self.close()
            raise
        self.welcome = welcome if self._writer else None
        return self.welcome is not None

    async def _start_supervisor(self) -> None:
        agent_dir = str(self._home.agent_dir)
        if cause := await asyncio.to_thread(daemon.start, daemon.SUPERVISOR, agent_dir):
            raise Unreachable(f"The supervisor could not start. {cause}")

    async def _start_runner(self) -> None:
        arguments = (daemon.RUNNER, str(self._home.agent_dir), self._client.id)
        if cause := await asyncio.to_thread(daemon.start, *arguments, env=self._client.env):
            self._write(next(self._sequence), requests.RunnerFailed(cause))

    async def _exchange(self, request: Request[T]) -> T:
        if self._writer is None:
            raise _SteppedDown
        seq = next(self._sequence)
        self._replies[seq] = asyncio.get_running_loop().create_future()
        self._write(seq, request)
        try:
            reply = await self._replies[seq]
        except asyncio.CancelledError:
            self._write(next(self._sequence), requests.Cancel(seq))
            raise
        finally:
            del self._replies[seq]
        if "confirm" in reply:
            raise NeedsConfirmation(reply["confirm"])
        if "error" in reply:
            raise Refusal(reply["error"])
        return cast(T, msgspec.convert(reply["value"], answer_type(request)))

    def _write(self, seq: int, request: Request[Any]) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(dumps({"seq": seq, **msgspec.to_builtins(request)}).encode() + b"\n")

    async def _read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ending = Unreachable("The connection to the supervisor was lost.")
        try:
            while True:
                message = json.loads(await reader.readuntil(b"\n"))
                if "event" not in message:
                    if (reply := self._replies.get(message["seq"])) and not reply.done():
                        reply.set_result(message)
                    continue
                match msgspec.convert(message, ANY_EVENT):
                    case Bye():
                        ending = _SteppedDown()
                        break
                    case RunnerWanted():
                        self._tasks.start(self._start_runner())
                    case Updated(update):
                        for listener in self.listeners:
                            listener(update)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()
            self._writer = self.welcome = None
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_exception(ending)
            for listener in self.listeners:
                listener(None)
