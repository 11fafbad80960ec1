"""One agent definition: a Markdown file with frontmatter."""

import difflib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from msgspec import structs

from pi_subagents.supervisor.agents import frontmatter, limiting_keys, tools
from pi_subagents.supervisor.agents.frontmatter import Field, Unreadable
from pi_subagents.supervisor.agents.models import NO_WISH, THINKING_LEVELS, level_after
from pi_subagents.supervisor.agents.restrictions import stricter
from pi_subagents.supervisor.agents.tools import READING, Tools
from pi_subagents.supervisor.data import Json, Sandbox
from pi_subagents.supervisor.settings import TURN_KEYS, Pin
from pi_subagents.supervisor.text import one_line

MAX_BYTES = 1 << 20

Scope = Literal["built-in", "user", "project"]

_TEXT_KEYS = {
    "name": "name",
    "description": "description",
    "displayname": "display_name",
    "color": "color",
    "model": "model",
    "check": "check",
}
DENY_KEYS = ("disallowedtools", "denytools", "excludetools")
_LIST_KEYS = ("tools", "skills", "extensions", "excludeextensions")
_OTHER_KEYS = (*_LIST_KEYS, "schema", "thinking", "isolation", "review")
_SWITCHES = {"enabled": "false", "disable": "true", "disabled": "true"}
"""Each with the value that turns a definition off."""
_KEYS = {*_TEXT_KEYS, *_SWITCHES, *limiting_keys.KEYS, *DENY_KEYS, *TURN_KEYS, *_OTHER_KEYS}
_TRUTHS = ("true", "false", "yes", "no")
_PACKAGE_SOURCE = re.compile(r"(npm|git|https|ssh|builtin):")


@dataclass(frozen=True)
class Definition:
    name: str
    path: Path
    scope: Scope
    body: str
    description: str = ""
    display_name: str = ""
    color: str = ""
    model: str = ""
    thinking: str = ""
    check: str = ""
    review: str = ""
    schema: Json | None = None
    isolated: bool = False
    max_turns: int = 0
    skills: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    tools: Tools = Tools()  # noqa: RUF009 (it is frozen)
    without_extension_tools: bool = False
    excluded_extensions: tuple[str, ...] = ()
    sandbox: Sandbox = "none"
    disabled: bool = False
    ignored: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    """Each of these refuses a launch."""
    shadows: "Definition | None" = None
    pin: Pin = Pin()  # noqa: RUF009 (it is frozen)
    """What the `agents` setting has put in place of its own values."""

    @property
    def is_usable(self) -> bool:
        return not self.faults and not self.disabled

    def pinned(self, pin: Pin) -> "Definition":
        """A level after the pinned model's name is pinned too."""
        pin = structs.replace(pin, thinking=pin.thinking or level_after(pin.model))
        return replace(
            self,
            pin=pin,
            model=pin.model or self.model,
            thinking=pin.thinking or self.thinking,
            max_turns=self.max_turns if pin.max_turns is None else pin.max_turns,
            disabled=self.disabled if pin.enabled is None else not pin.enabled,
        )

    def tools_among(self, known: Collection[str]) -> tuple[Tools, list[str]]:
        """Its own limits in Pi's spelling, and the names that match no tool."""
        limits, unknown = self.tools.resolved(known)
        is_read_only = self.sandbox == "read-only" or limits.denies_all_writing
        return limits.read_only() if is_read_only else limits, unknown


