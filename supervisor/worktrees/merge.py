"""Brings children's work into the user's checkout, and takes the last merge back.

All is worked out between trees. Files are touched only once that has come out clean, and has passed
its check.
"""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from pi_subagents.supervisor.data import MergeOptions, MergeReport, Ran, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import (
    baseline,
    combining,
    commands,
    commits,
    dependencies,
    making,
    snapshots,
    trees,
    work,
)
from pi_subagents.supervisor.worktrees.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.landing import Landing
from pi_subagents.supervisor.worktrees.trees import Trees
from pi_subagents.supervisor.worktrees.worktree import checked, folder_of, remove


@dataclass
class _Commits:
    heads: tuple[str, str]
    last: dict[str, str] = field(default_factory=dict)
    count: int = 0


def merge(
    children: Mapping[str, Worktree],
    env: Mapping[str, str],
    options: MergeOptions,
    *,
    trusted: bool,
    scratch: Worktree | None,
) -> MergeReport:
    """`children` are by name. `scratch` is where a check runs."""
    first = next(iter(children.values()))
    checked(first, env)
    top = first.checkout
    with trees.temporary(top, env) as store:
        with folder_lock(top):
            plan = _Plan(store, children, options)
        if stopped := plan.conflict():
            return stopped
        plan.require_landable()
        if scratch and (ran := _check(plan, scratch, trusted=trusted)).exit_code != 0:
            message = f"Nothing was merged: the check failed with status {ran.exit_code}."
            return MergeReport(message, landed=False, details=ran.output)
        with folder_lock(top):
            plan.land(may_be_stale=scratch is not None)
        return MergeReport(plan.finish(), landed=True)


class _Plan:
    def __init__(
        self, store: Trees, children: Mapping[str, Worktree], options: MergeOptions
    ) -> None:
        self.store, self.options = store, options
        self._checkout = Git(store.folder, store.env)
        self._landing = Landing(self._checkout)
        self._landing.recover()
        self._works = {name: work.of(each, store) for name, each in children.items()}
        self._users = snapshots.take(store, store.folder, enters_repositories=False)
        self.combined = combining.Combined(self._users.tree)
        for name, each in self._works.items():
            combining.require_resolved(store, name, each)
            self.combined.add(store, name, each, options.files)
        self._changed = store.changed(self._users.tree, self.combined.tree)
        self._commits: _Commits | None = None

    def conflict(self) -> MergeReport | None:
        if not self.combined.conflicts or self.options.markers:
            return None
        name, paths = next(iter(self.combined.conflicts.items()))
        others = (
            "your checkout" if name == next(iter(self._works)) else "your checkout or the others"
        )
        return MergeReport(
            f"Nothing was merged: {name} conflicts in {listing(paths)} with {others}.",
            landed=False,
            conflicting=name,
            details=combining.hunks(self.store, self.combined.tree, paths),
        )

    def require_landable(self) -> None:
        store, works = self.store, self._works
        for place in self.options.files:
            if not any(combining.chosen(store, each, [place]) for each in works.values()):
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
        if self.options.commit:
            head = start = self._checkout("rev-parse", "HEAD")
            self._commits = made = _Commits((start, start))
            for name, each in works.items():
                head, made.last[name], count = commits.replay(store, name, each, head)
                made.heads, made.count = (start, head), made.count + count
            commits.require_room(self._checkout, store.changed(start, head))

    def land(self, *, may_be_stale: bool) -> None:
        store, heads = (
            self.store,
            self._commits.heads if self._commits and self._commits.count else None,
        )
        if may_be_stale:
            now = snapshots.take(store, store.folder, enters_repositories=False).tree
            edited = store.changed(self._users.tree, now).keys() & self._changed.keys()
            if edited or (edited := set(self._landing.in_the_way(self._changed))):
                raise Refusal(f"Nothing was merged: {listing(edited)} changed during the check.")
        if heads:
            if self._checkout("rev-parse", "HEAD") != heads[0]:
                raise Refusal("Nothing was merged: HEAD moved during the check.")
            store.export([heads[1]], [heads[0]], self._checkout.path_of("objects"))
        works = self._works.values()
        for each, tree in zip(works, self.combined.taken, strict=True):
            objects = baseline.objects_of(each.worktree.path)
            known = store.commit(each.began.ready)
            store.export([store.commit(tree, known)], [known], objects)
        if self._changed or heads:
            before = {
                each.worktree.path: (each.began.merged, each.began.committed) for each in works
            }
            self._landing.land(store, self.combined.tree, self._changed, heads, before)
        for (name, each), tree in zip(self._works.items(), self.combined.taken, strict=True):
            last = self._commits.last[name] if self._commits else each.began.committed
            baseline.write(each.worktree.path, replace(each.began, merged=tree, committed=last))

    def finish(self) -> str:
        """Removes the worktrees if that was asked. Returns all that the user should know."""
        top, env, words = self.store.folder, self.store.env, list[str]()
        if self._changed:
            how = (
                f"with {counted(self._commits.count, 'commit')}" if self._commits else "uncommitted"
            )
            files = counted(len(self._changed), "file")
            words.append(f"Merged {files} into {top}, {how}: {listing(self._changed, 20)}.")
        elif self._commits and self._commits.count:
            words.append(f"Made {counted(self._commits.count, 'commit')} in {top}.")
        else:
            words.append(f"There was nothing to merge: {top} already has this work.")
        if marked := [path for paths in self.combined.conflicts.values() for path in paths]:
            words.append(f"Resolve the conflicts in {listing(marked)}.")
        if reworked := self.combined.reworked:
            words.append(
                f"You changed {listing(reworked)} after the last merge: only newer work went there."
            )
        for name, each in self._works.items():
            left = []
            if each.dropped:
                words.append(
                    f"{name} dropped your own work in {listing(each.dropped)}; you keep it."
                )
            if ignored := each.new_ignored(env):
                left.append(f"Ignored files stay in the worktree: {listing(ignored, 5)}.")
            if inner := each.now.repositories:
                left.append(f"The history of {listing(inner)} stays in the worktree.")
            words += left
            if self.options.remove and (left or marked):
                words.append(f"So the worktree of {name} is kept.")
            elif self.options.remove:
                remove(each.worktree, env)
                words.append(f"Removed the worktree of {name}.")
        return " ".join(words)


