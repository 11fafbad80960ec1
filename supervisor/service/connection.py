"""One client's socket. Writes never wait, so a client that stops reading harms only itself."""

import asyncio
import json
import re
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import msgspec

from pi_subagents.supervisor.data import Json, dumps
from pi_subagents.supervisor.protocol import MAX_REQUEST_BYTES
from pi_subagents.supervisor.protocol.events import Event
from pi_subagents.supervisor.protocol.requests import ANY_REQUEST, Request

CONGESTED_BYTES = 256 << 10
MAX_UNREAD_BYTES = 256 << 20
_SEQUENCE = re.compile(rb'\{"seq": ?(\d{1,15})')


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.greeted = False
        self.waits: dict[int | None, asyncio.Task[None]] = {}
        """Requests that may be cancelled: those that only wait, and a merge with a check."""

    @property
    def congested(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > CONGESTED_BYTES

    def send(self, event: Event) -> None:
        self._write(event)

    def reply(self, seq: int | None, outcome: Json) -> None:
        self._write({"seq": seq, **outcome})

    def take_socket(self) -> socket.socket:
        """A copy, for a runner's jobs: asyncio cannot pass descriptors."""
        return cast(socket.socket, self._writer.get_extra_info("socket").dup())

    async def close_after_sending(self) -> None:
        self.close()
        with suppress(OSError):
            await self._writer.wait_closed()

    def _write(self, message: object) -> None:
        transport = self._writer.transport
        if transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            transport.abort()
        if not transport.is_closing():
            transport.write(dumps(message).encode() + b"\n")

    def close(self) -> None:
        self._writer.close()

    async def requests(self) -> AsyncIterator[tuple[int | None, Request[Any]]]:
        """A request that cannot be read is answered here, and the next one is read."""
        while (found := await self._line()) is not None:
            line, whole = found
            numbered = _SEQUENCE.match(line)
            seq = int(numbered[1]) if numbered else None
            try:
                if not whole:
                    raise ValueError(f"it is larger than {MAX_REQUEST_BYTES >> 20} MB")
                fields = json.loads(line)
                if isinstance(fields, dict) and isinstance(fields.get("seq"), int):
                    seq = fields["seq"]
                request = msgspec.convert(fields, ANY_REQUEST)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                self.reply(seq, {"error": f"The request was refused: {error}."})
            else:
                yield seq, request

    async def _line(self) -> tuple[bytes, bool] | None:
        """A whole line, or the start of one that is too long; None at the end."""
        start = None
        while True:
            try:
                line = await self._reader.readuntil(b"\n")
            except asyncio.LimitOverrunError as error:
                skipped = await self._reader.readexactly(error.consumed)
                start = start or skipped[:64]
            except (asyncio.IncompleteReadError, ConnectionError):
                return None
            else:
                return start or line, start is None
