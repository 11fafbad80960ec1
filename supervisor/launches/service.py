"""The launch service. Parents and consoles submit to it, command it and subscribe to it."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.batches.steps import with_waiters
from pi_subagents.supervisor.data import Ask, Live, Result, Row
from pi_subagents.supervisor.drivers.interface import Driver
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import events, rows
from pi_subagents.supervisor.launches.admission import Admission
from pi_subagents.supervisor.launches.answerers import Answerers, require_may_answer
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child.asks import Answerer, Closed
from pi_subagents.supervisor.launches.events import LaunchEvent, RowChanged
from pi_subagents.supervisor.launches.intake import Intake, NewLaunch
from pi_subagents.supervisor.launches.isolation import WorktreeSteps
from pi_subagents.supervisor.launches.live_launch import LiveLaunch
from pi_subagents.supervisor.launches.parts import Parts, StartGate
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.launches.review.rounds import Rounds
from pi_subagents.supervisor.launches.waiting import Waiting
from pi_subagents.supervisor.launches.worktrees import Worktrees
from pi_subagents.supervisor.leases import Leases
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.requests import Delivery
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.queue import budgets
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.queue.providers import Providers
from pi_subagents.supervisor.queue.slots import MAX_LIVE_CHILDREN
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.interface import RunnerLost
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.store.records import (
    Attachment,
    Ending,
    Launch,
    LaunchSpec,
    SessionLease,
    Stage,
)
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings

REVIEW_SECONDS = 0.5
IDLE_SECONDS = 30
"""With no launch, only a write that has failed needs another look."""


class Launches:
    def __init__(
        self,
        agent_dir: Path,
        store: Store,
        settings: CurrentSettings,
        runners: Runners,
        leases: Leases,
        driver: Driver,
        gate: StartGate,
        timings: Timings,
    ) -> None:
        self._store, self._runners, self._leases = store, runners, leases
        self._records = records = Records(store)
        self.events, self.row_changes = records.events, records.row_changes
        self.forgotten, self.ledger = records.forgotten, records.ledger
        self.settings, self.worktrees = settings, Worktrees(store, records)
        self._parts = parts = Parts(
            store,
            settings,
            records,
            self.worktrees,
            leases,
            runners,
            driver,
            gate,
            Providers(records.live()),
            Answerers(records, settings),
            WorktreeSteps(self.worktrees, runners),
            timings,
        )
        self._live: dict[str, LiveLaunch] = {}
        """Each lasts until its sweep is done."""
        self._intake = Intake(agent_dir, parts)
        self._waiting = Waiting(parts, self._live, self._fan_out)
        self._rounds = Rounds(parts, self._add_reviewer, self.stop)
        self._admission = Admission(parts, self._live)
        self._overlaps: dict[str, str] = {}
        self._is_review_due = self._is_handing_over = False
        self._tasks = Tasks()
        self.events.subscribe(self._on_event)
        records.spending.subscribe(lambda _: self._admission.enforce_budgets())
        self.worktrees.released.subscribe(lambda _: self._review_soon())
        runners.lost.subscribe(self._on_runner_lost)

    def begin(self) -> None:
        """Take up what the last supervisor left. Subscribers must be in place."""
        inherited = [self._follow(launch) for launch in self._records.live()]
        self._review_questions()
        for live in inherited:
            live.take_up()
        for lease in self._leases.all():
            if lease.id not in self._live:
                self._tasks.start(self._clear_inherited(lease))
        self._review_soon()
        self._tasks.start(self._review_regularly())

    # Queries.

    @property
    def busy(self) -> bool:
        """A dormant launch needs no supervisor, and nor does any that this one is handing over."""
        resting = (e for e in self.live() if e.checkpoint.is_dormant or self._is_handing_over)
        return len(self._leases) > sum(not self._live[each.id].has_processes for each in resting)

    def live(self, project: str | None = None) -> list[Launch]:
        return [each for each in self._records.live() if project in (None, each.spec.project)]

    def __getitem__(self, launch_id: str) -> Launch:
        return self._records[launch_id]

    def find(self, launch_id: str) -> Launch | None:
        return self._records.find(launch_id)

    def live_where(self, **tie: str) -> Collection[Launch]:
        """Those with this one `parent`, `parent_launch`, `step` or `batch`. It is no copy."""
        return self._records.live_where(**tie)

    def topmost(self, launch: Launch) -> Launch:
        return self._records.with_ancestors(launch)[-1]

    def is_live(self, launch_id: str) -> bool:
        return self._records.is_live(launch_id)

    def is_listening(self, launch_id: str) -> bool:
        """Whether a message sent now can still be read."""
        return self.is_live(launch_id) and self._live[launch_id].is_listening

    def why_wait(self, launch: Launch) -> str:
        return self._parts.gate.why_wait(launch)

    def is_held_back(self, launch: Launch) -> bool:
        """Whether it cannot start until the user changes something."""
        return not launch.has_slot and bool(self.why_wait(launch))

    def is_stuck(self, launch: Launch, seconds: float) -> bool:
        """Whether it waits for a person, or for its provider for longer than this."""
        is_put_off = self._parts.providers.next_try(launch) > time.time() + seconds
        if self.is_held_back(launch) or (is_put_off and not launch.has_slot):
            return True
        reviewers = self._records.reviewers_of(launch.id)
        if any(self.is_stuck(each, seconds) for each in reviewers):
            return True
        return self._live[launch.id].blocks_on_a_person

    def is_cleaned_up(self, launch_id: str) -> bool:
        return launch_id not in self._leases

    def uncleaned(self) -> list[Launch]:
        """The live ones, and ended ones whose processes may not all be gone."""
        return [self._records[launch_id] for launch_id in self._live]

    async def until_cleaned_up(self, ids: Iterable[str], seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for launch_id in ids:
                    await self._leases.until_released(launch_id)

    def row(self, launch_id: str) -> Row:
        return self.row_of(self._records[launch_id])

    def row_of(self, launch: Launch) -> Row:
        if launch.ending:
            row = rows.ended_row(launch, launch.ending)
        else:
            row = self._admission.explained(launch, self._live[launch.id].row())
            row = replace(row, overlap=self._overlaps.get(launch.id, ""))
        return replace(row, worktree=self.worktrees.of(launch)) if launch.workplace else row

    def result_of(self, launch: Launch, ending: Ending) -> Result:
        """With its worktree as that is now."""
        return replace(rows.result(launch, ending), worktree=self.worktrees.of(launch))

    def message_in_progress(self, launch_id: str) -> Live | None:
        return self._live[launch_id].message_in_progress() if self.is_live(launch_id) else None

    def question(self, launch_id: str) -> Ask | None:
        asks = self._live[launch_id].open_asks if self.is_live(launch_id) else ()
        return next((ask for ask in asks if ask.kind == "question"), None)

    def closed_ask(self, launch_id: str, ask_id: str) -> Closed | None:
        return self._live[launch_id].closed_asks.get(ask_id)

    # Commands.

    async def submit(self, specs: Sequence[LaunchSpec], spared: tuple[str, ...]) -> list[Launch]:
        """Record the launches of one client, all or none."""
        client = specs[0].process.client
        with self._runners.claim(client):
            taken = await self._intake.take_in(client, specs, spared)
            with self._store.database.one_commit():
                self._record(taken, spared)
                self._review()
        return [each.launch for each in taken]

    def stop(self, launch_ids: Iterable[str], cause: Cause) -> None:
        """No slot is freed before all are stopped, so none of a stopped queue starts."""
        with self._store.database.one_commit():
            for launch_id in list(launch_ids):
                if self.is_live(launch_id):
                    self._live[launch_id].stop(cause)

    def put_aside(
        self, launches: Sequence[Launch], cause: Cause, *, with_idle: bool
    ) -> list[Launch]:
        """Those that a question for the user holds up fall dormant, and the rest are stopped.

        `with_idle` spares those that hold no process too. Returns the stopped ones.
        """
        live, chosen = self.live(), {each.id for each in launches}
        holders: list[Launch] = []
        for launch in (each for each in live if self._live[each.id].asks_the_user):
            from_the_top = reversed(self._records.with_ancestors(launch))
            holders += dropwhile(lambda each: each.id not in chosen, from_the_top)
        spared = {each.id: each for each in with_waiters(holders, live)}
        if with_idle:
            spared |= {e.id: e for e in launches if e.stage is not Stage.RUNNING}
        stopped = [each for each in launches if each.id not in spared]
        with self._store.database.one_commit():
            for launch_id in filter(self.is_live, spared):
                self._live[launch_id].make_dormant()
            self.stop((each.id for each in stopped), cause)
        return stopped

    def needs_a_client(self, launch: Launch) -> bool:
        """Just after a restart, its own may yet come back."""
        is_unserved = not self._runners.can_serve(launch.client)
        return self.is_live(launch.id) and (launch.checkpoint.is_dormant or is_unserved)

    def hand_to(self, client: str, launches: Iterable[Launch]) -> None:
        """Those that need a client go on with this one's runner, environment and keys."""
        with self._store.database.one_commit():
            for launch in list(filter(self.needs_a_client, self._with_reviewers(launches))):
                if self._live[launch.id].is_idle:
                    self._live[launch.id].hand_to(client)
        self._review_soon()

    async def until_recovered(self, launches: Iterable[Launch]) -> None:
        """Until it is known how those that ran under the last supervisor stand."""
        found = [self._live[each.id] for each in launches if self.is_live(each.id)]
        await self.events.until(
            lambda: not any(e.is_recovering and self.is_live(e.id) for e in found)
        )

    def hand_over(self) -> None:
        """What holds no process is left to the next supervisor, unless a running child needs it."""
        self._is_handing_over = True

    def send(self, launch_id: str, text: str, *, interrupt: bool = False) -> Delivery:
        """A `steer` goes into a run, and a `prompt` starts one."""
        if not self.is_listening(launch_id):
            name, path = self[launch_id].name, self[launch_id].session.path
            raise Refusal(f"{name} is ending. Resume {path} once it has reported.")
        return self._live[launch_id].send(text, interrupt=interrupt)

    def answer(self, ask_id: str, text: str | None, by: Answerer) -> Launch:
        """Returns the launch that had asked."""
        asker, ask = self._open_ask(ask_id)
        require_may_answer(ask, by)
        asker.answer(ask, text, by)
        return self[asker.id]

    def hold(self, ask_id: str) -> None:
        asker, ask = self._open_ask(ask_id)
        asker.hold(ask)

    def pass_on(self, ask_id: str) -> None:
        self._open_ask(ask_id)[0].pass_on()

    def note_watched(self, projects: Collection[str | None]) -> None:
        """Those that a person has a console on. None stands for all."""
        before, self._parts.answerers.watched = self._parts.answerers.watched, projects
        if not set(before) <= set(projects):
            for live in [each for each in self._live.values() if each.open_asks]:
                live.review_asks()

    def note_parents_changed(self) -> None:
        """What a parent has lost still binds its children once it has gone."""
        with self._store.database.one_commit():
            for launch in self.live():
                if (lost := self._parts.gate.lost_tools(launch)) != launch.checkpoint.lost_tools:
                    self._records.checkpoint(launch.id, lost_tools=lost)

    def waiting_for_children(self, launch_id: str) -> AbstractContextManager[None]:
        self._review_soon()
        return self._admission.sharing.waiting(launch_id)

    def count_subagents(self, launch_id: str, count: int) -> None:
        if self.is_live(launch_id):
            self._live[launch_id].count_subagents(count)

    def retry(self, launch_ids: Iterable[str], model: Model | None, *, priced: bool) -> list[str]:
        """Returns those that a provider was holding back."""
        self._review_soon()
        launches = [self[each] for each in launch_ids if self.is_live(each)]
        return self._admission.retry(launches, model, priced=priced)

    def mark_seen(self, launch_ids: Iterable[str], *, collected: bool) -> None:
        with self._store.database.one_commit():
            for launch_id in launch_ids:
                self._records.mark_seen(launch_id, collected=collected)

    async def prune(self, client: str, job: jobs.PruneSessions) -> dict[str, int]:
        """Deletes children's files and then their history. None can be resumed meanwhile."""
        doomed = set(job.files) if job.deletes else set()
        self._intake.being_pruned |= doomed
        try:
            going = await self._runners.run(client, job)
            self._records.forget(doomed.intersection(going))
            return going
        finally:
            self._intake.being_pruned -= doomed

    def attach(self, launch_id: str, attachment: Attachment) -> None:
        for launch in self._with_reviewers([self[launch_id]]):
            self._records.respecify(launch.id, replace(launch.spec, attachment=attachment))

    async def stop_lasting_processes(self, launch: Launch, client: str) -> None:
        if launch.ending:
            seen = tuple(each.identity for each in launch.ending.processes)
            at_once = jobs.Deadlines.after(0, self._parts.timings)
            tree = jobs.ProcessTree(launch.id, seen=seen)
            await self._runners.run(client, jobs.Sweep(tree, self._spared(launch), at_once))
            self._records.forget_processes(launch.id)

    async def clear_up(self, client: str) -> None:
        await self._parts.worktree_steps.clear_up(client)

    # What keeps launches moving.

    def _record(self, taken: Sequence[NewLaunch], spared: tuple[str, ...]) -> None:
        for each in taken:
            launch = each.launch
            if not each.is_early:
                self._leases.add(launch.id, launch.client, launch.session, spared)
            if each.new_worktree:
                self.worktrees.add(each.new_worktree, launch)
            self._follow(launch)
            self._records.add(launch)

    async def _fan_out(self, launch: Launch, specs: Sequence[LaunchSpec]) -> None:
        """The launch takes the first spec and the others are added, all or none."""
        count, most = len(specs), MAX_LIVE_CHILDREN
        if len(self.live_where(parent=launch.spec.parent)) + count > most:
            raise Refusal(f"Its {count:,} items would make over {most:,} children.")
        spared = self._leases[launch.id].spared
        try:
            taken = await self._intake.take_in(launch.client, specs[1:], spared)
        except RunnerLost:  # Its client starts another.
            taken = await self._intake.take_in(launch.client, specs[1:], spared)
        if not self.is_listening(launch.id) or self[launch.id].checkpoint.is_dormant:
            await self._intake.undo(each.launch.id for each in taken)
            return
        with self._store.database.one_commit():
            self._records.release(launch.id, specs[0])
            self._record(taken, spared)
            for text in self[launch.id].checkpoint.unread:  # Sent while the group was one launch.
                for each in taken:
                    self._live[each.launch.id].send(text)
        self._review_soon()

    async def _add_reviewer(self, spec: LaunchSpec) -> Launch | None:
        """None if its child has ended or been parked meanwhile."""
        child = spec.parent_launch or ""
        spared = self._leases[child].spared
        if (planned := self[child].spec.reviewer) and planned.max_cost_usd:
            spec = budgets.capped(spec, planned.max_cost_usd)
        (taken,) = await self._intake.take_in(spec.process.client, [spec], spared)
        if not self.is_live(child) or self[child].stage is not Stage.RUNNING:
            await self._intake.undo([taken.launch.id])
            return None
        with self._store.database.one_commit():
            self._record([taken], spared)
            self.attach(taken.launch.id, self[child].spec.attachment)
            self._review()
        return taken.launch

    def _with_reviewers(self, launches: Iterable[Launch]) -> list[Launch]:
        found = (e for each in launches for e in (each, *self._records.reviewers_of(each.id)))
        return list({each.id: each for each in found}.values())

    def _follow(self, launch: Launch) -> LiveLaunch:
        self._live[launch.id] = live = LiveLaunch(launch, self._parts, self._rounds)
        if launch.id not in self._leases:  # It was lost with a damaged store.
            self._leases.add(launch.id, launch.client, launch.session, self._spared(launch))
        self._tasks.start(self._run(live))
        return live

    async def _run(self, live: LiveLaunch) -> None:
        try:
            await live.run()
        finally:
            del self._live[live.id]
            self._leases.release(live.id)

    async def _clear_inherited(self, lease: SessionLease) -> None:
        """That of an early session, or of a launch whose sweep was cut short."""
        with self._runners.claim(lease.client):
            await self._leases.sweep(lease.id, grace=self._parts.timings.term)
            if self._records.find(lease.id):
                self._leases.release(lease.id)
            else:
                await self._leases.give_back(lease.id)

    def _on_event(self, event: LaunchEvent) -> None:
        launch, step = event.launch, event.launch.spec.step
        if isinstance(event, events.Ended):
            self._rounds.withdraw(launch.id)
            self.stop((e.id for e in self.live_where(parent_launch=launch.id)), Cause.PARENT_CLOSED)
            is_last = all(e.spec.step.resumed_singly for e in self.live_where(batch=step.batch))
            if step.batch and not step.resumed_singly and is_last:
                self.events.publish(events.BatchEnded(launch))
        if isinstance(event, events.Ended | events.Requeued | events.Parked | events.AskOpened):
            self._review_soon()
        elif isinstance(event, events.ProcessStarted) and self._parts.model_slots.counts(launch):
            self._review_soon()  # It must know to ask before it can come to wait.

    def _on_runner_lost(self, client: str) -> None:
        with self._store.database.one_commit():
            for launch in [each for each in self.live() if each.client == client]:
                self._live[launch.id].lose_runner()

    def _review_soon(self) -> None:
        async def review_in_turn() -> None:
            await self._parts.take_turn()  # Once, behind all the launches that are ending.
            self._is_review_due = False
            self._review()

        if not self._is_review_due:
            self._is_review_due = True
            self._tasks.start(review_in_turn())

    def _review(self) -> None:
        self._admission.enforce_budgets()
        self._review_questions()
        self._waiting.review()
        self._admission.review(only_nested=self._is_handing_over)

    def _review_questions(self) -> None:
        """A question for the user holds up all the launches above its asker."""
        live = self.live()
        askers = (each for each in live if each.checkpoint.for_user)
        above = {e.id: e for each in askers for e in self._records.with_ancestors(each)[1:]}
        for launch in live:
            self._live[launch.id].note_question_below(is_open=launch.id in above)
        if self._is_handing_over:
            tops = (each for each in above.values() if not each.spec.parent_launch)
            if resting := list(filter(self._only_waits, tops)):
                self.put_aside(resting, Cause.SHUTDOWN, with_idle=True)

    def _only_waits(self, launch: Launch) -> bool:
        """Nor does anything under it work."""
        below = self.live_where(parent_launch=launch.id)
        is_waiting = self.is_live(launch.id) and self._live[launch.id].only_waits
        return is_waiting and all(map(self._only_waits, below))

    async def _review_regularly(self) -> None:
        """For what changes with no event: the settings file, the disk and the process table."""
        database = self._store.database
        while True:
            await self.events.until(lambda: self._live or database.write_problem, IDLE_SECONDS)
            await asyncio.sleep(REVIEW_SECONDS)
            database.flush()
            self._review_soon()
            launches = self.live()
            for launch, spared in self.settings.with_spared(launches):
                self._leases.set_spared(launch.id, spared)
            edits = ((each, self._live[each.id].edited) for each in launches)
            before, self._overlaps = self._overlaps, rows.overlaps(edits)
            for launch in launches:
                if before.get(launch.id) != self._overlaps.get(launch.id):
                    self.row_changes.publish(RowChanged(launch, urgent=False))
            due = [each.id for each in launches if self._live[each.id].take_census_due()]
            self._tasks.start(self._leases.take_census(due))

    def _open_ask(self, ask_id: str) -> tuple[LiveLaunch, Ask]:
        for live in (each for each in self._live.values() if self.is_live(each.id)):
            if closed := live.closed_asks.get(ask_id):
                raise Refusal(str(closed))
            if ask := next((each for each in live.open_asks if each.id == ask_id), None):
                return live, ask
        raise Refusal("That question has closed: its child has ended.")

    def _spared(self, launch: Launch) -> tuple[str, ...]:
        return self.settings.load(launch.spec.limits.source).settings.keep_processes
