"""Folds a child's events into what a watcher sees: tokens, cost, tools and the text in progress."""

import os
from collections import deque
from dataclasses import dataclass

from pi_subagents.supervisor.data import Live, RunningTool
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi.messages import Message, Usage, argument_of, text_of
from pi_subagents.supervisor.store.records import RunStats
from pi_subagents.supervisor.text import one_line

CHARACTERS_PER_TOKEN = 4
LIVE_OUTPUT_CHARACTERS = 8_000


@dataclass
class Stopwatch:
    elapsed: float = 0
    active: float = 0
    _since: float | None = None
    _waiting: bool = False

    def note(self, now: float, *, running: bool, waiting: bool) -> None:
        passed = 0 if self._since is None else now - self._since
        self.elapsed += passed
        self.active += 0 if self._waiting else passed
        self._since, self._waiting = now if running else None, waiting


class Progress:
    def __init__(self, cwd: str) -> None:
        self.usage = Usage()
        self.turns = 0
        self.retry = ""
        self.statuses: dict[str, str] = {}
        self.tools: dict[str, tuple[str, str]] = {}
        """The name and argument of each running call."""
        self.ran_tools = False
        self.steps: deque[str] = deque(maxlen=5)
        self.edited: set[str] = set()
        self._cwd = cwd
        self._tool_ended = False
        self._latest = ""
        self._counted: float | None = 0
        self._characters_since = 0
        self._timestamp = 0.0
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._outputs: dict[str, str] = {}

    @property
    def context_tokens(self) -> int | None:
        """As Pi counts: the last answer's total, plus an estimate. Unknown after a compaction."""
        if self._counted is None:
            return None
        return int(self._counted) + self._characters_since // CHARACTERS_PER_TOKEN

    @property
    def unfinished_text(self) -> str:
        self._text[:] = ["".join(self._text)]
        return self._text[0]

    @property
    def latest(self) -> str:
        return self.retry or one_line(self.unfinished_text) or self._latest

    def go_on_from(self, stats: RunStats) -> None:
        self.usage, self.turns, self._counted = stats.usage, stats.turns, stats.context_tokens

    def take_tool_activity(self) -> bool:
        """Whether a tool runs, or has ended since this was last asked."""
        active, self._tool_ended = bool(self.tools) or self._tool_ended, False
        return active

    def live(self, launch_id: str) -> Live:
        tools = tuple(RunningTool(call, self._outputs.get(call, "")) for call in self.tools)
        return Live(
            launch_id, self._timestamp, "".join(self._thinking), self.unfinished_text, tools
        )

    def update(self, event: pi.Event) -> Usage | None:
        """Returns what the event cost, if anything."""
        spent = None
        match event:
            case pi.MessageGrew(pi.Delta(kind, delta)):
                self._characters_since += len(delta)
                if kind == "text_delta":
                    self._text.append(delta)
                elif kind == "thinking_delta":
                    self._thinking.append(delta)
            case pi.MessageStarted(Message(role="assistant", timestamp=int() | float() as at)):
                self._timestamp, self.retry = at, ""
            case pi.MessageEnded(message):
                self._message_ended(message)
                spent = message.usage
            case pi.ToolStarted(call, name, arguments):
                argument = argument_of(arguments).replace(f"{self._cwd}/", "")
                self.steps.append(one_line(f"{name} {argument}", 100))
                self.tools[call], self.ran_tools = (name, one_line(argument)), True
                if name in ("edit", "write") and isinstance(path := _path_in(arguments), str):
                    self.edited.add(os.path.normpath(os.path.join(self._cwd, path)))
            case pi.ToolGrew(call, pi.ToolOutput(content)) if call in self.tools:
                self._outputs[call] = text_of(content)[-LIVE_OUTPUT_CHARACTERS:]
            case pi.ToolEnded(call):
                self.tools.pop(call, None)
                self._outputs.pop(call, None)
                self._tool_ended = True
            case pi.RetryStarted(attempt, most, error):
                self.retry = one_line(f"attempt {attempt} of {most}: {error}")
            case pi.RunSettled():
                self.retry = ""
            case pi.CompactionEnded(pi.Compaction(usage)):
                self._counted, spent = None, usage
            # A grandchild's usage has already reached us from the grandchild itself.
            case pi.EntryAppended(entry) if entry.type == "usage" and entry.kind != "subagent":
                spent = entry.usage
            case pi.UiRequest(method="setStatus", status_key=key, status_text=status):
                self.statuses.pop(key, None)
                if status and len(self.statuses) < 20:
                    self.statuses[key] = one_line(status)
        if spent:
            self.usage += spent
        return spent

    def _message_ended(self, message: Message) -> None:
        if message.role != "assistant":
            self._characters_since += len(message.text)
            return
        self._latest = one_line(message.text) or self._latest
        self._text, self._thinking = [], []
        good = message.stop_reason not in ("error", "aborted")
        if good:
            self.turns += 1
        if good and message.usage and message.usage.total_tokens:
            self._counted, self._characters_since = message.usage.total_tokens, 0


def _path_in(arguments: object) -> object:
    return arguments.get("path") if isinstance(arguments, dict) else None
