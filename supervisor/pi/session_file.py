"""Reading Pi's session files, and writing the header of a new one."""

import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec

from pi_subagents.supervisor.data import Json, dumps
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.messages import Entry

SESSION_VERSION = 3
_CHUNK_BYTES = 1 << 18
_DECODER = msgspec.json.Decoder(Entry)


def create(path: Path, cwd: str, parent_session: str | None) -> None:
    """Pi keeps a header that it finds, and then saves each entry at once."""
    import uuid  # Slow to import, and a runner starts without it.

    header = {
        "type": "session",
        "version": SESSION_VERSION,
        "id": str(uuid.uuid4()),
        "timestamp": _now(),
        "cwd": cwd,
    }
    if parent_session:
        header["parentSession"] = parent_session
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(dumps(header) + "\n")


def append_custom(path: Path, custom_type: str, data: object) -> None:
    append(path, {"type": "custom", "customType": custom_type, "data": data})


def append(path: Path, fields: Json) -> None:
    """For a file that no Pi has open."""
    with path.open("rb+") as file:
        lines = lines_backward(file, end := file.seek(0, os.SEEK_END))
        last = next(filter(None, (parse(line) for _, line in lines)), None)
        entry = fields | {
            "id": os.urandom(4).hex(),
            "parentId": last.id if last and last.type != "session" else None,
            "timestamp": _now(),
        }
        is_torn = end > 0 and os.pread(file.fileno(), 1, end - 1) != b"\n"
        file.write((b"\n" if is_torn else b"") + dumps(entry).encode() + b"\n")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse(line: bytes) -> Entry | None:
    """None for a torn line. An entry of a shape that we do not know keeps its place in the tree."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass  # The slower way takes lone surrogates and bytes that are no UTF-8.
    try:
        record = json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None
    try:
        return msgspec.convert(record, Entry)
    except (msgspec.ValidationError, UnicodeError):
        if not isinstance(record, dict):
            return None
        own, parent = (record.get(key) for key in ("id", "parentId"))
        return Entry("unknown", str(own) if own else None, str(parent) if parent else None)


def header(path: Path) -> Entry:
    if not path.is_file():
        raise Refusal(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    try:
        with path.open("rb") as file:
            entry = parse(file.read(1 << 16).lstrip().partition(b"\n")[0])
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from error
    if entry is None or entry.type != "session":
        raise Refusal(f"{path} is not a Pi session file: its first line is no session header.")
    return entry


def lines_backward(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
    """Each line before byte `end` with its offset, the last first."""
    pieces: list[bytes] = []
    while end > 0:
        start = max(0, end - _CHUNK_BYTES)
        chunk = os.pread(file.fileno(), end - start, start)
        stop = len(chunk)
        while (newline := chunk.rfind(b"\n", 0, stop)) >= 0:
            yield start + newline + 1, b"".join([chunk[newline + 1 : stop], *reversed(pieces)])
            pieces, stop = [], newline
        pieces.append(chunk[:stop])
        end = start
    yield 0, b"".join(reversed(pieces))


def last_custom(path: Path, custom_type: str) -> object:
    """The data of the last custom entry of a type, or None."""
    with path.open("rb") as file:
        for _, line in lines_backward(file, path.stat().st_size):
            entry = parse(line) if custom_type.encode() in line[:200] else None
            if entry and entry.type == "custom" and entry.custom_type == custom_type:
                return entry.data
    return None


def entries_from(path: Path, offset: int) -> Iterator[Entry]:
    with path.open("rb") as file:
        file.seek(offset)
        yield from filter(None, map(parse, file))
