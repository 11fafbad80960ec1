"""The launch service. Parents and consoles submit to it, command it and subscribe to it."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Ask, Live, Result, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import events, rows
from pi_subagents.supervisor.launches.asks import (
    NO_CONSENT,
    Answerer,
    Closed,
    LongUnanswered,
    ToParent,
)
from pi_subagents.supervisor.launches.child import (
    Asked,
    Changed,
    CheckEdge,
    CheckWanted,
    Child,
    Concluded,
    Grew,
    Notice,
)
from pi_subagents.supervisor.launches.course import Course
from pi_subagents.supervisor.launches.events import LaunchEvent, RowChanged
from pi_subagents.supervisor.launches.execution import Execution, LaunchHook
from pi_subagents.supervisor.launches.isolation import WorktreeSteps
from pi_subagents.supervisor.launches.leases import SessionLeases
from pi_subagents.supervisor.launches.lifecycle import Phase
from pi_subagents.supervisor.launches.lifecycle_events import Failed, Interrupt, Send
from pi_subagents.supervisor.launches.outcome import Cause
from pi_subagents.supervisor.launches.parking import Parkings
from pi_subagents.supervisor.launches.pi_process import PiProcess
from pi_subagents.supervisor.launches.processes import Processes
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.launches.spares import Spares
from pi_subagents.supervisor.launches.standbys import Standbys
from pi_subagents.supervisor.launches.submission import Draft, Drafting
from pi_subagents.supervisor.launches.waiting import Waiting
from pi_subagents.supervisor.launches.worktrees import Worktrees
from pi_subagents.supervisor.pi.events import ToolStarted
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.requests import Delivery
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.queue import slots
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.queue.slots import MAX_LIVE_CHILDREN
from pi_subagents.supervisor.runner.interface import RunnerLost
from pi_subagents.supervisor.runner.jobs import ProcessTree
from pi_subagents.supervisor.runner.registry import Claim, Runners
from pi_subagents.supervisor.store.records import (
    Attachment,
    Ending,
    Launch,
    LaunchSpec,
    Nobody,
    SessionLease,
    Stage,
)
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.timings import Timings

REVIEW_SECONDS = 0.5
SPARE_SECONDS = 2 * REVIEW_SECONDS
"""Each review renews the spares that the queue still needs."""


class Launches:
    def __init__(
        self, agent_dir: Path, store: Store, runners: Runners, hook: LaunchHook, timings: Timings
    ) -> None:
        self._store, self._runners, self._timings = store, runners, timings
        self._records, self._leases = Records(store), SessionLeases(store)
        self.spares = Spares(runners)
        self._processes = Processes(runners, self._leases, self.spares, timings)
        self.worktrees = Worktrees(store, self._records)
        self._worktree_steps = WorktreeSteps(self.worktrees, runners)
        self._execution = Execution(
            agent_dir, store, runners, self._processes, self._worktree_steps, hook, timings
        )
        self.events, self.row_changes = self._records.events, self._records.row_changes
        self.settings = CurrentSettings(store)
        self.standbys = Standbys(agent_dir, runners, self._leases, self._processes, timings)
        self._drafting = Drafting(
            agent_dir,
            store,
            runners,
            self._leases,
            self._processes,
            self.standbys,
            self.worktrees,
            timings,
        )
        self._waiting = Waiting(
            store, self._records, self.worktrees, self._end_unstarted, self._fan_out
        )
        self._parkings = Parkings(self._records, self._execution)
        self._providers = self._parkings.providers
        self._courses: dict[str, Course] = {}
        """Each lasts until its launch's sweep is done."""
        self._overlaps: dict[str, str] = {}
        self._admission_due = False
        self._tasks = Tasks()
        self.events.subscribe(self._on_event)
        self.worktrees.released.subscribe(lambda _: self._admit_soon())
        runners.lost.subscribe(self._on_runner_lost)

    def begin(self) -> None:
        """Take up what the last supervisor left. Subscribers must be in place."""
        for course in [self._follow(launch, None) for launch in self._records.live()]:
            course.take_up()
        for lease in self._leases.all():
            if lease.id not in self._courses:
                self._tasks.start(self._clear_inherited(lease))
        self._admit_soon()
        self._tasks.start(self._review_regularly())

    # Queries.

    @property
    def busy(self) -> bool:
        return len(self._leases) > 0

    def live(self, project: str | None = None) -> list[Launch]:
        return [each for each in self._records.live() if project in (None, each.spec.project)]

    def __getitem__(self, launch_id: str) -> Launch:
        return self._records[launch_id]

    def find(self, launch_id: str) -> Launch | None:
        return self._records.find(launch_id)

    def topmost(self, launch: Launch) -> Launch:
        while launch.spec.parent_launch and (parent_launch := self.find(launch.spec.parent_launch)):
            launch = parent_launch
        return launch

    def is_live(self, launch_id: str) -> bool:
        return self._records.is_live(launch_id)

    def is_listening(self, launch_id: str) -> bool:
        """Whether a message sent now can still be read."""
        course = self._courses.get(launch_id)
        return course is not None and not course.recovering and course.child.lifecycle.listening

    def is_stuck(self, launch: Launch, seconds: float) -> bool:
        """Whether it waits for a person, or for its provider for longer than this."""
        if not launch.has_slot and self._providers.next_try(launch) > time.time() + seconds:
            return True
        return self._courses[launch.id].child.asks.blocks_on_a_person

    def is_cleaned_up(self, launch_id: str) -> bool:
        return launch_id not in self._leases

    def uncleaned(self) -> list[Launch]:
        """The live ones, and ended ones whose processes may not all be gone."""
        return [self._records[launch_id] for launch_id in self._courses]

    async def until_cleaned_up(
        self, launch_ids: Sequence[str], seconds: float | None = None
    ) -> None:
        await self.events.until(lambda: all(map(self.is_cleaned_up, launch_ids)), seconds)

    def row(self, launch_id: str) -> Row:
        return self.row_of(self._records[launch_id])

    def row_of(self, launch: Launch) -> Row:
        row = rows.ended_row(launch, launch.ending) if launch.ending else self._live_row(launch)
        return replace(row, worktree=self.worktrees.of(launch)) if launch.workplace else row

    def result_of(self, launch: Launch, ending: Ending) -> Result:
        """With its worktree as that is now."""
        return replace(rows.result(launch, ending), worktree=self.worktrees.of(launch))

    def _live_row(self, launch: Launch) -> Row:
        child, overlap = self._courses[launch.id].child, self._overlaps.get(launch.id, "")
        row = rows.live_row(launch, child, overlap, partial(self._execution.mask, launch))
        if launch.stage is Stage.WAITING:
            return replace(
                row, waiting_on=tuple(dict.fromkeys(e.name for e in launch.spec.step.awaited))
            )
        if not launch.has_slot and self._providers.is_down(launch):
            waiting_on = ("its provider",) if launch.stage is Stage.QUEUED else ()
            due = self._providers.next_try(launch)
            return replace(row, retry_at=due if due > time.time() else 0, waiting_on=waiting_on)
        if holder := self.worktrees.holder_of(launch):
            return replace(row, waiting_on=(holder,))
        if launch.id in self._execution.awaiting_hook:
            return replace(row, waiting_on=("its parent Pi",))
        return row

    def message_in_progress(self, launch_id: str) -> Live | None:
        course = self._courses.get(launch_id)
        return course.child.progress.live(launch_id) if course and self.is_live(launch_id) else None

    def question(self, launch_id: str) -> Ask | None:
        course = self._courses.get(launch_id)
        return course.child.asks.question if course else None

    def closed_ask(self, launch_id: str, ask_id: str) -> Closed | None:
        return self._courses[launch_id].child.asks.closed.get(ask_id)

    def spent(self, account: str) -> float:
        return self._records.ledger.spent(account)

    # Commands.

    async def submit(self, specs: Sequence[LaunchSpec], spared: tuple[str, ...]) -> list[Draft]:
        """Record the launches of one client, all or none."""
        client = specs[0].process.client
        with self._runners.claim(client):
            self._require_writable_store()
            drafts = await self._drafting.drafts(client, specs, spared)
            try:
                self._drafting.require_recordable(drafts)
                self._require_writable_store()
            except Refusal:
                await self._drafting.undo(drafts)
                raise
            with self._store.database.one_commit():
                self._record(drafts, spared)
                self._admit()
        return drafts

    def stop(self, launch_ids: Iterable[str], cause: Cause) -> None:
        """No slot is freed before all are stopped, so none of a stopped queue starts."""
        with self._store.database.one_commit():
            for launch_id in list(launch_ids):
                if self.is_live(launch_id):
                    self._courses[launch_id].child.handle(cause)

    def send(self, launch_id: str, text: str, *, interrupt: bool = False) -> Delivery:
        """A `steer` goes into a run, and a `prompt` starts one."""
        if not self.is_listening(launch_id):
            launch = self._records[launch_id]
            raise Refusal(
                f"{launch.name} is ending. Resume {launch.session.path} once it has reported."
            )
        child = self._courses[launch_id].child
        settled = child.lifecycle.phase in (Phase.SETTLED, Phase.WAITING)
        child.handle(Interrupt(text) if interrupt else Send(text))
        return "prompt" if settled else "steer"

    def answer(self, ask_id: str, text: str | None, by: Answerer) -> None:
        self._asker(ask_id).answer(ask_id, text, by)

    def hold(self, ask_id: str) -> None:
        self._asker(ask_id).hold(ask_id)

    def pass_on(self, ask_id: str) -> None:
        self._asker(ask_id).pass_question_on()

    def decline_asks(self, launch_id: str) -> None:
        """Those that only a person may answer."""
        if self.is_live(launch_id):
            self._courses[launch_id].child.decline_asks()

    def count_subagents(self, launch_id: str, count: int) -> None:
        if self.is_live(launch_id):
            self._courses[launch_id].child.count_subagents(count)

    def retry(
        self, launch_ids: Iterable[str], model: Model | None, *, priced: bool = True
    ) -> list[str]:
        """Returns those that a provider was holding back. With no model, one of them probes."""
        launches = (self[each] for each in launch_ids if self.is_live(each))
        launches = (e for e in launches if slots.could_start(e) or (model and not e.has_slot))
        held = [
            e
            for e in launches
            if not e.has_slot and (self._providers.is_down(e) or e.stage is Stage.PARKED)
        ]
        if model:
            for launch in held:
                self._parkings.move(launch, model, priced=priced)
        if startable := [each for each in held if slots.could_start(each)]:
            self._providers.try_now(startable[0])
        self._admit_soon()
        return [each.id for each in held]

    def mark_seen(self, launch_ids: Iterable[str], *, collected: bool) -> None:
        with self._store.database.one_commit():
            for launch_id in launch_ids:
                self._records.mark_seen(launch_id, collected=collected)

    def forget(self, session_files: Iterable[str]) -> list[str]:
        """Drop the history of these children. Returns those that were not in use again."""
        in_use = {each.session.path for each in self.uncleaned()}
        unused = [each for each in session_files if each not in in_use]
        self._records.forget(unused)
        return unused

    def attach(self, launch_id: str, attachment: Attachment) -> None:
        self._records.respecify(launch_id, replace(self[launch_id].spec, attachment=attachment))

    async def stop_lasting_processes(self, launch: Launch, client: str) -> None:
        if launch.ending:
            spared = self.settings.load(launch.spec.limits.source).settings.keep_processes
            await self._processes.stop_lasting(client, launch.id, launch.ending.processes, spared)
            self._records.forget_processes(launch.id)

    async def clear_up(self, client: str) -> None:
        await self._worktree_steps.clear_up(client)

    # What keeps launches moving.

    def _record(self, drafts: Sequence[Draft], spared: tuple[str, ...]) -> None:
        for draft in drafts:
            launch, standby = draft.launch, draft.standby
            if standby is None:
                self._leases.save(
                    SessionLease(launch.client, launch.session, ProcessTree(launch.id), spared)
                )
            if draft.new_worktree:
                self.worktrees.add(draft.new_worktree, launch)
            self._follow(launch, self.standbys.take(standby) if standby else None)
            self._records.add(launch)

    async def _fan_out(self, launch: Launch, specs: Sequence[LaunchSpec]) -> None:
        """The launch takes the first spec and the others are added, all or none."""
        if (
            sum(e.spec.parent == launch.spec.parent for e in self.live()) + len(specs)
            > MAX_LIVE_CHILDREN
        ):
            raise Refusal(
                f"Its {len(specs):,} items would make over {MAX_LIVE_CHILDREN:,} children."
            )
        spared = self._leases[launch.id].spared
        try:
            drafts = await self._drafting.drafts(launch.client, specs[1:], spared)
        except RunnerLost:  # Its client starts another.
            drafts = await self._drafting.drafts(launch.client, specs[1:], spared)
        if not self.is_listening(launch.id):
            await self._drafting.undo(drafts)
            return
        with self._store.database.one_commit():
            self._records.release(launch.id, specs[0])
            self._record(drafts, spared)
            for draft in drafts:  # What was sent to the group while it was one launch.
                self._courses[draft.launch.id].child.restore(self[launch.id].checkpoint)
        self._admit_soon()

    def _end_unstarted(self, launch_id: str, why: Cause | Failed) -> None:
        if self.is_live(launch_id):
            self._courses[launch_id].child.handle(why)

    def _follow(self, launch: Launch, standby: PiProcess | None) -> Course:
        head_start, notify = partial(self._head_start, launch), partial(self._on_notice, launch.id)
        new_child = partial(Child, timings=self._timings, head_start=head_start, notify=notify)
        course = Course(
            launch,
            new_child,
            standby,
            self._records,
            self._execution,
            self._processes,
            self._parkings,
        )
        self._courses[launch.id] = course
        if launch.id not in self._leases:  # It was lost with a damaged store.
            spared = self.settings.load(launch.spec.limits.source).settings.keep_processes
            self._leases.save(
                SessionLease(launch.client, launch.session, ProcessTree(launch.id), spared)
            )
        self._tasks.start(self._run(course, self._runners.claim(launch.client)))
        return course

    async def _run(self, course: Course, claim: Claim) -> None:
        with claim:
            try:
                await course.run()
            finally:
                del self._courses[course.id]
                self._leases.release(course.id)
                self.events.publish(events.CleanedUp(self._records[course.id]))

    async def _clear_inherited(self, lease: SessionLease) -> None:
        """A standby's lease, or that of a launch whose sweep was cut short."""
        with self._runners.claim(lease.client):
            await self._execution.end_inherited_processes(lease.id)
            if launch := self._records.find(lease.id):
                self._leases.release(lease.id)
                self.events.publish(events.CleanedUp(launch))
            else:
                await self._processes.give_back(lease.id)

    def _on_notice(self, launch_id: str, notice: Notice) -> None:
        if not self.is_live(launch_id):
            return
        launch, course = self._records[launch_id], self._courses[launch_id]
        match notice:
            case Grew():
                self.row_changes.publish(RowChanged(launch, urgent=False))
            case Changed(urgent):
                if not course.recovering:
                    self._records.checkpoint(launch_id, course.child.checkpoint)
                self.row_changes.publish(RowChanged(launch, urgent=urgent))
            case Usage():
                self._records.spend(launch_id, notice)
                self._enforce_budgets()
                if course.child.progress.turns > (
                    launch.parking.stats.turns if launch.parking else 0
                ):
                    self._providers.answered(launch)
            case Concluded(outcome) if launch.stage is Stage.RUNNING and not course.recovering:
                if parking := self._parkings.for_outcome(launch, outcome, course.child.stats):
                    course.park(parking, course.child.checkpoint)
            case LongUnanswered(ask):
                child = course.child
                findings = child.lifecycle.facts.findings
                parking = self._parkings.for_question(
                    ask, child.stats, findings.ending_with(findings.last)
                )
                course.park(parking, child.checkpoint)
            case ToolStarted(_, tool, arguments):
                self._worktree_steps.note_call(launch, tool, arguments)
            case CheckWanted() | CheckEdge():
                self._tasks.start(course.check(notice))
            case Asked() if launch.spec.no_ask:
                course.child.decline_asks()
            case Asked(ask, for_people_only):
                self.events.publish(events.AskOpened(launch, ask, for_people_only=for_people_only))
            case ToParent(ask):
                self.events.publish(events.QuestionForParent(launch, ask))
            case Closed(ask) if ask.kind == "question":
                goes_on = self.is_listening(launch_id)
                if goes_on and launch.stage is Stage.PARKED:
                    words = (
                        f'You asked: "{one_line(ask.question)}"\nThe user answered: {notice.answer}'
                    )
                    self._records.answer_parked(launch_id, words if notice.by else NO_CONSENT)
                self.events.publish(events.QuestionClosed(launch, notice, child_goes_on=goes_on))

    def _on_event(self, event: LaunchEvent) -> None:
        if isinstance(event, events.Ended):
            below = (each.id for each in self.live() if each.spec.parent_launch == event.launch.id)
            self.stop(below, Cause.PARENT_CLOSED)
            step = event.launch.spec.step
            under_way = (
                each.spec.step.batch for each in self.live() if not each.spec.step.resumed_singly
            )
            if step.batch and not step.resumed_singly and step.batch not in under_way:
                self.events.publish(events.BatchEnded(event.launch))
        if isinstance(event, events.Respecified):
            self._courses[event.launch.id].child.spec = event.launch.spec.process
        if isinstance(event, events.Ended | events.Requeued | events.Parked):
            self._admit_soon()

    def _on_runner_lost(self, client: str) -> None:
        self.stop((each.id for each in self.live() if each.client == client), Cause.RUNNER_LOST)

    def _admit_soon(self) -> None:
        if not self._admission_due:
            self._admission_due = True
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        self._admission_due = False
        self._enforce_budgets()
        self._waiting.review()
        self.stop(self._parkings.review(self.live()), Cause.OUTAGE)
        limited = self.settings.with_limits(self.live())
        for launch in slots.admissible(limited, self.worktrees.held(), self._providers.lets_in):
            self._records.admit(launch.id)
            self._courses[launch.id].admitted.set()
        for launch, count in slots.next_to_start(self.live(), self._providers.is_down):
            isolated = launch.workplace is not None
            self.spares.keep(launch.spec.process, count, SPARE_SECONDS, isolated=isolated)

    def _enforce_budgets(self) -> None:
        spent = slots.over_budget(self.settings.with_limits(self.live()), self.spent)
        self.stop((launch.id for launch in spent), Cause.COST)
        budgets = ((each.id, each.spec.limits.budget) for each in self.live())
        ledger = self._records.ledger
        self.stop(
            (key for key, own in budgets if own and ledger.spent_of(own.id) >= own.dollars),
            Cause.BUDGET,
        )

    async def _review_regularly(self) -> None:
        """For what changes with no event: the settings file, the disk and the process table."""
        database = self._store.database
        while True:
            await self.events.until(lambda: self._courses or database.write_problem)
            await asyncio.sleep(REVIEW_SECONDS)
            database.flush()
            self._admit_soon()
            live = [(launch, self._courses[launch.id].child) for launch in self.live()]
            for launch, spared in self.settings.with_spared(launch for launch, _ in live):
                self._leases.set_spared(launch.id, spared)
            before, self._overlaps = self._overlaps, rows.overlaps(live)
            for launch, _ in live:
                if before.get(launch.id) != self._overlaps.get(launch.id):
                    self.row_changes.publish(RowChanged(launch, urgent=False))
            at_work = [launch.id for launch, child in live if child.progress.take_tool_activity()]
            self._tasks.start(self._processes.take_census(at_work))

    def _head_start(self, launch: Launch) -> float | None:
        if isinstance(launch.spec.report_to, Nobody) or launch.spec.no_ask:
            return None
        return self.settings.load(launch.spec.limits.source).settings.ask_head_start_seconds

    def _asker(self, ask_id: str) -> Child:
        for course in self._courses.values():
            asks = course.child.asks
            if self.is_live(course.id) and (ask_id in asks or ask_id in asks.closed):
                return course.child
        raise Refusal("That question has closed: its child has ended.")

    def _require_writable_store(self) -> None:
        if problem := self._store.check_writable():
            raise Refusal(f"Nothing was started, since its result could not be kept. {problem}")
