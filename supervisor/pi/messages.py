"""Pi's messages, as they appear both in its event stream and in its session files."""

import json
from typing import Any

from pi_subagents.supervisor.data import Data, Json

_TELLING_ARGUMENTS = ("command", "pattern", "path", "file_path", "question", "message", "query")


class Cost(Data, frozen=True):
    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total: float = 0


class Usage(Data, frozen=True):
    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total_tokens: float = 0
    cost: Cost = Cost()

    @property
    def all_input(self) -> float:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        cost = (getattr(self.cost, f) + getattr(other.cost, f) for f in Cost.__struct_fields__)
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.total_tokens + other.total_tokens,
            Cost(*cost),
        )


class Part(Data, frozen=True):
    """Text, thinking, an image or a tool call."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    mime_type: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


Content = str | tuple[Part, ...] | None


class Message(Data, frozen=True):
    role: str = ""
    content: Content = None
    timestamp: Any = None
    usage: Usage | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    duration_ms: float | None = None
    details: Any = None
    custom_type: str = ""
    display: bool = True
    command: str = ""
    output: str = ""
    exit_code: int | None = None
    provider: Any = None
    model: Any = None
    sections: Any = None
    """A system message's parts of the prompt by name, of which None removes one."""
    tools_added: Any = None
    tools_removed: Any = None

    @property
    def calls(self) -> list[Part]:
        return [part for part in parts_of(self.content) if part.type == "toolCall"]

    @property
    def text(self) -> str:
        return text_of(self.content)


class Entry(Data, frozen=True):
    """One line of a session file. Files of version 1 have no ids."""

    type: str
    id: str | None = None
    parent_id: str | None = None
    timestamp: Any = None
    message: Message | None = None
    custom_type: str = ""
    data: Any = None
    content: Content = None
    display: bool = True
    summary: str = ""
    provider: str = ""
    model_id: str = ""
    model: Any = None
    thinking_level: str = ""
    cwd: str = ""
    kind: str = ""
    usage: Usage | None = None
    system_message: Message | None = None
    """A compaction's copy of the whole system prompt and all tools."""


def parts_of(content: Content) -> tuple[Part, ...]:
    return (Part("text", content),) if isinstance(content, str) else content or ()


def text_of(content: Content) -> str:
    return "\n".join(part.text for part in parts_of(content) if part.type == "text")


def argument_of(arguments: object) -> str:
    """The argument that says most about a tool call: its command, its path and so on."""
    if not isinstance(arguments, dict) or not arguments:
        return ""
    named: Json = arguments
    values = [*(named.get(key) for key in _TELLING_ARGUMENTS), *named.values()]
    return next((v for v in values if v and isinstance(v, str)), None) or json.dumps(named)
