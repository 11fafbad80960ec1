"""The one decider of a launch's fate: when it starts, whether it is parked, and how it ends.

While it has a process, a `Child` holds what that process does. While it has none, the stored
record is all that there is, so a queued or parked launch is the same under the next supervisor.
"""

import asyncio
import logging
import time
from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from pi_subagents.supervisor import system
from pi_subagents.supervisor.data import Ask, Live, Row, State
from pi_subagents.supervisor.drivers import events as heard
from pi_subagents.supervisor.drivers.events import ReplyEnd
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import checks, events, orders, prompts, results, rows
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child import asks, replay
from pi_subagents.supervisor.launches.child.asks import Answerer, Closed
from pi_subagents.supervisor.launches.child.child import Child, News
from pi_subagents.supervisor.launches.child.lifecycle import WORKING, Phase, Say
from pi_subagents.supervisor.launches.child.outcome import Facts, judge
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.launches.review import verdicts, work
from pi_subagents.supervisor.launches.review.rounds import Rounds
from pi_subagents.supervisor.pi.secrets import mask_error
from pi_subagents.supervisor.protocol.requests import Delivery
from pi_subagents.supervisor.runner.interface import RunnerLost
from pi_subagents.supervisor.runner.jobs import Leftovers
from pi_subagents.supervisor.runner.registry import Claim
from pi_subagents.supervisor.store.records import (
    NO_CLIENT,
    Ending,
    Launch,
    Outage,
    Parking,
    RunStats,
    Stage,
)
from pi_subagents.supervisor.text import one_line

log = logging.getLogger(__name__)


