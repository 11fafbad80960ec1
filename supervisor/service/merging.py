"""Merges, one at a time in a checkout: the landing, any pull request, and the tidying up."""

import asyncio
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import (
    MergeOptions,
    MergeOutcome,
    MergeProgress,
    MergeReport,
    Worktree,
)
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import checks
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import Deadlines, FinishedWork, ProcessTree, ScratchSpec
from pi_subagents.supervisor.service import merge_consent
from pi_subagents.supervisor.service.held_work import HeldWork, checkout_of
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.worktrees import watching
from pi_subagents.supervisor.worktrees.merging import scratch
from pi_subagents.supervisor.worktrees.worktree import command, exists

_T = TypeVar("_T")


class Merging:
    def __init__(self, core: Core, held: HeldWork) -> None:
        self._core, self._held, self._owner = core, held, core.launches.worktrees
        self._progress: dict[str, Path] = {}
        """By its ticket, the folder in which each merge tells what it is doing."""

    async def merge(
        self, chosen: Sequence[Worktree], request: requests.Merge, client: ClientInfo
    ) -> MergeReport:
        merge_consent.require_sound(request.options)
        with self._watched(request.ticket, chosen[0]) as progress:
            turn = self._owner.turn_in(checkout_of(chosen))
            async with turn, self._held.holding(chosen, "a merge") as works:
                spec = self._scratch_for(works, progress, client)
                report = await self._merge(works, request.options, spec, client)
        await self._core.launches.clear_up(client.id)
        ids = {work.name: self._held.latest(work.worktree).id for work in works}
        return replace(
            report,
            branch=request.options.branch,
            children=tuple(ids.values()),
            conflicting=ids.get(report.conflicting, ""),
            skipped=tuple(ids[name] for name in report.skipped),
        )

    def progress(self, ticket: str, offset: int) -> MergeProgress:
        if (folder := self._progress.get(ticket)) is None:
            return MergeProgress(offset=offset)
        return watching.progress_in(folder, offset)

    async def catch_up(
        self, chosen: Sequence[Worktree], branch: str, client: ClientInfo
    ) -> list[str]:
        """The first, with the checkout and the others."""
        turn = self._owner.turn_in(checkout_of(chosen))
        async with turn, self._held.holding(chosen, "a merge") as (own, *others):
            job = jobs.CatchUpWorktree(own, tuple(others), client.env, branch)
            return await self._core.runners.run(client.id, job)

    async def last_merge(self, client: ClientInfo) -> str:
        job = jobs.ReadLastMerge(project_of(client.cwd), client.env)
        files, paths = await self._core.runners.run(client.id, job)
        names = [each.writer.name for each in map(self._owner.find, paths) if each]
        return f"It brought the work of {listing(names, 10)} to {listing(files, 10)}."

    async def undo_merge(self, client: ClientInfo) -> str:
        owner, checkout = self._owner, project_of(client.cwd)
        async with owner.turn_in(checkout):
            existing = tuple(e for e in owner.existing() if e.checkout == checkout)
            job = jobs.UndoLastMerge(checkout, client.env, existing)
            done, still_on = await self._core.runners.run(client.id, job)
        worktrees = list(filter(None, map(owner.find, still_on)))
        for each in worktrees:
            owner.note_undo(each.path, still_on[each.path])
        self._held.tell_parents(worktrees, client, "took back the merge of")
        return done

    async def _merge(
        self,
        works: Sequence[FinishedWork],
        options: MergeOptions,
        spec: ScratchSpec,
        client: ClientInfo,
    ) -> MergeReport:
        reading = jobs.ReadDestination(works[0].worktree, client.env, options)
        to = await self._core.runners.run(client.id, reading)
        merge_consent.require_consent(works, options, to)
        job = self._job_for(works, options, spec, to.checked_out)
        outcome = await self._run(job, spec, client)
        if not (report := outcome.report).landed:
            return report
        landed = [each for each in works if each.name in outcome.looks]
        branch = options.branch or to.checked_out
        for each in landed:
            is_whole = outcome.looks[each.name].is_landed
            self._owner.note_merge(each.worktree.path, branch, is_whole=is_whole)
            if options.branch:
                self._owner.note_branch(each.worktree.path, branch)
        await self._note_carried(outcome.carried, branch, client)
        address = ""
        try:
            if options.pull_request:
                address = await self._open_pull_request(landed, options, spec, client)
        except Refusal as refusal:
            names = (each.name for each in landed)
            again = command("merge", *names, "--branch", options.branch, "--pr")
            raise Refusal(f"{report.message} {refusal}\nTo try that again: {again}") from refusal
        finally:
            where = _where_to(options, outcome, address)
            self._held.tell_parents(
                [e.worktree for e in landed], client, "merged the work of", where
            )
        tidied = await asyncio.gather(*(self._tidy_up(e, outcome, options, client) for e in landed))
        words = [report.message, merge_consent.other_branch(landed, to), *tidied]
        if options.pull_request:
            words.append(f"Its pull request is open: {address}".removesuffix(": "))
        message, rivals = " ".join(filter(None, words)), self._rivals_of(landed)
        return replace(report, message=message, rivals=rivals, pull_request=address)

    def _scratch_for(
        self, works: Sequence[FinishedWork], progress: Path, client: ClientInfo
    ) -> ScratchSpec:
        latest = [self._held.latest(work.worktree) for work in works]
        return ScratchSpec(
            works[0].worktree,
            client.env,
            trusted=all(each.spec.process.trust == "granted" for each in latest),
            spared=self._core.load_settings(client.env).settings.keep_processes,
            deadlines=Deadlines.after(0, self._core.timings),
            progress=str(progress),
        )

    def _job_for(
        self, works: Sequence[FinishedWork], options: MergeOptions, spec: ScratchSpec, branch: str
    ) -> jobs.MergeWorktrees:
        own_labels = (labels.of_worktree(work.worktree.path) for work in works)
        launches = [each for label in own_labels for each in self._core.store.labelled(label)]
        sources = (each.workplace.copy_of for each in launches if each.workplace)
        copied = map(self._owner.find, filter(None, sources))
        writers = [e for e in launches if not e.spec.process.restrictions.is_read_only]
        check = checks.shell(options.check, (e.spec.process.restrictions for e in writers))
        merged_before = tuple(each.path for each in copied if each and each.merged_at)
        return jobs.MergeWorktrees(tuple(works), spec, options, branch, check, merged_before)

    async def _run(self, job: jobs.Job[_T], spec: ScratchSpec, client: ClientInfo) -> _T:
        runners = self._core.runners
        try:
            return await runners.run(client.id, job)
        except Refusal:  # It may have been killed halfway.
            tree = ProcessTree(scratch.name_for(spec.sibling.checkout))
            with suppress(Refusal):
                await runners.run_or_do_here(
                    client.id, jobs.Sweep(tree, spec.spared, spec.deadlines)
                )
                await runners.run(client.id, jobs.RecoverMerge(spec.sibling, client.env))
            raise

    async def _open_pull_request(
        self,
        works: Sequence[FinishedWork],
        options: MergeOptions,
        spec: ScratchSpec,
        client: ClientInfo,
    ) -> str:
        batch = self._held.latest(works[0].worktree).spec.step.batch_name
        title = (batch or options.branch) if works[1:] else works[0].title
        address = await self._run(jobs.OpenPullRequest(spec, options, title), spec, client)
        for each in works:
            self._owner.note_pull_request(each.worktree.path, address)
        return address

    async def _note_carried(self, paths: Sequence[str], branch: str, client: ClientInfo) -> None:
        """The work of these has landed with a copy of it."""
        for worktree in filter(None, map(self._owner.find, paths)):
            self._owner.note_merge(worktree.path, branch, is_whole=False)
            with suppress(Refusal):
                async with self._held.holding([worktree], "a merge") as (work,):
                    await self._held.look_last(work, client, removes=False)

    async def _tidy_up(
        self, work: FinishedWork, outcome: MergeOutcome, options: MergeOptions, client: ClientInfo
    ) -> str:
        """Names what stays in a merged worktree, and if asked removes one in which nothing does."""
        look = outcome.looks[work.name]
        words = self._held.needed_still(work) if options.remove else []
        removes = options.remove and look.may_go and not words and not outcome.has_markers
        try:
            if removes or options.check:  # Time has passed.
                look = await self._held.look_last(work, client, removes=removes)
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

    def _rivals_of(self, landed: Sequence[FinishedWork]) -> tuple[str, ...]:
        def contest(worktree: Worktree) -> str:
            """A worktree from 0.2.0 does not name its judge."""
            return worktree.judge or self._held.latest(worktree).spec.step.batch

        won = {contest(each.worktree) for each in landed if each.worktree.has_rivals} - {""}
        left = (e for e in self._owner.existing() if e.has_rivals and e.merged_at is None)
        return tuple(self._held.latest(each).id for each in left if contest(each) in won)

    @contextmanager
    def _watched(self, ticket: str, worktree: Worktree) -> Iterator[Path]:
        """It lies in the store, where the client's runner can write."""
        self._progress[ticket] = folder = Path(worktree.store, f"progress-{os.urandom(4).hex()}")
        try:
            yield folder
        finally:
            self._progress.pop(ticket, None)
            shutil.rmtree(folder, ignore_errors=True)


def _where_to(options: MergeOptions, outcome: MergeOutcome, pull_request: str) -> str:
    """For the parent's note."""
    if options.branch:
        opened = f" (pull request {pull_request})" if pull_request else ""
        return f"onto the branch {options.branch}{opened}, and not into the checkout"
    some = f", only {listing(options.files, 5)}" if options.files else ""
    if outcome.has_markers:
        return f"into the checkout, with conflict markers{some}"
    return f"into the checkout, {'committed' if options.commit else 'uncommitted'}{some}"