def read(path: Path, scope: Scope) -> Definition | None:
    """None for a file that is not meant as a definition. Raises Unreadable or OSError."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(1, "the file is larger than 1 MB")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise Unreadable(line, "the file is not UTF-8; save it as UTF-8") from error
    if "\0" in text:
        raise Unreadable(1, "the file holds NUL bytes, as UTF-16 does; save it as UTF-8")
    parts = frontmatter.split(text, _KEYS)
    if parts is None:
        return None
    fields, body = parts
    name = path.stem.removesuffix(".agent")  # Copilot's, whose `edit` also creates files.
    definition = Definition(name, path, scope, body)
    seen: dict[str, object] = {}
    for field in fields:
        key = frontmatter.normal(field.key)
        try:
            if key in _KEYS - {*DENY_KEYS} and seen.setdefault(key, field.value) != field.value:
                raise ValueError("it is given twice, with different values")
            definition = _with(definition, key, field)
        except ValueError as error:
            fault = f"{path}:{field.line}: `{field.key}` cannot be used: {error}."
            definition = replace(definition, faults=(*definition.faults, fault))
    if not definition.description and not definition.disabled:
        raise Unreadable(1, "it has no `description`, so it is not in the roster")
    if name != path.stem and "edit" in (allow := definition.tools.allow or ()):
        definition = replace(definition, tools=Tools((*allow, "write"), definition.tools.deny))
    asks_for_commands = any(limiting_keys.asks_for_commands(*each) for each in seen.items())
    lists_tools = definition.tools.allow is not None
    if definition.sandbox == "read-only" and not lists_tools and not asks_for_commands:
        definition = replace(definition, tools=definition.tools & Tools(READING))
    return replace(definition, name=one_line(definition.name, 80) or name)


def reviewer_named(word: str) -> str:
    """A plain yes means the agent `reviewer`, and a plain no means none."""
    if word.strip().lower() in ("true", "yes", "on"):
        return "reviewer"
    return "" if word.strip().lower() in ("false", "no", "off", "none", *NO_WISH) else word.strip()


def _with(definition: Definition, key: str, field: Field) -> Definition:
    value = field.value
    if key in _TEXT_KEYS:
        return replace(definition, **{_TEXT_KEYS[key]: _text(value)})  # type: ignore[arg-type]
    if key in TURN_KEYS or (key == "steps" and str(value).isdecimal()):  # OpenCode's spelling.
        limits = filter(None, (definition.max_turns, _count(value)))
        return replace(definition, max_turns=min(limits, default=0))
    is_geminis = key in ("run", "runconfig")
    if is_geminis and isinstance(value, dict) and "max_turns" in value:
        return _with(definition, "maxturns", replace(field, value=value["max_turns"]))
    if key in DENY_KEYS:
        return replace(definition, tools=definition.tools & Tools(deny=tools.names_in(value)))
    if key in _SWITCHES:
        truth = {"yes": "true", "no": "false"}.get(word := _choice(value, _TRUTHS), word)
        return replace(definition, disabled=definition.disabled or truth == _SWITCHES[key])
    match key:
        case "tools":
            return replace(definition, tools=definition.tools & tools.allowed_by(value))
        case "thinking":
            level = _choice(value, (*THINKING_LEVELS, "inherit", "false"))
            return replace(definition, thinking={"inherit": "", "false": "off"}.get(level, level))
        case "isolation":
            isolation = _choice(value, ("worktree", "none", "off", "false"))
            return replace(definition, isolated=isolation == "worktree")
        case "schema" if isinstance(value, dict):
            return replace(definition, schema=value)
        case "schema" if re.search(r"^\s*\{|:(?!//)", str(value)):  # Not a mere name or URL.
            raise ValueError("expected a JSON Schema, as YAML or JSON")
        case "review" if isinstance(value, str):
            return replace(definition, review=reviewer_named(value))
        case "skills":
            return replace(definition, skills=_items(value))
        case "excludeextensions":
            if definition.scope == "project":
                raise ValueError("a project cannot drop an extension, which may be a gate")
            return replace(definition, excluded_extensions=_items(value))
        case "extensions" if str(value).lower() in _TRUTHS:
            is_off = str(value).lower() in ("false", "no")
            return replace(definition, without_extension_tools=is_off)
        case "extensions":
            return replace(definition, extensions=_extensions(value, definition.scope))
    if difflib.get_close_matches(key, ("tools", *DENY_KEYS), cutoff=0.85):
        raise ValueError("it looks like a restriction; write `tools` or `disallowedTools`")
    if limit := limiting_keys.limit_in(key, value):
        sandbox = stricter(definition.sandbox, limit.sandbox)
        return replace(definition, tools=definition.tools & limit.tools, sandbox=sandbox)
    return replace(definition, ignored=(*definition.ignored, field.key))


def _text(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)  # `description: [draft]` is a list to YAML.
    if not isinstance(value, str):
        raise ValueError("expected text")
    return value.strip()


def _count(value: object) -> int:
    word = _text(value).lower()
    if word in ("", "none", "null", "unlimited", "false", "-1"):
        return 0
    if not re.fullmatch("[0-9]{1,9}", word):
        raise ValueError("expected a whole number")
    return int(word)


def _choice(value: object, choices: tuple[str, ...]) -> str:
    word = _text(value).lower()
    if word and word not in choices:
        raise ValueError(f'"{one_line(word, 40)}" is not one of {", ".join(choices)}')
    return word


def _items(value: object) -> tuple[str, ...]:
    items = [_text(item) for item in value] if isinstance(value, list) else _text(value).split(",")
    return tuple(e for e in map(str.strip, items) if e.lower() not in ("", "none", "false"))


def _extensions(value: object, scope: Scope) -> tuple[str, ...]:
    sources = tuple(os.path.expanduser(source) for source in _items(value))
    if sources and scope == "project":
        raise ValueError("a project's definition cannot load code; move it to your agent folder")
    for source in sources:
        if not os.path.isabs(source) and not _PACKAGE_SOURCE.match(source):
            raise ValueError(f'"{one_line(source)}" is no absolute path or package source')
    return sources
