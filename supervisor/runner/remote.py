"""The supervisor's end of a real runner: each job is handed over as a socket of its own."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from io import FileIO
from typing import TypeVar, cast

import msgspec

from pi_subagents.supervisor.data import Data, answer_type
from pi_subagents.supervisor.protocol.requests import Secrets
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.channel import Channel
from pi_subagents.supervisor.runner.interface import NotTaken, ProcessListener, RunnerLost
from pi_subagents.supervisor.runner.jobs import Job, Spawned, SpawnPi
from pi_subagents.supervisor.runner.remote_process import RemoteProcess

T = TypeVar("T")

_MAX_RESULT_BYTES = 1 << 30


class RemoteRunner:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._confirmation: asyncio.Future[bool] | None = None
        self._turn = asyncio.Lock()
        self._callbacks: list[Callable[[], None]] = []
        self._gone = False
        connection.setblocking(False)
        asyncio.get_running_loop().add_reader(connection, self._read)

    def when_gone(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    async def run(self, job: Job[T]) -> T:
        with closing(await self._open(jobs.RUN, job)) as channel:
            try:
                return cast(T, msgspec.convert(await channel.receive(), answer_type(job)))
            except asyncio.CancelledError:
                await channel.hang_up()
                raise

    async def hold(self, secrets: Secrets) -> None:
        with closing(await self._open(jobs.HOLD_SECRETS, secrets)) as channel:
            try:
                await channel.receive()
            except RunnerLost as error:
                raise NotTaken(str(error)) from error

    async def spawn(self, job: SpawnPi, listener: ProcessListener) -> RemoteProcess:
        """Pi's streams are our own pipes, so it sees their end if the supervisor dies."""
        with ExitStack() as on_failure:
            with ExitStack() as theirs:
                stdin, to_stdin = _pipe(reader_in=theirs, writer_in=on_failure)
                from_stdout, stdout = _pipe(reader_in=on_failure, writer_in=theirs)
                from_stderr, stderr = _pipe(reader_in=on_failure, writer_in=theirs)
                streams = [each.fileno() for each in (stdin, stdout, stderr)]
                channel = await self._open(jobs.RUN, job, streams)
            on_failure.callback(channel.close)
            spawned = msgspec.convert(await channel.receive(), Spawned)
            loop = asyncio.get_running_loop()
            writer, _ = await loop.connect_write_pipe(asyncio.Protocol, to_stdin)
            on_failure.pop_all()
        return RemoteProcess(spawned, channel, listener, writer, from_stdout, from_stderr)

    def dismiss(self) -> None:
        with suppress(OSError):
            self._socket.send(jobs.DISMISS)
        self._close()

    async def _open(self, kind: bytes, message: Data, fds: Sequence[int] = ()) -> Channel:
        """The job is sent only once the runner has its socket, so no job is ever half given."""
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.callback(ours.close)
            await self._turn.acquire()  # Until the runner confirms, or is gone.
            if not self._gone:
                try:
                    socket.send_fds(self._socket, [kind], [theirs.fileno(), *fds])
                except OSError:
                    self._close()
            self._confirmation = confirmation = asyncio.get_running_loop().create_future()
            if self._gone:
                self._confirm(taken=False)
            if not await asyncio.shield(confirmation):
                raise NotTaken("The runner has gone.")
            channel = Channel(*await asyncio.open_connection(sock=ours, limit=_MAX_RESULT_BYTES))
            on_failure.pop_all()
        channel.send(message)
        return channel

    def _confirm(self, *, taken: bool) -> None:
        if self._confirmation:
            self._confirmation.set_result(taken)
            self._confirmation = None
            self._turn.release()

    def _read(self) -> None:
        with suppress(OSError):
            if self._socket.recv(1):
                self._confirm(taken=True)
                return
        self._close()

    def _close(self) -> None:
        if self._gone:
            return
        self._gone = True
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        self._confirm(taken=False)
        for callback in self._callbacks:
            callback()


def _pipe(reader_in: ExitStack, writer_in: ExitStack) -> tuple[FileIO, FileIO]:
    reader, writer = map(FileIO, os.pipe(), ("r", "w"))
    return reader_in.enter_context(reader), writer_in.enter_context(writer)
