"""What a merge, a discard and a prune share: a hold on worktrees, and the last look at one."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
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

    def tell_parents(
        self, worktrees: Sequence[Worktree], client: ClientInfo, did: str, more: str = ""
    ) -> None:
        """One note for each. A model has read the output of its own command."""
        by_parent = defaultdict[str, list[Launch]](list)
        for launch in map(self.latest, () if client.is_model else worktrees):
            by_parent[launch.spec.parent].append(launch)
        for launches in by_parent.values():
            names = listing((each.name for each in launches), 10)
            whose = f"your subagent{'s' if launches[1:] else ''} {names}"
            words = f"The user {did} {whose} {more}".strip()
            self.reporting.tell_parent(launches[0], f"{words}.")

    def _finished_works(self, chosen: Sequence[Worktree]) -> tuple[FinishedWork, ...]:
        """As they are now."""
        owner, works = self.core.launches.worktrees, []
        current = (replace(owner[each.path], subfolder=each.subfolder) for each in chosen)
        for name, each in by_name(current).items():
            if each.pruned:
                raise Refusal(f"The worktree of {each.writer.name} has been removed.")
            files = tuple(launch.session.path for launch in self.core.store.working_in(each.path))
            works.append(FinishedWork(name, each, files, self.latest(each).spec.title))
        return tuple(works)


def by_name(worktrees: Iterable[Worktree]) -> dict[str, Worktree]:
    """Each gets a name of its own."""
    named: dict[str, Worktree] = {}
    for each in worktrees:
        writer = each.writer
        named[f"{writer.name}-{writer.id}" if writer.name in named else writer.name] = each
    return named


def checkout_of(worktrees: Sequence[Worktree]) -> str:
    if len({(each.checkout, each.store) for each in worktrees}) != 1:
        checkouts = listing({each.checkout for each in worktrees})
        raise Refusal(f"Name the children of one checkout. These have {checkouts}.")
    return worktrees[0].checkout
