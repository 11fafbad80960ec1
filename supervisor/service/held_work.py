"""What a merge, a discard and a prune share: a hold on worktrees, and the last look at one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import LastLook, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import is_inside
from pi_subagents.supervisor.mail.reporting import Reporting
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import FinishedWork
from pi_subagents.supervisor.store.records import Launch


@dataclass(frozen=True)
class HeldWork:
    core: Core
    reporting: Reporting

    @asynccontextmanager
    async def holding(
        self, chosen: Sequence[Worktree], holder: str
    ) -> AsyncIterator[tuple[FinishedWork, ...]]:
        """It waits only for a cleanup. A long wait is the client's, where it can be called off."""
        owner, paths = self.core.launches.worktrees, [each.path for each in chosen]
        with owner.hold(paths, holder):
            ended = (each for each in self.core.launches.uncleaned() if each.ending)
            inside = [each.id for each in ended if any(is_inside(each.cwd, path) for path in paths)]
            await self.core.launches.until_cleaned_up(inside)
            yield self._finished_works(chosen)

    async def look_last(
        self, work: FinishedWork, client: ClientInfo, *, removes: bool, is_later: bool = False
    ) -> LastLook:
        owner = self.core.launches.worktrees
        job = jobs.LookLast(work, client.env, removes=removes, is_later=is_later)
        with owner.removing(work.worktree.path) if removes else nullcontext():
            look = await self.core.runners.run(client.id, job)
            owner.note_landed(work.worktree.path, is_landed=look.is_landed)
        return look

    def needed_still(self, work: FinishedWork) -> list[str]:
        """Sentences on what needs a worktree although its work has landed."""
        owner, path, words = self.core.launches.worktrees, work.worktree.path, []
        if waiting := [each.name for each in owner.needed_by(path)]:
            words.append(f"{listing(waiting, 5)} waits to work there.")
        rows = (self.core.launches.row(each.id) for each in self.core.store.working_in(path))
        if processes := [name for row in rows for name in row.processes]:
            words.append(f"{listing(processes, 5)} still runs there.")
        return words + self.made_from(path)

    def made_from(self, path: str) -> list[str]:
        names = [each.writer.name for each in self.core.launches.worktrees.made_from(path)]
        return [f"The worktree of {listing(names, 5)} was made from it."] if names else []

    def latest(self, worktree: Worktree) -> Launch:
        """Of the child that stands for it."""
        found = self.core.store.latest_in(worktree.writer.session_file)
        return found or self.core.store.working_in(worktree.path)[-1]

    def tell_parent(self, worktree: Worktree, client: ClientInfo, did: str, more: str = "") -> None:
        launch = self.latest(worktree)
        words = f"{client.actor} {did} your subagent {launch.name}. {more}"
        self.reporting.tell_parent(launch, words.strip())

    def _finished_works(self, chosen: Sequence[Worktree]) -> tuple[FinishedWork, ...]:
        """As they are now, and each with a name of its own."""
        works: dict[str, FinishedWork] = {}
        for each in chosen:
            worktree = replace(self.core.launches.worktrees[each.path], subfolder=each.subfolder)
            if worktree.pruned:
                raise Refusal(f"The worktree of {worktree.writer.name} has been removed.")
            writer = worktree.writer
            name = f"{writer.name}-{writer.id}" if writer.name in works else writer.name
            files = tuple(launch.session.path for launch in self.core.store.working_in(each.path))
            works[name] = FinishedWork(name, worktree, files)
        return tuple(works.values())
