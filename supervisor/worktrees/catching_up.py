"""Brings a worktree up to date with the checkout and with other children, for its child to mend."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import (
    baseline,
    combining,
    ignored,
    snapshots,
    trees,
    work,
)
from pi_subagents.supervisor.worktrees.baseline import Merged
from pi_subagents.supervisor.worktrees.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.landing import Landing
from pi_subagents.supervisor.worktrees.worktree import checked


def catch_up(
    name: str, worktree: Worktree, others: Mapping[str, Worktree], env: Mapping[str, str]
) -> list[str]:
    """Returns the files that now hold conflict markers."""
    checkout, landing = Git(worktree.checkout, env), Landing(checked(worktree, env))
    landing.recover()
    with trees.temporary(worktree.checkout, env) as store, folder_lock(worktree.checkout):
        own = work.of(worktree, store)
        users_now = snapshots.take(store, worktree.checkout, enters_repositories=False)
        around = users = users_now.tree
        taken_in = {}
        for other, each in combining.in_order(store, others).items():
            with_it = combining.Combined(around)
            with_it.add(store, other, each)
            if not with_it.conflicts:
                around, taken_in[other] = with_it.tree, each.worktree.path
        # With what its set-up made.
        ready = store.merge_preferring(own.began.copied, around, own.began.ready)
        combined = combining.Combined(ready)
        combined.add(store, name, own)
        changed = store.changed(own.now.tree, combined.tree)
        if taken := landing.in_the_way(changed):
            raise Refusal(f"{name} has ignored files in the way: {listing(taken)}.")
        known = store.commit(own.began.ready)
        kept = [store.commit(tree, known) for tree in (users, around, ready)]
        store.export(kept, [known], baseline.objects_of(worktree.path))
        head = checkout("rev-parse", "HEAD")
        inner = tuple(f"{path}/" for path in own.now.submodules)
        added = (
            path for path, change in store.changed(head, ready).items() if change.status == "A"
        )
        private = [path for path in added if not path.startswith(inner)]
        landing.land(store, combined.tree, changed)
        landing.forget()
        ignored.hide(worktree, checkout, [*private, *own.began.ignored, *users_now.dependencies])
    conflicts = combined.conflicts.get(name, [])
    began = replace(
        own.began,
        head=own.fork,
        copied=around,
        ready=ready,
        untracked=tuple(private),
        merged=Merged(commit=own.began.merged.commit),
        caught_up_at=time.time(),
        source="",
        users=users,
        others=taken_in,
        conflicts=tuple(conflicts),
    )
    baseline.write(worktree.path, began)
    return conflicts


def take_over(worktree: Worktree, source: Worktree, env: Mapping[str, str]) -> list[str]:
    """Makes another's work the start of a new worktree's own. Returns the files in conflict."""
    landing = Landing(checked(worktree, env))
    with trees.temporary(worktree.checkout, env) as store:
        own = work.of(worktree, store)
        combined = combining.Combined(own.tree)
        combined.add(store, "earlier", work.of(source, store))
        landing.land(store, combined.tree, store.changed(own.tree, combined.tree))
        landing.forget()
        known = store.commit(own.began.ready)
        store.export(
            [store.commit(combined.tree, known)], [known], baseline.objects_of(worktree.path)
        )
    conflicts = combined.conflicts.get("earlier", [])
    began = replace(
        own.began, source=source.path, taken_over=combined.tree, caught_up_at=time.time()
    )
    baseline.write(worktree.path, replace(began, conflicts=tuple(conflicts)))
    return conflicts
