"""One refusal for all that is wrong with a start, with a call that would work in its place."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import and_

from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.calls.parsing import SAME_TASK, CallEntry, ToolCall
from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.errors import Refusal, listing

SAME_ITEMS = "<your list>"
_SHOWN_FAULTS = 12
_SHOWN_ENTRIES = 5
_SHOWN_TASK_CHARACTERS = 300


class BadField(Refusal):
    """A fault that goes away with the entry `mended`."""

    def __init__(self, fault: str, mended: CallEntry) -> None:
        super().__init__(fault)
        self.mended = mended


@contextmanager
def mended_as(mended: CallEntry) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise BadField(str(error), mended) from error


def refusal_for_model(call: ToolCall, *, would_work: bool) -> Refusal:
    """Its entries are as mended, each with the faults that it had."""
    entries, lines = call.entries, [f"- {fault}" for fault in _placed(call)]
    if would_work and len(entries) > _SHOWN_ENTRIES:
        first = next((each for each in entries if each.faults), entries[0])
        lines.append(f"Each entry would work in this form: {_written(_fields(first))}")
    elif would_work:
        fields = {"children": list(map(_fields, entries))} if call.batch else _fields(entries[0])
        lines.append(f"This call would work: {_written(fields)}")
    return Refusal("\n".join(["subagent start: nothing was started.", *lines]))


def refusal_for_people(call: ToolCall) -> Refusal:
    return Refusal(("\n" if call.batch else " ").join(_placed(call)))


def _placed(call: ToolCall) -> list[str]:
    places: dict[str, list[str]] = {fault: [] for fault in call.faults}
    for index, entry in enumerate(call.entries):
        for fault in entry.faults:
            places.setdefault(fault, []).extend([f"children[{index}]"] if call.batch else [])
    lines = [f"{listing(at, 3)}: {fault}" if at else fault for fault, at in places.items()]
    if len(lines) > _SHOWN_FAULTS:
        lines[_SHOWN_FAULTS:] = [f"and {len(lines) - _SHOWN_FAULTS} more"]
    return lines


def _fields(entry: CallEntry) -> Json:
    if len(entry.task) > _SHOWN_TASK_CHARACTERS:
        entry = replace(entry, task=SAME_TASK)
    tools = reduce(and_, (each.resolved(())[0] for each in entry.tools), Tools())
    fields = {
        "agent": entry.agent,
        "task": entry.task,
        "id": entry.id,
        "sessionFile": entry.session_file,
        "name": entry.name,
        "tools": ["none"] if tools.allow == () else tools.allow,
        "disallowedTools": tools.deny,
        "isolation": entry.isolation,
        "model": entry.model,
        "thinking": entry.thinking,
        "timeoutMs": int(entry.timeout_ms),
        "maxTurns": entry.max_turns,
        "check": entry.check,
        "each": entry.each if len(entry.each) <= _SHOWN_ENTRIES else SAME_ITEMS,
        "after": entry.after,
        "cwd": entry.cwd,
        "context": "fork" if entry.fork else "",
        "schema": entry.schema,
    }
    return {field: value for field, value in fields.items() if value}


def _written(call: Json) -> str:
    return json.dumps(call, ensure_ascii=False)
