"""One client's socket. Writes never wait, so a client that stops reading harms only itself."""

import asyncio
import json
import re
from collections.abc import AsyncIterator

import msgspec

from pi_subagents.supervisor import protocol as p
from pi_subagents.supervisor.data import Json, dumps

CONGESTED_BYTES = 256 << 10
MAX_UNREAD_BYTES = 256 << 20
_SEQUENCE = re.compile(rb'\{"seq": ?(\d{1,15})')

AnyRequest = p.Hello | p.Cancel | p.PiRequest | p.HumanRequest


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.greeted = False
        self.waits: dict[int | None, asyncio.Task[None]] = {}
        """Requests that only wait, and so may be cancelled."""

    @property
    def congested(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > CONGESTED_BYTES

    def send(self, message: Json) -> None:
        transport = self._writer.transport
        if transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            transport.abort()
        if not transport.is_closing():
            transport.write(dumps(message).encode() + b"\n")

    def close(self) -> None:
        self._writer.close()

    async def requests(self) -> AsyncIterator[tuple[int | None, AnyRequest]]:
        """A request that cannot be read is answered here, and the next one is read."""
        while (found := await self._line()) is not None:
            line, whole = found
            numbered = _SEQUENCE.match(line)
            seq = int(numbered[1]) if numbered else None
            try:
                if not whole:
                    raise ValueError(f"it is larger than {p.MAX_REQUEST_BYTES >> 20} MB")
                fields = json.loads(line)
                if isinstance(fields, dict) and isinstance(fields.get("seq"), int):
                    seq = fields["seq"]
                request = msgspec.convert(fields, AnyRequest)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                self.send({"seq": seq, "error": f"The request was refused: {error}."})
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
