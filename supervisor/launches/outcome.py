"""Judges how a launch ended, from that launch's own messages alone."""

import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum

import msgspec

from pi_subagents.supervisor.data import CheckResult, State, Validated
from pi_subagents.supervisor.launches.findings import Findings, only_announces, words_in
from pi_subagents.supervisor.launches.repetition import Repetition
from pi_subagents.supervisor.pi.messages import Message
from pi_subagents.supervisor.protocol.child import CheckEntry
from pi_subagents.supervisor.text import counted, one_line

_OUTPUT_SHOWN = 2_000
_ANSWERED = ("stop", "length")


class Cause(Enum):
    """Who or what ended a child that had not finished: its status, error code and words."""

    PARENT = State.CANCELLED, "stopped", "The parent stopped it."
    HUMAN = State.CANCELLED, "stopped", "The user stopped it."
    SKIPPED = State.CANCELLED, "skipped", "It was skipped: what it waited for did not complete."
    NO_ITEMS = State.CANCELLED, "skipped", "It was skipped: the list that it waited for is empty."
    PARKED = State.CANCELLED, "interrupted", "It was being parked."
    OUTAGE = (
        State.FAILED,
        "provider-error",
        "Its provider is unavailable for longer than it may wait.",
    )
    BUDGET = State.CANCELLED, "cost-limit", "It reached the cost that its caller allowed."
    COST = State.CANCELLED, "cost-limit", "The children's total cost reached maxCostUsd."
    PARENT_CLOSED = State.CANCELLED, "interrupted", "Its parent's session closed."
    ORPHANED = State.CANCELLED, "interrupted", "Its parent went away and did not come back."
    SHUTDOWN = State.CANCELLED, "interrupted", "The supervisor was shut down."
    CRASH = State.FAILED, "interrupted", "The supervisor died while it ran."
    RUNNER_LOST = State.FAILED, "interrupted", "The runner that was to look after it died."
    LOOP = State.FAILED, "loop", "It kept making the same calls, also after it was told so."
    IDLE = State.TIMED_OUT, "idle-timeout", "It did nothing for its whole idle budget."
    TIME = State.TIMED_OUT, "timeout", "It reached its time limit."


@dataclass(frozen=True)
class Verdict:
    """The child's own word that it has finished: `subagent_done` or `caller_ping`."""

    report: str
    ping: str | None = None


@dataclass(frozen=True)
class Outcome:
    status: State
    report: str
    exit_code: int
    error: str | None = None
    error_message: str | None = None
    notes: tuple[str, ...] = ()
    ping: str | None = None
    check: CheckResult | None = None
    data: object = None
    wanted_processes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expected:
    """What a launch must bring, besides a report."""

    check: bool = False
    data: bool = False
    done_call: bool = True
    """A fork that keeps its parent's cache has no `subagent_done`."""

    @property
    def is_judged(self) -> bool:
        return self.check or self.data


@dataclass
class Facts:
    findings: Findings = field(default_factory=Findings)
    repetition: Repetition = field(default_factory=Repetition)
    stop_reason: str | None = None
    provider_error: str = ""
    cause: Cause | None = None
    failure: tuple[str, str] | None = None
    """An error code and message, when Pi itself failed."""
    exit_code: int | None = None
    waiting_on: tuple[str, ...] = ()
    unread: list[str] = field(default_factory=list)
    silent: bool = False
    out_of_turns: bool = False
    expected: Expected = Expected()
    data: Validated | None = None
    wanted_processes: tuple[str, ...] = ()
    check: CheckEntry | None = None
    """Its latest try."""
    signs: deque[str] = field(default_factory=lambda: deque(maxlen=3))
    """What extensions have said, and calls have failed with, since its last whole reply."""
    run_is_over: bool = False
    """The last message is a reply that made no call."""
    _last_was_empty: bool = False
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    def hear(self, message: Message) -> None:
        if self.verdict:
            return
        self.repetition.hear(message)
        if message.role != "custom":
            self.run_is_over = message.stop_reason not in (None, "toolUse")
        if message.role == "assistant":
            calls = {call.name for call in message.calls}
            is_last = message.stop_reason in _ANSWERED or "subagent_done" in calls
            self.findings.add(message.text, meant_as_last=is_last)
            self._last_was_empty = not message.text.strip()
            self.stop_reason = message.stop_reason
            self.provider_error = message.error_message or ""
            if message.stop_reason != "aborted":
                self.signs.clear()
        elif message.role == "toolResult" and message.is_error:
            self.signs.append(f"{message.tool_name} failed: {one_line(message.text, 300)}")

    def hear_call(self, call_id: str, tool: str, arguments: object) -> None:
        """A verdict freezes the report, since the model may go on."""
        if tool == "subagent_done" and isinstance(arguments, dict) and "keepRunning" in arguments:
            arguments = dict(arguments)
            named = arguments.pop("keepRunning")
            names = (
                str(each).strip()
                for each in (named if isinstance(named, list) else [named])
                if each
            )
            self.wanted_processes = tuple(name for name in names if name)[:20]
        if self.expected.data and isinstance(arguments, dict):
            arguments = {key: value for key, value in arguments.items() if key != "data"}
        if tool == "subagent_done":
            self._verdicts[call_id] = Verdict(words_in(arguments))
        elif tool == "caller_ping":
            self._verdicts[call_id] = Verdict("", words_in(arguments))

    def hear_failed_call(self, call_id: str) -> None:
        """A verdict that was blocked or invalid is none."""
        if (verdict := self._verdicts.pop(call_id, None)) and self.expected.is_judged:
            self.findings.add(verdict.report, meant_as_last=True)

    def hear_check(self, data: object) -> None:
        with suppress(msgspec.ValidationError):
            self.check = msgspec.convert(data, CheckEntry)

    def hear_data(self, data: object) -> None:
        with suppress(msgspec.ValidationError, UnicodeError):
            self.data = msgspec.convert(data, Validated)

    @property
    def verdict(self) -> Verdict | None:
        """One message may hold both a ping and a report."""
        given = self._verdicts.values()
        report = "\n\n".join(each.report for each in given if each.report)
        pings = [each.ping for each in given if each.ping is not None]
        return Verdict(report, "\n\n".join(pings) if pings else None) if given else None

    @property
    def can_go_on(self) -> bool:
        return self.stop_reason in _ANSWERED and not self.out_of_turns

    @property
    def owes_a_report(self) -> bool:
        """Its run ended with an empty reply, and what it said before was not meant as an answer."""
        fell_silent = self.stop_reason in _ANSWERED and self._last_was_empty
        return fell_silent and not self.findings.has_answer and self.verdict is None


