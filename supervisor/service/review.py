"""What a human does with a child's work: look at it, merge it, discard it, or take it over.

git runs in the runner of the client that asks, and so with that client's own rights.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import (
    FileChange,
    LastLook,
    MergeOptions,
    MergeOutcome,
    MergeReport,
    Worktree,
)
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal, listing
from pi_subagents.supervisor.launches import command_line
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.locations import Home, is_inside, project_of
from pi_subagents.supervisor.parents import resuming
from pi_subagents.supervisor.parents.reporting import Reporting
from pi_subagents.supervisor.protocol.replies import Reopening
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import Deadlines, Family, FinishedWork
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.worktrees.merging import scratch
from pi_subagents.supervisor.worktrees.worktree import exists, why_not_ready


@dataclass(frozen=True)
class Review:
    home: Home
    store: Store
    runners: Runners
    launches: Launches
    reporting: Reporting
    timings: Timings

    def worktrees_of(self, chosen: Sequence[Launch]) -> list[Worktree]:
        """Each once. It refuses launches that have none."""
        self.launches.worktrees.settle()
        found = (self.launches.worktrees.of(each) for each in chosen)
        kept = {each.path: each for each in found if each and not each.pruned}
        if not kept:
            names = listing((each.name for each in chosen), 5)
            raise Refusal(f"{names} {'have' if chosen[1:] else 'has'} no worktree.")
        return list(kept.values())

    def one_worktree_of(self, chosen: Sequence[Launch]) -> Worktree:
        first, *others = found = self.worktrees_of(chosen)
        if others:
            names = listing(each.writer.name for each in found)
            raise Refusal(f"These have a worktree each, so name one of them: {names}.")
        return first

    async def changes(self, worktree: Worktree, client: ClientInfo) -> list[FileChange]:
        return await self.runners.run(client.id, jobs.ListChanges(worktree, client.env))

    async def merge(
        self, chosen: Sequence[Worktree], options: MergeOptions, client: ClientInfo
    ) -> MergeReport:
        if options.files and (options.commit or options.remove):
            raise Refusal("Chosen files cannot be merged with their commits, or with a removal.")
        if options.markers and (options.commit or options.check):
            raise Refusal("Work with conflict markers can be neither committed nor checked.")
        owner = self.launches.worktrees
        async with owner.turn_in(_checkout_of(chosen)), self._holding(chosen, "a merge") as works:
            branch = await self.runners.run(
                client.id, jobs.ReadBranch(works[0].worktree, client.env)
            )
            elsewhere = _other_branch(works, branch)
            _require_consent(works, options, elsewhere)
            outcome = await self._land(works, options, branch, client)
            if (report := outcome.report).landed:
                for work in works:
                    is_whole = outcome.looks[work.name].is_landed
                    owner.note_merge(work.worktree.path, branch, is_whole=is_whole)
                await self._note_carried(outcome.carried, branch, client)
                tidying = (self._tidy_up(each, outcome, options, client) for each in works)
                words = (report.message, elsewhere, *await asyncio.gather(*tidying))
                report = replace(report, message=" ".join(filter(None, words)))
        await self.launches.clear_up(client.id)
        ids = {work.name: self._latest(work.worktree).id for work in works}
        for work in works if report.landed else ():
            self._tell_parent(work.worktree, "merged the work of", report.message)
        return replace(
            report, children=(*ids.values(),), conflicting=ids.get(report.conflicting, "")
        )

    async def catch_up(self, chosen: Sequence[Worktree], client: ClientInfo) -> list[str]:
        """The first, with the checkout and the others."""
        turn = self.launches.worktrees.turn_in(_checkout_of(chosen))
        async with turn, self._holding(chosen, "a merge") as (own, *others):
            return await self.runners.run(client.id, jobs.CatchUp(own, tuple(others), client.env))

    async def undo_merge(self, client: ClientInfo) -> str:
        owner, checkout = self.launches.worktrees, project_of(client.cwd)
        async with owner.turn_in(checkout):
            kept = tuple(e for e in owner.kept() if e.checkout == checkout)
            job = jobs.UndoMerge(checkout, client.env, kept)
            done, paths = await self.runners.run(client.id, job)
        for worktree in filter(None, map(owner.find, paths)):
            owner.note_undo(worktree.path)
            self._tell_parent(worktree, "took back the merge of")
        return done

    async def discard(self, worktree: Worktree, client: ClientInfo) -> str:
        if inner := self._made_from(worktree.path):
            raise Refusal(f"Nothing was discarded. {inner[0]} Merge or discard that first.")
        async with self._holding([worktree], "a discard") as (work,):
            with self.launches.worktrees.removing(worktree.path, is_discarded=True):
                await self.runners.run(client.id, jobs.DiscardWorktree(work, client.env))
        await self.launches.clear_up(client.id)
        done = f"Removed {worktree.path} and the branch {worktree.branch}."
        self._tell_parent(worktree, "discarded the work of", done)
        return done

    async def prune(
        self, project: str | None, before: float, client: ClientInfo, *, deletes: bool
    ) -> list[str]:
        """Remove those that were merged by then, and hold nothing else. Returns their paths."""
        owner, freed = self.launches.worktrees, []
        owner.settle()
        for worktree in owner.kept():
            is_due = worktree.merged and (worktree.merged_at or 0) < before
            if is_due and project in (None, worktree.checkout):
                with suppress(Refusal):  # It is in use, or its project is gone.
                    async with self._holding([worktree], "a prune") as (work,):
                        if not self._needed_still(work):
                            look = await self._look_last(
                                work, client, removes=deletes, is_later=True
                            )
                            freed += [worktree.path] if look.may_go else []
        await self.launches.clear_up(client.id)
        return freed

    def follow_rename(self, folder: str) -> None:
        """If this project has moved, its repository still lists the worktrees of its children."""
        project, names = project_of(folder), list[str]()
        with suppress(OSError):
            names = os.listdir(f"{project}/.git/worktrees")
        for each in self.launches.worktrees.kept():
            is_listed = os.path.basename(each.path) in names
            if is_listed and not each.in_use and not os.path.exists(each.checkout):
                self.launches.worktrees.follow_rename(each.path, project)

    async def reopening(self, launch: Launch, client: ClientInfo) -> Reopening:
        row, path = self.launches.row(launch.id), launch.session.path
        latest = await self._latest_at_rest(launch)
        if worktree := self.launches.worktrees.of(latest):
            if worktree.pruned:
                raise Refusal(f"{row.name}'s worktree was removed. Resume it to get a new one.")
            self.launches.worktrees.require_free(worktree.path)
        session = await asyncio.to_thread(resuming.recall, path, worktree, latest)
        restrictions = session.restrictions.unmasked(self.runners.secrets(client.id).originals)
        if restrictions.sandbox == "read-only":  # An interactive Pi has no sandbox.
            restrictions &= Restrictions(Tools(deny=("bash",)))
        model = ("--model", row.model, "--thinking", row.thinking)
        return Reopening(path, ("--session", path, *model, *restrictions.arguments(always=())))

    @asynccontextmanager
    async def _holding(
        self, chosen: Sequence[Worktree], holder: str
    ) -> AsyncIterator[tuple[FinishedWork, ...]]:
        """It waits only for a cleanup. A long wait is the client's, where it can be called off."""
        owner, paths = self.launches.worktrees, [each.path for each in chosen]
        with owner.hold(paths, holder):
            ended = (each for each in self.launches.uncleaned() if each.ending)
            await self.launches.until_cleaned_up(
                [each.id for each in ended if any(is_inside(each.cwd, path) for path in paths)]
            )
            yield self._finished_works(chosen)

    def _finished_works(self, chosen: Sequence[Worktree]) -> tuple[FinishedWork, ...]:
        """As they are now, and each with a name of its own."""
        works: dict[str, FinishedWork] = {}
        for each in chosen:
            worktree = replace(self.launches.worktrees[each.path], subfolder=each.subfolder)
            if worktree.pruned:
                raise Refusal(f"The worktree of {worktree.writer.name} has been removed.")
            writer = worktree.writer
            name = f"{writer.name}-{writer.id}" if writer.name in works else writer.name
            files = tuple(launch.session.path for launch in self.store.working_in(each.path))
            works[name] = FinishedWork(name, worktree, files)
        return tuple(works.values())

    async def _land(
        self, works: Sequence[FinishedWork], options: MergeOptions, branch: str, client: ClientInfo
    ) -> MergeOutcome:
        own_labels = (labels.of_worktree(work.worktree.path) for work in works)
        launches = [each for label in own_labels for each in self.store.labelled(label)]
        sources = (each.workplace.copy_of for each in launches if each.workplace)
        copied = map(self.launches.worktrees.find, filter(None, sources))
        writers = [e for e in launches if not e.spec.process.restrictions.is_read_only]
        own = self.launches.settings.load(settings.source_for(self.home, client.env)).settings
        kill = self.timings.kill - self.timings.term
        job = jobs.MergeWorktrees(
            tuple(works),
            client.env,
            options,
            branch,
            command_line.shell(options.check, (e.spec.process.restrictions for e in writers)),
            trusted=all(self._latest(e.worktree).spec.process.trust == "granted" for e in works),
            keep=own.keep_processes,
            deadlines=Deadlines(0, kill, kill + self.timings.abandon),
            merged_before=tuple(each.path for each in copied if each and each.merged_at),
        )
        try:
            return await self.runners.run(client.id, job)
        except Refusal:  # It may have been killed halfway.
            checkout = works[0].worktree.checkout
            sweep = jobs.Sweep(Family(scratch.name_for(checkout)), job.keep, job.deadlines)
            with suppress(Refusal):
                await self.runners.run_or_do_here(client.id, sweep)
                await self.runners.run(client.id, jobs.RecoverMerge(checkout, client.env))
            raise

    async def _note_carried(self, paths: Sequence[str], branch: str, client: ClientInfo) -> None:
        """The work of these has landed with a copy of it."""
        owner = self.launches.worktrees
        for worktree in filter(None, map(owner.find, paths)):
            owner.note_merge(worktree.path, branch, is_whole=False)
            with suppress(Refusal):
                async with self._holding([worktree], "a merge") as (work,):
                    await self._look_last(work, client, removes=False)

    async def _tidy_up(
        self, work: FinishedWork, outcome: MergeOutcome, options: MergeOptions, client: ClientInfo
    ) -> str:
        """Names what stays in a merged worktree, and if asked removes one in which nothing does."""
        look, words = outcome.looks[work.name], self._needed_still(work) if options.remove else []
        removes = options.remove and look.may_go and not words and not outcome.has_markers
        try:
            if removes or options.check:  # Time has passed.
                look = await self._look_last(work, client, removes=removes)
        except Refusal as refusal:  # The merge has landed all the same.
            words.append(str(refusal))
        if not look.is_landed and not options.files:
            words.append(f"The worktree of {work.name} has changed since the merge began.")
        words += look.left
        if options.remove and exists(work.worktree):
            words.append(f"So the worktree of {work.name} is kept.")
        elif options.remove:
            words.append(f"Removed the worktree of {work.name}.")
        return " ".join(words)

    async def _look_last(
        self, work: FinishedWork, client: ClientInfo, *, removes: bool, is_later: bool = False
    ) -> LastLook:
        owner, job = (
            self.launches.worktrees,
            jobs.LookLast(work, client.env, removes=removes, is_later=is_later),
        )
        with owner.removing(work.worktree.path) if removes else nullcontext():
            look = await self.runners.run(client.id, job)
            owner.note_landed(work.worktree.path, is_landed=look.is_landed)
        return look

    def _needed_still(self, work: FinishedWork) -> list[str]:
        """Sentences on what needs a worktree although its work has landed."""
        owner, path, words = self.launches.worktrees, work.worktree.path, []
        if waiting := [each.name for each in owner.needed_by(path)]:
            words.append(f"{listing(waiting, 5)} waits to work there.")
        rows = (self.launches.row(each.id) for each in self.store.working_in(path))
        if processes := [name for row in rows for name in row.processes]:
            words.append(f"{listing(processes, 5)} still runs there.")
        return words + self._made_from(path)

    def _made_from(self, path: str) -> list[str]:
        names = [each.writer.name for each in self.launches.worktrees.made_from(path)]
        return [f"The worktree of {listing(names, 5)} was made from it."] if names else []

    def _latest(self, worktree: Worktree) -> Launch:
        """Of the child that stands for it."""
        found = self.store.latest_in(worktree.writer.session_file)
        return found or self.store.working_in(worktree.path)[-1]

    def _tell_parent(self, worktree: Worktree, did: str, more: str = "") -> None:
        launch = self._latest(worktree)
        self.reporting.tell_parent(
            launch, f"The user {did} your subagent {launch.name}. {more}".strip()
        )

    async def _latest_at_rest(self, launch: Launch) -> Launch:
        while True:
            latest = self.store.latest_in(launch.session.path) or launch
            if self.launches.is_live(latest.id):
                raise Refusal(
                    f"{launch.name} is still running. Stop it first, or wait for it to end."
                )
            if self.launches.is_cleaned_up(latest.id):
                return latest
            await self.launches.until_cleaned_up([latest.id])


