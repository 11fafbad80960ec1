"""What a human does with a child's work: look at it, discard it, or take it over.

git runs in the runner of the client that asks, and so with that client's own rights.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Diff, Patch, Worktree
from pi_subagents.supervisor.drivers.pi import flags
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import EXTENSION, project_of
from pi_subagents.supervisor.planning import resuming
from pi_subagents.supervisor.protocol.replies import Reopening
from pi_subagents.supervisor.protocol.requests import ClientInfo, Prune
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.service.held_work import HeldWork, by_name, checkout_of
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.worktrees.worktree import why_not_ready


@dataclass(frozen=True)
class Review:
    core: Core
    held: HeldWork

    def worktrees_of(self, chosen: Sequence[Launch]) -> list[Worktree]:
        """There must be one."""
        self.core.launches.worktrees.settle()
        found = map(self.core.launches.worktrees.of, chosen)
        existing = list({each.path: each for each in found if each and not each.pruned}.values())
        if not existing:
            names = listing((each.name for each in chosen), 5)
            raise Refusal(f"{names} {'have' if chosen[1:] else 'has'} no worktree.")
        return existing

    async def diffs(
        self, worktrees: Sequence[Worktree], since: Mapping[str, str], client: ClientInfo
    ) -> list[Diff]:
        launches = map(self.held.latest, worktrees)
        wanted = tuple(
            jobs.WantedDiff(launch.id, launch.name, worktree, since.get(launch.id, ""))
            for launch, worktree in zip(launches, worktrees, strict=True)
        )
        return await self.core.runners.run(client.id, jobs.ListChanges(wanted, client.env))

    async def patch(
        self, worktrees: Sequence[Worktree], client: ClientInfo, *, binary: bool
    ) -> Patch:
        checkout_of(worktrees)
        job = jobs.MakePatch(by_name(worktrees), client.env, binary=binary)
        patch = await self.core.runners.run(client.id, job)
        reasons = dict.fromkeys(why_not_ready(each) for each in worktrees if not each.ready)
        unready = [f"Some of this is not ready to merge: {listing(reasons, 5)}."] if reasons else []
        return replace(patch, notes=(*patch.notes, *unready))

    async def discard(self, worktrees: Sequence[Worktree], client: ClientInfo) -> str:
        owner, paths = self.core.launches.worktrees, {each.path for each in worktrees}
        for each in worktrees:
            if any(inner.path not in paths for inner in owner.made_from(each.path)):
                made = self.held.made_from(each.path)[0]
                raise Refusal(f"Nothing was discarded. {made} Remove that one first.")
        gone: list[Worktree] = []
        try:
            async with self.held.holding(worktrees, "a discard") as works:
                for work in sorted(works, key=lambda each: each.worktree.checkout not in paths):
                    with owner.removing(work.worktree.path, is_discarded=True):
                        job = jobs.DiscardWorktree(work, client.env)
                        await self.core.runners.run(client.id, job)
                    gone.append(work.worktree)
        except Refusal as refusal:
            raise Refusal(f"{_discarded(gone)} {refusal}" if gone else str(refusal)) from refusal
        finally:
            self.held.tell_parents(gone, client, "discarded the worktree of")
        await self.core.launches.clear_up(client.id)
        return _discarded(gone)

    async def prune(self, request: Prune, client: ClientInfo) -> list[str]:
        """Remove those that were merged by then, and hold nothing else. Returns their paths."""
        owner, freed = self.core.launches.worktrees, []
        owner.settle()
        for worktree in owner.existing():
            is_due = worktree.merged and (worktree.merged_at or 0) < request.before
            if is_due and request.project in (None, worktree.checkout):
                with suppress(Refusal):  # It is in use, or its project is gone.
                    if await self._prune_one(worktree, client, deletes=request.deletes):
                        freed.append(worktree.path)
        await self.core.launches.clear_up(client.id)
        return freed

    def follow_rename(self, folder: str) -> None:
        """If this project has moved, its repository still lists the worktrees of its children."""
        project, names = project_of(folder), list[str]()
        with suppress(OSError):
            names = os.listdir(f"{project}/.git/worktrees")
        for each in self.core.launches.worktrees.existing():
            is_listed = os.path.basename(each.path) in names
            if is_listed and not each.in_use and not os.path.exists(each.checkout):
                self.core.launches.worktrees.follow_rename(each.path, project)

    async def reopening(self, launch: Launch, client: ClientInfo) -> Reopening:
        row, path = self.core.launches.row(launch.id), launch.session.path
        latest = await self._latest_at_rest(launch)
        if worktree := self.core.launches.worktrees.of(latest):
            if worktree.pruned:
                raise Refusal(f"{row.name}'s worktree was removed. Resume it to get a new one.")
            self.core.launches.worktrees.require_free(worktree.path)
        session = await asyncio.to_thread(resuming.recall, path, worktree, latest)
        restrictions = session.restrictions.unmasked(self.core.runners.secrets(client.id).originals)
        if restrictions.sandbox == "read-only":  # An interactive Pi has no sandbox.
            restrictions &= Restrictions(Tools(deny=("bash",)))
        model = ("--model", row.model, "--thinking", row.thinking)
        orders = ("-e", os.path.join(EXTENSION, "child", "opened.ts"))
        return Reopening(
            path, ("--session", path, *model, *orders, *flags.of(restrictions, always=()))
        )

    async def _prune_one(self, worktree: Worktree, client: ClientInfo, *, deletes: bool) -> bool:
        async with self.held.holding([worktree], "a prune") as (work,):
            if self.held.needed_still(work):
                return False
            look = await self.held.look_last(work, client, removes=deletes, is_later=True)
            return look.may_go

    async def _latest_at_rest(self, launch: Launch) -> Launch:
        while True:
            latest = self.core.store.latest_in(launch.session.path) or launch
            if self.core.launches.is_live(latest.id):
                advice = "Stop it first, or wait for it to end."
                raise Refusal(f"{launch.name} is still running. {advice}")
            if self.core.launches.is_cleaned_up(latest.id):
                return latest
            await self.core.launches.until_cleaned_up([latest.id])


def _discarded(worktrees: Sequence[Worktree]) -> str:
    names = listing(each.writer.name for each in worktrees)
    return f"Removed the worktree{'s' if worktrees[1:] else ''} of {names}."
