"""The events that the messages and entries of a session file stand for, live or read back."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from pi_subagents.supervisor.data import Validated
from pi_subagents.supervisor.drivers import child_tools, events, provider_errors
from pi_subagents.supervisor.drivers.events import Event, Mark, ReplyEnd
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.pi.messages import Entry, Message, Usage, parts_of
from pi_subagents.supervisor.protocol.child import (
    CheckEntry,
    ProviderAnswer,
    ReviewEntry,
    SettleReport,
)

_ENDS = {
    "stop": ReplyEnd.ANSWERED,
    "length": ReplyEnd.CUT_OFF,
    "toolUse": ReplyEnd.CALLS,
    "aborted": ReplyEnd.ABORTED,
    "error": ReplyEnd.ERROR,
}


class EntryReader:
    def __init__(self, *, has_schema: bool) -> None:
        self._has_schema = has_schema
        self._answer: ProviderAnswer | None = None
        """It is saved just before the failed reply that it explains."""

    def recorded(self, entries: Iterable[Entry]) -> Iterator[Event]:
        """With the events that no entry records, as far as they bear on the result."""
        for entry in entries:
            for event in self.message(entry.message) if entry.message else self.entry(entry):
                if isinstance(event, events.CallResult):
                    yield events.CallEnded(event.id, event.is_error)
                yield event
                # The calls of a failed reply are saved half streamed, and none of them is run.
                if isinstance(event, events.Replied) and event.end is ReplyEnd.CALLS:
                    for call in event.calls:
                        yield from self.call(call)
            if entry.type == "compaction":
                yield Mark.COMPACTED
                yield events.Spent(entry.usage or Usage())

    def call(self, call: events.CallBegan) -> Iterator[Event]:
        if reported := child_tools.reported_by(call, has_schema=self._has_schema):
            yield reported
        yield call

    def message(self, message: Message) -> Iterator[Event]:
        match message.role:
            case "user" | "custom":
                yield events.MessageRead(message.text, from_extension=message.role == "custom")
            case "assistant":
                yield self._reply(message)
            case "toolResult":
                yield events.CallResult(
                    message.tool_call_id,
                    message.tool_name,
                    message.text,
                    is_error=message.is_error,
                    has_image=any(part.type == "image" for part in parts_of(message.content)),
                    milliseconds=message.duration_ms,
                )
        if message.usage:
            yield events.Spent(message.usage)

    def entry(self, entry: Entry) -> Iterator[Event]:
        # A grandchild's usage has already reached us from the grandchild itself.
        if entry.type == "usage" and entry.usage and entry.kind != "subagent":
            yield events.Spent(entry.usage)
        with suppress(msgspec.ValidationError, UnicodeError):  # Anyone may have written it.
            match entry.custom_type:
                case "subagent_settle":
                    yield _settled(entry.data)
                case "subagent_check":
                    yield msgspec.convert(entry.data, CheckEntry)
                case "subagent_review":
                    yield msgspec.convert(entry.data, ReviewEntry)
                case "subagent_data":
                    yield msgspec.convert(entry.data, Validated)
                case "subagent_turn_limit":
                    yield Mark.OUT_OF_TURNS
                case "subagent_orphaned":
                    yield Mark.ORPHANED
                case "subagent_provider":
                    self._answer = msgspec.convert(entry.data, ProviderAnswer)
                case "subagent_missing_servers":
                    names = listing(msgspec.convert(entry.data, list[str]))
                    yield events.Noted(
                        f"It ran without these MCP servers, which did not start for it: {names}."
                    )

    def _reply(self, message: Message) -> events.Replied:
        end, error = _ENDS.get(message.stop_reason or ""), None
        if end is ReplyEnd.ERROR:
            error = provider_errors.read(message.error_message or "", self._answer)
        self._answer = None
        calls = tuple(events.CallBegan(e.id, e.name, e.arguments) for e in message.calls)
        tokens = int(message.usage.total_tokens) if message.usage else 0
        return events.Replied(message.text, end, calls, tokens, error)


def _settled(data: object) -> events.Settled:
    """What cannot be understood means waiting, never done."""
    try:
        report = msgspec.convert(data, SettleReport)
    except (msgspec.ValidationError, UnicodeError):
        report = SettleReport("waiting")
    return events.Settled(report.state == "done", report.waiting_on)
