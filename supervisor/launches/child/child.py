"""One process of a child: feeds the pure machines, and carries out their effects on its session.

It knows nothing of the store, the queue or the parent, and decides nothing about its launch. What
bears on that goes to its `LiveLaunch` as news.
"""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from msgspec.structs import replace

from pi_subagents.supervisor.data import Ask, Row, State
from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.events import Event
from pi_subagents.supervisor.drivers.interface import Session
from pi_subagents.supervisor.launches.child import asks, lifecycle
from pi_subagents.supervisor.launches.child.lifecycle import WORKING, Lifecycle, Phase, Say
from pi_subagents.supervisor.launches.child.outcome import Facts, judge
from pi_subagents.supervisor.launches.child.progress import Progress, Stopwatch
from pi_subagents.supervisor.protocol.child import Assignment, PendingWork, Task
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.store.records import Ending, Launch, RunStats
from pi_subagents.supervisor.timings import Timings

News = Event | asks.AskNews | Literal["changed", "concluded"]
_Effect = lifecycle.Effect | asks.AskEffect
_STATES = {Phase.STARTING: State.STARTING, Phase.WAITING: State.WAITING}
_HELD = "Waits for a sibling to fill the prompt cache"


class Child:
    def __init__(
        self,
        launch: Launch,
        session: Session,
        facts: Facts,
        task: str,
        timings: Timings,
        tell: Callable[["Child", News], None],
    ) -> None:
        self._loop, self._so_far = asyncio.get_running_loop(), launch.stats_so_far
        self.session, self.facts, self._tell = session, facts, tell
        prompts = (task, *launch.checkpoint.unread)
        self.lifecycle = Lifecycle(facts, prompts, timings, self._loop.time(), self._so_far.active)
        self.asks = asks.Asks(launch.spec.process.ask_timeout_ms / 1000)
        self.progress = Progress(launch.cwd, self._so_far)
        self.concluded, self.gone = asyncio.Event(), asyncio.Event()
        self._ready = events.Ready(launch.spec.process.model, launch.spec.process.thinking)
        self._stopwatch = Stopwatch(self._so_far.elapsed, self._so_far.active)
        self._last_event_at = time.time()
        self._timer: asyncio.TimerHandle | None = None
        self._news: list[News] = []
        self._replies = Tasks()
        self._paused_at: float | None = None
        """Since when its budgets have stood still."""
        self._is_held_up_below = False
        self._held_until: asyncio.Event | None = None
        """What its next request waits for."""
        self._subagents, self._pending = 0, PendingWork()

    @property
    def stats(self) -> RunStats:
        return RunStats(
            model=self._ready.model.reference,
            thinking=self._ready.thinking,
            usage=self.progress.usage,
            context_tokens=self.progress.context_tokens,
            context_window=self._ready.model.context_window,
            last_event_at=self._last_event_at,
            elapsed=self._stopwatch.elapsed,
            active=self._stopwatch.active,
            turns=self.progress.turns,
        )

    def shown_in(self, row: Row) -> Row:
        progress, facts = self.progress, self.facts
        tool, argument = next(reversed(progress.tools.values()), ("", ""))
        waiting_on = facts.waiting_on or ("other work",)
        if self.is_under_review:
            tool, argument, waiting_on = "", "", ("its reviewer",)
        return replace(
            row,
            state=self._state,
            pid=self.session.pid,
            tool=tool,
            tool_argument=argument,
            latest=_HELD if self._is_held else progress.latest,
            asks=self.asks.shown(time.time() - self._loop.time()),
            waiting_on=waiting_on if self.is_waiting else (),
            statuses=tuple(progress.statuses.values()),
            steps=tuple(progress.steps),
            check=facts.check.state.replace("retrying", "failed") if facts.check else "",
            loop=facts.repetition.description,
        )

    @property
    def is_under_review(self) -> bool:
        return self.facts.is_under_review and self.lifecycle.phase in WORKING

    @property
    def is_waiting(self) -> bool:
        """For other work."""
        return self.lifecycle.phase is Phase.WAITING or self.is_under_review

    @property
    def _is_held(self) -> bool:
        return self._held_until is not None and self.lifecycle.phase in WORKING

    @property
    def _state(self) -> State:
        phase = self.lifecycle.phase
        if phase not in WORKING:
            return State.STOPPING
        if self.asks.blocking or (phase is Phase.WAITING and self.asks.question):
            return State.ASKING
        if self.is_under_review:
            return State.WAITING
        if self.lifecycle.compacting:
            return State.COMPACTING
        return State.RETRYING if self.progress.retry else _STATES.get(phase, State.RUNNING)

    def judged(self) -> Ending:
        ending = judge(self.facts, self.stats)
        if ending.error != "start-timeout":
            return ending
        message = f"{ending.error_message} {self.session.last_words}"
        return replace(ending, error_message=message.strip())

    def begin(self, assignment: Assignment) -> None:
        self.apply([])
        self.session.begin(assignment, self.hear)

    def hear(self, event: Event) -> None:
        self._last_event_at = time.time()
        self.progress.update(event)
        match event:
            case events.TextGrew() | events.CallGrew():  # Nearly all, and they move no machine.
                self._tell(self, event)
                return
            case events.Asked(ask) if self.lifecycle.phase not in WORKING:
                self.session.answer(ask.id, None)
                return
            case events.Ready():
                self._ready = event
            case events.Replied():  # An interruption ends the wait too.
                self._held_until = None
            case events.Exited() if not self.concluded.is_set():
                self.facts.findings.add(self.progress.unfinished_text)
                if (question := self.asks.question) and question.for_user:
                    self._tell(self, asks.LongUnanswered(question, is_urgent=True))
        self._news.append(event)
        self.handle(event)

    def handle(self, event: lifecycle.Input) -> None:
        effects: list[_Effect] = []
        if isinstance(event, Say) and event.interrupts and self.lifecycle.phase is Phase.RUNNING:
            effects += self.asks.cancel()
        self.apply([*effects, *self.lifecycle.handle(event, self._loop.time())])

    def open_ask(self, ask: Ask, head_start: float | None, seconds: float | None) -> None:
        if self.lifecycle.has_answered and not self.progress.tools:
            self.session.answer(ask.id, None)  # It would only hold up the report.
        else:
            self.apply(self.asks.open(ask, self._loop.time(), head_start, seconds))

    def hold(self, ask_id: str) -> None:
        self.asks.hold(ask_id, self._loop.time())
        self.apply([])

    def pass_on(self) -> None:
        self.apply(self.asks.pass_on(self._loop.time()))

    def reply_with(self, request_id: str, work: Callable[[], Awaitable[str]]) -> None:
        """The work is called off if the child is concluded first."""

        async def reply() -> None:
            self.session.answer(request_id, await work())

        if not self.concluded.is_set():
            self._replies.start(reply())

    def hold_request(self, until: asyncio.Event | None) -> None:
        async def wait(until: asyncio.Event) -> None:
            await until.wait()
            if self._held_until is not until:  # That request was interrupted.
                return
            self._held_until = None
            if self.lifecycle.phase in WORKING:
                self.session.let_send()
            self.apply([])

        self._held_until = until
        if until is None:
            self.session.let_send()
        else:
            self._replies.start(wait(until))
            self.apply([])

    def count_subagents(self, count: int) -> None:
        """Its own children that run, or whose results it has not yet read."""
        self._subagents = count
        self.apply([])

    def note_held_up_below(self, *, is_held_up: bool) -> None:
        """By a descendant's question for the user, or its wait for a model's slot."""
        self._is_held_up_below = is_held_up
        self._arm()

    def apply(self, effects: Iterable[_Effect]) -> None:
        """News goes last, so that whoever hears it finds this child in a finished state."""
        was_concluded = self.concluded.is_set()
        self._carry_out(effects)
        self._share_pending_work()
        phase = self.lifecycle.phase
        if phase not in WORKING:
            self._carry_out(self.asks.cancel())
        if phase is Phase.GONE:
            self.gone.set()
        self._arm()
        is_concluded = self.concluded.is_set()
        is_waiting = self.asks.blocking or self.is_waiting or self._is_held
        self._stopwatch.note(self._loop.time(), running=not is_concluded, waiting=is_waiting)
        self._news.append("changed")
        if is_concluded and not was_concluded:
            self._news.append("concluded")
        while self._news:
            self._tell(self, self._news.pop(0))

    def _carry_out(self, effects: Iterable[_Effect]) -> None:
        for effect in effects:
            match effect:
                case asks.Respond(ask_id, text):
                    self.session.answer(ask_id, text)
                case Say():
                    self._carry_out(self.lifecycle.handle(effect, self._loop.time()))
                case lifecycle.Deliver(text):
                    self.session.prompt(text)
                case "cancel":
                    self.session.cancel()
                case "conclude":
                    self.concluded.set()
                    self._replies.cancel()
                case "close":
                    self.session.close()
                case "SIGTERM" | "SIGKILL":
                    self.session.signal(signal.Signals[effect])
                case _:
                    self._news.append(effect)

    def _share_pending_work(self) -> None:
        question = self.asks.question
        asked = (Task(question.id, "an answer"),) if question and not question.blocking else ()
        work = PendingWork(asked, self._subagents)
        if work != self._pending and self.lifecycle.phase in WORKING:
            self._pending = work
            self.session.note_pending(work)
            pending = lifecycle.Pending(work != PendingWork())
            self._carry_out(self.lifecycle.handle(pending, self._loop.time()))

    def _arm(self) -> None:
        """Waiting for the user, or for a sibling's request, uses up no budget."""
        question, now = self.asks.question, self._loop.time()
        if self._paused_at is not None:
            self.lifecycle.postpone(now - self._paused_at)
        is_asking = question and question.for_user
        self._paused_at = now if is_asking or self._is_held or self._is_held_up_below else None
        own = self.lifecycle.deadline if self._paused_at is None else None
        deadlines = [at for at in (own, self.asks.deadline) if at is not None]
        deadline = min(deadlines, default=None)
        if self._timer and self._timer.when() != deadline:
            self._timer.cancel()
            self._timer = None
        if deadline is not None and self._timer is None:
            self._timer = self._loop.call_at(deadline, self._tick)

    def _tick(self) -> None:
        self._timer, now = None, self._loop.time()
        due = self.lifecycle.handle("tick", now) if self._paused_at is None else []
        self.apply([*self.asks.tick(now), *due])
