"""The records that `pi --mode rpc` writes, from bytes to types."""

import json
import logging
import re
from itertools import islice
from typing import Any

import msgspec

from pi_subagents.supervisor.data import Data
from pi_subagents.supervisor.pi.messages import Content, Entry, Message, Usage

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 256 << 20


class Record(Data, frozen=True, tag_field="type"):
    pass


class Response(Record, frozen=True, tag="response"):
    id: str = ""
    success: bool = False
    error: str = ""
    data: Any = None


class RunStarted(Record, frozen=True, tag="agent_start"):
    pass


class RunSettled(Record, frozen=True, tag="agent_settled"):
    pass


class MessageStarted(Record, frozen=True, tag="message_start"):
    message: Message


class Delta(Data, frozen=True):
    type: str = ""
    delta: str = ""


class MessageGrew(Record, frozen=True, tag="message_update"):
    assistant_message_event: Delta


class MessageEnded(Record, frozen=True, tag="message_end"):
    message: Message


class ToolStarted(Record, frozen=True, tag="tool_execution_start"):
    tool_call_id: str
    tool_name: str
    args: Any = None


class ToolOutput(Data, frozen=True):
    content: Content = None


class ToolGrew(Record, frozen=True, tag="tool_execution_update"):
    tool_call_id: str
    partial_result: ToolOutput | None = None


class ToolEnded(Record, frozen=True, tag="tool_execution_end"):
    tool_call_id: str
    tool_name: str
    is_error: bool = False


class QueueChanged(Record, frozen=True, tag="queue_update"):
    steering: tuple[str, ...] = ()


class EntryAppended(Record, frozen=True, tag="entry_appended"):
    entry: Entry


class RetryStarted(Record, frozen=True, tag="auto_retry_start"):
    attempt: int = 0
    max_attempts: int = 0
    error_message: str = ""


class CompactionStarted(Record, frozen=True, tag="compaction_start"):
    pass


class Compaction(Data, frozen=True):
    usage: Usage | None = None


class CompactionEnded(Record, frozen=True, tag="compaction_end"):
    result: Compaction | None = None


class ExtensionFailed(Record, frozen=True, tag="extension_error"):
    error: str = ""


class UiRequest(Record, frozen=True, tag="extension_ui_request"):
    id: str
    method: str
    title: str = ""
    message: str = ""
    options: tuple[str, ...] = ()
    placeholder: str | None = None
    prefill: str | None = None
    timeout: float | None = None
    status_key: str = ""
    status_text: str | None = None


_TYPES = {str(t.__struct_config__.tag).encode(): t for t in Record.__subclasses__()}
_OPENING = re.compile(rb'\{(?:"id":"[^"]*",)?"type":"(\w+)"')
# These repeat whole messages, images and all, and can run to many megabytes.
_REPEATS = (b"agent_end", b"turn_end")


def parse(line: bytes) -> Record | None:
    """The event on a line, if we use it. A subprocess may have written junk in front of it."""
    for opening in islice(_OPENING.finditer(line), 8):
        if opening[1] in _REPEATS:
            return None
        if kind := _TYPES.get(opening[1]):
            try:
                return _decode(line[opening.start() :], kind)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                log.warning("Skipped a %s record: %s", opening[1].decode(), type(error).__name__)
    return None


def _decode(record: bytes, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(record, type=kind)
    except (ValueError, msgspec.DecodeError):  # msgspec rejects lone surrogates; json is slower.
        return msgspec.convert(json.loads(record.decode(errors="replace")), kind)


class Lines:
    """Splits a byte stream on LF alone: Pi leaves U+2028 raw. A line past the limit is dropped."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._pieces, lines[0]]) if self._size <= self._limit else b""
            self._pieces, self._size = [], 0
        self._size += len(rest)
        if self._size <= self._limit:
            self._pieces.append(rest)
        else:
            self._pieces.clear()
        return lines
