"""Notices a child that makes the same calls over and over, and gets the same results.

A step is one reply's calls with their results. A loop is a cycle of a few steps that repeats.
"""

import json
import re
from collections import deque
from dataclasses import dataclass

from pi_subagents.supervisor.agents.tools import BUILT_IN
from pi_subagents.supervisor.launches import reminders
from pi_subagents.supervisor.pi.messages import Message, Part, argument_of, parts_of
from pi_subagents.supervisor.text import one_line

REPEATS = 10
LONGEST_CYCLE = 5
_PATIENT_MS = 20_000
_SLEEPS = re.compile(r"(?i)\bsleep\s+(-s\w*\s+)?0*[1-9]")
_INCIDENTAL = re.compile(r"pi-bash-\w+|(?<![\d.])\d++(\.\d++)? ?(ms|s|secs?|seconds)\b")
"""What differs between two runs of one command: its output's file, and how long it took."""


@dataclass(frozen=True)
class _Step:
    calls: int
    results: int
    """Both are hashes."""
    label: str
    is_patient: bool
    is_futile: bool


class Repetition:
    def __init__(self) -> None:
        self.is_unchanged = False
        """The child is repeating itself, which is no work as far as the idle budget goes."""
        self._steps: deque[_Step] = deque(maxlen=LONGEST_CYCLE)
        self._matches = dict.fromkeys(range(1, LONGEST_CYCLE + 1), 0)
        """For each length of cycle, how many steps in a row equalled the one a cycle before."""
        self._calls: list[Part] = []
        self._results: list[Message] = []
        self._is_warned = False
        self._read_warning_at: int | None = None

    @property
    def description(self) -> str:
        """Empty unless it is in a loop."""
        count, cycle = self._cycle()
        if count < REPEATS or any(step.is_patient for step in cycle):
            return ""
        return one_line(f"repeated {count} times: {', '.join(step.label for step in cycle)}")

    @property
    def must_stop(self) -> bool:
        count, cycle = self._cycle()
        if self._read_warning_at is None or count < self._read_warning_at + REPEATS:
            return False
        return all(step.is_futile for step in cycle)

    def take_warning(self) -> bool:
        """True once for each loop."""
        is_due = bool(self.description) and not self._is_warned
        self._is_warned = self._is_warned or is_due
        return is_due

    def hear(self, message: Message) -> None:
        if message.role == "user" and message.text == reminders.LOOP_WARNING and self._is_warned:
            self._read_warning_at = self._cycle()[0]
        elif message.role == "assistant":
            self._calls = [part for part in parts_of(message.content) if part.type == "toolCall"]
            self._results = []
            is_new = all(step.calls != _hash_of(self._calls) for step in self._steps)
            self.is_unchanged = self.is_unchanged and not is_new
        elif message.role == "toolResult":
            self._results.append(message)
            if len(self._results) == len(self._calls):
                self._add(_step(self._calls, self._results))
                self._results = []

    def _add(self, step: _Step) -> None:
        for length in self._matches:
            before = self._steps[-length] if length <= len(self._steps) else None
            is_same = before and (before.calls, before.results) == (step.calls, step.results)
            self._matches[length] = self._matches[length] + 1 if is_same else 0
        self._steps.append(step)
        self.is_unchanged = self._cycle()[0] > 1
        if not self.description:
            self._is_warned, self._read_warning_at = False, None

    def _cycle(self) -> tuple[int, list[_Step]]:
        """How many times the latest steps have run, and those steps."""
        length = max(self._matches, key=lambda each: self._matches[each] // each)
        return self._matches[length] // length + 1, list(self._steps)[-length:]


def _hash_of(calls: list[Part]) -> int:
    return hash(json.dumps([(call.name, call.arguments) for call in calls], sort_keys=True))


def _step(calls: list[Part], results: list[Message]) -> _Step:
    commands = [argument_of(c.arguments) for c in calls if c.name in ("bash", "powershell")]
    is_slow = sum(result.duration_ms or 0 for result in results) >= _PATIENT_MS
    # Another tool's unchanged "ok" may hide progress, and so may a command that appends to a file.
    changes_nothing = [call.name in BUILT_IN and not _appends(call) for call in calls]
    return _Step(
        calls=_hash_of(calls),
        results=hash(tuple((each.is_error, _INCIDENTAL.sub("", each.text)) for each in results)),
        label=one_line(f"{calls[0].name} {argument_of(calls[0].arguments)}", 80),
        is_patient=is_slow or any(map(_SLEEPS.search, commands)),
        is_futile=all(r.is_error or c for r, c in zip(results, changes_nothing, strict=True)),
    )


def _appends(call: Part) -> bool:
    return call.name in ("bash", "powershell") and ">>" in argument_of(call.arguments)