class LiveLaunch:
    def __init__(self, launch: Launch, parts: Parts, rounds: Rounds) -> None:
        self.id, self._parts, self._records = launch.id, parts, parts.records
        self._rounds = rounds
        self.closed_asks: dict[str, Closed] = {}
        self._child: Child | None = None
        self._unswept: Child | None = None
        """The latest process. It is no longer the child once its launch has been parked."""
        self._ending: Ending | None = None
        """Once that is decided."""
        self._is_recovering = launch.has_slot
        """It had left the queue under a supervisor that died."""
        self._admitted = asyncio.Event()
        self._starting: asyncio.Task[None] | None = None
        self._advice = ""
        """What the set-up of its worktree had to say."""
        self._put_to_parent = 0
        self._has_a_question_below = False
        """One of its descendants asks the user."""
        self._waits_for_slots_below = False
        self._claim: Claim | None = None
        """On its client's runner, unless it is dormant."""
        self._claim_runner(None if launch.checkpoint.is_dormant else launch.client)

    @property
    def _launch(self) -> Launch:
        return self._records[self.id]

    # Queries.

    @property
    def is_listening(self) -> bool:
        """Whether a message sent now can still be read."""
        if self._child:
            return self._child.lifecycle.listening
        return self._ending is None and not self._is_recovering

    @property
    def is_recovering(self) -> bool:
        return self._is_recovering

    @property
    def has_processes(self) -> bool:
        """Or may have, or is being ended."""
        return bool(self._unswept or self._ending or self._launch.has_slot)

    @property
    def is_idle(self) -> bool:
        """It has no child, and is not ending."""
        return self._child is None and self._ending is None

    @property
    def asks_the_user(self) -> bool:
        return any(ask.for_user for ask in self.open_asks)

    @property
    def only_waits(self) -> bool:
        """For other launches, or, with no process, for an answer."""
        if self._child:
            return self._child.is_waiting
        return self._launch.stage is Stage.WAITING or bool(self.open_asks)

    @property
    def open_asks(self) -> list[Ask]:
        if self._child:
            return self._child.asks.all
        return [ask] if not self._ending and (ask := self._launch.parked_question) else []

    @property
    def blocks_on_a_person(self) -> bool:
        return self._child.asks.blocks_on_a_person if self._child else bool(self.open_asks)

    @property
    def edited(self) -> Collection[str]:
        return self._child.progress.edited if self._child else ()

    def take_census_due(self) -> bool:
        return self._child is not None and self._child.progress.take_census_due()

    def message_in_progress(self) -> Live:
        return self._child.progress.live(self.id) if self._child else Live(self.id, 0, "", "", ())

    def row(self) -> Row:
        launch, child = self._launch, self._child
        if child:
            row = child.shown_in(rows.row(launch, State.RUNNING, child.stats))
            return replace(row, latest=self._masked(row.latest)) if child.progress.retry else row
        if not self.is_listening:
            state = State.STOPPING
        elif launch.stage is Stage.PREPARING:
            state = State.PREPARING if launch.workplace else State.STARTING
        else:
            state = State.PARKED if launch.stage is Stage.PARKED else State.QUEUED
        latest = one_line(launch.outage.error) if launch.outage else ""
        row = rows.row(launch, state, launch.stats_so_far)
        return replace(row, latest=latest, asks=tuple(self.open_asks))

    # Commands.

    def admit(self) -> None:
        self._records.admit(self.id)
        self._admitted.set()

    def stop(self, cause: Cause) -> None:
        if self._child:
            self._child.handle(cause)
        elif self._ending is None:
            if not self._is_recovering:  # Its session file may yet show that it had finished.
                self._records.checkpoint(self.id, stopped_by=cause.name)
            self._end_unstarted(cause=cause)

    def make_dormant(self) -> None:
        """It gives up any process, and keeps its question for the user."""
        child = self._child
        if child and child.lifecycle.listening:
            question = child.asks.question
            self._park(child.facts, child.stats, ask=question if self.asks_the_user else None)
        if self.is_idle and not self._is_recovering:
            self._records.make_dormant(self.id)
            self._claim_runner(None)
            if self._starting:
                self._starting.cancel()

    def lose_runner(self) -> None:
        """A client that is there and can start no runner would not do better later."""
        client = self._launch.client
        if self.asks_the_user or self._has_a_question_below:
            self.make_dormant()
        elif self._child or self._parts.runners.is_connected(client) or client == NO_CLIENT:
            self.stop(Cause.RUNNER_LOST)
        else:
            self.make_dormant()

    def hand_to(self, client: str) -> None:
        self._claim_runner(client)
        self._parts.leases.hand_to(self.id, client)
        self._records.hand_to(self.id, client)
        if self._starting:  # It may be waiting for the runner of the client that is gone.
            self._starting.cancel()

    def fail(self, message: str) -> None:
        if self._child:
            self._child.hear(heard.StartFailed(message))
        elif self._ending is None:
            self._end_unstarted(failure=message)

    def send(self, text: str, *, interrupt: bool = False) -> Delivery:
        self._records.note_told(self.id, text)
        if self._child is None:
            self._records.checkpoint(self.id, unread=(*self._launch.checkpoint.unread, text))
            return "steer"
        is_between_turns = self._child.lifecycle.phase in (Phase.SETTLED, Phase.WAITING)
        self._child.handle(Say(text, interrupt))
        if interrupt:
            self._rounds.withdraw(self.id)
        return "prompt" if is_between_turns else "steer"

    def answer(self, ask: Ask, text: str | None, by: Answerer) -> None:
        if self._child:
            self._child.apply(self._child.asks.answer(ask.id, text, by))
        else:
            answer = asks.as_answer(ask, text) or ""
            self._wake(Closed(ask, by, answer), asks.recalling(ask, f"The {by} answered: {answer}"))

    def hold(self, ask: Ask) -> None:
        if self._child:
            self._child.hold(ask.id)

    def pass_on(self) -> None:
        if self._child:
            self._child.pass_on()

    def review_asks(self) -> None:
        """Nothing waits for a person who is not there."""
        launch, answerers = self._launch, self._parts.answerers
        if not answerers.is_watched(launch):
            self.pass_on()
        if answerers.can_reach_a_person(launch):
            return
        if self._child:
            self._child.apply(self._child.asks.decline())
        elif self.open_asks:
            self._wake(Closed(self.open_asks[0], None), asks.NO_CONSENT)

    def ask_for_slots(self) -> None:
        if self._child and self._child.lifecycle.phase in WORKING:
            self._child.session.ask_for_slots()

    def count_subagents(self, count: int) -> None:
        if self._child:
            self._child.count_subagents(count)

    def note_question_below(self, *, is_open: bool) -> None:
        if is_open != self._has_a_question_below:
            self._has_a_question_below = is_open
            self._tell_of_hold_ups()

    def note_slots_wanted_below(self, *, is_all_it_waits_for: bool) -> None:
        if is_all_it_waits_for != self._waits_for_slots_below:
            self._waits_for_slots_below = is_all_it_waits_for
            self._tell_of_hold_ups()

    def _tell_of_hold_ups(self) -> None:
        if self._child:
            is_held_up = self._has_a_question_below or self._waits_for_slots_below
            self._child.note_held_up_below(is_held_up=is_held_up)

    # From the queue to the sweep.

    def take_up(self) -> None:
        """What the last supervisor left. A question must be open before any client is heard."""
        checkpoint = self._launch.checkpoint
        if checkpoint.stopped_by:
            self._end_unstarted(cause=Cause[checkpoint.stopped_by])
        elif self._is_recovering and (checkpoint.for_user or self._has_a_question_below):
            stats = replay.replay(self._launch, facts := self._new_facts())
            self._records.ledger.bring_up_to(self._launch, stats.usage)
            self._park(facts, stats, ask=checkpoint.for_user)

    async def run(self) -> None:
        """Whatever goes wrong here, the launch gets its result and its sweep."""
        try:
            await self._run()
        except Exception as error:
            log.exception("Could not see %s through", self._launch.name)
            if self._records.is_live(self.id):
                facts = self._child.facts if self._child else self._earlier_facts()
                facts.failure = "interrupted", f"The supervisor could not see it through: {error}"
                stats = self._child.stats if self._child else self._launch.stats_so_far
                await self._end(judge(facts, stats), Leftovers())
            await self._end_processes()
        finally:
            self._parts.prompt_caches.leave(self.id)
            self._claim_runner(None)

    async def _run(self) -> None:
        if self._is_recovering or self._launch.parking:  # Its last sweep may have been cut short.
            # Such a child saw its input close, and gets the time to exit by itself.
            swept = await self._parts.leases.sweep(self.id, grace=self._parts.timings.term)
            self._report_survivors(swept)
            if self._is_recovering and (ending := await self._recover()):
                await self._end(ending, swept)
                return
            if not self._parts.runners.can_serve(self._launch.client):
                self.lose_runner()
        while self._ending is None:
            self._starting = asyncio.create_task(self._start())
            await asyncio.wait([self._starting])
            if self._unswept:
                await self._unswept.concluded.wait()
            if self._ending is None and self._launch.stage is Stage.RUNNING:
                raise RuntimeError("Its process has ended, and nothing was decided.")
            if self._ending is None and self._unswept:  # It is parked.
                await self._end_processes()
            elif self._ending is None and self._launch.has_slot:  # It has to wait after all.
                self._admitted.clear()
                await self._end_processes()
                self._records.send_back(self.id)
        await self._parts.take_turn()
        await self._finish(self._ending)

    async def _recover(self) -> Ending | None:
        launch = self._launch
        if launch.stage is Stage.RUNNING and await asyncio.to_thread(replay.has_gone_on, launch):
            stats = await asyncio.to_thread(replay.replay, launch, facts := self._new_facts())
            self._records.ledger.bring_up_to(launch, stats.usage)
            ending = judge(facts, stats)
            return None if not self._ending and self._parks_for(ending, facts) else ending
        self._is_recovering = False
        if self._ending is None:
            self._records.requeue(self.id)
        return None

    async def _start(self) -> None:
        """It may start nothing, and is cancelled if the launch is to end or falls dormant."""
        await self._admitted.wait()
        self._admitted.clear()
        parts, steps = self._parts, self._parts.worktree_steps
        try:
            if self._launch.workplace:  # A copy that had to wait would grow stale.
                await parts.gate.refresh(self._launch)
            if parts.gate.why_wait(self._launch):
                return
            self._advice = await steps.prepare(self._launch) or self._advice
            await work.note_beginning(parts, self._launch)
            standing = orders.standing(parts, self._launch)
            task = await prompts.first_prompt(parts, self._launch, standing, self._advice)
            permit = await parts.gate.permit(self._launch)
            if parts.gate.why_wait(self._launch):
                return
            if permit.note:
                self._records.narrow(self.id, permit.restrictions, permit.note)
                standing = orders.standing(parts, self._launch)  # It may now only read.
            worktree = parts.worktrees.of(self._launch)
            session = await parts.driver.open(self._launch, permit.added, worktree)
            self._records.start(self.id)  # First, so that no stored queue holds a prompted child.
            launch, facts = self._launch, self._earlier_facts()
            child = Child(launch, session, facts, task, parts.timings, self._on_news)
            self._child = self._unswept = child
            child.begin(prompts.assignment(launch, standing, steps.rules_for(launch)))
            self._tell_of_hold_ups()
        except RunnerLost:
            self.lose_runner()
        except Exception as error:
            if self._child is None and parts.gate.why_wait(self._launch):
                return  # As when its folder went away meanwhile.
            if not isinstance(error, Refusal):
                log.exception("Could not start %s", self._launch.name)
            self.fail(str(error))

    async def _finish(self, ending: Ending) -> None:
        """The result goes at once, but a worktree is inspected only when nothing writes to it."""
        child, leases = self._child, self._parts.leases
        has_finished = ending.status is State.COMPLETED or (child and child.facts.verdicts)
        wanted = child.facts.keep_running if child and has_finished else ()
        sweeps_first, named = bool(wanted or self._launch.workplace), Leftovers()
        leases.leave_running(self.id, wanted)
        try:
            if sweeps_first:
                named = await self._end_processes()
            elif child and child.progress.ran_tools:
                named = await leases.leftovers(self.id, child.session.pid)
        finally:
            await self._end(replace(ending, stats=child.stats) if child else ending, named)
        if not sweeps_first:
            swept = await self._end_processes()
            if late := results.not_yet_named(swept.stopped, named.stopped):
                self._records.note_stopped_late(self.id, results.stopped_note(late))

    async def _end(self, ending: Ending, leftovers: Leftovers) -> None:
        ending = await results.completed(self._parts, self._launch, ending, leftovers)
        self._records.end(self.id, ending)

    async def _end_processes(self) -> Leftovers:
        try:
            return await self._sweep(self._unswept)
        finally:
            self._unswept = None

    async def _sweep(self, child: Child | None) -> Leftovers:
        parts, clock = self._parts, asyncio.get_running_loop().time
        await parts.driver.discard(self.id)
        if child is None and not self._launch.admitted_at:
            return Leftovers()
        if child is None:  # Its worktree's set-up, or a start that was cut short, may still run.
            return await parts.leases.sweep(self.id, grace=0)
        term_at = clock() + parts.timings.term
        if not child.gone.is_set():
            if not system.HAS_SUBREAPERS:  # The last chance to see what is under it.
                await parts.leases.take_census([self.id])
            child.session.close()
            await child.gone.wait()
        try:
            swept = await parts.leases.sweep(self.id, grace=term_at - clock())
        finally:
            await child.session.release()
        self._report_survivors(swept)
        return swept

    # Decisions.

    def _on_news(self, child: Child, news: News) -> None:
        if not self._records.is_live(self.id):
            return
        self._tell_the_caches(child, news)
        launch = self._launch
        if isinstance(news, heard.Spent):
            self._records.spend(self.id, news.usage)
        if child is not self._child:
            return
        match news:
            case heard.TextGrew() | heard.CallGrew():
                self._records.row_changes.publish(events.RowChanged(launch, urgent=False))
            case "changed":
                cause, unread = child.facts.cause, child.lifecycle.unread
                self._records.checkpoint(self.id, unread=unread, stopped_by=cause and cause.name)
            case "concluded":
                ending = child.judged()
                if not self._parks_for(ending, child.facts):
                    self._ending = ending
            case heard.Replied(end=end) if end not in (ReplyEnd.ERROR, ReplyEnd.ABORTED):
                self._parts.providers.answered(launch)
            case heard.AboutToSend(None) if child.lifecycle.phase in WORKING:
                child.hold_request(self._parts.model_slots.before_request(launch))
            case heard.CallBegan(_, tool, arguments):
                self._parts.worktree_steps.note_call(launch, tool, arguments)
            case heard.CheckWanted(request, arguments) if launch.spec.round:
                said = child.facts.findings.last
                child.reply_with(request, partial(verdicts.answer, launch, arguments, said))
            case heard.CheckWanted() | heard.CheckEdge():
                said = child.facts.findings.last
                child.reply_with(news.id, partial(checks.answer, self._parts, launch, news, said))
            case heard.ReviewWanted():
                asked = partial(self._rounds.answer, self.id, news, child.facts, self.edited)
                child.reply_with(news.id, asked)
            case heard.Asked(ask, seconds):
                head_start = self._parts.answerers.head_start(launch, ask, self._put_to_parent)
                child.open_ask(ask, head_start, seconds)
            case asks.NewAsk(ask, for_people_only):
                self._records.note_asked(self.id, ask)
                self.review_asks()
                if any(each.id == ask.id for each in self.open_asks):
                    self._records.events.publish(events.AskOpened(launch, ask, for_people_only))
            case asks.ToParent(ask):
                self._put_to_parent += 1
                self._records.events.publish(events.QuestionForParent(launch, ask))
            case Closed():
                self._note_closed(news)
            case asks.LongUnanswered(ask, is_urgent):
                # Its own children run under its process, and would end with it.
                if is_urgent or not self._records.live_where(parent_launch=self.id):
                    self._park(child.facts, child.stats, ask=ask)

    def _tell_the_caches(self, child: Child, news: News) -> None:
        caches = self._parts.prompt_caches
        match news:
            case _ if child.lifecycle.phase not in WORKING:
                caches.leave(self.id)
            case heard.AboutToSend(prefix) if prefix:
                child.hold_request(caches.join(self._launch, prefix, self._parts.timings.ahead))
            case heard.Replied(end=ReplyEnd.ERROR | ReplyEnd.ABORTED):
                caches.note_failure(self.id)
            # Not `ReplyBegan`: OpenAI opens its stream before it has read the request.
            case heard.TextGrew() | heard.Replied():
                caches.note_reply(self.id)

    def _parks_for(self, ending: Ending, facts: Facts) -> bool:
        """Whether this is an outage that will pass in time, for which it is now parked."""
        launch, error = self._launch, facts.last_reply.error
        if error is None or facts.cause or ending.error != "provider-error":
            return False
        has_progressed = ending.stats.turns > launch.stats_so_far.turns
        if outage := self._parts.providers.failed(launch, error, has_progressed=has_progressed):
            outage = replace(outage, error=self._masked(outage.error))
            self._park(facts, ending.stats, outage=outage)
        return outage is not None

    def _park(
        self, facts: Facts, stats: RunStats, *, outage: Outage | None = None, ask: Ask | None = None
    ) -> None:
        child, self._child, self._is_recovering = self._child, None, False
        report = facts.findings.report(facts.given_report)
        is_answer = bool(facts.findings.answers or facts.given_report)
        parking = Parking(time.time(), stats, report, outage, ask, holds_an_answer=is_answer)
        self._records.park(self.id, parking)
        if child:
            child.handle(Cause.PARKED)

    def _wake(self, closed: Closed, words: str) -> None:
        with self._parts.store.database.one_commit():
            self._records.answer_parked(self.id, words)
            self._note_closed(closed)

    def _note_closed(self, closed: Closed) -> None:
        self.closed_asks[closed.ask.id] = closed
        self._records.note_closed(self.id, closed)
        if closed.ask.kind == "question":
            event = events.QuestionClosed(self._launch, closed, child_goes_on=self.is_listening)
            self._records.events.publish(event)

    def _end_unstarted(self, cause: Cause | None = None, failure: str = "") -> None:
        launch, facts = self._launch, self._earlier_facts()
        facts.cause, facts.unread = cause, list(launch.checkpoint.unread)
        facts.failure = None if cause else ("start-failed", failure)
        self._ending = judge(facts, launch.stats_so_far)
        if self._starting:
            self._starting.cancel()

    def _claim_runner(self, client: str | None) -> None:
        old = self._claim
        self._claim = None if client is None else self._parts.runners.claim(client)
        if old:
            old.release()

    def _new_facts(self) -> Facts:
        spec = self._launch.spec
        return Facts(spec, self._parts.driver.abilities(spec.process))

    def _earlier_facts(self) -> Facts:
        """With what it had found before it was parked."""
        facts = self._new_facts()
        if parking := self._launch.parking:
            facts.findings.add(parking.findings, is_answer=parking.holds_an_answer)
        return facts

    def _masked(self, error: str) -> str:
        return mask_error(error, self._parts.runners.known_secrets(self._launch.client))

    def _report_survivors(self, swept: Leftovers) -> None:
        if swept.survivors:
            launch, names = self._launch, listing(swept.survivors, 10)
            text = f"Cleanup of {launch.name} is unconfirmed: {names} outlived SIGKILL."
            self._records.events.publish(events.Trouble(launch, text))
