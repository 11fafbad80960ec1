"""What each value in a call means. None is a blank, and a ValueError says what was expected."""

import json
import math
import re

from pi_subagents.supervisor import amounts
from pi_subagents.supervisor.agents import tools
from pi_subagents.supervisor.agents.definition import reviewer_named
from pi_subagents.supervisor.agents.frontmatter import normal
from pi_subagents.supervisor.agents.models import NO_WISH, THINKING_LEVELS
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.batches.groups import MAX_ITEM_CHARACTERS, MAX_ITEMS
from pi_subagents.supervisor.calls.spelling import decoded
from pi_subagents.supervisor.data import Json

_ACTIONS = {
    "start": "start launch spawn run create delegate new execute resume continue",
    "status": "status list ls check poll get info result results getresult",
    "wait": "wait await join",
    "send": "send steer message reply answer tell respond sendmessage",
    "stop": "stop cancel kill abort interrupt terminate close",
}
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "none")
_THINKING = {"none": "off", "disabled": "off", "min": "minimal", "med": "medium", "maximum": "max"}
_NAMESPACE = re.compile(r"(?<![\w.])(?:functions|tools|default_api)[.:]")
_EVERY_TOOL = ("*", "all", "inherit", *NO_WISH)
_EXCEPT = ("except", "but", "not", "no", "without", "minus")
_FORKS = ("fork", "inherit", "parent", "full", "true")
_LARGEST = 1e12


def prose(value: object) -> str | None:
    if isinstance(value, bool):
        return None
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def word(value: object) -> str | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, bool):
        return None
    if not isinstance(value, str | int | float):
        raise ValueError("one piece of text")
    return None if str(value).strip().lower() == "none" else str(value).strip()


def agent(value: object) -> str | None:
    """A definition may really be called `none`."""
    return "none" if str(value).strip().lower() == "none" else word(value)


def reviewer(value: object) -> str | None:
    if isinstance(value := decoded(value), dict) and set(value) == {"agent"}:
        value = value["agent"]
    return reviewer_named(str(value) if isinstance(value, bool) else word(value) or "") or None


def command(value: object) -> str | None:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return " && ".join(value)
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a shell command")
    return None if str(value).strip().lower() in NO_WISH else word(value)


def reference(value: object) -> str | None:
    """To a child."""
    return None if str(value).strip().lower() in ("0", "new", "false") else word(value)


def action(value: object) -> str:
    for name, spellings in _ACTIONS.items():
        if normal(str(value)) in spellings.split():
            return name
    raise ValueError("start, status, send or stop")


def truth(value: object) -> bool:
    if str(value).strip().lower() not in (*_YES, *_NO):
        raise ValueError("true or false")
    return str(value).strip().lower() in _YES


def amount(value: object) -> float | None:
    if isinstance(value, bool) or str(value).strip().lower() in (*NO_WISH, "none", "unlimited"):
        return None
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError("a number") from None
    return min(number, _LARGEST) if number > 0 and math.isfinite(number) else None


def dollars(value: object) -> float | None:
    written = amounts.dollars_in(str(value))
    try:
        return amount(value if written is None else written)
    except ValueError:
        raise ValueError("a number of US dollars") from None


def milliseconds(value: object) -> float | None:
    written = amounts.milliseconds_in(str(value))
    try:
        return amount(value if written is None else written)
    except ValueError:
        raise ValueError("a number of milliseconds") from None


def thinking(value: object) -> str | None:
    level = normal(str(value))
    if level in (*NO_WISH, "inherit", "true", "false"):
        return None
    if (level := _THINKING.get(level, level)) not in THINKING_LEVELS:
        raise ValueError(f"one of {', '.join(THINKING_LEVELS)}")
    return level


def isolation(value: object) -> str | None:
    choice = normal(str(value))
    if choice in ("worktree", "gitworktree", "git", "branch", "isolated", *_YES):
        return "worktree"
    if choice not in (*_NO, *NO_WISH, "shared", "inherit"):
        raise ValueError('"worktree", or left out')
    return None


def context(value: object) -> str | None:
    """Background for the task, unless it names a mode."""
    mode = str(value).strip().lower()
    return None if mode in ("fresh", "new", "none", *_FORKS, *NO_WISH) else prose(value)


def is_fork(context: object) -> bool | None:
    return str(context).strip().lower() in _FORKS or None


def items(value: object) -> tuple[str, ...] | None:
    """An item is kept as it is written, since it may be a file's name."""
    value = decoded(value)
    if isinstance(value, bool) or str(value).strip().lower() in (*NO_WISH, "none"):
        return None
    given = value.splitlines() if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or value == "<your list>":
        raise ValueError("a list of strings")
    present = (each for each in given if each is not None)
    texts = [e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in present]
    if len(texts) > MAX_ITEMS or any(len(text) > MAX_ITEM_CHARACTERS for text in texts):
        raise ValueError(f"at most {MAX_ITEMS:,} strings of {MAX_ITEM_CHARACTERS:,} characters")
    return tuple(text for text in texts if text.strip())


def steps(value: object) -> tuple[str, ...] | None:
    value = decoded(value)
    given = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(each, dict | list) for each in given):
        raise ValueError("a list of names")
    written = ",".join(str(each) for each in given if each is not None)
    names = (name.strip().lstrip("@") for name in written.split(","))
    return tuple(name for name in names if name.lower() not in ("", "none", "false"))


def folder(value: object) -> str | None:
    return None if str(value).strip().lower() in (*NO_WISH, ".", "./") else word(value)


def schema(value: object) -> Json:
    if not isinstance(value := decoded(value), dict):
        raise ValueError("a JSON Schema, as an object")
    return value


def allowed_tools(value: object) -> Tools | None:
    value = decoded(value)
    if isinstance(value, dict):
        limits = _tools({_NAMESPACE.sub("", k): str(v) for k, v in value.items()})
        return Tools(limits.allow, limits.deny)  # A call only narrows.
    if isinstance(value, bool):
        return None if value else Tools(())
    names = _names(value)
    if all(name.lower() in _EVERY_TOOL for name in names):
        return None
    limits = _tools(names)
    if any(name.lower() in (*_EVERY_TOOL, *_EXCEPT) for name in limits.allow or ()):
        raise ValueError("a list of only the names that it may use")
    return limits


def denied_tools(value: object) -> Tools | None:
    if value is False:
        return None
    names = _tools(_names(decoded(value))).allow or ()
    return Tools(deny=tuple("*" if name.lower() == "all" else name for name in names))


def read_only(value: object) -> Tools | None:
    return Tools(tools.READING) if truth(value) else None


def _names(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(item is None or isinstance(item, str) for item in items):
        raise ValueError('a list of names, such as ["read", "grep"]')
    # A list that was written as Python or YAML, inside a string, has its marks left.
    text = _NAMESPACE.sub("", ",".join(str(item) for item in items if item))
    return [name.strip() for name in re.sub(r"""[\[\]'"]""", "", text).split(",") if name.strip()]


def _tools(value: object) -> Tools:
    try:
        return tools.allowed_by(value) if isinstance(value, dict) else Tools(tools.names_in(value))
    except ValueError:
        raise ValueError('a list of names, such as ["read", "grep"]') from None