def judge(facts: Facts) -> Outcome:
    outcome = _by_its_words(facts)
    if facts.expected.data:
        outcome = _by_its_data(outcome, facts)
    return _by_its_check(outcome, facts) if facts.expected.check else outcome


def _by_its_data(outcome: Outcome, facts: Facts) -> Outcome:
    data = facts.data or Validated(None, "data is missing.")
    outcome = replace(outcome, data=data.value)
    if outcome.status not in (State.COMPLETED, State.IDLE):
        return outcome
    if data.faults:
        message = f"Its data does not match the schema:\n{data.faults}"
        return replace(
            outcome, status=State.FAILED, exit_code=1, error="invalid-data", error_message=message
        )
    report = outcome.report or json.dumps(data.value, ensure_ascii=False)
    return replace(
        outcome, status=State.COMPLETED, report=report, exit_code=0, error=None, error_message=None
    )


def _by_its_check(outcome: Outcome, facts: Facts) -> Outcome:
    last = facts.check
    has_ended = last is not None and last.state != "running"
    passed = last is not None and last.state == "passed"
    check = CheckResult(
        passed, last.attempt if last else 0, last.exit_code if last and has_ended else None
    )
    outcome = replace(outcome, check=check)
    if passed or outcome.status is not State.COMPLETED:
        return outcome
    status, error, message = State.FAILED, "check-failed", "It ended before its check had run."
    if last and has_ended:
        how = (
            "was not allowed to run"
            if last.exit_code is None
            else f"failed {counted(last.attempt, 'time')}"
        )
        message = f"The check `{one_line(last.command)}` {how}:\n{last.output[-_OUTPUT_SHOWN:]}"
    elif facts.cause:
        status, error, message = facts.cause.value
    return replace(outcome, status=status, exit_code=1, error=error, error_message=message)


def _by_its_words(facts: Facts) -> Outcome:
    verdict, notes = facts.verdict, _notes(facts)
    report = facts.findings.ending_with((verdict and verdict.report) or facts.findings.last)

    def ended(status: State, error: str, message: str) -> Outcome:
        return Outcome(status, report, facts.exit_code or 1, error, message, tuple(notes))

    if verdict and (verdict.report or verdict.ping or (report and not only_announces(report))):
        wanted = facts.wanted_processes
        return Outcome(
            State.COMPLETED,
            report,
            0,
            notes=tuple(notes),
            ping=verdict.ping,
            wanted_processes=wanted,
        )
    if verdict:
        return ended(State.IDLE, "no-report", "It said that it was done, and gave no report.")
    if facts.cause:
        return ended(*facts.cause.value)
    if facts.failure:
        return ended(State.FAILED, *facts.failure)
    signs = f" Last seen: {' | '.join(facts.signs)}" if facts.signs else ""
    match facts.stop_reason:
        case "error":
            error = facts.provider_error or "The model failed."
            return ended(State.FAILED, "provider-error", error)
        case "aborted" if facts.out_of_turns and facts.findings.has_answer:
            pass  # An extension went on after its answer.
        case "aborted" | "toolUse" if facts.out_of_turns:
            return ended(State.CANCELLED, "turn-limit", "It used its last turn and did not report.")
        case "aborted":
            message = f"One of its extensions aborted its run.{signs or ' It gave no reason.'}"
            return ended(State.CANCELLED, "aborted", message)
        case "toolUse":
            message = f"It stopped after a tool call, unfinished.{signs}"
            return ended(State.FAILED, "tool-boundary", message)
    if not report:
        return ended(State.IDLE, "no-report", "It ended without saying anything.")
    if facts.owes_a_report:
        return ended(State.IDLE, "no-report", "It ended with an empty reply, and gave no report.")
    if facts.stop_reason == "length":
        notes.insert(0, "The report was cut off at the model's output limit.")
    elif facts.expected.done_call:
        notes.insert(0, "It did not call subagent_done; its last message is the report.")
    return Outcome(State.COMPLETED, report, 0, notes=tuple(notes))


def _notes(facts: Facts) -> list[str]:
    notes = []
    if facts.out_of_turns:
        notes.append("It reached maxTurns, so its work may be unfinished.")
    if loop := facts.repetition.description:
        notes.append(f"It {loop}")
    elif facts.cause is Cause.IDLE and facts.repetition.is_unchanged:
        notes.append("It was polling, and the results did not change.")
    if facts.waiting_on:
        names = ", ".join(facts.waiting_on)
        notes.append(f"It still had work under way, which was stopped: {names}.")
    notes += [f'It never read this message: "{one_line(text, 2000)}"' for text in facts.unread]
    if facts.silent:
        notes.append("It went silent after its last run, so it was ended as it stood.")
    return notes
