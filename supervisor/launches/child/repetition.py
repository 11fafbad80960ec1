"""Notices a child that makes the same calls over and over, and gets the same results.

A step is one reply's calls with their results. A loop is a cycle of a few steps that repeats.
"""

import json
import re
from collections import deque
from dataclasses import dataclass

from pi_subagents.supervisor.agents.tools import BUILT_IN, CHILD_TOOLS
from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.events import CallBegan, CallResult, ReplyEnd
from pi_subagents.supervisor.launches.child import reminders
from pi_subagents.supervisor.pi.messages import argument_of
from pi_subagents.supervisor.text import one_line

REPEATS = 10
LONGEST_CYCLE = 5
_PATIENT_MS = 20_000
_SLEEP_MS = 900
_SLEEPS = re.compile(r"(?i)\bsleep\b")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_EDITS = re.compile(r">>(?!\s*/dev/null)|\b(sed|perl) +-\w*i")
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
        self._calls: list[CallBegan] = []
        self._results: list[CallResult] = []
        self._prompted_by = 0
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
        # An extension may have swallowed the warning.
        told_at = self._read_warning_at or 3 * REPEATS
        if not self._is_warned or count < told_at + REPEATS:
            return False
        return all(step.is_futile for step in cycle)

    def take_warning(self) -> bool:
        """True once for each loop."""
        is_due = bool(self.description) and not self._is_warned
        self._is_warned = self._is_warned or is_due
        return is_due

    def hear(self, message: events.MessageRead | events.Replied | CallResult) -> None:
        match message:
            case events.MessageRead(text, from_extension=False) if reminders.LOOP_WARNING in text:
                self._read_warning_at = self._cycle()[0] if self._is_warned else None
            case events.MessageRead(text):
                self._prompted_by = hash(text)
            case events.Replied(text, ReplyEnd.ANSWERED, calls=()):
                # An extension may answer each answer, and so keep a child going without any call.
                answer, prompt = hash(text), self._prompted_by
                self._add(_Step(answer, prompt, "its answer", is_patient=False, is_futile=True))
            case events.Replied(calls=calls):
                self._calls, self._results = list(calls), []
                is_new = all(step.calls != _hash_of(self._calls) for step in self._steps)
                self.is_unchanged = self.is_unchanged and not is_new
            case CallResult():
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


def _hash_of(calls: list[CallBegan]) -> int:
    shapes = [(c.tool, argument_of(c.arguments) if _is_command(c) else c.arguments) for c in calls]
    return hash(json.dumps(shapes, sort_keys=True))


def _step(calls: list[CallBegan], results: list[CallResult]) -> _Step:
    pairs = list(zip(calls, results, strict=True))
    return _Step(
        calls=_hash_of(calls),
        results=hash(tuple(map(_essence, results))),
        label=one_line(f"{calls[0].tool} {argument_of(calls[0].arguments)}", 80),
        is_patient=any(_is_patient(call, result) for call, result in pairs),
        is_futile=all(_changes_nothing(call, result) for call, result in pairs),
    )


def _essence(result: CallResult) -> object:
    if result.has_image:
        return result.id  # We do not compare pictures, so each counts as new.
    return result.is_error, _INCIDENTAL.sub("", result.text)


def _is_command(call: CallBegan) -> bool:
    return call.tool in ("bash", "powershell")


def _is_patient(call: CallBegan, result: CallResult) -> bool:
    sleeps = _is_command(call) and _SLEEPS.search(argument_of(call.arguments)) is not None
    if result.milliseconds is None:
        return sleeps
    return result.milliseconds >= (_SLEEP_MS if sleeps else _PATIENT_MS)


def _changes_nothing(call: CallBegan, result: CallResult) -> bool:
    """Another tool's unchanged "ok" may hide progress, and so may a command that edits."""
    if result.is_error:
        return True
    if _is_command(call):
        return _EDITS.search(_QUOTED.sub("", argument_of(call.arguments))) is None
    return call.tool in (*BUILT_IN, *CHILD_TOOLS)
