"""Judges how a launch ended, from that launch's own messages alone."""

import json
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from pi_subagents.supervisor.data import CheckResult, State, Validated
from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.events import Event, Mark, ReplyEnd
from pi_subagents.supervisor.drivers.interface import Abilities
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child.findings import Findings
from pi_subagents.supervisor.launches.child.repetition import Repetition
from pi_subagents.supervisor.protocol.child import CheckEntry, ReviewEntry
from pi_subagents.supervisor.store.records import Ending, LaunchSpec, RunStats
from pi_subagents.supervisor.text import counted, one_line

REVIEW_FAILED = "review-failed"
_Fault = tuple[State, str, str]
"""A status, an error code and its message."""
_OUTPUT_SHOWN = 2_000
_ANSWERED = (ReplyEnd.ANSWERED, ReplyEnd.CUT_OFF)


@dataclass
class Facts:
    """What one process of a child has done."""

    spec: LaunchSpec
    abilities: Abilities
    findings: Findings = field(default_factory=Findings)
    repetition: Repetition = field(default_factory=Repetition)
    last_reply: events.Replied = field(default_factory=lambda: events.Replied("", None))
    turn_is_over: bool = False
    """The last message is a reply that made no call."""
    meant_to_end: bool = False
    """It has meant to end, and has not waited for other work since."""
    verdicts: dict[str, events.Reported] = field(default_factory=dict)
    """By call. One reply may hold both a ping and a report."""
    keep_running: tuple[str, ...] = ()
    """It stands also if the call that named them was sent back."""
    check: CheckEntry | None = None
    """Its latest try."""
    review: ReviewEntry | None = None
    """Its latest round."""
    is_under_review: bool = False
    data: Validated | None = None
    out_of_turns: bool = False
    signs: deque[str] = field(default_factory=lambda: deque(maxlen=3))
    """What extensions have said, and calls have failed with, since its last whole reply."""
    ran_without: list[str] = field(default_factory=list)
    # The lifecycle adds the rest.
    cause: Cause | None = None
    failure: tuple[str, str] | None = None
    """An error code and message, when the program itself failed."""
    exit_code: int | None = None
    waiting_on: tuple[str, ...] = ()
    unread: list[str] = field(default_factory=list)
    went_silent: bool = False

    def hear(self, event: Event) -> None:
        match event:
            case events.MessageRead() | events.Replied() | events.CallResult() if not self.verdicts:
                self._hear_message(event)  # A verdict freezes the report; the model may go on.
            case events.Reported(call):
                self.verdicts[call] = event
                self.keep_running = event.keep_running or self.keep_running
            case CheckEntry():
                self.check = event
            case events.ReviewWanted():
                self.is_under_review = True
            case ReviewEntry():
                self.review, self.is_under_review = event, False
            case Validated():
                self.data = event
            case Mark.OUT_OF_TURNS:
                self.out_of_turns = True
            case events.Remarked(text):
                self.signs.append(one_line(text, 300))
            case events.Noted(text):
                self.ran_without.append(text)

    def hear_failed_call(self, call: str) -> None:
        """A verdict that was blocked, or that failed its check, is only an earlier answer."""
        if verdict := self.verdicts.pop(call, None):
            self.is_under_review = False
            self.findings.add(verdict.report, is_answer=True)

    def _hear_message(
        self, message: events.MessageRead | events.Replied | events.CallResult
    ) -> None:
        self.repetition.hear(message)
        match message:
            case events.Replied(text, end, calls):
                is_answer = end in _ANSWERED or any(e.tool == "subagent_done" for e in calls)
                self.findings.add(text, is_answer=is_answer)
                self.meant_to_end |= is_answer and bool(text.strip())
                self.last_reply, self.turn_is_over = message, end not in (None, ReplyEnd.CALLS)
                if end is not ReplyEnd.ABORTED:
                    self.signs.clear()
            case events.CallResult(tool=tool, text=text, is_error=True):
                self.signs.append(f"{tool} failed: {one_line(text, 300)}")
                self.turn_is_over = False
            case events.CallResult() | events.MessageRead(from_extension=False):
                self.turn_is_over = False

    @property
    def given_report(self) -> str:
        """What it put in `subagent_done`."""
        return "\n\n".join(each.report for each in self.verdicts.values() if each.report)

    @property
    def can_go_on(self) -> bool:
        return self.last_reply.end in _ANSWERED and not self.out_of_turns

    @property
    def owes_a_report(self) -> bool:
        """Its turn ended with an empty reply, and nothing before that was meant as an answer."""
        fell_silent = self.last_reply.end in _ANSWERED and not self.last_reply.text.strip()
        return fell_silent and not self.meant_to_end and not self.verdicts


def judge(facts: Facts, stats: RunStats) -> Ending:
    ran_without = tuple(filter(None, (facts.spec.narrowed, *facts.ran_without)))
    ending = replace(_by_how_it_stopped(facts, stats), ran_without=ran_without)
    if facts.spec.schema is not None:
        ending = _by_its_data(ending, facts)
    if facts.spec.check:
        ending = _by_its_check(ending, facts)
    return _by_its_review(ending, facts) if facts.spec.reviewer else ending


