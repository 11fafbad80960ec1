"""A copy of the checkout, for a child or for a merge's check: its files, and then its set-up."""

import os
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.worktrees import baseline, editable, hooks, repository
from pi_subagents.supervisor.worktrees.files import copying, filters, snapshots
from pi_subagents.supervisor.worktrees.files import listing as listings
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.listing import Listing
from pi_subagents.supervisor.worktrees.files.snapshots import Snapshot
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making import dependencies, included, links, set_up
from pi_subagents.supervisor.worktrees.watching import Watcher


@dataclass(frozen=True)
class Options:
    trusted: bool
    log: Callable[[str], None] = lambda _: None
    skills: tuple[str, ...] = ()
    """The files of the parent's."""
    copy_of: Worktree | None = None
    """Its work becomes the start of this one's."""
    watcher: Watcher = field(default_factory=Watcher)


@dataclass(frozen=True)
class Copy:
    head: str
    users: Snapshot
    committed: str
    """The tree of the user's files without their uncommitted work."""
    tracked: set[str]
    links: list[str]
    """All that may be one."""
    left_out: list[str]
    """Sentences."""


def fill(
    worktree: Worktree, trees: Trees, options: Options, installed: tuple[str, Listing] | None = None
) -> Copy:
    """`installed` is a folder whose dependencies it gets in place of the checkout's."""
    env, data = trees.env, baseline.data_folder(worktree.path)
    checkout, inside = Git(worktree.checkout, env), Git(worktree.path, env)
    shutil.rmtree(data, ignore_errors=True)
    os.makedirs(data)
    if (landing := Landing(checkout)).is_unfinished:
        with folder_lock(worktree.checkout):
            landing.recover()
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        with copying.turn(worktree.store):
            stack.enter_context(folder_lock(worktree.checkout, shared=True))  # No merge lands.
            found = listings.read(worktree.checkout, env, enters_repositories=False)
            head, tracked = _add(worktree, checkout, found)
            # A file that the user has only staged is as private as an untracked one.
            untracked = [path for path in found.outside_submodules() if path not in tracked]
            listings.require_few(worktree.checkout, found, untracked)
            storing = threads.submit(_store, trees, found, head, untracked)
            copier = copying.Copier(worktree.checkout, data, env)
            has_script = options.trusted and set_up.script_of(worktree)
            source = installed or (worktree.checkout, found)
            install = partial(dependencies.copy, worktree, env, copier, *source)
            installing = None if has_script else threads.submit(install)
            copier.listed(worktree.checkout, found, worktree.path)
            given, left_out = installing.result() if installing else ([], [])
        for path in ("", *found.submodules):
            repository.refresh_index(Git(os.path.join(worktree.path, path), env))
        given += included.copy(worktree, checkout, copier, found, options.skills)
        users, committed = storing.result()
    repository.overlook(inside, tracked.intersection(links.repoint(worktree, found.links)))
    # Before any hook or script can commit.
    repository.hide(worktree, checkout, [*untracked, *found.dependencies, *given])
    return Copy(head, users, committed, tracked, found.links + given, left_out + _not_copied(found))


def finish(worktree: Worktree, env: Mapping[str, str], options: Options, copy: Copy) -> list[str]:
    """Runs its set-up. Returns sentences on what is not as it is in the checkout."""
    editable.follow(worktree, env)
    own_env, script = dependencies.environment(worktree, env), set_up.script_of(worktree)
    hooks.save(worktree, env)
    try:
        set_up.run_checkout_hook(Git(worktree.checkout, env), Git(worktree.path, own_env))
        if script and options.trusted:
            set_up.run_script(script, worktree, own_env, options.log, options.watcher)
        elif script:
            options.log(f"{script} was not run, since Pi does not trust this project.")
    finally:
        if editable.point_back(worktree):  # The set-up has installed the project.
            editable.follow(worktree, env)
        hooks.restore(worktree, env)
    return copy.left_out + links.unresolved(worktree, copy.links, copy.users.outside)


def _add(worktree: Worktree, checkout: Git, found: Listing) -> tuple[str, set[str]]:
    """To git, with no files yet. Returns the user's commit, and the paths that it tracks."""
    head = repository.head_of(checkout)
    if tip := repository.tip_of(worktree, checkout):  # Its folder was deleted.
        head = checkout.merge_base(tip, head) or worktree.base
    repository.add(worktree, checkout, head)
    for path in sorted(found.submodules):
        source, target = Git(f"{checkout.folder}/{path}", checkout.env), f"{worktree.path}/{path}"
        repository.clone_submodule(source, target)
        repository.fill_index(Git(target, checkout.env), source)
    return head, repository.fill_index(Git(worktree.path, checkout.env), checkout)


def _store(trees: Trees, found: Listing, head: str, untracked: list[str]) -> tuple[Snapshot, str]:
    own = replace(found, files={**found.files})  # A snapshot corrects its listing.
    users = snapshots.of_checkout(trees, own)
    present = [path for path in untracked if path in users.blobs]
    return users, filters.without_uncommitted(trees, users, head, present)


def _not_copied(found: Listing) -> list[str]:
    words = []
    if names := found.repositories:
        words.append(f"{listing(names)}: a repository of its own, not copied to the worktree.")
    if names := found.unreadable:
        words.append(f"{listing(names, 5)} cannot be read, and is not in the worktree.")
    return words
