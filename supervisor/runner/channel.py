"""The supervisor's end of one job's socket."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.runner.interface import RunnerLost

HANG_UP_SECONDS = 1


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(dumps(message).encode() + b"\n")

    async def receive(self) -> Any:
        try:
            reply = json.loads(await self._reader.readuntil(b"\n"))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise RunnerLost("The runner died in the middle of its work.") from None
        if "error" in reply:
            raise Refusal(reply["error"])
        return reply["value"]

    async def hang_up(self) -> None:
        """Returns once the job's process has gone, and so has let go of its locks."""
        with suppress(OSError):  # TimeoutError is one.
            self._writer.write_eof()
            await asyncio.wait_for(self._reader.read(), HANG_UP_SECONDS)
        self.close()

    def close(self) -> None:
        self._writer.close()
