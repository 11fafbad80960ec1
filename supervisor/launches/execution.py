"""The slow steps of a launch, each done through its runner. None of them changes the record."""

import asyncio
import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.batches import groups, handover
from pi_subagents.supervisor.context_budget import size_of
from pi_subagents.supervisor.data import Ran, Validated
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import command_line, results
from pi_subagents.supervisor.launches.child import Child
from pi_subagents.supervisor.launches.command_line import Additions
from pi_subagents.supervisor.launches.isolation import WorktreeSteps
from pi_subagents.supervisor.launches.outcome import Outcome
from pi_subagents.supervisor.launches.processes import Processes
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import Leftovers
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.runner.sweep import KEEPERS_ADOPT_ORPHANS, MARKER
from pi_subagents.supervisor.store.records import Ending, Launch, RunStats
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.worktrees.making import dependencies

LaunchHook = Callable[[Launch], Awaitable[Additions]]


class Execution:
    def __init__(
        self,
        agent_dir: Path,
        store: Store,
        runners: Runners,
        processes: Processes,
        worktree_steps: WorktreeSteps,
        hook: LaunchHook,
        timings: Timings,
    ) -> None:
        self._agent_dir, self._runners, self._processes = agent_dir, runners, processes
        self._store, self._hook, self._timings = store, hook, timings
        self.worktree_steps = worktree_steps
        self._turn = asyncio.Lock()
        self.awaiting_hook: set[str] = set()

    async def take_turn(self) -> None:
        """Of many launches that end at once, only one concludes in each pass of the event loop."""
        async with self._turn:
            await asyncio.sleep(0)

    async def run_check(self, launch: Launch) -> Ran:
        if not (check := launch.spec.check) or not check.by_user:
            return Ran(None, "The user has set no check.")
        argv = command_line.shell(check.command, [launch.spec.process.restrictions])
        try:
            await self._runners.ready(launch.client)
            env = self._runners.secrets(launch.client).env | {MARKER: launch.id}
            env |= groups.environment(launch.spec.process.item)
            if worktree := self.worktree_steps.worktree_of(launch):
                env = dependencies.environment(worktree, env)
            return await self._runners.run(launch.client, jobs.RunCheck(argv, launch.cwd, env))
        except Refusal as error:
            return Ran(None, str(error))

    async def validate(self, launch: Launch, arguments: str, last_words: str) -> Validated:
        """A model may put its data beside the field, in its report, or in plain text."""
        try:
            given = dict(json.loads(arguments))
            beside = {key: value for key, value in given.items() if key != "report"}
            elsewhere = filter(None, (beside, given.get("report"), last_words))
            candidates = (given["data"],) if "data" in given else tuple(elsewhere)
            await self._runners.ready(launch.client)
            job = jobs.Validate(launch.spec.schema or {}, candidates)
            return await self._runners.run(launch.client, job)
        except (Refusal, ValueError, TypeError, RecursionError) as error:
            return Validated(None, str(error))

    async def reports_for(self, launch: Launch) -> str:
        if launch.parking:
            return ""
        members = (e for step in launch.spec.step.after for e in self._store.members(step.label))
        if not (before := handover.due(launch, members)):
            return ""
        whole, room = handover.whole(before), handover.room_of(launch)
        if size_of(whole) <= room:
            return whole
        digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:12]
        path = str(Path(launch.session.path).with_name(f"{digest}.given.md"))
        if not Path(path).exists():  # The members of a group share it.
            await self._runners.ready(launch.client)
            await self._runners.run(launch.client, jobs.SaveReports({path: whole}))
        return handover.cut(before, room, path)

    async def run_hook(self, launch: Launch) -> Additions:
        self.awaiting_hook.add(launch.id)
        try:
            return await self._hook(launch)
        finally:
            self.awaiting_hook.discard(launch.id)

    async def end_processes(self, launch: Launch, child: Child) -> Leftovers:
        if child.pi is None:  # A hook of its worktree's set-up may still be running.
            if not launch.has_slot:
                return Leftovers()
            return await self._processes.sweep(launch.id, None, grace=0)
        clock = asyncio.get_running_loop().time
        term_at = clock() + self._timings.term
        if not child.gone.is_set():
            if not KEEPERS_ADOPT_ORPHANS:  # The last chance to see what is under it.
                await self._processes.take_census([launch.id])
            child.pi.close()
            await child.gone.wait()
        return await self._processes.sweep(launch.id, child.pi, grace=term_at - clock())

    async def end_inherited_processes(self, lease_id: str) -> Leftovers:
        """A dead supervisor's child saw its input close, and gets the time to exit by itself."""
        return await self._processes.sweep(lease_id, None, grace=self._timings.term)

    async def list_leftovers(self, launch: Launch, child: Child) -> Leftovers:
        if child.pi is None or not child.progress.ran_tools:
            return Leftovers()
        return await self._processes.leftovers(launch.id, child.pi)

    async def conclude(
        self, launch: Launch, outcome: Outcome, stats: RunStats, leftovers: Leftovers
    ) -> Ending:
        """With the report on its worktree, which is removed if it holds nothing."""
        notes = [*outcome.notes, *results.closing_notes(launch.checkpoint.unanswered, leftovers)]
        notes += results.history_notes(launch)
        report = outcome.report or outcome.ping or ""
        message = self.mask(launch, outcome.error_message) if outcome.error_message else None
        report_file = await self._save_if_long(launch, report)
        if cause := await self.worktree_steps.conclude(
            launch, outcome.status, stays=bool(leftovers.lasting)
        ):
            cause = self.mask(launch, cause)
            notes.append(f"Its worktree could not be inspected, so it is kept. {cause}")
        return Ending(
            at=time.time(),
            status=outcome.status,
            exit_code=outcome.exit_code,
            stats=stats,
            summary=one_line(message or outcome.ping or report),
            report=report,
            report_file=report_file,
            ping=outcome.ping,
            error=outcome.error,
            error_message=message,
            check=outcome.check,
            data=outcome.data,
            processes=leftovers.lasting,
            notes=tuple(secrets.mask(note, self._known_secrets(launch)) for note in notes),
            worktree=self.worktree_steps.worktree_of(launch),
        )

    def mask(self, launch: Launch, error_text: str) -> str:
        return secrets.mask_error(error_text, self._known_secrets(launch))

    def _known_secrets(self, launch: Launch) -> list[str]:
        held = self._runners.secrets(launch.client)
        known = [*secrets.in_environment(held.env), *secrets.in_pi_files(self._agent_dir)]
        known += held.originals.values()
        return [*known, held.api_key[1]] if held.api_key else known

    async def _save_if_long(self, launch: Launch, report: str) -> str | None:
        if results.start_of_long(report) is not None:
            path = Path(launch.session.path).with_name(f"{launch.name}-{launch.id}.report.md")
            with suppress(Refusal):
                await self._runners.run(launch.client, jobs.SaveReports({str(path): report}))
                return str(path)
        return None
