"""The arguments of a `subagent` call as typed data. Whatever has one reasonable reading gets it.

A fault in a start does not end the reading. Its field is left out and the fault is kept, so that
one refusal can name it with those that planning finds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.limiting_keys import looks_like_a_restriction
from pi_subagents.supervisor.agents.tools import READING, Tools
from pi_subagents.supervisor.calls import differences, spelling
from pi_subagents.supervisor.calls import values as values
from pi_subagents.supervisor.calls.spelling import Fields
from pi_subagents.supervisor.data import Json, dumps
from pi_subagents.supervisor.errors import Refusal, suggestion
from pi_subagents.supervisor.store.records import Step
from pi_subagents.supervisor.text import one_line

MAX_BATCH = 2_000
SOME_TASK, SAME_TASK = "<what it is to do>", "<your task, in full>"
"""Both stand in the calls that a refusal shows, and a weak model may copy them."""
_AMBIGUOUS = "task beside children is ambiguous. Give it an entry, or make it context for all."

T = TypeVar("T")
_Meaning = Callable[[object], T | None]


@dataclass(frozen=True)
class CallEntry:
    """One launch, or with `id` or `session_file` one resume."""

    task: str
    agent: str = ""
    id: str = ""
    session_file: str = ""
    name: str = ""
    written_name: str = ""
    """As `after` may repeat it. It tells `C++` from `C#`, which give one name."""
    title: str = ""
    model: str = ""
    thinking: str = ""
    tools: tuple[Tools, ...] = ()
    """Each narrows them. They are kept apart until their spelling is known."""
    context: str = ""
    """It follows the task."""
    isolation: str = ""
    timeout_ms: float = 0
    max_turns: int = 0
    max_cost: float = 0
    """For the launches of this entry of `children`."""
    total_cost: float = 0
    """For those of the whole call, whose entries all have the same."""
    check: str = ""
    review: str = ""
    """The agent that must approve its work."""
    each: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    cwd: str = ""
    fork: bool = False
    schema: Json | None = None
    step: Step | None = None
    """What `each` and `after` come to, once the names are known."""
    is_rerun: bool = False
    """Its task is ours or an old one, and any words of a person in it are already marked."""
    placeholders: int = 0
    """In a rerun, `task` may be a member's template, as in `LaunchSpec`."""
    faults: tuple[str, ...] = ()

    def with_fault(self, fault: str, **mended: Any) -> "CallEntry":
        return replace(self, faults=(*self.faults, fault), **mended)


@dataclass(frozen=True)
class ToolCall:
    action: str
    wait: bool = False
    wait_ms: float | None = None
    entries: tuple[CallEntry, ...] = ()
    batch: bool = False
    faults: tuple[str, ...] = ()
    """Those of a start that belong to no one entry."""
    id: str = ""
    """Of the child that is meant, or a new batch's name. A send's message is its entry's task."""


class _FieldReader:
    def __init__(self, arguments: Json) -> None:
        self.fields: Fields = spelling.respelled(arguments)
        self.faults = [_unknown(key) for key in self.fields if key not in spelling.KNOWN]

    def all(self, field: str, meaning: _Meaning[T], if_bad: T | None = None) -> list[T]:
        """`if_bad` stands for a restriction that cannot be read, in the call that is shown."""
        found = []
        for value in self.fields.get(field, ()):
            try:
                if (meant := meaning(value)) is not None and meant not in found:
                    found.append(meant)
            except ValueError as error:
                self.faults.append(f"{field} must be {error}, not {one_line(dumps(value), 60)}.")
                found += [if_bad] if if_bad else []
        return found

    def one(self, field: str, meaning: _Meaning[T], if_bad: T | None = None) -> T | None:
        found = self.all(field, meaning, if_bad)
        if len(found) > 1:
            self.faults.append(f"{field} is given twice, with different values.")
        return found[0] if found else None

    def prose(self) -> str:
        parts = [*self.all("task", values.prose), *self.all("message", values.prose)]
        meant = [p for p in parts if not spelling.is_placeholder(p) and p.lower() != "none"]
        return "\n\n".join(dict.fromkeys(meant or parts[:1]))


def _may_restrict(field: str) -> bool:
    return looks_like_a_restriction(field) or field.lower() == "mode" or "tool" in field.lower()


def _unknown(field: str) -> str:
    advice = suggestion(field, spelling.KNOWN)
    if _may_restrict(field):
        advice = " To limit a child, use tools or isolation."
    elif field.lower() == "timeout":
        advice = " Use timeoutMs."
    elif field.lower() in ("budget", "cost"):
        advice = " Use maxCostUsd."
    return f'There is no field "{one_line(field, 40)}".{advice}'


