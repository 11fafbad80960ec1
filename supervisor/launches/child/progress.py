"""Folds a child's events into what a watcher sees: tokens, cost, tools and the text in progress."""

import os
from collections import deque
from dataclasses import dataclass

from pi_subagents.supervisor.data import Live, RunningTool
from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.events import Event, Mark, ReplyEnd
from pi_subagents.supervisor.pi.messages import argument_of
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
    def __init__(self, cwd: str, so_far: RunStats) -> None:
        self.usage, self.turns = so_far.usage, so_far.turns
        self.retry = ""
        self.statuses: dict[str, str] = {}
        self.tools: dict[str, tuple[str, str]] = {}
        """The name and argument of each running call."""
        self.ran_tools = False
        self.steps: deque[str] = deque(maxlen=5)
        self.edited: set[str] = set()
        self._cwd = cwd
        self._quiet_looks: int | None = None
        self._latest = ""
        self._counted = so_far.context_tokens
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
        return self._counted + self._characters_since // CHARACTERS_PER_TOKEN

    @property
    def unfinished_text(self) -> str:
        self._text[:] = ["".join(self._text)]
        return self._text[0]

    @property
    def latest(self) -> str:
        return self.retry or one_line(self.unfinished_text) or self._latest

    def take_census_due(self) -> bool:
        """Whether to look for new processes: after each sign of a call, then ever more rarely."""
        if self._quiet_looks is None:
            return False
        looks = self._quiet_looks + 1
        self._quiet_looks = looks if self.tools else None
        return looks.bit_count() == 1

    def live(self, launch_id: str) -> Live:
        tools = tuple(RunningTool(call, self._outputs.get(call, "")) for call in self.tools)
        thinking = "".join(self._thinking)
        return Live(launch_id, self._timestamp, thinking, self.unfinished_text, tools)

    def update(self, event: Event) -> None:
        match event:
            case events.TextGrew(text, kind):
                self._characters_since += len(text)
                if kind == "text":
                    self._text.append(text)
                elif kind == "thinking":
                    self._thinking.append(text)
            case events.ReplyBegan(at):
                self._timestamp, self.retry = at, ""
            case events.Replied():
                self._reply_ended(event)
            case events.MessageRead(text) | events.CallResult(text=text):
                self._characters_since += len(text)
            case events.CallBegan():
                self._call_began(event)
            case events.CallGrew(call, output) if call in self.tools:
                self._outputs[call], self._quiet_looks = output[-LIVE_OUTPUT_CHARACTERS:], 0
            case events.CallEnded(call):
                self.tools.pop(call, None)
                self._outputs.pop(call, None)
                self._quiet_looks = 0
            case events.Retrying(words):
                self.retry = one_line(words)
            case Mark.TURN_ENDED:
                self.retry = ""
            case Mark.COMPACTED:
                self._counted = None
            case events.Spent(usage):
                self.usage += usage
            case events.StatusSet(key, status):
                self.statuses.pop(key, None)
                if status and len(self.statuses) < 20:
                    self.statuses[key] = one_line(status)

    def _reply_ended(self, reply: events.Replied) -> None:
        self._latest = one_line(reply.text) or self._latest
        self._text, self._thinking = [], []
        if reply.end not in (ReplyEnd.ERROR, ReplyEnd.ABORTED):
            self.turns += 1
            if reply.context_tokens:
                self._counted, self._characters_since = reply.context_tokens, 0

    def _call_began(self, call: events.CallBegan) -> None:
        argument = argument_of(call.arguments).replace(f"{self._cwd}/", "")
        self.steps.append(one_line(f"{call.tool} {argument}", 100))
        self.tools[call.id] = call.tool, one_line(argument)
        self.ran_tools, self._quiet_looks = True, 0
        match call.tool, call.arguments:
            case "edit" | "write", {"path": str(path)}:
                self.edited.add(os.path.normpath(os.path.join(self._cwd, path)))
