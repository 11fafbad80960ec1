"""From specs to records: each gets an id, a session file and a place for its worktree."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.leases import SessionLeases, session_to_open
from pi_subagents.supervisor.launches.processes import Processes
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.launches.standbys import Standby, Standbys
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store.records import Launch, LaunchSpec, Stage
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.worktrees import worktree as worktrees


@dataclass(frozen=True)
class Draft:
    """A launch that is not recorded yet."""

    launch: Launch
    standby: Standby | None


class Drafting:
    def __init__(
        self,
        agent_dir: Path,
        store: Store,
        runners: Runners,
        leases: SessionLeases,
        processes: Processes,
        standbys: Standbys,
        timings: Timings,
    ) -> None:
        self._agent_dir = agent_dir
        self._store, self._runners, self._leases = store, runners, leases
        self._processes, self._standbys, self._timings = processes, standbys, timings

    async def drafts(
        self, client: str, specs: Sequence[LaunchSpec], keep: tuple[str, ...]
    ) -> list[Draft]:
        """All or none. Nothing here takes long, so a caller may wait for its refusals."""
        await self._runners.ready(client)
        checkouts: dict[str, Checkout] = {}
        planned: dict[str, Worktree] = {}
        placed: dict[str, tuple[Standby | None, Worktree | None, Worktree | None]] = {}
        wanted: dict[str, jobs.NewSession | str] = {}
        for spec in specs:
            starts_here = not spec.isolated and not spec.step.awaited
            if starts_here and (standby := self._standbys.find(spec.process)):
                placed[standby.id] = standby, None, None
                continue
            if spec.process.resume:
                await self._free(spec.process.resume)
            launch_id, followed = (
                self._leases.new_id(taken=placed),
                await self._followed(spec, planned),
            )
            worktree = (
                await self._worktree(spec, launch_id, checkouts, followed)
                if spec.isolated
                else None
            )
            placed[launch_id] = None, worktree, followed if spec.step.branches else None
            if worktree:
                planned[spec.step.label] = worktree
            cwd = worktrees.folder_of(worktree) if worktree else spec.process.cwd
            wanted[launch_id] = session_to_open(spec.process, launch_id, cwd)
        opened = await self._processes.open_sessions(client, wanted, keep) if wanted else {}
        drafts = []
        for spec, (launch_id, (standby, worktree, upon)) in zip(specs, placed.items(), strict=True):
            file = standby.file if standby else opened[launch_id]
            stage = Stage.WAITING if spec.step.awaited else Stage.QUEUED
            launch = Launch(launch_id, spec, file, time.time(), stage, worktree=worktree, upon=upon)
            drafts.append(Draft(launch, standby))
        return drafts

    def require_recordable(self, drafts: Sequence[Draft]) -> None:
        """What may have changed while the drafts were made."""
        for draft in drafts:
            path = draft.launch.session.path
            if draft.standby and not self._standbys.is_waiting(draft.standby):
                raise Refusal("The Pi that had been started for it was dropped. Call again.")
            if not draft.launch.session.created and not draft.standby and self._leases.on(path):
                raise Refusal(f"{path} is in use by another child.")

    async def undo(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            if draft.standby:
                self._standbys.drop(draft.standby.id)
            elif draft.launch.session.created:
                await self._processes.give_back(draft.launch.id)

    async def _free(self, path: str) -> None:
        """The last launch's result has gone, but its processes may still be ending."""
        if lease := self._leases.on(path):
            self._standbys.drop(lease.id)
            await self._leases.until_free(path, self._timings.longest_cleanup)

    async def _followed(self, spec: LaunchSpec, planned: dict[str, Worktree]) -> Worktree | None:
        """The worktree of the step that this one follows. `planned` holds them by label."""
        if (step := spec.step.worktree_of) is None:
            return None
        if step.label not in planned:
            tree = next(filter(None, (e.worktree for e in self._store.members(step.label))), None)
            if tree is None:
                raise Refusal(f"The worktree of {step.name} is not in the history.")
            env = self._runners.secrets(spec.process.client).env
            planned[step.label] = await self._runners.run(
                spec.process.client, jobs.ReopenWorktree(tree, env)
            )
        return planned[step.label]

    async def _worktree(
        self,
        spec: LaunchSpec,
        launch_id: str,
        checkouts: dict[str, Checkout],
        followed: Worktree | None,
    ) -> Worktree:
        client, cwd = spec.process.client, spec.process.cwd
        env = self._runners.secrets(client).env
        earlier = self._store.latest_in(spec.process.resume) if spec.process.resume else None
        if earlier and earlier.worktree:
            return await self._runners.run(client, jobs.ReopenWorktree(earlier.worktree, env))
        if followed and not spec.step.branches:
            folder = Path(cwd).resolve()
            if not folder.is_relative_to(followed.checkout):
                return followed
            return replace(followed, subfolder=str(folder.relative_to(followed.checkout)))
        if cwd not in checkouts:
            checkouts[cwd] = await self._runners.run(
                client, jobs.LocateCheckout(cwd, env, str(self._agent_dir))
            )
        return worktrees.planned(checkouts[cwd], launch_id)
