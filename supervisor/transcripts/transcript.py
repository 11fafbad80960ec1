"""The active branch of a session file of any size, read from its end and followed as it grows.

Only the place of each block is kept; its text is read again when it is wanted. Blocks are numbered
from the end as it was at opening, older ones below zero, so a number never shifts. One thread may
read further while others look at blocks.
"""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.messages import Entry, parts_of
from pi_subagents.supervisor.transcripts import blocks
from pi_subagents.supervisor.transcripts.blocks import Block

_Span = tuple[int, int]


@dataclass(slots=True)
class _Place:
    entry: _Span
    part: int | None
    result: _Span | None = None


class Transcript:
    def __init__(self, path: Path) -> None:
        self.path, self.header = path, session_file.header(path)
        self.whole = False
        """It has been read back to its start."""
        self.stale = False
        """Another branch is active now, or the file was replaced: open it anew."""
        self.last_spoken: object = None
        """The timestamp of the latest assistant message."""
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._older: list[_Place] = []
        self._newer: list[_Place] = []
        self._open_calls: dict[str, _Place] = {}
        self._torn: set[int] = set()
        self._leaf: str | None = None
        self._reading = threading.Lock()
        self._cached = lru_cache(maxsize=256)(_Reader(self._file.fileno(), self.header.cwd).block)
        self._end = os.fstat(self._file.fileno()).st_size
        self._branch = self._branch_backward()
        self.read_older(40)

    @property
    def span(self) -> range:
        return range(-len(self._older), len(self._newer))

    @property
    def torn(self) -> int:
        return len(self._torn)

    def block(self, index: int) -> Block:
        place = self._place(index)
        return self._cached(place.entry, place.part, place.result)

    def scan(self, indexes: Iterable[int]) -> Iterator[tuple[int, Block]]:
        """Many blocks, without pushing the visible ones out of the cache."""
        reader = _Reader(self._file.fileno(), self.header.cwd)
        for index in indexes:
            place = self._place(index)
            yield index, reader.block(place.entry, place.part, place.result)

    def read_older(self, count: int = 200) -> None:
        with self._reading:
            chunk: list[tuple[_Span, Entry]] = []
            size = 0
            for span, entry in self._branch:
                chunk.append((span, entry))
                size += span[1]
                # At an assistant message, every result read so far has met its call.
                if (len(chunk) >= count or size > 4 << 20) and _is_spoken(entry):
                    break
                if len(chunk) >= 50 * count:
                    break
            else:
                self.whole = True
            first = not self._older and not self._newer
            open_calls = self._open_calls if first else {}
            self._older += reversed(self._places(reversed(chunk), open_calls))
            spoken = (entry.message for _, entry in chunk if _is_spoken(entry))
            if self.last_spoken is None and (latest := next(spoken, None)):
                self.last_spoken = latest.timestamp

    def read_all(self) -> None:
        while not self.whole:
            self.read_older()

    def read_newer(self) -> bool:
        """Whether anything has changed."""
        with self._reading:
            try:
                now, opened = self.path.stat(), os.fstat(self._file.fileno())
            except OSError:
                return False  # It was deleted; what we hold open stays readable.
            self.stale = self.stale or now.st_ino != opened.st_ino or now.st_size < self._end
            if self.stale or now.st_size == self._end:
                return self.stale
            self._newer += self._places(self._appended(), self._open_calls)
            return True

    def _place(self, index: int) -> _Place:
        return self._newer[index] if index >= 0 else self._older[-index - 1]

    def _appended(self) -> Iterator[tuple[_Span, Entry]]:
        self._file.seek(self._end)
        for line in self._file:
            span, entry = (self._end, len(line)), session_file.parse(line)
            if entry is None and not line.endswith(b"\n"):
                return  # Pi is still writing it.
            self._end += len(line)
            self._torn.discard(span[0])
            if entry is None:
                if line.strip():
                    self._torn.add(span[0])
            elif entry.id and self._leaf and entry.parent_id != self._leaf:
                self.stale = True
                return
            else:
                self._leaf = entry.id or self._leaf
                if entry.message and _is_spoken(entry):
                    self.last_spoken = entry.message.timestamp
                yield span, entry

    def _entries_backward(self, end: int) -> Iterator[tuple[_Span, Entry]]:
        for offset, line in session_file.lines_backward(self._file, end):
            if (entry := session_file.parse(line)) is None and line.strip():
                self._torn.add(offset)
                if offset + len(line) == self._end:
                    self._end = offset  # It may yet be finished.
            elif entry and entry.type != "session":
                yield (offset, len(line)), entry

    def _branch_backward(self) -> Iterator[tuple[_Span, Entry]]:
        """Follows parents from the last entry. Where one is lost, the line before stands in."""
        wanted: str | None = None
        lost: set[str] | None = None
        """Once a parent has been missed: every id before it, so that the next miss is quick."""
        end, at_root = self._end, False
        while True:
            passed = set()
            for span, entry in self._entries_backward(end):
                if entry.id and (at_root or wanted not in (None, entry.id)):
                    passed.add(entry.id)
                    continue
                if entry.id:
                    self._leaf = self._leaf or entry.id
                    wanted, at_root, passed = entry.parent_id, entry.parent_id is None, set()
                    wanted = None if lost is not None and wanted not in lost else wanted
                end = span[0]
                yield span, entry
                if entry.custom_type == blocks.FORK:
                    return  # That block stands for all that it inherited.
            if at_root or not passed:
                return
            wanted, lost = None, passed

    def _places(
        self, entries: Iterable[tuple[_Span, Entry]], open_calls: dict[str, _Place]
    ) -> list[_Place]:
        places = []
        for span, entry in entries:
            message = entry.message
            if message and (call := open_calls.pop(message.tool_call_id, None)):
                call.result = span
                continue
            for index in blocks.shown_parts(entry):
                places.append(_Place(span, index))
                if message and index is not None and (part := parts_of(message.content)[index]).id:
                    open_calls[part.id] = places[-1]
        return places


class _Reader:
    def __init__(self, fd: int, cwd: str) -> None:
        self._inside = f"{cwd}/" if cwd.strip("/") else ""
        # The parts of one message come one after another.
        self._entry = lru_cache(maxsize=2)(
            lambda at: session_file.parse(os.pread(fd, at[1], at[0]))
        )

    def block(self, span: _Span, part: int | None, result: _Span | None) -> Block:
        entry = self._entry(span)
        if entry is None or part not in blocks.shown_parts(entry):
            return Block("error", "unreadable", "The file has changed.")
        answer = self._entry(result) if result else None
        block = blocks.block_of(entry, part, answer.message if answer else None)
        return replace(block, argument=block.argument.replace(self._inside, ""))


def _is_spoken(entry: Entry) -> bool:
    return entry.message is not None and entry.message.role == "assistant"