def _by_its_data(ending: Ending, facts: Facts) -> Ending:
    data = facts.data or Validated(None, "data is missing.")
    ending = replace(ending, data=data.value)
    if ending.status not in (State.COMPLETED, State.IDLE):
        return ending
    if data.faults:
        message = f"Its data does not match the schema:\n{data.faults}"
        return _with_fault(ending, (State.FAILED, "invalid-data", message))
    ending = replace(ending, report=ending.report or json.dumps(data.value, ensure_ascii=False))
    return replace(ending, status=State.COMPLETED, exit_code=0, error=None, error_message=None)


def _by_its_check(ending: Ending, facts: Facts) -> Ending:
    last = facts.check or CheckEntry("running", "", 0, None, "")
    has_ended, passed = last.state != "running", last.state == "passed"
    exit_code = last.exit_code if has_ended else None
    ending = replace(ending, check=CheckResult(passed, last.attempt, exit_code))
    if passed or ending.status is not State.COMPLETED:
        return ending
    if facts.cause and not has_ended:
        return _with_fault(ending, facts.cause.value)
    message = "It ended before its check had run."
    if has_ended:
        times = counted(last.attempt, "time")
        how = "was not allowed to run" if exit_code is None else f"failed {times}"
        message = f"The check `{one_line(last.command)}` {how}:\n{last.output[-_OUTPUT_SHOWN:]}"
    return _with_fault(ending, (State.FAILED, "check-failed", message))


def _by_its_review(ending: Ending, facts: Facts) -> Ending:
    last = facts.review
    if ending.status is not State.COMPLETED or (last and last.state == "approved"):
        return ending
    if last and last.state == "failed":
        return _with_fault(ending, (State.FAILED, REVIEW_FAILED, last.text))
    if facts.cause:
        return _with_fault(ending, facts.cause.value)
    if facts.failure:
        return _with_fault(ending, (State.FAILED, *facts.failure))
    message = "It ended before a reviewer had approved its work."
    return _with_fault(ending, (State.FAILED, REVIEW_FAILED, message))


def _with_fault(ending: Ending, fault: _Fault, exit_code: int = 1) -> Ending:
    status, error, message = fault
    return replace(ending, status=status, exit_code=exit_code, error=error, error_message=message)


def _by_how_it_stopped(facts: Facts, stats: RunStats) -> Ending:
    verdicts, notes = facts.verdicts.values(), _notes(facts)
    report = facts.findings.report(facts.given_report)
    pings = [each.ping for each in verdicts if each.ping is not None]
    ending = Ending(stats.last_event_at, State.COMPLETED, 0, stats, "", report, notes=notes)
    if verdicts and (report or any(pings)):
        return replace(ending, ping="\n\n".join(pings) if pings else None)
    if fault := _fault(facts):
        return _with_fault(ending, fault, facts.exit_code or 1)
    if facts.last_reply.end is ReplyEnd.CUT_OFF:
        notes = ("The report was cut off at the model's output limit.", *notes)
    return replace(ending, notes=notes)


def _fault(facts: Facts) -> _Fault | None:
    if facts.verdicts:
        return State.IDLE, "no-report", "It said that it was done, and gave no report."
    if facts.cause:
        return facts.cause.value
    if facts.failure:
        return State.FAILED, *facts.failure
    if error := facts.last_reply.error:
        return State.FAILED, "provider-error", error.text
    signs = f" Last seen: {' | '.join(facts.signs)}" if facts.signs else ""
    match facts.last_reply.end:
        case ReplyEnd.ABORTED if facts.out_of_turns and facts.meant_to_end:
            return None  # An extension went on after its answer.
        case ReplyEnd.ABORTED | ReplyEnd.CALLS if facts.out_of_turns:
            return State.CANCELLED, "turn-limit", "It used its last turn and did not report."
        case ReplyEnd.ABORTED:
            message = f"One of its extensions aborted its run.{signs or ' It gave no reason.'}"
            return State.CANCELLED, "aborted", message
        case ReplyEnd.CALLS:
            message = f"It stopped after a tool call, unfinished.{signs}"
            return State.FAILED, "tool-boundary", message
    if not facts.findings.last:
        return State.IDLE, "no-report", "It ended without saying anything."
    if facts.owes_a_report:
        return State.IDLE, "no-report", "It ended with an empty reply, and gave no report."
    return None


def _notes(facts: Facts) -> tuple[str, ...]:
    notes = []
    if facts.out_of_turns:
        notes.append("It reached its limit of turns, so its work may be unfinished.")
    if loop := facts.repetition.description:
        notes.append(f"It {loop}")
    elif facts.cause is Cause.IDLE and facts.repetition.is_unchanged:
        notes.append("It was polling, and the results did not change.")
    if facts.waiting_on:
        names = ", ".join(facts.waiting_on)
        notes.append(f"It still had work under way, which was stopped: {names}.")
    notes += [f'It never read this message: "{one_line(text, 2000)}"' for text in facts.unread]
    if facts.went_silent:
        notes.append("It went silent after its last run, so it was ended as it stood.")
    return tuple(notes)