def _check(plan: _Plan, scratch: Worktree, *, trusted: bool) -> Ran:
    env = plan.store.env

    def combined(own: Trees) -> str:
        own.borrow_from(plan.store)
        return plan.combined.tree

    os.makedirs(os.path.dirname(scratch.path), mode=0o700, exist_ok=True)
    with open(f"{scratch.path}.lock", "w"), folder_lock(f"{scratch.path}.lock"):
        remove(scratch, env)  # An earlier check may have been killed.
        try:
            making.prepare(scratch, env, trusted=trusted, log=lambda _: None, overlay=combined)
            argv, own = ["sh", "-c", plan.options.check], dependencies.environment(scratch, env)
            return commands.run(argv, folder_of(scratch), own, commands.CHECK_SECONDS)
        finally:
            remove(scratch, env)


def scratch_id(checkout: str) -> str:
    return f"check-{hashlib.sha256(os.fsencode(checkout)).hexdigest()[:8]}"


def undo(checkout: str, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """What was done, and the worktrees that had been merged."""
    landing = Landing(Git(checkout, env))
    with folder_lock(checkout):
        landing.recover()
        journal, kept = landing.undo()
    for path, (merged, committed) in journal.merged_before.items():
        if began := baseline.read(path):
            baseline.write(path, replace(began, merged=merged, committed=committed))
    files = list(dict.fromkeys((*journal.written, *journal.replaced)))
    words = f"Took back the merge of {counted(len(files), 'file')}: {listing(files, 20)}."
    if not all(map(os.path.exists, journal.merged_before)):
        kept = kept.rename(tempfile.mkdtemp(prefix="kept-", dir=kept.parents[1]))
        words += f" Its worktree is gone, so the merged files are kept in {kept}."
    return words, list(journal.merged_before)


def recover(checkout: str, env: Mapping[str, str]) -> None:
    with folder_lock(checkout):
        Landing(Git(checkout, env)).recover()