def parse(arguments: Json) -> ToolCall:
    reader = _FieldReader(arguments)
    action, wait_ms = _action(reader), reader.one("waitMs", values.amount)
    if action != "start":
        return _about_a_child(reader, action, wait_ms, arguments)
    children = _children(reader)
    waits = _waits(reader, wait_ms) or any(_waits(each, None) for each in children)
    call = ToolCall(action, wait=waits, wait_ms=wait_ms)
    own = _for_the_call(_entry(reader, stands_alone=not children))
    entries = [entry for entry in map(_entry, children) if entry != CallEntry(task="")]
    if not entries:
        return replace(call, entries=(_complete(own),))
    faults = own.faults
    own_tasks = {each.task for each in entries} - {""}
    if own.task and own_tasks and own.task not in own_tasks:
        faults += (_AMBIGUOUS,)
        if all(each.task for each in entries):
            entries.insert(0, CallEntry(own.task))
    complete = []
    for number, entry in enumerate(entries, 1):
        name = f"{own.name}-{number}" if own.name and entries[1:] else own.name
        complete.append(_complete(_with_defaults(entry, replace(own, name=name))))
    name = own.name if entries[1:] else ""
    return replace(call, entries=tuple(complete), batch=True, faults=faults, id=name)


def parse_start(fields: Json) -> ToolCall:
    """For a person or a program, whose empty list is no blank."""

    def meant(entry: object) -> object:
        if not isinstance(entry, dict):
            return entry
        for field in ("each", "children"):
            if isinstance(entry.get(field), list) and spelling.is_blank(entry[field]):
                raise Refusal(f"{field} is empty, so there is nothing to start.")
        return entry | {"tools": ["none"]} if entry.get("tools") in ([], [""]) else entry

    if isinstance(children := fields.get("children"), list):
        fields = fields | {"children": list(map(meant, children))}
    return parse(cast(Json, meant(fields)) | {"action": "start"})


def with_likely_times(call: ToolCall) -> ToolCall:
    """No child gets anything done within a second, so a model that allows less means seconds."""
    entries = (
        replace(each, timeout_ms=each.timeout_ms * 1000) if each.timeout_ms < 1000 else each
        for each in call.entries
    )
    return replace(call, entries=tuple(entries))


def with_total_cost(call: ToolCall, dollars: float) -> ToolCall:
    entries = (replace(e, total_cost=min(e.total_cost or dollars, dollars)) for e in call.entries)
    return replace(call, entries=tuple(entries))


def streamed_count(call: ToolCall) -> int:
    """How many children of an unfinished call would start at once, and with no worktree."""
    at_once = [e for e in call.entries if not e.after and e.isolation != "worktree"]
    return max(1, sum(len(e.each) or 1 for e in at_once)) if call.action == "start" else 0


def streamed_entries(call: ToolCall) -> list[CallEntry]:
    """The first entries of an unfinished call, as far as they lack only the rest of their task."""
    entries = []
    if call.action == "send":
        return [as_resume(call.entries[0], call.id)]
    for entry in () if call.faults else call.entries:
        if entry.each or entry.after or entry.fork:
            continue
        is_resume = entry.id or entry.session_file
        has_its_name = entry.name or naming.is_settled(entry.task)
        may_change = entry is call.entries[-1] and not (is_resume or (entry.agent and has_its_name))
        if entry.faults or may_change:
            break
        entries.append(entry)
    return entries


def as_resume(sent: CallEntry, session: str) -> CallEntry:
    return replace(sent, agent="", id="", name="", session_file=session)


def _action(reader: _FieldReader) -> str:
    action, fields = reader.one("action", values.action), reader.fields.keys()
    if action == "send" and {"agent", "task"} <= fields and not fields & {"id", "name"}:
        return "start"
    if action:
        return action
    if "message" in fields and fields & {"id", "name"} and not fields & {"agent", "task"}:
        return "send"
    return "start" if fields - {"action", "id", "name", "wait", "waitMs"} else "status"


def _waits(reader: _FieldReader, wait_ms: float | None) -> bool:
    wait = reader.one("wait", values.truth)
    if reader.one("background", values.truth) is False and wait is None:
        return True
    return wait_ms is not None if wait is None else wait


def _about_a_child(
    reader: _FieldReader, action: str, wait_ms: float | None, written: Json
) -> ToolCall:
    waits = _waits(reader, wait_ms) or action == "wait"
    action = "status" if action == "wait" else action
    named = (reader.one(field, values.reference) for field in ("id", "name", "sessionFile"))
    child = next(filter(None, named), "")
    entries = (_complete(_for_the_call(_entry(reader))),) if action == "send" else ()
    example: Json = {"action": action}
    if action == "status":
        child = "" if child.lower() in ("all", "*") else child
        example |= {"id": child} if child else {}
    else:
        example["id"] = child or "<a child's name>"
        if not child:
            reader.faults.append(f"subagent {action} needs id.")
    if action == "send":
        example["message"] = "<your message>"
        if any(entry.task in (SOME_TASK, example["message"]) for entry in entries):
            reader.faults.append("subagent send needs message.")
    if reader.faults:
        example |= {"wait": True} if waits else {}
        example |= {"waitMs": int(wait_ms)} if waits and wait_ms else {}
        lines = (" ".join(reader.faults), differences.between(written, example))
        shown = f"This call would work: {dumps(example)}"
        raise Refusal("\n".join(filter(None, (*lines, shown))))
    return ToolCall(action, wait=waits, wait_ms=wait_ms, id=child, entries=entries)


