"""A call's fields in our own spelling, whatever the model's.

Models learn other products' tools, fill optional fields with blanks and encode lists twice. A field
that we do not know is kept, so that it is refused: it may have been a restriction.
"""

import ast
import json
from contextlib import suppress

from pi_subagents.supervisor.agents.definition import DENY_KEYS
from pi_subagents.supervisor.agents.frontmatter import normal
from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.settings import COST_KEYS, TURN_KEYS

Fields = dict[str, list[object]]
"""Each field's values. There are several if it was given in several spellings."""

_OTHER_SPELLINGS = {
    "action": "operation op",
    "agent": "subagenttype agenttype agentname subagent",
    "task": "prompt instructions instruction goal objective query taskdescription",
    "message": "text answer reply",
    "description": "",
    "context": "",
    "id": "agentid subagentid childid taskid jobid runid resume",
    "sessionFile": "session sessionpath",
    "children": "tasks agents subagents steps",
    "name": "",
    "title": "label",
    "model": "",
    "thinking": "thinkinglevel reasoningeffort effort",
    "tools": "allowedtools",
    "disallowedTools": " ".join(DENY_KEYS),
    "readOnly": "",
    "check": "verify checkcommand",
    "review": "reviewer reviewedby reviewby reviewagent",
    "each": "foreach items",
    "after": "dependson depends dependencies needs",
    "cwd": "workdir workingdirectory directory",
    "fork": "forkcontext inheritcontext",
    "schema": "outputschema jsonschema",
    "isolation": "worktree",
    "timeoutMs": "",
    "timeoutSeconds": "timeoutsec timeouts",
    "maxTurns": " ".join(TURN_KEYS),
    "maxCostUsd": " ".join(COST_KEYS),
    "wait": "block blocking",
    "waitMs": "",
    "background": "runinbackground async",
}
KNOWN = tuple(_OTHER_SPELLINGS)
_OURS = {
    word: field
    for field, others in _OTHER_SPELLINGS.items()
    for word in (field.lower(), *others.split())
}
_WRAPPERS = ("arguments", "args", "input", "parameters", "params")
_COMMENTS = ("reason", "rationale", "explanation", "intent", "thought")
_OFF_BY_DEFAULT = ("clarify", "verbose", "isolated")
_NOTHING = ("null", "undefined", "nil", "n/a", "[]", "{}")
_MAX_WRAPPERS = 3


def respelled(arguments: Json) -> Fields:
    fields: Fields = {}
    for key, value in _unwrapped(arguments, _MAX_WRAPPERS):
        word = normal(key)
        field = _OURS.get(word, key)
        asks_nothing = word in _COMMENTS or (word in _OFF_BY_DEFAULT and value is False)
        is_free_text = field in ("task", "message")
        if asks_nothing or is_blank(value) or (is_placeholder(value) and not is_free_text):
            continue
        if value not in fields.setdefault(field, []):
            fields[field].append(value)
    return fields


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in _NOTHING


def is_blank(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(item is None or (isinstance(item, str) and not item.strip()) for item in value)
    return value is None or value == {} or (isinstance(value, str) and not value.strip())


def decoded(value: object) -> object:
    """The list or object that a string holds as JSON or Python, or else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
        with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def is_broken_object(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("{") and decoded(value) is value


def _unwrapped(arguments: Json, depth: int) -> list[tuple[str, object]]:
    pairs: list[tuple[str, object]] = []
    for key, value in arguments.items():
        word = normal(key)
        inner = decoded(value) if word in _WRAPPERS else value
        is_task = _OURS.get(word) == "task"
        is_wrapper = word in _WRAPPERS or (is_task and _is_call(inner))
        if depth and is_wrapper and isinstance(inner, dict):
            pairs += _unwrapped(inner, depth - 1)
        elif is_task and isinstance(value, list) and any(map(_is_call, value)):
            pairs.append(("children", value))
        elif word == "agents" and isinstance(value, list):
            pairs.append((key, [{"agent": e} if isinstance(e, str) else e for e in value]))
        elif word == "input" and not is_broken_object(value):
            pairs.append(("task", value))
        elif word == "resume" and value is True:
            pairs.append(("action", "resume"))
        else:
            pairs.append((key, value))
    return pairs


def _is_call(value: object) -> bool:
    return isinstance(value, dict) and any(normal(key) in _OURS for key in value)
