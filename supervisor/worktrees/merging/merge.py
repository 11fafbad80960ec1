"""Brings children's work into the user's checkout, and takes the last merge back.

All is worked out between trees. Files are touched only once that has come out clean, and has passed
its check.
"""

import dataclasses
import os
import tempfile
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pi_subagents.supervisor.data import MergeOptions, MergeOutcome, MergeReport, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import baseline, combining, removal, work
from pi_subagents.supervisor.worktrees.baseline import Baseline
from pi_subagents.supervisor.worktrees.files import snapshots
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.merging import commits
from pi_subagents.supervisor.worktrees.merging.commits import Replayed
from pi_subagents.supervisor.worktrees.merging.scratch import Scratch

_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def merge(
    children: Mapping[str, Worktree],
    env: Mapping[str, str],
    options: MergeOptions,
    branch: str,
    scratch: Scratch,
    merged_before: Collection[str] = (),
) -> MergeOutcome:
    """`children` are by name, and `branch` is where the user expects the work to go."""
    first = next(iter(children.values()))
    trees = work.trees_of(first, env)
    works = combining.in_order(trees, children, options.files, merged_before)
    with trees.with_history() as history:
        plan = _Plan(trees, works, options, branch)
        if stopped := plan.conflict():
            return MergeOutcome(stopped)
        plan.require_landable()
        made = commits.replay_all(history, works) if options.commit else None
        if options.check:
            ran = scratch.check(trees, plan.combined, list(works.values()))
            if ran.exit_code != 0:
                message = f"Nothing was merged: the check failed with status {ran.exit_code}."
                return MergeOutcome(MergeReport(message, landed=False, details=ran.output))
        outcome = plan.outcome(made)  # First, so that nothing can fail once the work has landed.
        with folder_lock(first.checkout):
            if scratch.is_called_off():
                raise Refusal("The merge was called off.")
            plan.land(history, made)
    return outcome


