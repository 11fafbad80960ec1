"""One refusal for all that is wrong with a start, with a call that would work in its place."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import and_

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.calls import differences, parsing, spelling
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


class FaultyCall(Refusal):
    """Its text is for people. The entries are as mended, each with the faults that it had."""

    def __init__(self, call: ToolCall, *, would_work: bool) -> None:
        super().__init__(("\n" if call.batch else " ").join(_placed(call)))
        self.call, self.would_work = call, would_work


@contextmanager
def mended_as(mended: CallEntry) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise BadField(str(error), mended) from error


def refusal_for_model(faulty: FaultyCall, written: Json) -> Refusal:
    call = faulty.call
    if is_rerun := call.entries[0].is_rerun:  # The model wrote none of its entries.
        call = replace(call, batch=False)
    lines = ["subagent start: nothing was started.", *(f"- {fault}" for fault in _placed(call))]
    if faulty.would_work and not is_rerun:
        shown = _as_a_call(call, parsing.parse(written))
        lines += [differences.between(written, shown), _example(shown, call)]
    return Refusal("\n".join(filter(None, lines)))


def _as_a_call(call: ToolCall, as_written: ToolCall) -> Json:
    """A resume names its child as the model did, and not by the file that this led to."""
    by_file = any(each.session_file for each in as_written.entries)
    entries = [
        _fields(e if by_file or not e.id else replace(e, session_file="")) for e in call.entries
    ]
    whole = {"name": call.id, "children": entries} if call.batch else entries[0]
    if as_written.action == "send" and whole.pop("sessionFile", ""):
        whole = {"action": "send", "id": as_written.id, "message": whole.pop("task"), **whole}
    whole |= {"maxCostUsd": min(each.total_cost for each in call.entries)}
    whole |= {"wait": call.wait, "waitMs": int(call.wait_ms or 0) if call.wait else 0}
    return {field: value for field, value in whole.items() if value}


def _example(shown: Json, call: ToolCall) -> str:
    if "children" not in shown:
        return f"This call would work: {_written(_shortened(shown))}"
    entries = list(map(_shortened, shown["children"]))
    if len(entries) <= _SHOWN_ENTRIES:
        return f"This call would work: {_written(shown | {'children': entries})}"
    first = next((index for index, each in enumerate(call.entries) if each.faults), 0)
    form = _written(entries[first])
    return f"Keep the rest of your call. Each entry would work in this form: {form}"


def _shortened(fields: Json) -> Json:
    long = [key for key in ("task", "message") if len(fields.get(key, "")) > _SHOWN_TASK_CHARACTERS]
    items = {"each": SAME_ITEMS} if len(fields.get("each", ())) > _SHOWN_ENTRIES else {}
    return fields | dict.fromkeys(long, SAME_TASK) | items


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
    tools = reduce(and_, (each.resolved(())[0] for each in entry.tools), Tools())
    is_as_written = naming.tidy(entry.written_name) == entry.name
    fields: Json = {"agent": entry.agent}
    fields |= {field: value for field, value in vars(entry).items() if field in spelling.KNOWN}
    fields |= {  # These are not held as a call spells them.
        "name": entry.written_name if is_as_written else entry.name,
        "sessionFile": entry.session_file,
        "tools": ["none"] if tools.allow == () else tools.allow,
        "disallowedTools": tools.deny,
        "timeoutMs": int(entry.timeout_ms),
        "maxTurns": entry.max_turns,
        "maxCostUsd": entry.max_cost,
        "context": "fork" if entry.fork else "",
        "fork": False,
    }
    return {field: value for field, value in fields.items() if value}


def _written(call: Json) -> str:
    return json.dumps(call, ensure_ascii=False)
