"""Runs one launch: feeds the pure machines, carries out their effects and tells the owner."""

import asyncio
import logging
import signal
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from pi_subagents.supervisor.children import results, rows, sweep
from pi_subagents.supervisor.children.asks import (
    ASK_TITLE,
    Answerer,
    AskEffect,
    Asks,
    Closed,
    ToParent,
)
from pi_subagents.supervisor.children.lifecycle import WORKING, Lifecycle, Phase
from pi_subagents.supervisor.children.outcome import Cause, Outcome
from pi_subagents.supervisor.children.plan import Additions, LaunchRecord, Origin, Plan
from pi_subagents.supervisor.children.progress import Progress
from pi_subagents.supervisor.children.seat import Seat
from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.children.vocabulary import (
    Conclude,
    Effect,
    Exited,
    Failed,
    Input,
    Moment,
    Pending,
    Send,
    Task,
    Work,
    Write,
)
from pi_subagents.supervisor.data import Ask, Result, Row, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.settings import Settings

log = logging.getLogger(__name__)

_GROWTH = (pi.MessageGrew, pi.ToolGrew)


class Owner(Protocol):
    key: str
    project: str

    def settings(self) -> Settings: ...
    def head_start(self, child: "Child") -> float | None: ...
    async def additions(self, child: "Child") -> Additions: ...
    def changed(self, child: "Child", urgent: bool = False) -> None: ...
    def spent(self, child: "Child", usage: Usage) -> None: ...
    def asked(self, child: "Child", ask: Ask) -> None: ...
    def ask_closed(self, child: "Child", closed: Closed) -> None: ...
    def finished(self, child: "Child", row: Row, result: Result, ping: str | None) -> None: ...
    def warn(self, problem: str) -> None: ...


