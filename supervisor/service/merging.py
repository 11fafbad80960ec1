"""Merges, one at a time in a checkout: what is asked first, the landing, and the tidying up."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import MergeOptions, MergeOutcome, MergeReport, Worktree
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal, listing
from pi_subagents.supervisor.launches import checks
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import Deadlines, FinishedWork, ProcessTree
from pi_subagents.supervisor.service.held_work import HeldWork
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.worktrees.merging import scratch
from pi_subagents.supervisor.worktrees.worktree import exists, why_not_ready


@dataclass(frozen=True)
class Merging:
    core: Core
    held: HeldWork

    async def merge(
        self, chosen: Sequence[Worktree], options: MergeOptions, client: ClientInfo
    ) -> MergeReport:
        if options.files and (options.commit or options.remove):
            raise Refusal("Chosen files cannot be merged with their commits, or with a removal.")
        if options.markers and (options.commit or options.check):
            raise Refusal("Work with conflict markers can be neither committed nor checked.")
        owner = self.core.launches.worktrees
        turn = owner.turn_in(_checkout_of(chosen))
        async with turn, self.held.holding(chosen, "a merge") as works:
            reading = jobs.ReadBranch(works[0].worktree, client.env)
            branch = await self.core.runners.run(client.id, reading)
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
        await self.core.launches.clear_up(client.id)
        ids = {work.name: self.held.latest(work.worktree).id for work in works}
        for work in works if report.landed else ():
            self.held.tell_parent(work.worktree, client, "merged the work of", report.message)
        conflicting = ids.get(report.conflicting, "")
        return replace(report, children=tuple(ids.values()), conflicting=conflicting)

    async def catch_up(self, chosen: Sequence[Worktree], client: ClientInfo) -> list[str]:
        """The first, with the checkout and the others."""
        turn = self.core.launches.worktrees.turn_in(_checkout_of(chosen))
        async with turn, self.held.holding(chosen, "a merge") as (own, *others):
            job = jobs.CatchUpWorktree(own, tuple(others), client.env)
            return await self.core.runners.run(client.id, job)

    async def undo_merge(self, client: ClientInfo) -> str:
        owner, checkout = self.core.launches.worktrees, project_of(client.cwd)
        async with owner.turn_in(checkout):
            existing = tuple(e for e in owner.existing() if e.checkout == checkout)
            job = jobs.UndoLastMerge(checkout, client.env, existing)
            done, paths = await self.core.runners.run(client.id, job)
        for worktree in filter(None, map(owner.find, paths)):
            owner.note_undo(worktree.path)
            self.held.tell_parent(worktree, client, "took back the merge of")
        return done

    async def _land(
        self, works: Sequence[FinishedWork], options: MergeOptions, branch: str, client: ClientInfo
    ) -> MergeOutcome:
        own_labels = (labels.of_worktree(work.worktree.path) for work in works)
        launches = [each for label in own_labels for each in self.core.store.labelled(label)]
        sources = (each.workplace.copy_of for each in launches if each.workplace)
        copied = map(self.core.launches.worktrees.find, filter(None, sources))
        writers = [e for e in launches if not e.spec.process.restrictions.is_read_only]
        latest = [self.held.latest(work.worktree) for work in works]
        own = self.core.load_settings(client.env).settings
        job = jobs.MergeWorktrees(
            tuple(works),
            client.env,
            options,
            branch,
            checks.shell(options.check, (e.spec.process.restrictions for e in writers)),
            trusted=all(each.spec.process.trust == "granted" for each in latest),
            spared=own.keep_processes,
            deadlines=Deadlines.after(0, self.core.timings),
            merged_before=tuple(each.path for each in copied if each and each.merged_at),
        )
        try:
            return await self.core.runners.run(client.id, job)
        except Refusal:  # It may have been killed halfway.
            checkout = works[0].worktree.checkout
            sweep = jobs.Sweep(ProcessTree(scratch.name_for(checkout)), job.spared, job.deadlines)
            with suppress(Refusal):
                await self.core.runners.run_or_do_here(client.id, sweep)
                await self.core.runners.run(client.id, jobs.RecoverMerge(checkout, client.env))
            raise

    async def _note_carried(self, paths: Sequence[str], branch: str, client: ClientInfo) -> None:
        """The work of these has landed with a copy of it."""
        owner = self.core.launches.worktrees
        for worktree in filter(None, map(owner.find, paths)):
            owner.note_merge(worktree.path, branch, is_whole=False)
            with suppress(Refusal):
                async with self.held.holding([worktree], "a merge") as (work,):
                    await self.held.look_last(work, client, removes=False)

    async def _tidy_up(
        self, work: FinishedWork, outcome: MergeOutcome, options: MergeOptions, client: ClientInfo
    ) -> str:
        """Names what stays in a merged worktree, and if asked removes one in which nothing does."""
        look = outcome.looks[work.name]
        words = self.held.needed_still(work) if options.remove else []
        removes = options.remove and look.may_go and not words and not outcome.has_markers
        try:
            if removes or options.check:  # Time has passed.
                look = await self.held.look_last(work, client, removes=removes)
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