class _Plan:
    def __init__(
        self, trees: Trees, works: Mapping[str, work.Work], options: MergeOptions, branch: str
    ) -> None:
        self._trees, self._works, self._options, self._branch = trees, works, options, branch
        self._landing = Landing(trees.checkout)
        self._require_at_rest()
        with folder_lock(trees.folder):
            self._landing.recover()
            self._users = combining.users_files(trees, works.values())
        self.combined = combining.Combined(self._users.tree)
        for name, each in works.items():
            combining.require_resolved(trees, name, each)
            self.combined.add(trees, name, each, options.files)
        self._changed = trees.changed(self._users.tree, self.combined.tree)
        self._modes = self.combined.modes_for(trees.folder, self._changed)

    def conflict(self) -> MergeReport | None:
        if not self.combined.conflicts or self._options.markers:
            return None
        name, paths = next(iter(self.combined.conflicts.items()))
        others = "" if name == next(iter(self._works)) else " or the others"
        return MergeReport(
            f"Nothing was merged: {name} conflicts in {listing(paths)} with your checkout{others}.",
            landed=False,
            conflicting=name,
            details=combining.hunks(self._trees, self.combined.tree, paths),
        )

    def require_landable(self) -> None:
        for place in self._options.files:
            if not any(combining.chosen(self._trees, e, [place]) for e in self._works.values()):
                raise Refusal(f"Nothing was merged: {place} is not among the changed files.")
        if taken := self._landing.in_the_way(self._changed):
            raise Refusal(
                f"Nothing was merged: it conflicts in {listing(taken)} with files that you ignore."
            )
        for path in self._empty_submodules():
            if any(combining.is_at(each, path) for each in self._changed):
                raise Refusal(
                    f"Nothing was merged: it changes the submodule {path}. Initialise that."
                )

    def outcome(self, made: Replayed | None) -> MergeOutcome:
        after, looks = self._baselines_after(made), {}
        for name, each in self._works.items():
            merged = dataclasses.replace(each, began=after.pop(each.worktree.path))
            looks[name] = removal.last_look(name, merged)
        report = MergeReport(" ".join(self._describe(made)), landed=True)
        return MergeOutcome(report, looks, tuple(after), has_markers=bool(self.combined.conflicts))

    def land(self, history: Trees, made: Replayed | None) -> None:
        trees = self._trees
        self._require_at_rest()
        if edited := snapshots.changed_since(trees, self._users, self._changed):
            raise Refusal(f"Nothing was merged: {listing(edited)} changed meanwhile.")
        self.require_landable()
        heads = commits.export(history, made) if made and made.count else None
        marks = self._baselines_after(made)
        if self._changed or self._modes or heads:
            self._landing.land(trees, self._changed, self._modes, heads, tuple(marks))
        for path, began in marks.items():
            baseline.write(path, began)

    def _describe(self, made: Replayed | None) -> list[str]:
        top, count = self._trees.folder, made.count if made else 0
        files = list(dict.fromkeys((*self._changed, *(e for e in self._modes if e[-1] != "/"))))
        if files or self._modes:
            how = f"with {counted(count, 'commit')}" if made else "uncommitted"
            amount = counted(len(files), "file") if files else counted(len(self._modes), "folder")
            words = [f"Merged {amount} into {top}, {how}: {listing(files or self._modes, 20)}."]
        elif count:
            words = [f"Made {counted(count, 'commit')} in {top}."]
        else:
            words = [f"There was nothing to merge: {top} already has this work."]
        if marked := [path for paths in self.combined.conflicts.values() for path in paths]:
            words.append(f"Resolve the conflicts in {listing(marked)}.")
        if reworked := self.combined.reworked:
            words.append(
                f"You changed {listing(reworked)} after the last merge: only newer work went there."
            )
        own = {each.worktree.path for each in self._works.values()}
        for name, each in self._works.items():
            for other, path in each.began.others.items():
                if path not in own and (theirs := baseline.read(path)) and not theirs.merged.tree:
                    words.append(f"{name} built on the work of {other}, which is not merged.")
        return words

    def _baselines_after(self, made: Replayed | None) -> dict[str, Baseline]:
        after: dict[str, Baseline] = {}
        for name, each in self._works.items():
            source = None if self._options.files else each.began.source
            if source and (theirs := baseline.read(source.path)) and not theirs.merged.tree:
                after.setdefault(source.path, replace(theirs, merged=source.work))
            commit = made.last[name] if made else each.began.merged.commit
            merged = replace(self.combined.taken[name], commit=commit)
            lands = self._changed or self._modes or (made and made.count)
            before = each.began.merged if lands else each.began.merged_before
            after[each.worktree.path] = replace(each.began, merged=merged, merged_before=before)
        return after

    def _require_at_rest(self) -> None:
        """An `--abort` would take the merged work with it."""
        for name, what in _UNDER_WAY.items():
            if (self._landing.folder.parent / name).exists():
                raise Refusal(
                    f"Nothing was merged: git is in the middle of {what} here. Finish or abort it."
                )
        if self._trees.checkout.branch() != self._branch:
            raise Refusal("Nothing was merged: HEAD moved to another branch meanwhile.")

    def _empty_submodules(self) -> list[str]:
        found, named = self._users.listing, []
        for prefix in ("", *(f"{path}/" for path in found.submodules)):
            if f"{prefix}.gitmodules" in found.files:
                git = Git(os.path.join(self._trees.folder, prefix), self._trees.env)
                named += [prefix + path for path in git.submodules()]
        return [path for path in named if path not in found.submodules]


def undo(checkout: str, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """What was done, and the worktrees that had been merged."""
    landing = Landing(Git(checkout, env))
    with folder_lock(checkout):
        landing.recover()
        journal, kept = landing.undo()
    can_merge_again = True
    for path in journal.worktrees:
        began = baseline.read(path)
        if began and began.merged.tree:
            baseline.write(path, replace(began, merged=began.merged_before))
        else:  # It is gone, or has caught up and now takes these files for the user's.
            can_merge_again = False
    files = list(dict.fromkeys((*journal.written, *journal.replaced)))
    words = f"Took back the merge of {counted(len(files), 'file')}: {listing(files, 20)}."
    if not can_merge_again:
        kept = kept.rename(tempfile.mkdtemp(prefix="kept-", dir=kept.parents[1]))
        words += f" No merge would bring them again, so they are kept in {kept}."
    return words, list(journal.worktrees)


def recover(checkout: str, env: Mapping[str, str]) -> None:
    with folder_lock(checkout):
        Landing(Git(checkout, env)).recover()
