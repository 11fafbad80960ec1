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
from pi_subagents.supervisor.launches.standbys import Standby, Standbys
from pi_subagents.supervisor.launches.worktrees import Worktrees
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.store.records import Launch, LaunchSpec, Stage, Workplace
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.worktrees.worktree import folder_of, planned


@dataclass(frozen=True)
class Draft:
    """A launch that is not recorded yet."""

    launch: Launch
    standby: Standby | None
    new_worktree: Worktree | None = None


class Drafting:
    def __init__(
        self,
        agent_dir: Path,
        store: Store,
        runners: Runners,
        leases: SessionLeases,
        processes: Processes,
        standbys: Standbys,
        worktrees: Worktrees,
        timings: Timings,
    ) -> None:
        self._agent_dir, self._worktrees = agent_dir, worktrees
        self._store, self._runners, self._leases = store, runners, leases
        self._processes, self._standbys, self._timings = processes, standbys, timings

    async def drafts(
        self, client: str, specs: Sequence[LaunchSpec], spared: tuple[str, ...]
    ) -> list[Draft]:
        """All or none. Nothing here takes long, so a caller may wait for its refusals."""
        await self._runners.ready(client)
        checkouts: dict[str, Checkout] = {}
        by_label: dict[str, Worktree] = {}
        placed: dict[str, tuple[Standby | None, Workplace | None, Worktree | None]] = {}
        wanted: dict[str, jobs.NewSession | str] = {}
        for spec in specs:
            starts_here = not spec.isolated and not spec.step.awaited
            if starts_here and (standby := self._standbys.find(spec.process)):
                placed[standby.id] = standby, None, None
                continue
            if spec.process.resume:
                await self._free(spec.process.resume)
            launch_id, cwd = self._leases.new_id(taken=placed), spec.process.cwd
            placed[launch_id] = None, None, None
            if spec.isolated:
                followed = self._followed(spec, by_label)
                worktree, new = self._existing(spec, followed), None
                if worktree is None:
                    worktree = new = planned(await self._checkout(spec, checkouts), launch_id)
                copy_of = followed.path if followed and spec.step.branches else ""
                placed[launch_id] = None, Workplace(worktree.path, worktree.subfolder, copy_of), new
                by_label[spec.step.label], cwd = worktree, folder_of(worktree)
            wanted[launch_id] = session_to_open(spec.process, launch_id, cwd)
        opened = await self._processes.open_sessions(client, wanted, spared) if wanted else {}
        drafts = []
        for spec, (launch_id, (standby, place, new)) in zip(specs, placed.items(), strict=True):
            file = standby.file if standby else opened[launch_id]
            stage = Stage.WAITING if spec.step.awaited else Stage.QUEUED
            launch = Launch(launch_id, spec, file, time.time(), stage, workplace=place)
            drafts.append(Draft(launch, standby, new))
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

    def _followed(self, spec: LaunchSpec, by_label: dict[str, Worktree]) -> Worktree | None:
        """The worktree of the step that this one follows. `by_label` has those found so far."""
        if (step := spec.step.worktree_of) is None:
            return None
        if step.label not in by_label:
            found = map(self._worktrees.of, self._store.members(step.label))
            if (worktree := next(filter(None, found), None)) is None:
                raise Refusal(f"The worktree of {step.name} is not in the history.")
            by_label[step.label] = worktree
        return by_label[step.label]

    def _existing(self, spec: LaunchSpec, followed: Worktree | None) -> Worktree | None:
        """The worktree that it goes on in, unless it gets a new one."""
        earlier = self._store.latest_in(spec.process.resume) if spec.process.resume else None
        if earlier and earlier.workplace:
            return self._worktrees.of(earlier) or self._worktrees[earlier.workplace.worktree]
        if followed is None or spec.step.branches:
            return None
        folder = Path(spec.process.cwd).resolve()
        if not folder.is_relative_to(followed.checkout):
            return followed
        return replace(followed, subfolder=str(folder.relative_to(followed.checkout)))

    async def _checkout(self, spec: LaunchSpec, known: dict[str, Checkout]) -> Checkout:
        client, cwd = spec.process.client, spec.process.cwd
        if cwd not in known:
            job = jobs.LocateCheckout(cwd, self._runners.secrets(client).env, str(self._agent_dir))
            known[cwd] = await self._runners.run(client, job)
        return known[cwd]
