"""Judges how a launch ended, from that launch's own messages alone."""

from dataclasses import dataclass, field
from enum import Enum

from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.pi.messages import Message
from pi_subagents.supervisor.text import one_line


class Cause(Enum):
    """Who or what ended a child that had not finished: its status, error code and words."""

    PARENT = State.CANCELLED, "stopped", "The parent stopped it."
    HUMAN = State.CANCELLED, "stopped", "The user stopped it."
    COST = State.CANCELLED, "cost-limit", "The children's total cost reached maxCostUsd."
    PARENT_CLOSED = State.CANCELLED, "interrupted", "Its parent's session closed."
    ORPHANED = State.CANCELLED, "interrupted", "Its parent went away and did not come back."
    SHUTDOWN = State.CANCELLED, "interrupted", "The supervisor was shut down."
    CRASH = State.FAILED, "interrupted", "The supervisor died while it ran."
    RUNNER_LOST = State.FAILED, "interrupted", "The runner that was to look after it died."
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


@dataclass
class Facts:
    text: str = ""
    """The last assistant text that was not empty."""
    stop_reason: str | None = None
    provider_error: str = ""
    cause: Cause | None = None
    failure: tuple[str, str] | None = None
    """An error code and message, when Pi itself failed."""
    exit_code: int | None = None
    waiting_on: tuple[str, ...] = ()
    unread: list[str] = field(default_factory=list)
    silent: bool = False
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    def hear(self, message: Message) -> None:
        if message.role == "assistant" and self.verdict is None:
            self.text = message.text.strip() or self.text
            self.stop_reason = message.stop_reason
            self.provider_error = message.error_message or ""

    def hear_call(self, call_id: str, tool: str, arguments: object) -> None:
        """A verdict freezes the report, since the model may go on."""
        given = arguments if isinstance(arguments, dict) else {}
        if tool == "subagent_done":
            self._verdicts[call_id] = Verdict(str(given.get("report") or "").strip())
        elif tool == "caller_ping":
            self._verdicts[call_id] = Verdict("", str(given.get("message") or ""))

    def hear_failed_call(self, call_id: str) -> None:
        """A verdict that was blocked or invalid is none."""
        self._verdicts.pop(call_id, None)

    @property
    def verdict(self) -> Verdict | None:
        """One message may hold both a ping and a report."""
        given = self._verdicts.values()
        report = "\n\n".join(each.report for each in given if each.report) or self.text
        pings = [each.ping for each in given if each.ping is not None]
        return Verdict(report, "\n\n".join(pings) if pings else None) if given else None


def judge(facts: Facts) -> Outcome:
    notes = []
    if facts.waiting_on:
        notes.append(
            f"It still had work under way, which was stopped: {', '.join(facts.waiting_on)}."
        )
    notes += [f'It never read this message: "{one_line(text, 2000)}"' for text in facts.unread]
    if facts.silent:
        notes.append("It went silent after its last run, so it was ended as it stood.")

    def ended(status: State, error: str, message: str) -> Outcome:
        return Outcome(status, facts.text, facts.exit_code or 1, error, message, tuple(notes))

    if verdict := facts.verdict:
        return Outcome(State.COMPLETED, verdict.report, 0, notes=tuple(notes), ping=verdict.ping)
    if facts.cause:
        return ended(*facts.cause.value)
    if facts.failure:
        return ended(State.FAILED, *facts.failure)
    match facts.stop_reason:
        case "aborted":
            return ended(State.CANCELLED, "aborted", "Its run was aborted.")
        case "error":
            return ended(
                State.FAILED, "provider-error", facts.provider_error or "The model failed."
            )
        case "toolUse":
            return ended(State.FAILED, "tool-boundary", "It stopped after a tool call, unfinished.")
    if not facts.text:
        return ended(State.IDLE, "no-report", "It ended without saying anything.")
    if facts.stop_reason == "length":
        notes.insert(0, "The report was cut off at the model's output limit.")
    else:
        notes.insert(0, "It did not call subagent_done; its last message is the report.")
    return Outcome(State.COMPLETED, facts.text, 0, notes=tuple(notes))