def _children(reader: _FieldReader) -> list[_FieldReader]:
    items: list[object] = []
    for value in map(spelling.decoded, reader.fields.get("children", ())):
        if isinstance(value, list):
            items += value
        elif isinstance(value, dict):
            items.append(value)
        elif str(value).lower() not in ("false", "none", "0"):
            reader.faults.append("children must be a list of objects, each with a task.")
    if len(items) > MAX_BATCH:
        raise Refusal(f"subagent start: children holds more than {MAX_BATCH:,} entries.")
    children = []
    for item in map(spelling.decoded, items):
        child = _FieldReader(item if isinstance(item, dict) else {"task": item})
        if "children" in child.fields or child.one("action", values.action) not in ("start", None):
            child.faults.append("An entry of children starts one child and does nothing else.")
        if spelling.is_broken_object(item):
            child.faults.append("It is text that is not valid JSON. Give an object with a task.")
        children.append(child)
    return children


def _entry(reader: _FieldReader, *, stands_alone: bool = True) -> CallEntry:
    task, description = reader.prose(), reader.one("description", values.prose) or ""
    title, context = reader.one("title", values.prose), reader.all("context", values.context)
    if not task and stands_alone:
        task = description
    elif len(description) > naming.TITLE_CHARACTERS:
        context.append(description)
    else:
        title = title or description
    name = reader.one("name", values.word) or ""
    seconds = reader.one("timeoutSeconds", values.amount) or 0
    entry = CallEntry(
        task=task,
        agent=reader.one("agent", values.agent) or "",
        id=reader.one("id", values.reference) or "",
        session_file=reader.one("sessionFile", values.reference) or "",
        name=naming.tidy(name),
        written_name=name,
        title=title or "",
        context="\n\n".join(context),
        model=reader.one("model", values.word) or "",
        thinking=reader.one("thinking", values.thinking) or "",
        tools=_tools(reader),
        isolation=reader.one("isolation", values.isolation, if_bad="worktree") or "",
        timeout_ms=reader.one("timeoutMs", values.milliseconds) or seconds * 1000,
        check=reader.one("check", values.command) or "",
        review=reader.one("review", values.reviewer) or "",
        each=reader.one("each", values.items) or (),
        after=reader.one("after", values.steps) or (),
        cwd=reader.one("cwd", values.folder) or "",
        fork=bool(reader.one("context", values.is_fork) or reader.one("fork", values.truth)),
        schema=reader.one("schema", values.schema),
        max_turns=int(reader.one("maxTurns", values.amount) or 0),
        max_cost=reader.one("maxCostUsd", values.dollars) or 0,
    )
    if any(str(each).lower() in ("resume", "continue") for each in reader.fields.get("action", ())):
        entry = replace(entry, session_file=entry.session_file or entry.id or entry.name)
        if not entry.session_file and stands_alone:
            reader.faults.append("A resume needs id. For a new child, leave out action.")
    return replace(entry, faults=tuple(reader.faults))


def _for_the_call(entry: CallEntry) -> CallEntry:
    return replace(entry, max_cost=0, total_cost=entry.max_cost)


def _tools(reader: _FieldReader) -> tuple[Tools, ...]:
    reading = Tools(READING)
    limits = reader.all("tools", values.allowed_tools, if_bad=reading)
    limits += reader.all("disallowedTools", values.denied_tools, if_bad=reading)
    limits += reader.all("readOnly", values.read_only, if_bad=reading)
    if any(map(_may_restrict, reader.fields.keys() - spelling.KNOWN)):
        limits.append(reading)
    return tuple(limits)


def _with_defaults(entry: CallEntry, defaults: CallEntry) -> CallEntry:
    """A resume has an agent, a name and a title of its own."""
    fields = ["task", "model", "thinking", "isolation", "timeout_ms", "max_turns", "check"]
    fields += ["review", "each", "after", "cwd", "fork", "schema", "total_cost"]
    if not entry.id and not entry.session_file:
        fields += ["agent", "name", "title", "id", "session_file"]
    taken = {field: getattr(entry, field) or getattr(defaults, field) for field in fields}
    context = "\n\n".join(filter(None, (entry.context, defaults.context)))
    return replace(entry, **taken, tools=entry.tools + defaults.tools, context=context)


def _complete(entry: CallEntry) -> CallEntry:
    if entry.task not in ("", SOME_TASK, SAME_TASK):
        task = f"{entry.task}\n\n{entry.context}" if entry.context else entry.task
        return replace(entry, task=task.strip(), context="")
    return entry.with_fault("It needs task.", task=SOME_TASK)