def _checkout_of(worktrees: Sequence[Worktree]) -> str:
    if len({(each.checkout, each.store) for each in worktrees}) != 1:
        checkouts = listing({each.checkout for each in worktrees})
        raise Refusal(f"Name the children of one checkout. These have {checkouts}.")
    return worktrees[0].checkout


def _other_branch(works: Sequence[FinishedWork], branch: str) -> str:
    """A sentence if HEAD is not where it was when these began."""

    def named(name: str | None) -> str:
        return f"the branch {name}" if name else "no branch"

    moved = [each for each in works if each.worktree.began_on not in (None, branch)]
    if not moved:
        return ""
    names, before = listing((e.name for e in moved), 5), named(moved[0].worktree.began_on)
    return f"You are on {named(branch)}, and were on {before} when {names} began."


def _require_consent(works: Sequence[FinishedWork], options: MergeOptions, elsewhere: str) -> None:
    questions = []
    if reasons := [why_not_ready(each.worktree) for each in works if not each.worktree.ready]:
        questions.append(f"That work is not ready: {'; '.join(reasons)}. Merge it all the same?")
    if elsewhere and options.commit:
        questions.append(f"{elsewhere} Commit here?")
    if open_questions := [each for each in questions if each not in options.confirmed]:
        raise NeedsConfirmation(open_questions[0])
