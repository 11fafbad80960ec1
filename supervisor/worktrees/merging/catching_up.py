"""Brings a worktree up to date with the checkout and with other children, for its child to mend."""

import dataclasses
import time
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import baseline, combining, earlier_merges, repository, work
from pi_subagents.supervisor.worktrees.baseline import Merged
from pi_subagents.supervisor.worktrees.files import filters, snapshots
from pi_subagents.supervisor.worktrees.files import listing as listings
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.places import is_file
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making import links
from pi_subagents.supervisor.worktrees.merging import branches
from pi_subagents.supervisor.worktrees.work import Work


def catch_up(
    name: str,
    worktree: Worktree,
    others: Mapping[str, Worktree],
    env: Mapping[str, str],
    branch: str,
) -> list[str]:
    """Returns the files that now hold conflict markers. `branch` is where its work is to go."""
    checkout, trees = Git(worktree.checkout, env), work.trees_of(worktree, env)
    Landing(repository.attached(worktree, env)).recover()
    own = work.of(worktree, trees)
    with folder_lock(worktree.checkout, shared=True):
        users = combining.users_files(trees, [own])
        tip = checkout.commit_of(branches.ref(branch)) if branch else None
        files = _on_branch(trees, users, tip) if tip else users.tree
        around, taken_in = _with_the_others(trees, users, files, others)
        # With what its set-up made.
        ready = trees.merge_preferring(own.began.copied, around.tree, own.began.ready)
        combined = combining.Combined(ready, modes=around.modes)
        began = earlier_merges.in_files(
            trees, own, ready, tip or "HEAD", branch=branch if tip else ""
        )
        combined.add(trees, name, dataclasses.replace(own, began=began))
        arrived = _land(trees, name, own, combined)
        at_fork = set(checkout.fields("ls-tree", "-r", "--name-only", own.fork))
        since = [path for path in users.listing.outside_submodules() if path not in at_fork]
        committed = filters.without_uncommitted(trees, users, own.fork, since)
    tracked = set(checkout.fields("ls-tree", "-r", "--name-only", "HEAD"))
    repository.hide(worktree, checkout, [path for path in arrived if path not in tracked])
    known = {*own.now.listing.files, *own.now.listing.folders, *arrived}
    known |= listings.folders_of(arrived)
    found = listings.read(worktree.path, env, known, enters_repositories=True)
    baseline.write_files(worktree.path, snapshots.take(trees, worktree.path, found, own.now))
    conflicts, merged = combined.conflicts.get(name, []), Merged(commit=own.began.merged.commit)
    if branched := began.branched:  # What went there is now told from the new beginning.
        tree = trees.merge_preferring(own.base, ready, branched.work.tree)
        branched = replace(branched, work=Merged(tree))
    began = replace(
        began,
        head=own.fork,
        committed=committed,
        users=users.tree,
        copied=around.tree,
        ready=ready,
        merged=merged,
        merged_before=merged,
        branched=branched,
        source=None,
        caught_up_at=time.time(),
        others=taken_in,
        own_modes=tuple(own.modes),
        conflicts=tuple(conflicts),
    )
    baseline.write(worktree.path, began)
    return conflicts


def _on_branch(trees: Trees, users: snapshots.Snapshot, tip: str) -> str:
    """The user's files, as they would be if they had switched to that commit."""
    tracked = set(trees.checkout.fields("ls-tree", "-r", "--name-only", "HEAD"))
    untracked = [path for path in users.listing.outside_submodules() if path not in tracked]
    at_head = filters.without_uncommitted(trees, users, "HEAD", untracked)
    at_tip = filters.following(trees, at_head, "HEAD", tip, keeps_bytes=True)
    return trees.merge_preferring(at_head, at_tip, users.tree)


def _with_the_others(
    trees: Trees, users: snapshots.Snapshot, files: str, others: Mapping[str, Worktree]
) -> tuple[combining.Combined, dict[str, str]]:
    """These files of the user's with the work of those that fit, and the paths of those by name."""
    modes = {path: mode for path, mode in users.listing.modes().items() if path[-1] != "/"}
    around, taken_in = combining.Combined(files, modes=modes), {}
    for name, each in combining.in_order(trees, work.of_all(others, trees)).items():
        with_it = deepcopy(around)
        with_it.add(trees, name, each)
        if not with_it.conflicts:
            around, taken_in[name] = with_it, each.worktree.path
    return around, taken_in


def _land(trees: Trees, name: str, own: Work, combined: combining.Combined) -> list[str]:
    """Returns the files that are new there."""
    top, landing = own.worktree.path, Landing(own.git)
    for path in (Path(top, each) for each in own.litter):
        if is_file(path):  # The user may have run the same check.
            path.unlink()
    changed = trees.changed(own.now.tree, combined.tree)
    if taken := landing.in_the_way(changed):
        raise Refusal(f"{name} has ignored files in the way: {listing(taken)}.")
    landing.land_for_good(trees, changed, combined.modes_for(top, changed))
    links.repoint(own.worktree, changed)
    return [path for path, each in changed.items() if each.status == "A"]
