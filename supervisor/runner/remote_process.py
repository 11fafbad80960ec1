"""The supervisor's end of one Pi: its three pipes, and the socket of its keeper."""

import asyncio
import os
from contextlib import suppress
from io import FileIO

from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.runner.channel import Channel
from pi_subagents.supervisor.runner.interface import ProcessListener, RunnerLost
from pi_subagents.supervisor.runner.jobs import RELEASE, Spawned, SpawnPi

# A descendant may hold the pipes open for ever, so after the exit we read only this long.
DRAIN_SECONDS = 0.2
CROWD = 16
REST_SECONDS = 0.02
_READ_BYTES = 256 << 10

_running: set["RemoteProcess"] = set()


class RemoteProcess:
    def __init__(
        self,
        spawned: Spawned,
        keeper: Channel,
        listener: ProcessListener,
        stdin: asyncio.WriteTransport,
        stdout: FileIO,
        stderr: FileIO,
    ) -> None:
        self.spawned = spawned
        self._keeper, self._listener, self._stdin = keeper, listener, stdin
        self._loop = asyncio.get_running_loop()
        self._open = {stdout: listener.output, stderr: listener.errors}
        self._drained = asyncio.Event()
        for pipe in self._open:
            os.set_blocking(pipe.fileno(), False)
            self._listen(pipe)
        _running.add(self)
        self._following = asyncio.create_task(self._follow())

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def close_input(self) -> None:
        self._stdin.close()

    def signal(self, number: int) -> None:
        self._keeper.send(number)

    def note_sessions(self, sessions: tuple[ProcessSession, ...]) -> None:
        self._keeper.send(sessions)

    def assign(self, job: SpawnPi) -> None:
        self._keeper.send(job)

    async def release(self) -> None:
        self._following.cancel()
        await asyncio.wait([self._following])
        self._close()
        self._keeper.send(RELEASE)
        await self._keeper.hang_up()

    async def _follow(self) -> None:
        code = None
        with suppress(RunnerLost, TimeoutError):
            code = await self._keeper.receive()
            await asyncio.wait_for(self._drained.wait(), DRAIN_SECONDS)
        self._close()
        self._listener.exited(code)

    def _listen(self, pipe: FileIO) -> None:
        if pipe in self._open:
            self._loop.add_reader(pipe, self._read, pipe)

    def _read(self, pipe: FileIO) -> None:
        data = pipe.read(_READ_BYTES)
        if data == b"":
            self._close_pipe(pipe)
        elif data:
            # With many children, reading each token as it comes would take the console's core.
            if len(_running) > CROWD and data.endswith(b"\n"):
                self._loop.remove_reader(pipe)
                self._loop.call_later(REST_SECONDS, self._listen, pipe)
            self._open[pipe](data)

    def _close_pipe(self, pipe: FileIO) -> None:
        self._loop.remove_reader(pipe)
        pipe.close()
        del self._open[pipe]
        if not self._open:
            self._drained.set()

    def _close(self) -> None:
        _running.discard(self)
        for pipe in list(self._open):
            self._close_pipe(pipe)
        if not self._stdin.is_closing() or self._stdin.get_write_buffer_size():
            self._stdin.abort()
