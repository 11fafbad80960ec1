"""A child's life as a pure state machine: inputs and a clock in, effects and one deadline out.

    QUEUED -> STARTING -> RUNNING <-> SETTLED <-> WAITING
                 |           |           |           |
                 +-----------+-----+-----+-----------+
                   stopped or out  |  finished or failed:
                   of time         |  the result goes at once
                   STOPPING <------+------> CLOSING
                       +--------> GONE <-------+

A settled run is not a finished child: only the child knows whether other work will wake it, and it
says so in a settle report. Whatever the order of inputs, `Conclude` comes out exactly once, and
GONE has no timer.

Messages go to Pi one at a time, each after the response to the one before. That keeps their order,
shows whether a `done` report crossed one, and matters for `abort`, which Pi loses when it comes
right behind a prompt.
"""

from collections import deque
from enum import Enum, auto
from typing import Literal

from pi_subagents.supervisor.launches import reminders
from pi_subagents.supervisor.launches.lifecycle_events import (
    Conclude,
    Effect,
    Exited,
    Failed,
    Input,
    Interrupt,
    LifecycleEvent,
    Pending,
    Send,
    Write,
)
from pi_subagents.supervisor.launches.outcome import Cause, Facts, judge
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.protocol.child import SettleReport, settle_report
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.timings import Timings


class Phase(Enum):
    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    SETTLED = auto()
    WAITING = auto()
    STOPPING = auto()
    CLOSING = auto()
    GONE = auto()


WORKING = (Phase.STARTING, Phase.RUNNING, Phase.SETTLED, Phase.WAITING)
_Timer = Literal["start", "idle", "time", "silence", "remind", "term", "kill", "abandon"]
_BUDGETS: dict[_Timer, Cause] = {"idle": Cause.IDLE, "time": Cause.TIME}


