"""A merge into the user's files, and if they ask, into commits on their branch."""

import dataclasses
import os
from collections.abc import Collection
from copy import deepcopy
from functools import cached_property

from msgspec.structs import replace

from pi_subagents.supervisor.data import MergeOptions, MergeOutcome, MergeReport, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import (
    baseline,
    combining,
    earlier_merges,
    removal,
)
from pi_subagents.supervisor.worktrees.baseline import Baseline
from pi_subagents.supervisor.worktrees.combining import Combined
from pi_subagents.supervisor.worktrees.files import filters, snapshots
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees
from pi_subagents.supervisor.worktrees.making import links
from pi_subagents.supervisor.worktrees.making.copy import Copy
from pi_subagents.supervisor.worktrees.merging import committing, remarks
from pi_subagents.supervisor.worktrees.merging.scratch import Scratch
from pi_subagents.supervisor.worktrees.merging.series import Series
from pi_subagents.supervisor.worktrees.work import Work

_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def require_at_rest(checkout: Git, branch: str) -> None:
    """An `--abort` would take the merged work with it."""
    folder = checkout("rev-parse", "--absolute-git-dir")
    for name, what in _UNDER_WAY.items():
        if os.path.exists(os.path.join(folder, name)):
            raise Refusal(f"git is in the middle of {what} here. Finish or abort it.")
    if checkout.branch() != branch:
        raise Refusal("HEAD moved to another branch meanwhile.")


