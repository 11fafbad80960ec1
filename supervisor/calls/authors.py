"""Marks who wrote the words that a child reads, since only the user's can be consent."""

import re
from dataclasses import replace

from pi_subagents.supervisor.calls.parsing import ToolCall

_MARK = re.compile(r"^[ \t]*\[From the user\]", re.IGNORECASE | re.MULTILINE)


def from_user(words: str) -> str:
    return f"[From the user] {words}"


def is_from_user(message: str) -> bool:
    return _MARK.match(message) is not None


def from_model(words: str) -> str:
    return _MARK.sub("[Relayed by a model]", words)


def models_call(call: ToolCall) -> ToolCall:
    return replace(call, entries=tuple(replace(e, task=from_model(e.task)) for e in call.entries))
