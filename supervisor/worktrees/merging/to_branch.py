"""A merge onto a branch of its own. The user's files, index and HEAD stay as they are."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import MergeOptions, MergeOutcome, MergeReport, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import (
    baseline,
    combining,
    earlier_merges,
    removal,
    repository,
)
from pi_subagents.supervisor.worktrees.baseline import Branched, Merged
from pi_subagents.supervisor.worktrees.earlier_merges import Earlier
from pi_subagents.supervisor.worktrees.files import snapshots
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making.copy import Copy
from pi_subagents.supervisor.worktrees.merging import branches, committing, remarks
from pi_subagents.supervisor.worktrees.merging.scratch import Scratch, reset
from pi_subagents.supervisor.worktrees.merging.series import Series
from pi_subagents.supervisor.worktrees.work import Work


class ToBranch:
    def __init__(self, trees: Trees, history: Trees, options: MergeOptions) -> None:
        self.works: dict[str, Work] = {}
        self._trees, self._history, self._options = trees, history, options
        checkout = trees.checkout
        branches.require_usable(checkout, options.branch)
        branches.require_not_checked_out(checkout, options.branch)
        snapshots.of_checkout(trees)  # Only the checkout has the bytes of the user's binaries.
        self._tip = checkout.commit_of(branches.ref(options.branch))
        self._series = Series(history, self._tip or repository.head_of(checkout), options)

    def add(self, name: str, work: Work, title: str) -> None:
        self._series.add(name, work, title, self._earlier(work))
        self.works[name] = work

    def require_landable(self) -> None:
        if not self._tip and not self._series.commits:
            raise Refusal("git finds nothing in this work that HEAD lacks, so no branch was made.")

    def arrange(self, scratch: Worktree, copy: Copy) -> None:
        """As a new clone of the branch would be, without the user's untracked files."""
        for path in set(copy.users.listing.outside_submodules()) - copy.tracked:
            Path(scratch.path, path).unlink(missing_ok=True)
        series = self._series
        reset(Git(scratch.path, self._history.env), series.exported(series.tree, series.start))

    def land(self, scratch: Scratch) -> MergeOutcome:
        series, branch, checkout = self._series, self._options.branch, self._trees.checkout
        taken = {name: self._taken_now(each) for name, each in self.works.items()}
        looks = {
            name: removal.last_look(name, self._as_branched(each, taken[name], series.start))
            for name, each in self.works.items()
        }
        tip = series.start
        if series.commits:
            tip, _ = committing.make(series, self.works.values(), self._options, scratch)
        for name, each in self.works.items():
            baseline.write(each.worktree.path, self._as_branched(each, taken[name], tip).began)
        count = int(checkout("rev-list", "--count", f"{series.start}..{tip}"))
        files = remarks.files(list(self._history.changed(series.start, tip)))
        if not self._tip:
            words = f"Made the branch {branch} with {counted(count, 'commit')}, of {files}."
        elif count:
            words = f"Added {counted(count, 'commit')} to the branch {branch}, of {files}."
        else:
            words = f"The branch {branch} already has this work."
        more = remarks.on(self.works, kept=series.kept, reworked=series.reworked)
        report = MergeReport(" ".join([words, *more]), landed=True)
        return MergeOutcome(report, looks, self._note_sources(tip))

    def _earlier(self, work: Work) -> Earlier:
        branch = self._options.branch if self._tip else ""
        return earlier_merges.at(work, self._series.start, branch=branch)

    def _note_sources(self, tip: str) -> tuple[str, ...]:
        """Returns the other worktrees, whose work has gone along with a copy of it."""
        own, carried = {each.worktree.path for each in self.works.values()}, []
        for source in (each.began.source for each in self.works.values()):
            if source is None or source.path in own or self._options.files:
                continue
            if (theirs := baseline.read(source.path)) and not theirs.branched:
                branched = Branched(self._options.branch, tip, source.work)
                baseline.write(source.path, replace(theirs, branched=branched))
                carried.append(source.path)
        return tuple(carried)

    def _taken_now(self, work: Work) -> Merged:
        if not self._options.files:
            return Merged(work.tree, work.git("rev-parse", "HEAD"), work.modes)
        earlier, is_known = self._earlier(work)
        before = earlier if is_known and self._tip else Merged(work.base)
        chosen = combining.chosen(self._history, work, self._options.files)
        return replace(before, tree=self._trees.taking(before.tree, work.tree, chosen))

    def _as_branched(self, work: Work, taken: Merged, tip: str) -> Work:
        began = replace(work.began, branched=Branched(self._options.branch, tip, taken))
        return dataclasses.replace(work, began=began)
