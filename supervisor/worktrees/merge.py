"""Brings children's work into the user's checkout, and takes the last merge back.

All is worked out between trees. Files are touched only once that has come out clean, and has passed
its check.
"""

import os
import tempfile
from collections.abc import Mapping

from msgspec.structs import replace

from pi_subagents.supervisor.data import MergeOptions, MergeReport, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import (
    baseline,
    combining,
    commits,
    snapshots,
    trees,
)
from pi_subagents.supervisor.worktrees.baseline import Merged
from pi_subagents.supervisor.worktrees.commits import Replayed
from pi_subagents.supervisor.worktrees.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.landing import Landing
from pi_subagents.supervisor.worktrees.scratch import Scratch
from pi_subagents.supervisor.worktrees.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work
from pi_subagents.supervisor.worktrees.worktree import checked, remove, undone_note


def merge(
    children: Mapping[str, Worktree],
    env: Mapping[str, str],
    options: MergeOptions,
    scratch: Scratch,
) -> MergeReport:
    """`children` are by name."""
    first = next(iter(children.values()))
    checked(first, env)
    with trees.temporary(first.checkout, env) as store:
        with folder_lock(first.checkout):
            plan = _Plan(store, children, options)
        if stopped := plan.conflict():
            return stopped
        plan.require_landable()
        made = commits.replay_all(store, plan.works) if options.commit else None
        if options.check:
            ran = scratch.check(store, plan.combined.tree, list(plan.works.values()))
            if ran.exit_code != 0:
                message = f"Nothing was merged: the check failed with status {ran.exit_code}."
                return MergeReport(message, landed=False, details=ran.output)
        with folder_lock(first.checkout):
            if scratch.is_called_off():
                raise Refusal("The merge was called off.")
            plan.land(made)
        words = plan.describe(made)
        for name, each in plan.works.items():
            words += _tidy_up(name, each, plan)
        return MergeReport(" ".join(words), landed=True)


class _Plan:
    def __init__(
        self, store: Trees, children: Mapping[str, Worktree], options: MergeOptions
    ) -> None:
        self.store, self.options = store, options
        self._landing = Landing(Git(store.folder, store.env))
        self._landing.recover()
        self.works = combining.in_order(store, children, options.files)
        self._users = snapshots.take(store, store.folder, enters_repositories=False)
        self.combined = combining.Combined(self._users.tree)
        for name, each in self.works.items():
            combining.require_resolved(store, name, each)
            self.combined.add(store, name, each, options.files)
        self._changed = store.changed(self._users.tree, self.combined.tree)

    def conflict(self) -> MergeReport | None:
        if not self.combined.conflicts or self.options.markers:
            return None
        name, paths = next(iter(self.combined.conflicts.items()))
        others = "" if name == next(iter(self.works)) else " or the others"
        return MergeReport(
            f"Nothing was merged: {name} conflicts in {listing(paths)} with your checkout{others}.",
            landed=False,
            conflicting=name,
            details=combining.hunks(self.store, self.combined.tree, paths),
        )

    def require_landable(self) -> None:
        for place in self.options.files:
            if not any(combining.chosen(self.store, each, [place]) for each in self.works.values()):
                raise Refusal(f"Nothing was merged: {place} is not among the changed files.")
        if taken := self._landing.in_the_way(self._changed):
            raise Refusal(
                f"Nothing was merged: it conflicts in {listing(taken)}, which you ignore."
            )
        for path in self._users.empty_submodules:
            if any(combining.is_at(each, path) for each in self._changed):
                raise Refusal(
                    f"Nothing was merged: it changes the submodule {path}. Initialise that."
                )

    def land(self, made: Replayed | None) -> None:
        store, heads = self.store, None
        now = snapshots.take(store, store.folder, enters_repositories=False).tree
        if edited := store.changed(self._users.tree, now).keys() & self._changed.keys():
            raise Refusal(f"Nothing was merged: {listing(edited)} changed meanwhile.")
        self.require_landable()
        if made and made.count:
            heads = commits.export(store, made)
        for name, each in self.works.items():
            known = store.commit(each.began.ready)
            taken = store.commit(self.combined.taken[name], known)
            store.export([taken], [known], baseline.objects_of(each.worktree.path))
        if self._changed or heads:
            before = {each.worktree.path: each.began.merged for each in self.works.values()}
            self._landing.land(store, self.combined.tree, self._changed, heads, before)
        for name, each in self.works.items():
            commit = made.last[name] if made else each.began.merged.commit
            merged = Merged(self.combined.taken[name], commit)
            baseline.write(each.worktree.path, replace(each.began, merged=merged))

    def describe(self, made: Replayed | None) -> list[str]:
        top, count = self.store.folder, made.count if made else 0
        if self._changed:
            how = f"with {counted(count, 'commit')}" if made else "uncommitted"
            files = counted(len(self._changed), "file")
            words = [f"Merged {files} into {top}, {how}: {listing(self._changed, 20)}."]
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
        return words


def _tidy_up(name: str, own: Work, plan: _Plan) -> list[str]:
    """Names what stays in its worktree, and removes that if it was asked and nothing does."""
    env, words = plan.store.env, []
    if own.undone:
        words.append(undone_note(name, own.undone))
    if ignored := own.new_ignored(env):
        words.append(f"Ignored files stay in the worktree: {listing(ignored, 5)}.")
    if inner := own.inner_histories(env):
        words.append(f"The history of {listing(inner)} stays in the worktree.")
    if own.has_left_its_branch(env):
        words.append(f"{own.worktree.branch} has commits that {name} had left.")
    if plan.options.remove and (words or plan.combined.conflicts):
        words.append(f"So the worktree of {name} is kept.")
    elif plan.options.remove:
        remove(own.worktree, env)
        words.append(f"Removed the worktree of {name}.")
    for other, path in own.began.others.items():
        if (theirs := baseline.read(path)) and not theirs.merged.tree:
            words.append(f"{name} built on the work of {other}, which is not merged.")
    return words


def undo(checkout: str, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """What was done, and the worktrees that had been merged."""
    landing = Landing(Git(checkout, env))
    with folder_lock(checkout):
        landing.recover()
        journal, kept = landing.undo()
    for path, merged in journal.merged_before.items():
        if began := baseline.read(path):
            baseline.write(path, replace(began, merged=merged))
    files = list(dict.fromkeys((*journal.written, *journal.replaced)))
    words = f"Took back the merge of {counted(len(files), 'file')}: {listing(files, 20)}."
    if not all(map(os.path.exists, journal.merged_before)):
        kept = kept.rename(tempfile.mkdtemp(prefix="kept-", dir=kept.parents[1]))
        words += f" Its worktree is gone, so the merged files are kept in {kept}."
    return words, list(journal.merged_before)


def recover(checkout: str, env: Mapping[str, str]) -> None:
    with folder_lock(checkout):
        Landing(Git(checkout, env)).recover()