class ToCheckout:
    def __init__(
        self,
        trees: Trees,
        history: Trees,
        offered: Collection[Work],
        options: MergeOptions,
        branch: str,
    ) -> None:
        self.works: dict[str, Work] = {}
        self._trees, self._options, self._branch = trees, options, branch
        self._landing = Landing(trees.checkout)
        with folder_lock(trees.folder):
            self._landing.recover()
            self._users = combining.users_files(trees, offered)
        self._combined = Combined(self._users.tree, keeps_mine=options.keep_mine)
        self._head = trees.checkout.commit_of("HEAD") or "HEAD"
        self._series = Series(history, self._head, options) if options.commit else None

    def add(self, name: str, work: Work, title: str) -> None:
        """If its work does not fit, this refuses and nothing has changed."""
        trees, options, combined = self._trees, self._options, deepcopy(self._combined)
        began = earlier_merges.in_files(trees, work, self._users.tree, self._head)
        work = dataclasses.replace(work, began=began)
        combined.add(trees, name, work, options.files)
        if name in combined.conflicts and not (options.markers or options.keep_mine):
            side = "your checkout or the others" if self.works else "your checkout"
            raise combining.conflict(trees, name, combined.tree, combined.conflicts[name], side)
        if options.skip_conflicts:
            self._require_room(trees.changed(self._users.tree, combined.tree), name)
        if self._series:
            self._series.add(name, work, title, earlier_merges.at(work, self._head))
        self._combined, self.works[name] = combined, work

    def require_landable(self) -> None:
        self._require_room(self._trees.changed(self._users.tree, self._combined.tree), "it")
        if series := self._series:
            checkout, paths = (
                self._trees.checkout,
                series.history.changed(series.start, series.tree),
            )
            if checkout.commit_of("HEAD") != series.start:
                raise Refusal("HEAD moved meanwhile.")
            staged = checkout.fields("diff-index", "--cached", "--name-only", "HEAD")
            if both := [path for path in staged if path in paths]:
                raise Refusal(f"you have staged changes to {listing(both)}.")

    def arrange(self, scratch: Worktree, copy: Copy) -> None:
        changed = self._trees.changed(copy.users.tree, self._combined.tree)
        modes = self._combined.modes_for(scratch.path, changed)
        Landing(Git(scratch.path, self._trees.env)).land_for_good(self._trees, changed, modes)
        links.repoint(scratch, changed)

    def land(self, scratch: Scratch) -> MergeOutcome:
        trees, heads = self._trees, self._commit(scratch)
        changed = trees.changed(self._users.tree, self._combined.tree)
        modes = self._combined.modes_for(trees.folder, changed)
        lands = bool(changed or modes or heads)
        marks = self._baselines_after(lands=lands)
        outcome = self._outcome(marks, [*changed, *modes], heads)  # Nothing may fail afterwards.
        with folder_lock(trees.folder):
            scratch.watcher.begin("Changing your files.")
            require_at_rest(trees.checkout, self._branch)
            if edited := snapshots.changed_since(trees, self._users, changed):
                raise Refusal(f"{listing(edited)} changed meanwhile.")
            self.require_landable()
            if lands:
                self._landing.land(trees, changed, modes, heads, tuple(marks))
            for path, began in marks.items():
                baseline.write(path, began)
        return outcome

    def _commit(self, scratch: Scratch) -> tuple[str, str] | None:
        """Returns HEAD as it is, and as it is to be. A hook's edits go into the files too."""
        trees, series, combined = self._trees, self._series, self._combined
        if series is None or not series.commits:
            return None
        head, planned = committing.make(series, self.works.values(), self._options, scratch)
        if series.history.changed(planned, head):
            before = filters.following(trees, combined.tree, head, planned)
            after = filters.following(trees, combined.tree, planned, head, keeps_bytes=True)
            combined.tree = trees.merge_preferring(before, combined.tree, after)
        return series.start, head

    def _require_room(self, changed: dict[str, Change], who: str) -> None:
        if taken := self._landing.in_the_way(changed):
            raise Refusal(f"{who} conflicts in {listing(taken)} with files that you ignore.")
        for path in self._empty_submodules:
            if any(combining.is_at(each, path) for each in changed):
                raise Refusal(f"{who} changes the submodule {path}. Initialise that.")

    def _outcome(
        self, marks: dict[str, Baseline], paths: list[str], heads: tuple[str, str] | None
    ) -> MergeOutcome:
        carried, looks = dict(marks), {}
        for name, each in self.works.items():
            merged = dataclasses.replace(each, began=carried.pop(each.worktree.path))
            looks[name] = removal.last_look(name, merged)
        conflicts = [path for each in self._combined.conflicts.values() for path in each]
        marked, kept = ([], conflicts) if self._options.keep_mine else (conflicts, [])
        words = [self._summary(paths, heads)]
        if marked:
            words.append(f"Resolve the conflicts in {listing(marked)}.")
        reworked = self._combined.reworked
        if self._series:
            kept, reworked = kept + self._series.kept, reworked + self._series.reworked
        words += remarks.on(self.works, kept=kept, reworked=reworked)
        report = MergeReport(" ".join(words), landed=True)
        return MergeOutcome(report, looks, tuple(carried), has_markers=bool(marked))

    def _summary(self, paths: list[str], heads: tuple[str, str] | None) -> str:
        top, files = self._trees.folder, [path for path in dict.fromkeys(paths) if path[-1] != "/"]
        count = int(self._trees.checkout("rev-list", "--count", "..".join(heads))) if heads else 0
        if paths:
            how = f"with {counted(count, 'commit')}" if self._series else "uncommitted"
            amount = counted(len(files), "file") if files else counted(len(paths), "folder")
            return f"Merged {amount} into {top}, {how}: {listing(files or paths, 20)}."
        if count:
            return f"Made {counted(count, 'commit')} in {top}."
        return f"There was nothing to merge: {top} already has this work."

    def _baselines_after(self, *, lands: bool) -> dict[str, Baseline]:
        after: dict[str, Baseline] = {}
        for name, each in self.works.items():
            source = None if self._options.files else each.began.source
            if source and (theirs := baseline.read(source.path)) and not theirs.merged.tree:
                after.setdefault(source.path, replace(theirs, merged=source.work))
            is_replayed = self._series and not self._options.files
            commit = each.git("rev-parse", "HEAD") if is_replayed else each.began.merged.commit
            merged = replace(self._combined.taken[name], commit=commit)
            before = each.began.merged if lands else each.began.merged_before
            after[each.worktree.path] = replace(each.began, merged=merged, merged_before=before)
        return after

    @cached_property
    def _empty_submodules(self) -> list[str]:
        found, named = self._users.listing, []
        for prefix in ("", *(f"{path}/" for path in found.submodules)):
            if f"{prefix}.gitmodules" in found.files:
                git = Git(os.path.join(self._trees.folder, prefix), self._trees.env)
                named += [prefix + path for path in git.submodules()]
        return [path for path in named if path not in found.submodules]
