"""What a call of `subagent_done`, `caller_ping` or `caller_ask` means, whatever its fields."""

import json

from pi_subagents.supervisor.data import Ask
from pi_subagents.supervisor.drivers.events import CallBegan, Reported

_MOST_KEPT_RUNNING = 20


def reported_by(call: CallBegan, *, has_schema: bool) -> Reported | None:
    if call.tool == "caller_ping":
        return Reported(call.id, "", ping=_words_in(call.arguments))
    if call.tool != "subagent_done":
        return None
    if not isinstance(call.arguments, dict):
        return Reported(call.id, _words_in(call.arguments))
    fields = dict(call.arguments)
    if has_schema:
        fields.pop("data", None)
    named = fields.pop("keepRunning", None)
    names = (str(each).strip() for each in (named if isinstance(named, list) else [named]) if each)
    keep_running = tuple(filter(None, names))[:_MOST_KEPT_RUNNING]
    return Reported(call.id, _words_in(fields), keep_running=keep_running)


def question(ask_id: str, arguments: object) -> Ask:
    """Whatever else the model put in the call is part of the question. Raises ValueError."""
    fields = dict(arguments) if isinstance(arguments, dict) else {}
    wait, options = fields.pop("wait", True), tuple[str, ...]()
    marks = [fields.pop(key) for key in list(fields) if key.lower().replace("_", "") == "foruser"]
    for_user = any(str(each).lower() in ("true", "yes", "1") for each in marks)
    if isinstance(fields.get("options"), list):
        options = tuple(filter(None, map(_words_in, fields.pop("options"))))
    words = "\n\n".join(filter(None, (_words_in(fields.pop("question", "")), _words_in(fields))))
    if not words:
        raise ValueError("caller_ask needs question")
    blocking = for_user or str(wait).lower() != "false"
    return Ask(ask_id, "question", words, options, blocking=blocking, for_user=for_user)


def _words_in(arguments: object) -> str:
    if not isinstance(arguments, dict):
        return _as_text(arguments)
    given = {key: text for key, value in arguments.items() if (text := _as_text(value))}
    if len(given) == 1 and isinstance(arguments[next(iter(given))], str):
        return next(iter(given.values()))
    labelled = (text if key == "report" else f"{key}: {text}" for key, text in given.items())
    return "\n\n".join(labelled)


def _as_text(value: object) -> str:
    if value in (None, [], {}):
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