class Lifecycle:
    def __init__(self, task: str, timings: Timings, idle: float, limit: float | None) -> None:
        self.phase = Phase.QUEUED
        self.facts = Facts()
        self.compacting = False
        self._task, self._timings, self._idle, self._limit = task, timings, idle, limit
        self._timers: dict[_Timer, float] = {}
        self._effects: list[Effect] = []
        self._now = 0.0
        self._ready = self._pending = self._reported_done = self._asked_for_report = False
        self._commands: tuple[str, ...] = ()
        self._reminded_of: set[str] = set()
        self._unsent = deque([task])
        self._in_flight: str | None = None
        self._interruption: Literal["due", "under way"] | None = None
        self._queued_in_pi: tuple[str, ...] = ()

    @property
    def deadline(self) -> float | None:
        return min(self._timers.values(), default=None)

    @property
    def listening(self) -> bool:
        """Whether a message sent now can still be read."""
        return self.phase in (Phase.QUEUED, *WORKING) and self.facts.verdict is None

    @property
    def has_answered(self) -> bool:
        """It has said its last word, unless something else wakes it."""
        is_due_more = self._in_flight is not None or self.phase is Phase.WAITING
        return self.facts.verdict is not None or (self.facts.run_is_over and not is_due_more)

    @property
    def unread(self) -> tuple[str, ...]:
        unread = list(self._queued_in_pi)
        if self._in_flight is not None and self._in_flight not in unread:
            unread.append(self._in_flight)
        sent = (text for text in (*unread, *self._unsent) if text is not self._task)
        return tuple(text for text in sent if text not in reminders.ALL)

    def set_task(self, task: str) -> None:
        """Before it is spawned."""
        self._task = self._unsent[0] = task

    def handle(self, event: Input, now: float) -> list[Effect]:
        self._now, self._effects = now, []
        match event:
            case _ if self.phase is Phase.GONE:
                pass
            case LifecycleEvent.TICK:
                while (timer := self._next_due()) is not None:
                    del self._timers[timer]
                    self._expire(timer)
            case Exited():
                self._exited(event)
            case _ if self.phase is not Phase.CLOSING:
                self._on_command(event)
                if self.phase is not Phase.QUEUED:
                    self._on_pi_event(event)
                self._advance()
        return self._effects

    def _on_command(self, event: Input) -> None:
        match event:
            case LifecycleEvent.SPAWNED if self.phase is Phase.QUEUED:
                self.phase = Phase.STARTING
                self._set("start", self._timings.start)
                self._set("idle", self._idle)
                if self._limit is not None:
                    self._set("time", self._limit)
            case LifecycleEvent.READY:
                self._ready = self.phase is not Phase.QUEUED
            case Send(text):
                self._unsent.append(text)
            case Interrupt(text):
                self._unsent.append(text)
                if self.phase is Phase.RUNNING and self.listening:
                    self._interruption = self._interruption or "due"
            case Pending(pending):
                self._pending = pending
            case Cause():
                self._stop(event)
            case Failed(message):
                self._fail("start-failed", message)

    def _on_pi_event(self, event: Input) -> None:
        match event:
            case pi.Response(id="prompt") if self._in_flight is not None:
                self._prompt_answered(event, self._in_flight)
            case pi.Response(id="abort") if self.phase is Phase.STOPPING:
                self._effects.append("close")  # Pi answers once it is idle.
            case pi.Response(id="abort") if self._interruption:
                self._interruption = None
            case pi.RunStarted():
                self._run_started()
            case pi.RunSettled() if self.phase in WORKING:
                self._settle()
            case pi.MessageEnded(message) if message.role != "system":
                self.facts.hear(message)
                if message.role != "custom":
                    self._did_work()
                self._check_for_a_loop()
            case pi.ToolStarted(call, tool, arguments):
                self.facts.hear_call(call, tool, arguments)
                self._did_work()
            case pi.ToolEnded(call, _, is_error):
                if is_error and self.phase in WORKING:  # A stop's abort fails calls too.
                    self.facts.hear_failed_call(call)
                self._did_work()
            case pi.QueueChanged(steering) if self.listening:
                self._queued_in_pi = steering
            case pi.CompactionStarted():
                self.compacting = True
                self._timers.pop("start", None)
                self._timers.pop("silence", None)
            case pi.CompactionEnded():
                self.compacting = False
                if self.phase is Phase.SETTLED:
                    self._settle()
            case pi.UiRequest(method="select" | "confirm" | "input" | "editor") if self._ready:
                self._timers.pop("start", None)
            case pi.UiRequest(method="notify", message=words) | pi.ExtensionFailed(error=words):
                self.facts.signs.append(one_line(words, 300))
            case pi.EntryAppended(entry) if entry.custom_type == "subagent_settle":
                self._reported(settle_report(entry.data))
            case pi.EntryAppended(entry) if entry.custom_type == "subagent_check":
                self.facts.hear_check(entry.data)
            case pi.EntryAppended(entry) if entry.custom_type == "subagent_data":
                self.facts.hear_data(entry.data)
            case pi.EntryAppended(entry) if entry.custom_type == "subagent_turn_limit":
                self.facts.out_of_turns = True

    def _advance(self) -> None:
        if self.phase not in WORKING or self._in_flight is not None:
            return
        if self._interruption == "due":
            # Pi's queue is cleared. As one prompt, no part waits behind another command.
            self._unsent = deque(["\n\n".join((*self._queued_in_pi, *self._unsent))])
            self._interruption, self._queued_in_pi = "under way", ()
            self._abort()
        if self._interruption:
            return
        is_finishing = self._reported_done and not self._unsent
        if is_finishing and (owed := self._what_is_owed()) and not self._asked_for_report:
            self._asked_for_report = True
            self._unsent.append(owed)
        if self._unsent and self.listening:
            if self._ready and not self.compacting:
                self._in_flight = text = self._unsent.popleft()
                # A leading space keeps Pi from taking the text for a command or a template.
                message = f" {text}" if text.startswith("/") else text
                self._write("prompt", message=message, streamingBehavior="steer")
        elif self._reported_done:
            self._conclude()

    def _what_is_owed(self) -> str | None:
        if self.facts.owes_a_report:
            return reminders.ASK_FOR_REPORT
        return (
            reminders.ASK_FOR_CHECK
            if self.facts.expected.is_judged and self.facts.can_go_on
            else None
        )

    def _prompt_answered(self, response: pi.Response, text: str) -> None:
        self._in_flight = None
        self._timers.pop("start", None)
        handled = isinstance(response.data, dict) and response.data.get("disposition") == "handled"
        if self.phase is Phase.STOPPING:
            self._abort()
        elif response.success and not handled:
            self._run_started()
        elif response.success:
            if self.phase is Phase.STARTING:
                self._settle()  # An extension took the text, and may start a run or not.
        elif self.compacting:
            self._unsent.appendleft(text)
        elif self.phase is Phase.STARTING:
            self._fail("rejected", f"Pi refused the task: {response.error}")
        else:
            self.facts.unread.append(f"{text} (Pi refused it: {response.error})")

    def _run_started(self) -> None:
        if self.phase is Phase.STOPPING:
            self._abort()
            return
        self.phase, self._reported_done = Phase.RUNNING, False
        self.facts.run_is_over = False
        if self.facts.verdict is None:
            self.facts.waiting_on = ()
        self._timers.pop("start", None)
        self._timers.pop("silence", None)
        self._timers.pop("remind", None)
        self._did_work()

    def _did_work(self) -> None:
        if self.phase in WORKING and not self.facts.repetition.is_unchanged:
            self._set("idle", self._idle)

    def _check_for_a_loop(self) -> None:
        if self.facts.repetition.take_warning():
            self._unsent.append(reminders.LOOP_WARNING)
        elif self.facts.repetition.must_stop:
            self._stop(Cause.LOOP)

    def _settle(self) -> None:
        if self.facts.verdict:
            self._conclude()
        else:
            self.phase = Phase.SETTLED
            self._set("silence", self._timings.silence)

    def _reported(self, report: SettleReport) -> None:
        settled = self.phase in (Phase.SETTLED, Phase.WAITING)
        work = report.waiting_on
        only_commands = bool(work.commands) and not (work.tasks or work.subagents or self._pending)
        if report.state != "done" and not only_commands:
            self.facts.findings.note_waiting()
        if settled or self.facts.verdict:
            self.facts.waiting_on = report.waiting_on.names()
        if settled:
            self._reported_done = report.state == "done" and not self._pending
            self.phase = Phase.WAITING
            self._timers.pop("silence", None)
            is_worth_waiting = self.facts.can_go_on and not self._reminded_of >= set(work.commands)
            if only_commands and not is_worth_waiting:
                self._reported_done = True
            elif only_commands:
                self._commands = work.commands
                self._timers.setdefault("remind", self._now + self._timings.reminder)

    def _stop(self, cause: Cause) -> None:
        if self.phase is Phase.QUEUED:
            self.facts.cause = cause
            self._conclude()
        elif self.phase in WORKING:
            self.facts.cause, self.phase = cause, Phase.STOPPING
            self._escalate(self._timings.term)
            if not self._ready:
                self._effects.append("close")
            elif self._in_flight is None:
                self._abort()

    def _abort(self) -> None:
        self._write("clear_queue")
        self._write("abort")

    def _fail(self, code: str, message: str) -> None:
        if self.phase is not Phase.STOPPING:
            self.facts.failure = code, message
            self._conclude(self._timings.term)

    def _exited(self, event: Exited) -> None:
        if self.phase is not Phase.CLOSING:
            facts = self.facts
            facts.exit_code = event.code
            facts.findings.add(event.unfinished_text, meant_as_last=False)
            if self.phase is not Phase.SETTLED or event.code != 0:
                how = f"signal {-event.code}" if event.code < 0 else f"status {event.code}"
                when = "before it took the task" if self.phase is Phase.STARTING else "unfinished"
                facts.failure = "exited", f"Pi exited with {how}, {when}. {event.stderr}".strip()
            self._deliver()
        self._gone()

    def _expire(self, timer: _Timer) -> None:
        match timer:
            case "idle" | "time":
                self._stop(_BUDGETS[timer])
            case "start":
                self._fail("start-timeout", f"Pi did not start within {self._timings.start:g} s.")
            case "silence" if self._pending:
                self.phase = Phase.WAITING
            case "silence":
                self.facts.silent = True
                self._conclude()
            case "remind":
                self._reminded_of.update(self._commands)
                self._unsent.append(reminders.STILL_RUNNING)
                self._advance()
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
        if self.phase is Phase.QUEUED:
            self._gone()
        else:
            self.phase = Phase.CLOSING
            self._effects.append("close")
            self._escalate(self._timings.close if grace is None else grace)

    def _deliver(self) -> None:
        self.facts.unread += self.unread
        self._effects.append(Conclude(judge(self.facts)))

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

    def _write(self, command: str, **fields: str) -> None:
        self._effects.append(Write({"id": command, "type": command, **fields}))
