"""From specs to records: each gets an id, a session file and a place for its worktree."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.leases import session_to_open
from pi_subagents.supervisor.queue import budgets
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store.records import Launch, LaunchSpec, Stage, Workplace
from pi_subagents.supervisor.worktrees.worktree import folder_of, planned


@dataclass(frozen=True)
class NewLaunch:
    """A launch that is not recorded yet."""

    launch: Launch
    new_worktree: Worktree | None
    is_early: bool
    """Its driver had opened its session ahead."""


class Intake:
    def __init__(self, agent_dir: Path, parts: Parts) -> None:
        self._agent_dir, self._parts, self._worktrees = agent_dir, parts, parts.worktrees
        self._store, self._runners, self._leases = parts.store, parts.runners, parts.leases
        self.being_pruned: set[str] = set()

    async def take_in(
        self, client: str, specs: Sequence[LaunchSpec], spared: tuple[str, ...]
    ) -> list[NewLaunch]:
        """All or none. Nothing here takes long, so a caller may wait for its refusals."""
        await self._runners.ready(client)
        checkouts: dict[str, Checkout] = {}
        by_label: dict[str, Worktree] = {}
        placed: dict[str, tuple[Workplace | None, Worktree | None]] = {}
        wanted: dict[str, jobs.NewSession | str] = {}
        try:
            for spec in specs:
                starts_here = not spec.isolated and not spec.step.awaited
                if starts_here and (claimed := self._parts.driver.claim(spec.process)):
                    placed[claimed] = None, None
                    continue
                if path := spec.process.resume:  # Its last launch's processes may still be ending.
                    await self._leases.until_free(path, self._parts.timings.longest_cleanup)
                launch_id, cwd = self._leases.new_id(taken=placed), spec.process.cwd
                placed[launch_id] = None, None
                if spec.isolated:
                    followed = self._followed(spec, by_label)
                    worktree, new = self._existing(spec, followed), None
                    if worktree is None:
                        worktree = new = planned(await self._checkout(spec, checkouts), launch_id)
                    copy_of = followed.path if followed and spec.step.branches else ""
                    placed[launch_id] = Workplace(worktree.path, worktree.subfolder, copy_of), new
                    by_label[spec.step.label], cwd = worktree, folder_of(worktree)
                wanted[launch_id] = session_to_open(spec.process, launch_id, cwd)
            opened = await self._leases.open_sessions(client, wanted, spared) if wanted else {}
            taken = []
            for spec, (launch_id, (place, new)) in zip(specs, placed.items(), strict=True):
                file = opened.get(launch_id) or self._leases[launch_id].file
                stage = Stage.WAITING if spec.step.awaited else Stage.QUEUED
                spec = budgets.rekeyed(spec, "", launch_id)
                launch = Launch(launch_id, spec, file, time.time(), stage, workplace=place)
                taken.append(NewLaunch(launch, new, is_early=launch_id not in opened))
            self._require_recordable(taken)
        except Exception:
            await self.undo(placed)
            raise
        return taken

    async def undo(self, launch_ids: Iterable[str]) -> None:
        for launch_id in [each for each in launch_ids if each in self._leases]:
            await self._parts.driver.discard(launch_id)
            await self._leases.give_back(launch_id)

    def _require_recordable(self, taken: Sequence[NewLaunch]) -> None:
        """Another launch or a prune may have taken a resumed file meanwhile."""
        if problem := self._store.check_writable():
            raise Refusal(f"Nothing was started, since its result could not be kept. {problem}")
        for each in (each for each in taken if each.launch.spec.process.resume):
            path = each.launch.session.path
            if path in self.being_pruned or not Path(path).exists():
                raise Refusal(f"{path} is being pruned. Start a new child.")
            if not each.is_early and self._leases.on(path):
                raise Refusal(f"{path} is in use by another child.")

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
