"""The life of one process as a pure machine: inputs and a clock in, effects and a deadline out.

    STARTING -> RUNNING <-> SETTLED <-> WAITING
       |           |           |           |
       +-----------+-----+-----+-----------+
         stopped or out  |  finished or failed:
         of time         |  the result goes at once
         STOPPING <------+------> CLOSING
             +--------> GONE <-------+

An ended turn is not a finished child: only the child knows whether other work will wake it, and it
says so with `Settled`. Whatever the order of inputs, "conclude" comes out exactly once, after which
the facts no longer change, and GONE has no timer.

Prompts go one at a time, each after the one before was accepted. That keeps their order, shows
whether a `Settled` crossed one, and keeps a cancel from overtaking one.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.events import Event, Mark
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child import reminders
from pi_subagents.supervisor.launches.child.outcome import Facts
from pi_subagents.supervisor.protocol.child import ReviewEntry
from pi_subagents.supervisor.timings import Timings


class Phase(Enum):
    STARTING = auto()
    RUNNING = auto()
    SETTLED = auto()
    WAITING = auto()
    STOPPING = auto()
    CLOSING = auto()
    GONE = auto()


@dataclass(frozen=True)
class Say:
    """To be delivered in its turn."""

    text: str
    interrupts: bool = False


@dataclass(frozen=True)
class Deliver:
    text: str


@dataclass(frozen=True)
class Pending:
    """Whether the supervisor knows of work that will wake the child."""

    any: bool


Input = Event | Say | Pending | Cause | Literal["tick"]
Effect = Deliver | Literal["cancel", "conclude", "close", "SIGTERM", "SIGKILL"]

WORKING = (Phase.STARTING, Phase.RUNNING, Phase.SETTLED, Phase.WAITING)
_Timer = Literal["start", "idle", "time", "silence", "remind", "term", "kill", "abandon"]
_BUDGETS: dict[_Timer, Cause] = {"idle": Cause.IDLE, "time": Cause.TIME}


class Lifecycle:
    def __init__(
        self, facts: Facts, prompts: Iterable[str], timings: Timings, now: float, used: float = 0
    ) -> None:
        """The first prompt is the task. Earlier processes have `used` seconds of its time."""
        task, *self._with_task = prompts
        """Messages that waited for this process. It must not act before it has read them."""
        self.phase, self.facts, self.compacting = Phase.STARTING, facts, False
        self._timings, self._now = timings, now
        self._timers: dict[_Timer, float] = {}
        self._effects: list[Effect] = []
        self._ready = self._pending = self._reported_done = self._asked_for_report = False
        self._commands: tuple[str, ...] = ()
        self._reminded_of: set[str] = set()
        self._task = "\n\n".join((task, *map(str.strip, self._with_task)))
        self._unsent = deque([self._task])
        self._in_flight: str | None = None
        self._interruption: Literal["due", "under way"] | None = None
        self._queued: tuple[str, ...] = ()
        self._set("start", timings.start)
        self._did_work()
        if limit := facts.spec.limits.time_seconds:
            self._set("time", min(limit, max(1, limit - used)))

    @property
    def deadline(self) -> float | None:
        return min(self._timers.values(), default=None)

    @property
    def listening(self) -> bool:
        """Whether a message sent now can still be read."""
        return self.phase in WORKING and (self.facts.is_under_review or not self.facts.verdicts)

    @property
    def has_answered(self) -> bool:
        """It has said its last word, unless something else wakes it."""
        is_due_more = self._in_flight is not None or self.phase is Phase.WAITING
        return bool(self.facts.verdicts) or (self.facts.turn_is_over and not is_due_more)

    @property
    def unread(self) -> tuple[str, ...]:
        unread = list(self._queued)
        if self._in_flight is not None and self._in_flight not in unread:
            unread.append(self._in_flight)
        sent = (
            text for text in (*self._with_task, *unread, *self._unsent) if text is not self._task
        )
        return tuple(text for text in sent if text not in reminders.ALL)

    def postpone(self, seconds: float) -> None:
        for timer in self._timers.keys() & _BUDGETS.keys():
            self._timers[timer] += seconds

    def handle(self, event: Input, now: float) -> list[Effect]:
        self._now, self._effects = now, []
        match event:
            case _ if self.phase is Phase.GONE:
                pass
            case "tick":
                while (timer := self._next_due()) is not None:
                    del self._timers[timer]
                    self._expire(timer)
            case events.Exited():
                self._exited(event)
            case _ if self.phase is Phase.CLOSING:
                pass
            case Say(text, interrupts):
                self._unsent.append(text)
                if interrupts and self.phase is Phase.RUNNING and self.listening:
                    self._interruption = self._interruption or "due"
            case Pending(pending):
                self._pending = pending
            case Cause():
                self._stop(event)
            case _:
                self.facts.hear(event)
                self._on_event(event)
        self._advance()
        return self._effects

    def _on_event(self, event: Event) -> None:
        match event:
            case events.Ready():
                self._ready = True
            case events.StartFailed(message):
                self._fail("start-failed", message)
            case Mark.ACCEPTED | Mark.INTERCEPTED | events.Rejected():
                if self._in_flight is not None:
                    self._prompt_answered(event, self._in_flight)
            case Mark.CANCELLED if self.phase is Phase.STOPPING:
                self._effects.append("close")
            case Mark.CANCELLED:
                self._interruption = None
            case Mark.TURN_BEGAN:
                self._turn_began()
            case Mark.TURN_ENDED if self.phase in WORKING:
                self._settle()
            case events.MessageRead(from_extension=True):
                self._check_for_a_loop()
            case events.MessageRead() | events.Replied() | events.CallResult():
                self._with_task = []
                self._did_work()
                self._check_for_a_loop()
            case events.CallBegan():
                self._did_work()
            case events.CallEnded(call, is_error):
                if is_error and self.phase in WORKING:  # A stop fails calls too.
                    self.facts.hear_failed_call(call)
                self._did_work()
            case events.ReviewWanted():  # The reviewer has an idle budget of its own.
                self._clear("idle")
            case ReviewEntry() if self.phase in WORKING:
                self._set("idle", self.facts.spec.limits.idle_seconds)
            case events.Queued(prompts) if self.listening:
                self._queued = prompts
            case Mark.COMPACTION_BEGAN:
                self.compacting = True
                self._clear("start", "silence")
            case Mark.COMPACTION_ENDED:
                self.compacting = False
                if self.phase is Phase.SETTLED:
                    self._settle()
            case events.Asked() if self._ready:
                self._clear("start")
            case events.Settled():
                self._reported(event)

    def _advance(self) -> None:
        if self.phase not in WORKING or self._in_flight is not None:
            return
        if self._interruption == "due":
            # Its queue is dropped. As one prompt, no part waits behind another command.
            self._unsent = deque(["\n\n".join((*self._queued, *self._unsent))])
            self._interruption, self._queued = "under way", ()
            self._effects.append("cancel")
        if self._interruption:
            return
        is_finishing = self._reported_done and not self._unsent
        if is_finishing and (owed := self._what_is_owed()) and not self._asked_for_report:
            self._asked_for_report = True
            self._unsent.append(owed)
        if self._unsent and self.listening:
            if self._ready and not self.compacting:
                self._in_flight = self._unsent.popleft()
                self._effects.append(Deliver(self._in_flight))
        elif self._reported_done:
            self._conclude()

    def _what_is_owed(self) -> str | None:
        if self.facts.owes_a_report:
            return reminders.ASK_FOR_REPORT
        is_due = self.facts.spec.is_judged and self.facts.can_go_on
        return reminders.ASK_FOR_CHECK if is_due else None

    def _prompt_answered(self, answer: Event, text: str) -> None:
        self._in_flight, program = None, self.facts.abilities.program
        self._clear("start")
        if self.phase is Phase.STOPPING:
            self._effects.append("cancel")
        elif answer is Mark.ACCEPTED:
            self._turn_began()
        elif not isinstance(answer, events.Rejected):
            if self.phase is Phase.STARTING:
                self._settle()
        elif self.compacting:
            self._unsent.appendleft(text)
        elif self.phase is Phase.STARTING:
            self._fail("rejected", f"{program} refused the task: {answer.error}")
        else:
            self.facts.unread.append(f"{text} ({program} refused it: {answer.error})")

    def _turn_began(self) -> None:
        if self.phase is Phase.STOPPING:
            self._effects.append("cancel")
            return
        self.phase, self._reported_done = Phase.RUNNING, False
        self.facts.turn_is_over = False
        if not self.facts.verdicts:
            self.facts.waiting_on = ()
        self._clear("start", "silence", "remind")
        self._did_work()

    def _did_work(self) -> None:
        is_timed = self.phase in WORKING and not self.facts.is_under_review
        if is_timed and not self.facts.repetition.is_unchanged:
            self._set("idle", self.facts.spec.limits.idle_seconds)

    def _check_for_a_loop(self) -> None:
        if self.facts.repetition.take_warning():
            self._unsent.append(reminders.LOOP_WARNING)
        elif self.facts.repetition.must_stop:
            self._stop(Cause.LOOP)

    def _settle(self) -> None:
        if self.facts.verdicts:
            self._conclude()
        else:
            self.phase = Phase.SETTLED
            self._set("silence", self._timings.silence)

    def _reported(self, report: events.Settled) -> None:
        settled = self.phase in (Phase.SETTLED, Phase.WAITING)
        work = report.work
        only_commands = bool(work.commands) and not (work.tasks or work.subagents or self._pending)
        if not report.is_done and not only_commands:
            self.facts.meant_to_end = False
        if settled or self.facts.verdicts:
            self.facts.waiting_on = work.names()
        if settled:
            self._reported_done = report.is_done and not self._pending
            self.phase = Phase.WAITING
            self._clear("silence")
            is_worth_waiting = self.facts.can_go_on and not self._reminded_of >= set(work.commands)
            if only_commands and not is_worth_waiting:
                self._reported_done = True
            elif only_commands:
                self._commands = work.commands
                self._timers.setdefault("remind", self._now + self._timings.reminder)

    def _stop(self, cause: Cause) -> None:
        if self.phase in WORKING:
            self.facts.cause, self.phase = cause, Phase.STOPPING
            self._escalate(self._timings.term)
            if not self._ready:
                self._effects.append("close")
            elif self._in_flight is None:
                self._effects.append("cancel")

    def _fail(self, code: str, message: str) -> None:
        if self.phase is not Phase.STOPPING:
            self.facts.failure = code, message
            self._conclude(self._timings.term)

    def _exited(self, event: events.Exited) -> None:
        facts, code = self.facts, event.code
        if self.phase is not Phase.CLOSING:
            facts.exit_code = code
            if code is None:
                facts.cause = facts.cause or Cause.RUNNER_LOST
            elif self.phase is not Phase.SETTLED or code != 0:
                how = f"signal {-code}" if code < 0 else f"status {code}"
                when = "before it took the task" if self.phase is Phase.STARTING else "unfinished"
                words = f"{facts.abilities.program} exited with {how}, {when}. {event.last_words}"
                facts.failure = "exited", words.strip()
            self._deliver()
        self._gone()

    def _expire(self, timer: _Timer) -> None:
        match timer:
            case "idle" | "time":
                self._stop(_BUDGETS[timer])
            case "start":
                program, seconds = self.facts.abilities.program, self._timings.start
                self._fail("start-timeout", f"{program} did not start within {seconds:g} s.")
            case "silence" if self._pending:
                self.phase = Phase.WAITING
            case "silence":
                self.facts.went_silent = True
                self._conclude()
            case "remind":
                self._reminded_of.update(self._commands)
                self._unsent.append(reminders.STILL_RUNNING)
            case "term":
                self._effects.append("SIGTERM")
            case "kill":
                self._effects.append("SIGKILL")
            case "abandon":
                if self.phase is Phase.STOPPING:
                    self._deliver()
                self._gone()

    def _conclude(self, grace: float | None = None) -> None:
        self._deliver()
        self.phase = Phase.CLOSING
        self._escalate(self._timings.close if grace is None else grace)

    def _deliver(self) -> None:
        self.facts.unread += self.unread
        self._effects.append("conclude")

    def _gone(self) -> None:
        self.phase = Phase.GONE
        self._timers.clear()

    def _escalate(self, term: float) -> None:
        kill = term + self._timings.kill - self._timings.term
        self._timers.clear()
        self._set("term", term)
        self._set("kill", kill)
        self._set("abandon", kill + self._timings.abandon)

    def _next_due(self) -> _Timer | None:
        due = [timer for timer, at in self._timers.items() if at <= self._now]
        return min(due, key=self._timers.__getitem__, default=None)

    def _set(self, timer: _Timer, seconds: float) -> None:
        self._timers[timer] = self._now + seconds

    def _clear(self, *timers: _Timer) -> None:
        for timer in timers:
            self._timers.pop(timer, None)
