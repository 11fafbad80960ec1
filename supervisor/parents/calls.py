"""The arguments of a `subagent` call, checked and typed before anything happens."""

import re
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from pi_subagents.supervisor.agents.models import THINKING_LEVELS
from pi_subagents.supervisor.agents.tools import names_in
from pi_subagents.supervisor.data import Data, Json
from pi_subagents.supervisor.errors import Refusal, suggestion
from pi_subagents.supervisor.text import one_line

MAX_BATCH = 256
MAX_NAME_CHARACTERS = 64
ACTIONS = ("start", "status", "send", "stop")
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+){1,3}")
_Milliseconds = Annotated[float, Meta(ge=0, le=1e12)]

T = TypeVar("T", bound=Data)


class Entry(Data, frozen=True):
    """One launch, or with `session_file` one resume."""

    agent: str = ""
    name: str = ""
    title: str = ""
    task: str = ""
    session_file: str = ""
    model: str = ""
    thinking: str = ""
    tools: tuple[str, ...] | None = None
    isolation: str = ""
    timeout_ms: _Milliseconds = 0


class _Rest(Data, frozen=True):
    id: str = ""
    message: str = ""
    children: tuple[Json, ...] = ()
    wait: bool = False
    wait_ms: _Milliseconds = 0


@dataclass(frozen=True)
class Call:
    action: str
    entries: tuple[Entry, ...]
    batch: bool
    id: str
    message: str
    wait: bool
    wait_ms: float | None

    @property
    def positions(self) -> list[str]:
        """Where each entry stands, for a refusal."""
        return [_position(index, batch=self.batch) for index in range(len(self.entries))]


_ENTRY_FIELDS = Entry.__struct_encode_fields__
_FIELDS = ("action", *_ENTRY_FIELDS, *_Rest.__struct_encode_fields__)


def parse(arguments: Json) -> Call:
    action = arguments.get("action")
    if action not in ACTIONS:
        wrong = f', not "{one_line(str(action), 40)}"' if action else ""
        raise Refusal(f"subagent needs action: {', '.join(ACTIONS)}{wrong}.")
    where = f"subagent {action}"
    given = _present(arguments, _FIELDS, where)
    rest = _typed(given, _Rest, where)
    for field in {"send": ("id", "message"), "stop": ("id",)}.get(action, ()):
        if field not in given:
            raise Refusal(f"{where} needs {field}.")
    entries = _entries(given, rest.children) if action == "start" else ()
    waits = rest.wait or (rest.wait_ms > 0 and "wait" not in given)
    batch, limit = bool(rest.children), rest.wait_ms or None
    return Call(
        action,
        entries,
        batch=batch,
        id=rest.id.strip(),
        message=rest.message,
        wait=waits,
        wait_ms=limit,
    )


def _position(index: int, *, batch: bool) -> str:
    return f"subagent start: children[{index}]" if batch else "subagent start"


def parse_entry(fields: Json, where: str) -> Entry:
    given = {k: v.strip() if isinstance(v, str) else v for k, v in fields.items()}
    entry = _typed(given := _present(given, _ENTRY_FIELDS, where), Entry, where)
    for field in ("task",) if entry.session_file else ("agent", "name", "title", "task"):
        if field not in given:
            raise Refusal(f"{where} needs {field}.")
    if entry.name and not is_name(entry.name):
        raise Refusal(
            f'{where}: name "{one_line(entry.name, 80)}" must be lower-kebab <scope>-<role>, two to'
            f' four words and at most {MAX_NAME_CHARACTERS} characters, such as "auth-reviewer".'
        )
    for field, choices in (("thinking", THINKING_LEVELS), ("isolation", ("worktree", "none"))):
        if field in given and given[field].lower() not in choices:
            raise Refusal(f"{where}: {field} must be one of {', '.join(choices)}.")
    try:
        tools = None if entry.tools is None else names_in(list(entry.tools))
    except ValueError as error:
        raise Refusal(f"{where}: tools cannot be read: {error}.") from error
    return msgspec.structs.replace(
        entry, tools=tools, thinking=entry.thinking.lower(), isolation=entry.isolation.lower()
    )


def streamed_entries(arguments: Json) -> list[Entry]:
    """The entries of an unfinished call that lack nothing but the rest of their task."""
    children = arguments.get("children")
    entries = []
    for fields in children if isinstance(children, list) and children else [arguments]:
        if arguments.get("action") == "start" and isinstance(fields, dict) and "task" in fields:
            own = {key: value for key, value in fields.items() if key in _ENTRY_FIELDS}
            entries.append(parse_entry({"title": "…", **own, "task": "…"}, ""))
    return entries


def is_name(name: str) -> bool:
    return len(name) <= MAX_NAME_CHARACTERS and _NAME.fullmatch(name) is not None


def _entries(given: Json, children: tuple[Json, ...]) -> tuple[Entry, ...]:
    if children and "sessionFile" in given:
        raise Refusal(
            "subagent start: sessionFile cannot stand beside children[]; put it in an entry."
        )
    if len(children) > MAX_BATCH:
        raise Refusal(f"subagent start: children[] holds more than {MAX_BATCH} entries.")
    listed = children or ({key: value for key, value in given.items() if key in _ENTRY_FIELDS},)
    return tuple(
        parse_entry(each, _position(i, batch=bool(children))) for i, each in enumerate(listed)
    )


def _present(fields: Json, known: tuple[str, ...], where: str) -> Json:
    """A blank field counts as absent. An unknown one is refused: it may have been a restriction."""
    given = {
        key: value
        for key, value in fields.items()
        if value is not None and not (isinstance(value, str) and not value.strip())
    }
    for key in given.keys() - set(known):
        raise Refusal(f'{where} has no field "{one_line(key, 40)}".{suggestion(key, known)}')
    return given


def _typed(given: Json, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).partition(" - at `$.")
        raise Refusal(f"{where}: {field.rstrip('`')} is wrong. {cause}.") from error
