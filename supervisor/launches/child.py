"""One live child: feeds the pure machines and carries out their effects on its process.

It knows nothing of the store, the queue or the parent. What they must hear goes out as notices.
"""

import asyncio
import math
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from pi_subagents.supervisor.data import Ask, Ran, Validated, dumps
from pi_subagents.supervisor.launches.asks import (
    ASK_TITLE,
    Answerer,
    AskEffect,
    Asks,
    Closed,
    LongUnanswered,
    ToParent,
    dismissal,
)
from pi_subagents.supervisor.launches.lifecycle import WORKING, Lifecycle, Phase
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
from pi_subagents.supervisor.launches.outcome import Cause, Outcome
from pi_subagents.supervisor.launches.pi_process import PiProcess
from pi_subagents.supervisor.launches.progress import Progress, Stopwatch
from pi_subagents.supervisor.launches.replay import expected_of
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.protocol.child import Assignment, Control, PendingWork, Task
from pi_subagents.supervisor.store.records import Checkpoint, Launch, Parking, RunStats
from pi_subagents.supervisor.timings import Timings

CHECK_TITLE = "pi-subagents-tui:check"
CHECK_EDGE_TITLE = "pi-subagents-tui:check-edge"
MAX_QUESTIONS_TO_PARENT = 10
"""Each costs the parent a turn, and two models can keep that up for ever."""


@dataclass(frozen=True)
class Grew:
    """More of a message or of a command's output has arrived, and nothing else has changed."""


@dataclass(frozen=True)
class Changed:
    urgent: bool


@dataclass(frozen=True)
class Asked:
    ask: Ask
    for_people_only: bool


@dataclass(frozen=True)
class CheckWanted:
    dialog_id: str
    arguments: str = ""
    """Those of `subagent_done`, if it is their data that is to be checked."""


@dataclass(frozen=True)
class CheckEdge:
    """A child in a worktree is about to have its check run, or has just had it."""

    dialog_id: str
    has_ended: bool


@dataclass(frozen=True)
class Concluded:
    outcome: Outcome


Notice = (
    Concluded
    | LongUnanswered
    | CheckWanted
    | CheckEdge
    | Grew
    | Changed
    | Asked
    | ToParent
    | Closed
    | Usage
    | pi.ToolStarted
)


