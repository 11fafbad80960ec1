"""The course of one launch: from the queue, through its child, to its result and its sweep."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.data import Ran, State, Validated
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import events, prompts, replay, results
from pi_subagents.supervisor.launches.child import CheckEdge, CheckWanted, Child
from pi_subagents.supervisor.launches.command_line import Additions
from pi_subagents.supervisor.launches.execution import Execution
from pi_subagents.supervisor.launches.lifecycle_events import Failed
from pi_subagents.supervisor.launches.outcome import Cause, Outcome
from pi_subagents.supervisor.launches.parking import Parkings
from pi_subagents.supervisor.launches.pi_process import PiProcess
from pi_subagents.supervisor.launches.processes import Processes
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.protocol.child import Assignment, Confinement, Isolation, LaunchEntry
from pi_subagents.supervisor.runner.interface import RunnerLost
from pi_subagents.supervisor.runner.jobs import Leftovers
from pi_subagents.supervisor.store.records import Checkpoint, Launch, Parking, RunStats, Stage

log = logging.getLogger(__name__)


class Course:
    def __init__(
        self,
        launch: Launch,
        new_child: Callable[[Launch], Child],
        standby: PiProcess | None,
        records: Records,
        execution: Execution,
        processes: Processes,
        parkings: Parkings,
    ) -> None:
        self.id, self.child = launch.id, new_child(launch)
        self._new_child, self._parkings = new_child, parkings
        self.admitted = asyncio.Event()
        self._records, self._execution, self._processes = records, execution, processes
        self._unprompted = standby
        self.recovering = launch.has_slot
        """It had left the queue under a supervisor that died."""

    @property
    def _launch(self) -> Launch:
        return self._records[self.id]

    def take_up(self) -> None:
        """What the last supervisor left. A question must be open before any client is heard."""
        launch, checkpoint = self._launch, self._launch.checkpoint
        if self.recovering and checkpoint.for_user and not checkpoint.stopped_by:
            outcome, stats = replay.replay(launch)
            self._records.ledger.bring_up_to(launch, stats.usage)
            self.recovering = False
            parking = self._parkings.for_question(checkpoint.for_user, stats, outcome.report)
            self.park(parking, checkpoint)
        else:
            self.child.restore(checkpoint)

    async def run(self) -> None:
        """Whatever goes wrong here, the launch gets its result and its sweep."""
        try:
            await self._run()
        except Exception as error:
            log.exception("The course of %s failed", self._launch.name)
            if self._records.is_live(self.id):
                message = f"The supervisor could not see it through: {error}"
                outcome = Outcome(
                    State.FAILED,
                    self.child.lifecycle.facts.findings.last,
                    1,
                    "interrupted",
                    message,
                )
                await self._end(outcome, self.child.stats, Leftovers())
            await self._end_processes(self._launch)

    async def _run(self) -> None:
        if self.recovering:
            if await self._recover():
                return
        elif self._launch.parking:  # The last supervisor may not have finished its sweep.
            self._report_survivors(await self._execution.end_inherited_processes(self.id))
        while True:
            child, starting = self.child, asyncio.create_task(self._start())
            outcome = await child.outcome
            if not starting.done():
                starting.cancel()
                await asyncio.wait([starting])
            if child is self.child:
                break
            self._report_survivors(await self._execution.end_processes(self._launch, child))
        await self._execution.take_turn()
        await self._finish(self._explained(outcome))

    def park(self, parking: Parking, checkpoint: Checkpoint) -> None:
        """A new `Child` takes its commands at once, while the old one's processes end."""
        old, checkpoint = self.child, structs.replace(checkpoint, stopped_by=None)
        earlier = (e for e in checkpoint.unanswered if not parking.ask or e != parking.ask.question)
        parking = structs.replace(parking, unanswered=tuple(earlier))
        self.admitted.clear()
        self.child = self._new_child(
            structs.replace(self._launch, parking=parking, checkpoint=checkpoint)
        )
        old.retire()
        self._records.park(self.id, parking, checkpoint)
        self.child.restore(checkpoint)

    async def check(self, wanted: CheckWanted | CheckEdge) -> None:
        """The child waits for the answer in its `subagent_done` call."""
        launch, words = self._launch, self.child.lifecycle.facts.findings.last
        running: asyncio.Task[Ran | Validated | None]
        if isinstance(wanted, CheckEdge):
            noting = self._execution.worktree_steps.note_check(launch, has_ended=wanted.has_ended)
            running = asyncio.create_task(noting)
        elif wanted.arguments:
            running = asyncio.create_task(self._execution.validate(launch, wanted.arguments, words))
        else:
            running = asyncio.create_task(self._execution.run_check(launch))
        either: list[asyncio.Future[Any]] = [running, self.child.outcome]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not running.cancel():
            self.child.check_ended(wanted.dialog_id, running.result())

    async def _recover(self) -> bool:
        """True if it has ended, and False if it is parked or back in the queue."""
        leftovers = await self._execution.end_inherited_processes(self.id)
        launch = self._launch
        if launch.stage is Stage.RUNNING and await asyncio.to_thread(replay.has_gone_on, launch):
            outcome, stats = await asyncio.to_thread(replay.replay, launch)
            self._records.ledger.bring_up_to(launch, stats.usage)
            self._report_survivors(leftovers)
            is_stopped = self.child.checkpoint.stopped_by
            if not is_stopped and (parking := self._parkings.for_outcome(launch, outcome, stats)):
                self.recovering = False
                self.park(parking, launch.checkpoint)
                return False
            await self._end(outcome, stats, leftovers)
            return True
        self.recovering = False
        self._records.checkpoint(self.id, self.child.checkpoint)
        self._records.requeue(self.id)
        return False

    async def _start(self) -> None:
        await self.admitted.wait()
        launch, worktree_steps, advice, reports = (
            self._launch,
            self._execution.worktree_steps,
            "",
            "",
        )
        try:
            advice = await worktree_steps.prepare(launch)
            reports = await self._execution.reports_for(launch)
            added = await self._execution.run_hook(launch)
            if added != Additions() or launch.spec.moved_from:
                await self._abandon_unprompted()  # A standby started otherwise.
            if self._unprompted is None:
                spec, worktree = launch.spec.process, worktree_steps.worktree_of(launch)
                self._unprompted = await self._processes.boot(self.id, spec, added, worktree)
        except RunnerLost:
            self.child.handle(Cause.RUNNER_LOST)
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("Could not start %s", launch.name)
            self.child.handle(Failed(str(error)))
        if self._unprompted and not self.child.outcome.done():
            process, self._unprompted = self._unprompted, None
            self._records.start(self.id)  # First, so that no stored queue holds a prompted child.
            task = prompts.first_prompt(launch, worktree_steps.worktree_of(launch), reports, advice)
            self.child.attach(process, _assignment(launch, worktree_steps.rules_for(launch)), task)

    async def _finish(self, outcome: Outcome) -> None:
        """The result goes at once, but a worktree is inspected only when nothing writes to it."""
        launch, child, execution = self._launch, self.child, self._execution
        sweeps_first = launch.workplace is not None or bool(outcome.wanted_processes)
        named = Leftovers()
        self._processes.want(self.id, outcome.wanted_processes)
        try:
            if sweeps_first:
                named = await self._end_processes(launch)
            else:
                named = await execution.list_leftovers(launch, child)
        finally:
            await self._end(outcome, child.stats, named)
        swept = named if sweeps_first else await self._end_processes(launch)
        if late := results.not_yet_named(swept.stopped, named.stopped):
            self._records.note_stopped_late(self.id, results.stopped_note(late))
        self._report_survivors(swept)

    async def _end_processes(self, launch: Launch) -> Leftovers:
        await self._abandon_unprompted()
        return await self._execution.end_processes(launch, self.child)

    async def _abandon_unprompted(self) -> None:
        if self._unprompted:
            await self._processes.abandon(self.id, self._unprompted)
            self._unprompted = None

    async def _end(self, outcome: Outcome, stats: RunStats, leftovers: Leftovers) -> None:
        ending = await self._execution.conclude(self._launch, outcome, stats, leftovers)
        self._records.end(self.id, ending)

    def _explained(self, outcome: Outcome) -> Outcome:
        if self.child.lifecycle.facts.silent:
            log.warning("[subagents] %s settled and never reported", self._launch.name)
        if outcome.error == "start-timeout" and self.child.pi:
            message = f"{outcome.error_message} {self.child.pi.last_words}".strip()
            return replace(outcome, error_message=message)
        return outcome

    def _report_survivors(self, swept: Leftovers) -> None:
        if swept.survivors:
            launch, names = self._launch, listing(swept.survivors, 10)
            text = f"Cleanup of {launch.name} is unconfirmed: {names} outlived SIGKILL."
            self._records.events.publish(events.Trouble(launch, text))


def _assignment(launch: Launch, isolation: Isolation | None) -> Assignment:
    spec, restrictions = launch.spec.process, launch.spec.process.restrictions
    entry = LaunchEntry(
        name=spec.name,
        agent=spec.agent,
        model=spec.model.reference,
        thinking=spec.thinking,
        cwd=launch.cwd,
        session=launch.session.path,
        title=launch.spec.title,
        tools=restrictions.tools,
        sandbox=restrictions.sandbox,
    )
    turns = launch.spec.limits.max_turns
    confinement = Confinement(restrictions.sandbox, daemon.command(daemon.SANDBOX))
    return Assignment(
        entry,
        turns and max(1, turns - (launch.parking.stats.turns if launch.parking else 0)),
        confinement if restrictions.is_confined else None,
        read_only=restrictions.is_read_only,
        check=launch.spec.check,
        schema=launch.spec.schema,
        fork=spec.fork,
        isolation=isolation,
        servers=launch.spec.servers,
    )
