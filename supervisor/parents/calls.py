"""The arguments of a `subagent` call as typed data. Whatever has one reasonable reading gets it.

A fault in a start does not end the reading. Its field is left out and the fault is kept, so that
one refusal can name it with those that planning finds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import TypeVar

from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import Json, dumps
from pi_subagents.supervisor.errors import Refusal, suggestion
from pi_subagents.supervisor.parents import call_spelling, naming
from pi_subagents.supervisor.parents import call_values as values
from pi_subagents.supervisor.parents.call_spelling import Fields
from pi_subagents.supervisor.text import one_line

MAX_BATCH = 256
SOME_TASK, SAME_TASK = "<what it is to do>", "<your task, in full>"
"""Both stand in the calls that a refusal shows, and a weak model may copy them."""

T = TypeVar("T")


@dataclass(frozen=True)
class Entry:
    """One launch, or with `id` or `session_file` one resume."""

    task: str
    agent: str = ""
    id: str = ""
    session_file: str = ""
    name: str = ""
    title: str = ""
    model: str = ""
    thinking: str = ""
    tools: Tools = Tools()  # noqa: RUF009 (it is frozen)
    shared_tools: Tools = Tools()  # noqa: RUF009
    """Those beside `children`."""
    isolation: str = ""
    timeout_ms: float = 0
    max_turns: int = 0
    faults: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    action: str
    wait: bool
    wait_ms: float | None
    entries: tuple[Entry, ...] = ()
    batch: bool = False
    faults: tuple[str, ...] = ()
    """Those of a start that belong to no one entry."""
    id: str = ""
    message: str = ""


class _Reader:
    def __init__(self, arguments: Json) -> None:
        self.fields: Fields = call_spelling.respelled(arguments)
        self.faults = [
            f'There is no field "{one_line(key, 40)}".{suggestion(key, call_spelling.KNOWN)}'
            for key in self.fields
            if key not in call_spelling.KNOWN
        ]

    def all(self, field: str, meaning: Callable[[object], T | None]) -> list[T]:
        found = []
        for value in self.fields.get(field, ()):
            try:
                if (meant := meaning(value)) is not None and meant not in found:
                    found.append(meant)
            except ValueError as error:
                self.faults.append(f"{field} must be {error}, not {one_line(dumps(value), 60)}.")
        return found

    def one(self, field: str, meaning: Callable[[object], T | None]) -> T | None:
        found = self.all(field, meaning)
        if len(found) > 1:
            self.faults.append(f"{field} is given twice, with different values.")
        return found[0] if found else None

    def prose(self) -> str:
        parts = [*self.all("task", values.prose), *self.all("message", values.prose)]
        return "\n\n".join(dict.fromkeys(parts))


def parse(arguments: Json) -> Call:
    reader = _Reader(arguments)
    action, wait_ms = _action(reader), reader.one("waitMs", values.amount)
    if action != "start":
        return _about_a_child(reader, action, wait_ms)
    children = _children(reader)
    waits = _waits(reader, wait_ms) or any(_waits(each, None) for each in children)
    own = _entry(reader)
    entries = [entry for entry in map(_entry, children) if entry != Entry(task="")]
    if not entries:
        return Call(action, wait=waits, wait_ms=wait_ms, entries=(_complete(own),))
    faults = own.faults
    if own.task and all(each.task and each.task != own.task for each in entries):
        faults += (
            "task beside children is ambiguous: give each task an entry, or add it to each.",
        )
        entries.insert(0, Entry(own.task))
    complete = tuple(_complete(_with_defaults(each, own)) for each in entries)
    return Call(action, wait=waits, wait_ms=wait_ms, entries=complete, batch=True, faults=faults)


def parse_entry(fields: Json) -> Entry:
    """For a person or a program, whose empty list of tools is no blank."""
    if fields.get("tools") in ([], [""]):
        fields = fields | {"tools": ["none"]}
    return _complete(_entry(_Reader(fields)))


def streamed_entries(arguments: Json) -> list[Entry]:
    """The first entries of an unfinished call, as far as they lack only the rest of their task."""
    call, entries = parse(arguments), []
    if call.action == "send":
        return [Entry(call.message, id=call.id)]
    for entry in () if call.faults else call.entries:
        is_named = bool(entry.name or entry.id or entry.session_file)
        may_grow = entry is call.entries[-1] and len(entry.task) < naming.TASK_CHARACTERS
        if entry.faults or (may_grow and not is_named):
            break
        entries.append(entry)
    return entries


def _action(reader: _Reader) -> str:
    if action := reader.one("action", values.action):
        return action
    fields = reader.fields.keys()
    if "message" in fields and fields & {"id", "name"} and not fields & {"agent", "task"}:
        return "send"
    return "start" if fields - {"action", "id", "name", "wait", "waitMs"} else "status"


def _waits(reader: _Reader, wait_ms: float | None) -> bool:
    wait = reader.one("wait", values.truth)
    if reader.one("background", values.truth) is False and wait is None:
        return True
    return wait_ms is not None if wait is None else wait


def _about_a_child(reader: _Reader, action: str, wait_ms: float | None) -> Call:
    waits = _waits(reader, wait_ms) or action == "wait"
    action = "status" if action == "wait" else action
    named = (reader.one(field, values.reference) for field in ("id", "name", "sessionFile"))
    child, message = next(filter(None, named), ""), reader.prose()
    example = {"action": action}
    if action == "status":
        child = "" if child.lower() in ("all", "*") else child
    else:
        example["id"] = child or "<a child's name>"
        if not child:
            reader.faults.append(f"subagent {action} needs id.")
    if action == "send":
        example["message"] = "<your message>"
        if message in ("", example["message"]):
            reader.faults.append("subagent send needs message.")
        isolation = reader.one("isolation", values.isolation)
        if isolation or _tools(reader) != Tools():
            reader.faults.append("send cannot change a child's tools or isolation.")
    if reader.faults:
        raise Refusal(f"{' '.join(reader.faults)}\nThis call would work: {dumps(example)}")
    return Call(action, wait=waits, wait_ms=wait_ms, id=child, message=message)


def _children(reader: _Reader) -> list[_Reader]:
    items: list[object] = []
    for value in map(call_spelling.decoded, reader.fields.get("children", ())):
        if isinstance(value, list):
            items += value
        elif isinstance(value, dict):
            items.append(value)
        elif str(value).lower() not in ("false", "none", "0"):
            reader.faults.append("children must be a list of objects, each with a task.")
    if len(items) > MAX_BATCH:
        raise Refusal(f"subagent start: children holds more than {MAX_BATCH} entries.")
    children = []
    for item in map(call_spelling.decoded, items):
        child = _Reader(item if isinstance(item, dict) else {"task": item})
        if "children" in child.fields or child.one("action", values.action) not in ("start", None):
            child.faults.append("An entry of children starts one child and does nothing else.")
        children.append(child)
    return children


def _entry(reader: _Reader) -> Entry:
    task, description = reader.prose(), reader.one("description", values.prose) or ""
    title = reader.one("title", values.prose) or ""
    if not task:
        task = description
    elif len(description) > naming.TITLE_CHARACTERS:
        task = f"{description}\n\n{task}"
    else:
        title = title or description
    if context := reader.one("context", values.context):
        task = f"{task}\n\n{context}".strip()
    seconds = reader.one("timeoutSeconds", values.amount) or 0
    entry = Entry(
        task=task,
        agent=reader.one("agent", values.word) or "",
        id=reader.one("id", values.reference) or "",
        session_file=reader.one("sessionFile", values.reference) or "",
        name=naming.tidy(reader.one("name", values.word) or ""),
        title=title,
        model=reader.one("model", values.word) or "",
        thinking=reader.one("thinking", values.thinking) or "",
        tools=_tools(reader),
        isolation=reader.one("isolation", values.isolation) or "",
        timeout_ms=reader.one("timeoutMs", values.amount) or seconds * 1000,
        max_turns=int(reader.one("maxTurns", values.amount) or 0),
    )
    return replace(entry, faults=tuple(reader.faults))


def _tools(reader: _Reader) -> Tools:
    limits = reader.all("tools", values.allowed_tools)
    limits += reader.all("disallowedTools", values.denied_tools)
    return reduce(and_, limits + reader.all("readOnly", values.read_only), Tools())


def _with_defaults(entry: Entry, defaults: Entry) -> Entry:
    """A resume has an agent, a name and a title of its own."""
    fields = ["task", "model", "thinking", "isolation", "timeout_ms", "max_turns"]
    if not entry.id and not entry.session_file:
        fields += ["agent", "name", "title", "id", "session_file"]
    taken = {field: getattr(entry, field) or getattr(defaults, field) for field in fields}
    return replace(entry, **taken, shared_tools=defaults.tools)


def _complete(entry: Entry) -> Entry:
    if entry.task not in ("", SOME_TASK, SAME_TASK):
        return entry
    return replace(entry, task=SOME_TASK, faults=(*entry.faults, "It needs task."))