class Child:
    def __init__(
        self,
        launch: Launch,
        timings: Timings,
        head_start: Callable[[], float | None],
        notify: Callable[[Notice], None],
    ) -> None:
        """`head_start` gives the human's seconds on a question, or None if no parent is asked."""
        spec, limits = launch.spec.process, launch.spec.limits
        used = launch.parking.stats.active if launch.parking else 0
        self.lifecycle = Lifecycle(
            "(no task yet)",  # `attach` sets the real one.
            timings,
            limits.idle_seconds,
            limits.time_seconds and max(1, limits.time_seconds - used),
        )
        self.lifecycle.facts.expected = expected_of(launch)
        self.asks = Asks(spec.ask_timeout_ms / 1000)
        self.progress = Progress(launch.cwd)
        self.pi: PiProcess | None = None
        self.gone = asyncio.Event()
        """Its process has exited, or never will."""
        self._loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[Outcome] = self._loop.create_future()
        self.spec, self._head_start, self._notify = spec, head_start, notify
        self._notices: list[Notice] = []
        self._timer: asyncio.TimerHandle | None = None
        self._last_event_at = time.time()
        self._stopwatch = Stopwatch()
        self._subagents = self._questions_to_parent = 0
        self._pending = PendingWork()
        self._earlier_decisions = launch.checkpoint.decisions
        self._earlier_unanswered = launch.parking.unanswered if launch.parking else ()
        if launch.parking:
            self._go_on_from(launch.parking)

    def _go_on_from(self, parking: Parking) -> None:
        self.progress.go_on_from(parking.stats)
        self._stopwatch = Stopwatch(parking.stats.elapsed, parking.stats.active)
        self.lifecycle.facts.findings.add(parking.findings, meant_as_last=False)
        if parking.ask:
            self.asks.restore(parking.ask)

    def retire(self) -> None:
        """Its launch is parked, and has another `Child`. Only what it still spends is told."""
        notify = self._notify
        self._notify = lambda notice: notify(notice) if isinstance(notice, Usage) else None
        self.handle(Cause.PARKED)

    @property
    def checkpoint(self) -> Checkpoint:
        cause, question = self.lifecycle.facts.cause, self.asks.question
        return Checkpoint(
            unread=self.lifecycle.unread,
            unanswered=(*self._earlier_unanswered, *self.asks.unanswered),
            stopped_by=cause.name if cause else None,
            decisions=(*self._earlier_decisions, *self.asks.decisions),
            for_user=question if question and question.for_user else None,
        )

    @property
    def stats(self) -> RunStats:
        model = (self.pi and self.pi.state.model) or self.spec.model
        return RunStats(
            model=model.reference,
            thinking=self.pi.state.thinking_level if self.pi else self.spec.thinking,
            usage=self.progress.usage,
            context_tokens=self.progress.context_tokens,
            context_window=model.context_window,
            last_event_at=self._last_event_at,
            elapsed=self._stopwatch.elapsed,
            active=self._stopwatch.active,
            turns=self.progress.turns,
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take up what a launch that has not run yet was told under an earlier supervisor."""
        for text in checkpoint.unread:
            self.handle(Send(text))
        if checkpoint.stopped_by:
            self.handle(Cause[checkpoint.stopped_by])

    def attach(self, process: PiProcess, assignment: Assignment, task: str) -> None:
        self.lifecycle.set_task(task)
        self.pi, self._last_event_at = process, time.time()
        process.control(Control(launch=assignment))
        self.handle(LifecycleEvent.SPAWNED)
        process.listen(self.handle)

    def answer(self, ask_id: str, text: str | None, by: Answerer) -> None:
        self._apply(self.asks.answer(ask_id, text, by), urgent=True)

    def hold(self, ask_id: str) -> None:
        self.asks.hold(ask_id, self._loop.time())
        self._apply([])

    def pass_question_on(self) -> None:
        self._apply(self.asks.pass_on(self._loop.time()), urgent=True)

    def check_ended(self, dialog_id: str, outcome: Ran | Validated | None) -> None:
        self._apply(
            [Write({"type": "extension_ui_response", "id": dialog_id, "value": dumps(outcome)})]
        )

    def decline_asks(self) -> None:
        self._apply(self.asks.decline(), urgent=True)

    def count_subagents(self, count: int) -> None:
        """Its own children that run, or whose results it has not yet read."""
        self._subagents = count
        self._apply([])

    def handle(self, event: Input) -> None:
        if isinstance(event, pi.MessageGrew | pi.ToolGrew) and not self.outcome.done():
            # Nearly every event is one of these, and they move neither machine.
            self._last_event_at = time.time()
            self.progress.update(event)
            self._notify(Grew())
            return
        now, effects = self._loop.time(), list[Effect | AskEffect]()
        match event:
            case LifecycleEvent.TICK:
                question, is_out_of_time = (
                    self.asks.question,
                    (self.lifecycle.deadline or math.inf) <= now,
                )
                if question and question.for_user and is_out_of_time:
                    self._apply([LongUnanswered(question)])
                    return
                effects += self.asks.tick(now)
            case Exited():
                event = replace(event, unfinished_text=self.progress.unfinished_text)
            case Interrupt() if self.lifecycle.phase is Phase.RUNNING:
                effects += self.asks.cancel()  # An open dialog would hold up the abort.
            case LifecycleEvent() | Send() | Interrupt() | Pending() | Cause() | Failed():
                pass
            case _:
                self._last_event_at = time.time()
                if usage := self.progress.update(event):
                    self._notices.append(usage)
                if isinstance(event, pi.ToolStarted):
                    self._notices.append(event)
                if isinstance(event, pi.UiRequest):
                    effects += self._open_ask(event, now)
        urgent = bool(effects) or isinstance(event, pi.UiRequest | Cause)
        self._apply([*effects, *self.lifecycle.handle(event, now)], urgent=urgent)

    def _open_ask(self, request: pi.UiRequest, now: float) -> list[AskEffect]:
        if request.title == CHECK_TITLE:
            self._notices.append(CheckWanted(request.id, request.placeholder or ""))
            return []
        if request.title == CHECK_EDGE_TITLE:
            self._notices.append(CheckEdge(request.id, has_ended=request.placeholder == "ended"))
            return []
        if self.lifecycle.has_answered and not self.progress.tools:
            return dismissal(request)  # It would only hold up the report.
        parent_may_answer = self._questions_to_parent < MAX_QUESTIONS_TO_PARENT
        head_start = (
            self._head_start() if request.title == ASK_TITLE and parent_may_answer else None
        )
        effects = self.asks.open(request, now, head_start)
        if ask := self.asks.find(request.id):
            self._notices.append(Asked(ask, for_people_only=head_start is None or ask.for_user))
        return effects

    def _apply(self, effects: Iterable[Effect | AskEffect], *, urgent: bool = False) -> None:
        """Notices go last, so that whoever hears one finds this child in a finished state."""
        self._carry_out(effects)
        if self.lifecycle.phase not in (Phase.QUEUED, *WORKING):
            self._carry_out(self.asks.cancel())
        self._share_pending_work()
        if self.lifecycle.phase is Phase.GONE:
            self.gone.set()
        self._arm()
        waiting = self.asks.blocking or self.lifecycle.phase is Phase.WAITING
        running = self.pi is not None and not self.outcome.done()
        self._stopwatch.note(self._loop.time(), running=running, waiting=waiting)
        self._notices.append(Changed(urgent))
        while self._notices:
            self._notify(self._notices.pop(0))

    def _carry_out(self, effects: Iterable[Effect | AskEffect]) -> None:
        for effect in effects:
            match effect:
                case Send():
                    self._carry_out(self.lifecycle.handle(effect, self._loop.time()))
                case ToParent():
                    self._questions_to_parent += 1
                    self._notices.append(effect)
                case Closed() | LongUnanswered():
                    self._notices.append(effect)
                case Conclude(outcome):
                    self.outcome.set_result(outcome)
                    self._notices.append(Concluded(outcome))
                case Write(command) if self.pi:
                    self.pi.write(command)
                case "close" if self.pi and not self.outcome.done():
                    self.pi.close()  # After a conclusion, its leftovers are listed first.
                case "SIGTERM" | "SIGKILL" if self.pi:
                    self.pi.signal(signal.Signals[effect])

    def _share_pending_work(self) -> None:
        question = self.asks.question
        asked = (Task(question.id, "an answer"),) if question and not question.blocking else ()
        work = PendingWork(asked, self._subagents)
        if work != self._pending and self.pi and self.lifecycle.phase in WORKING:
            self._pending = work
            self.pi.control(Control(pending=work))
            self._carry_out(
                self.lifecycle.handle(Pending(any=work != PendingWork()), self._loop.time())
            )

    def _arm(self) -> None:
        deadlines = [at for at in (self.lifecycle.deadline, self.asks.deadline) if at is not None]
        deadline = min(deadlines, default=None)
        if self._timer and self._timer.when() != deadline:
            self._timer.cancel()
            self._timer = None
        if deadline is not None and self._timer is None:
            self._timer = self._loop.call_at(deadline, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self.handle(LifecycleEvent.TICK)