class Child:
    def __init__(
        self,
        plan: Plan,
        origin: Origin,
        seat: Seat,
        worktree: Worktree | None,
        owner: Owner,
        timings: Timings,
    ) -> None:
        self.id, self.name = seat.id, plan.boot.name
        self.plan, self.origin, self.seat, self.worktree = plan, origin, seat, worktree
        prompt = results.prompt(plan, origin, worktree)
        self.lifecycle = Lifecycle(prompt, timings, plan.idle_seconds, plan.limit_seconds)
        self.asks = Asks(plan.boot.ask_timeout_ms / 1000, timings.dialog)
        self.progress = Progress(seat.cwd)
        self.bill = Usage()
        """Its own usage and its descendants'."""
        self.overlap = ""
        self.admitted = asyncio.Event()
        self.launched = asyncio.Event()
        """Its process runs, or it has ended without one."""
        self.owner, self._timings = owner, timings
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[Outcome] = self._loop.create_future()
        self._gone = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self.started_at = self.last_event_at = time.time()
        self._clock = results.Stopwatch()
        self._ended = 0.0
        self._subagents = 0
        self._pending = Work()
        self._unanswered: list[str] = []

    def row(self) -> Row:
        return rows.describe(self)

    def send(self, text: str) -> str:
        """Returns the delivery: `steer` into a run, or `prompt` to start one."""
        if not self.lifecycle.listening:
            raise Refusal(f"{self.name} is ending. Resume {self.seat.path} once it has reported.")
        settled = self.lifecycle.phase in (Phase.SETTLED, Phase.WAITING)
        self.handle(Send(text))
        return "prompt" if settled else "steer"

    def answer(self, ask_id: str, text: str | None, by: Answerer) -> None:
        self._apply(self.asks.answer(ask_id, text, by), urgent=True)

    def hold(self, ask_id: str) -> None:
        self.asks.hold(ask_id, self._loop.time())
        self._apply([])

    def pass_question_on(self) -> None:
        self._apply(self.asks.pass_on(self._loop.time()), urgent=True)

    def count_subagents(self, count: int) -> None:
        """Its own children that run, or whose results it has not yet read."""
        self._subagents = count
        self._apply([])

    def handle(self, event: Input) -> None:
        if isinstance(event, _GROWTH) and not self._outcome.done():
            # Nearly every event is one of these, and they move neither machine.
            self.last_event_at = time.time()
            self.progress.update(event)
            self.owner.changed(self)
            return
        now, effects = self._loop.time(), list[Effect | AskEffect]()
        match event:
            case Moment.TICK:
                effects += self.asks.tick(now)
            case Exited():
                event = replace(event, unfinished_text=self.progress.unfinished_text)
            case Moment() | Send() | Pending() | Cause() | Failed():
                pass
            case _:
                self.last_event_at = time.time()
                if usage := self.progress.update(event):
                    self._loop.call_soon(self.owner.spent, self, usage)
                if isinstance(event, pi.UiRequest):
                    head_start = self.owner.head_start(self) if event.title == ASK_TITLE else None
                    effects += self.asks.open(event, now, head_start)
        urgent = bool(effects) or isinstance(event, pi.UiRequest | Cause)
        self._apply([*effects, *self.lifecycle.handle(event, now)], urgent)

    def _apply(self, effects: Iterable[Effect | AskEffect], urgent: bool = False) -> None:
        for effect in effects:
            self._carry_out(effect)
        if self.lifecycle.phase not in WORKING:
            for effect in self.asks.cancel():
                self._carry_out(effect)
        self._share_pending_work()
        if self.lifecycle.phase is Phase.GONE:
            self._gone.set()
        self._arm()
        if not self._outcome.done():
            waits = self.asks.blocking or self.lifecycle.phase is Phase.WAITING
            self._clock.note(self._loop.time(), self.lifecycle.phase is not Phase.QUEUED, waits)
            self.owner.changed(self, urgent)

    def _carry_out(self, effect: Effect | AskEffect) -> None:
        process = self.seat.process
        match effect:
            case Send():
                self.handle(effect)
            case ToParent(ask):
                self.owner.asked(self, ask)
            case Closed(ask, by):
                if by is None and ask.kind == "question":
                    self._unanswered.append(ask.question)
                self.owner.ask_closed(self, effect)
            case Conclude(outcome):
                self._ended = self._loop.time()
                self._outcome.set_result(outcome)
            case Write(command) if process:
                process.write(command)
            case "close" if process and not self._outcome.done():
                process.close()  # After a conclusion, `_clear` closes it.
            case "SIGTERM" | "SIGKILL" if process:
                process.signal(signal.Signals[effect])

    def _share_pending_work(self) -> None:
        question = self.asks.question
        asked = (Task(question.id, "an answer"),) if question and not question.blocking else ()
        work, process = Work(asked, self._subagents), self.seat.process
        if work != self._pending and process and self.lifecycle.phase in WORKING:
            self._pending = work
            process.control(pending=work)
            self.handle(Pending(work != Work()))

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
        self.handle(Moment.TICK)

    async def run(self) -> None:
        """From the queue to a released seat."""
        try:
            await self._start()
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("Could not start %s", self.name)
            self.handle(Failed(str(error)))
        outcome = await self._outcome
        try:
            # A worktree's report is true only once nothing writes to it.
            leftovers = sweep.Leftovers()
            try:
                leftovers = await (self._clear() if self.worktree else self._leftovers())
            finally:
                await self._publish(outcome, leftovers)
            if not self.worktree:
                await self._clear()
        finally:
            self.launched.set()
            self.seat.release()

    async def _start(self) -> None:
        seat, boot = self.seat, self.plan.boot
        turn = asyncio.ensure_future(self._wait_for_turn())
        either: list[asyncio.Future[Any]] = [turn, self._outcome]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        turn.cancel()
        if self._outcome.done():
            return
        if (additions := turn.result()) != Additions():
            await self._unboot()  # A standby started without them.
        process = seat.process or await seat.spawn(additions, self.worktree is not None)
        if self._outcome.done():
            return
        record = LaunchRecord(
            *(boot.name, boot.agent, boot.model.reference, boot.thinking, seat.cwd, str(seat.path)),
            title=self.plan.title,
            tools=boot.bounds.tools,
        )
        process.control(launch=record)
        self.started_at = self.last_event_at = time.time()
        self.handle(Moment.SPAWNED)
        process.listen(self.handle)
        self.launched.set()

    async def _wait_for_turn(self) -> Additions:
        await self.admitted.wait()
        return await self.owner.additions(self)

    async def _unboot(self) -> None:
        await self.seat.unboot(self.owner.settings().keep_processes, self._timings)

    async def _leftovers(self) -> sweep.Leftovers:
        """What its commands left, apart from Pi and what ends with Pi."""
        process, keep = self.seat.process, self.owner.settings().keep_processes
        if not process or not self.progress.ran_tools:
            return sweep.Leftovers()
        return await asyncio.to_thread(sweep.find, self.id, self.seat.seen, keep, process.pid)

    async def _clear(self) -> sweep.Leftovers:
        seat = self.seat
        if not self.launched.is_set():
            await self._unboot()
        elif seat.process and not self._gone.is_set():
            # The last chance to see what is under it, before its exit cuts the tree.
            seat.see((await asyncio.to_thread(sweep.families, {self.id: seat.seen}))[self.id])
            seat.process.close()
            await self._gone.wait()
        keep = self.owner.settings().keep_processes
        found, left = await seat.clear(keep, self._timings, self._ended)
        if left.doomed:
            self.owner.warn(f"Cleanup of {self.name} is unconfirmed: {results.survivors(left)}")
        return found

    async def _publish(self, outcome: Outcome, leftovers: sweep.Leftovers) -> None:
        if self.lifecycle.facts.silent:
            log.warning("[subagents] %s settled and never reported", self.name)
        message = outcome.error_message
        if message and outcome.error == "start-timeout" and self.seat.process:
            message = f"{message} {self.seat.process.last_words}".strip()
        notes = results.closing_notes(self._unanswered, leftovers)
        outcome = replace(
            outcome,
            error_message=message and self.plan.boot.redact(message),
            notes=outcome.notes + notes,
        )
        self._clock.note(self._ended, running=False, waiting=False)
        row, result = await results.conclude(
            self.row(),
            self.plan.task,
            outcome,
            self._clock,
            self.origin.awaited,
            self.plan.boot.env,
        )
        self.owner.finished(self, row, result, outcome.ping)
