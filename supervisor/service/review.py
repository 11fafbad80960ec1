"""What a human does with a child's work: look at it, merge it, discard it, or take it over.

git runs in the runner of the client that asks, and so with that client's own rights.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import FileChange, MergeOptions, MergeReport, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import command_line
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.launches.scheduling import worktrees_of
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.locations import Home, project_of
from pi_subagents.supervisor.parents import resuming
from pi_subagents.supervisor.parents.reporting import Reporting
from pi_subagents.supervisor.protocol.replies import Reopening
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import FinishedWork
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Launch, Stage
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.worktrees.worktree import PREFIX, exists


@dataclass(frozen=True)
class Review:
    home: Home
    store: Store
    runners: Runners
    launches: Launches
    reporting: Reporting

    async def changes(self, launch: Launch, client: ClientInfo) -> list[FileChange]:
        worktree = _kept_worktree(launch)
        if (
            launch.stage not in (Stage.RUNNING, Stage.ENDED)
            and launch.session.created
            and not launch.parking
        ):
            return []
        return await self.runners.run(client.id, jobs.ListChanges(worktree, client.env))

    async def merge(
        self, chosen: Sequence[Launch], options: MergeOptions, client: ClientInfo
    ) -> MergeReport:
        if options.files and (options.commit or options.remove):
            raise Refusal("Chosen files cannot be merged with their commits, or with a removal.")
        if options.markers and (options.commit or options.check):
            raise Refusal("Work with conflict markers can be neither committed nor checked.")
        launches, works = await self._finished_works(chosen)
        checkout, agent_dir = works[0].worktree.checkout, str(self.home.agent_dir)
        trusted = all(each.spec.process.trust == "granted" for each in launches)
        check = command_line.shell(options.check, (e.spec.process.restrictions for e in launches))
        job = jobs.MergeWorktrees(works, client.env, options, check, agent_dir, trusted=trusted)
        try:
            report = await self.runners.run(client.id, job)
        except Refusal:  # It may have been killed halfway.
            with suppress(Refusal):
                await self.runners.run(client.id, jobs.RecoverMerge(checkout, client.env))
            raise
        ids = {work.name: launch.id for launch, work in zip(launches, works, strict=True)}
        for launch, work in zip(launches, works, strict=True) if report.landed else ():
            self._revise(
                work.worktree.path, merged=not options.files, pruned=not exists(work.worktree)
            )
            if launch.upon and not options.files and len(self._working_in(launch.upon.path)) == 1:
                self._revise(launch.upon.path, merged=True)  # All of its work has come with this.
            words = f"The user merged the work of your subagent {launch.name}. {report.message}"
            self.reporting.tell_parent(launch, words)
        conflicting = ids.get(report.conflicting, "")
        return replace(report, children=tuple(ids.values()), conflicting=conflicting)

    async def catch_up(
        self, launch: Launch, others: Sequence[Launch], client: ClientInfo
    ) -> list[str]:
        _, (own, *rest) = await self._finished_works([launch, *others])
        return await self.runners.run(client.id, jobs.CatchUp(own, tuple(rest), client.env))

    async def undo_merge(self, client: ClientInfo) -> str:
        job = jobs.UndoMerge(project_of(client.cwd), client.env)
        done, paths = await self.runners.run(client.id, job)
        for path in paths:
            if revised := self._revise(path, merged=False):
                launch = revised[0]
                words = f"The user took back the merge of your subagent {launch.name}."
                self.reporting.tell_parent(launch, words)
        return done

    async def discard(self, launch: Launch, client: ClientInfo) -> str:
        (launch,), (work,) = await self._finished_works([launch])
        worktree = work.worktree
        job = jobs.DiscardWorktree(worktree, client.env, launch.session.path)
        await self.runners.run(client.id, job)
        self._revise(worktree.path, pruned=True)
        done = f"Removed {worktree.path} and the branch {worktree.branch}."
        words = f"The user discarded the work of your subagent {launch.name}. {done}"
        self.reporting.tell_parent(launch, words)
        return done

    def follow_rename(self, folder: str) -> None:
        """If this project has moved, its repository still lists the worktrees of its children."""
        project, names = project_of(folder), list[str]()
        with suppress(OSError):
            names = [e for e in os.listdir(f"{project}/.git/worktrees") if e.startswith(PREFIX)]
        for launch in (each for name in names for each in self._working_in(name)):
            if launch.worktree and launch.ending and not os.path.exists(launch.worktree.checkout):
                self.launches.move_project(launch.id, project)

    async def reopening(self, launch: Launch, client: ClientInfo) -> Reopening:
        row, path = self.launches.row(launch.id), launch.session.path
        session = await asyncio.to_thread(resuming.recall, path, await self._latest_at_rest(launch))
        if session.worktree and session.worktree.pruned:
            raise Refusal(f"{row.name}'s worktree was removed. Resume it to get a new one.")
        restrictions = session.restrictions.unmasked(self.runners.secrets(client.id).originals)
        if restrictions.sandbox == "read-only":  # An interactive Pi has no sandbox.
            restrictions &= Restrictions(Tools(deny=("bash",)))
        model = ("--model", row.model, "--thinking", row.thinking)
        return Reopening(path, ("--session", path, *model, *restrictions.arguments(always=())))

    def _working_in(self, path: str) -> list[Launch]:
        """The launches with this worktree. Release 0.1.0 stored no labels."""
        first = self.launches.find(os.path.basename(path).removeprefix(PREFIX))
        latest = first and self.store.latest_in(first.session.path)
        return self.store.labelled(labels.of_worktree(path)) or ([latest] if latest else [])

    def _revise(self, path: str, **changes: bool) -> list[Launch]:
        ended = [each for each in self._working_in(path) if each.ending]
        for launch in ended:
            if launch.worktree and not launch.worktree.pruned:
                self.launches.revise_worktree(launch.id, replace(launch.worktree, **changes))
        return ended

    def _require_unused(self, worktree: Worktree) -> None:
        if users := [
            each.name for each in self.launches.live() if worktree.path in worktrees_of(each)
        ]:
            raise Refusal(
                f"That worktree is still needed by {listing(users, 5)}. Wait, or stop that."
            )

    async def _finished_works(
        self, chosen: Sequence[Launch]
    ) -> tuple[list[Launch], tuple[FinishedWork, ...]]:
        launches: dict[str, Launch] = {}
        works: dict[str, FinishedWork] = {}
        for each in chosen:
            _kept_worktree(each)
            launch = await self._latest_at_rest(each)
            if launch.worktree is None or launch.worktree.pruned:
                raise Refusal(f"{launch.name} left nothing in its worktree.")
            if any(work.worktree.path == launch.worktree.path for work in works.values()):
                continue
            self._require_unused(launch.worktree)
            name = f"{launch.name}-{launch.id}" if launch.name in works else launch.name
            launches[launch.id] = launch
            works[name] = FinishedWork(name, launch.worktree, launch.session.path)
        if len(checkouts := {work.worktree.checkout for work in works.values()}) != 1:
            raise Refusal(f"Name the children of one checkout. These have {listing(checkouts)}.")
        return list(launches.values()), tuple(works.values())

    async def _latest_at_rest(self, launch: Launch) -> Launch:
        """Waits only for a cleanup. A long wait is the client's, where it can be called off."""
        while True:
            latest = self.store.latest_in(launch.session.path) or launch
            if self.launches.is_live(latest.id):
                raise Refusal(
                    f"{launch.name} is still running. Stop it first, or wait for it to end."
                )
            if self.launches.is_cleaned_up(latest.id):
                return latest
            await self.launches.until_cleaned_up([latest.id])


def _kept_worktree(launch: Launch) -> Worktree:
    if launch.worktree is None or launch.worktree.pruned:
        raise Refusal(f"{launch.name} has no worktree.")
    return launch.worktree
