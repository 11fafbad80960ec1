"""A copy of the checkout, for a child or for a merge's check: its files, and then its set-up."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.worktrees import baseline, hooks, repository
from pi_subagents.supervisor.worktrees.files import copying, filters, snapshots
from pi_subagents.supervisor.worktrees.files import listing as listings
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.listing import Listing
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making import (
    dependencies,
    editable,
    included,
    links,
    set_up,
)


@dataclass(frozen=True)
class Options:
    trusted: bool
    log: Callable[[str], None] = lambda _: None
    skills: tuple[str, ...] = ()
    """The files of the parent's."""
    copy_of: Worktree | None = None
    """Its work becomes the start of this one's."""


class Copy:
    def __init__(self, worktree: Worktree, trees: Trees) -> None:
        self._worktree, self._trees, self._env = worktree, trees, trees.env
        self._checkout, self.inside = (
            Git(worktree.checkout, trees.env),
            Git(worktree.path, trees.env),
        )
        self._script = set_up.script_of(worktree)
        self._links: list[str] = []
        self.users = snapshots.Snapshot()
        self.head = self.branch = self.committed = ""
        self.tracked: set[str] = set()
        self.differences: list[str] = []

    def fill(self, options: Options, installed: tuple[str, Listing] | None = None) -> None:
        """`installed` is a folder whose dependencies it gets in place of the checkout's."""
        worktree, data = self._worktree, baseline.data_folder(self._worktree.path)
        shutil.rmtree(data, ignore_errors=True)
        os.makedirs(data)
        if (landing := Landing(self._checkout)).is_unfinished:
            with folder_lock(worktree.checkout):
                landing.recover()
        with ExitStack() as stack, ThreadPoolExecutor() as threads:
            with copying.turn(worktree.store):
                stack.enter_context(folder_lock(worktree.checkout, shared=True))  # No merge lands.
                found = listings.read(worktree.checkout, self._env, enters_repositories=False)
                untracked = self._add(found)
                # A file that vanishes while it is stored is taken out of that thread's listing.
                stored = threads.submit(
                    self._store, replace(found, files={**found.files}), untracked
                )
                copier = copying.Copier(worktree.checkout, data, self._env)
                source = installed or (worktree.checkout, found)
                copied = threads.submit(self._copy_dependencies, options, copier, *source)
                copier.listed(worktree.checkout, found, worktree.path)
            for path in ("", *found.submodules):
                repository.refresh_index(Git(os.path.join(worktree.path, path), self._env))
            given = copied.result()
            given += included.copy(worktree, self._checkout, copier, found, options.skills)
            stored.result()
        self._links = [*found.links, *given]
        moved = links.repoint(worktree, found.links)
        repository.overlook(self.inside, self.tracked.intersection(moved))
        # Before any hook or script can commit.
        repository.hide(worktree, self._checkout, [*untracked, *found.dependencies, *given])
        if found.repositories:
            names = listing(found.repositories)
            self.differences.append(
                f"{names}: a repository of its own, not copied to the worktree."
            )

    def set_up(self, options: Options) -> None:
        worktree = self._worktree
        editable.follow(worktree, self._env)
        env = dependencies.environment(worktree, self._env)
        hooks.save(worktree, self._env)
        try:
            set_up.run_checkout_hook(self._checkout, Git(worktree.path, env))
            if self._script and options.trusted:
                set_up.run_script(self._script, worktree, env, options.log)
            elif self._script:
                options.log(f"{self._script} was not run, since Pi does not trust this project.")
        finally:
            hooks.restore(worktree, self._env)
        self.differences += links.unresolved(worktree, self._links, self.users.outside)

    def _add(self, found: Listing) -> list[str]:
        """Returns the files that its commit lacks. One that is only staged is as private."""
        worktree, checkout = self._worktree, self._checkout
        self.head, self.branch = repository.head_of(checkout), checkout.branch()
        if tip := repository.tip_of(worktree, checkout):  # Its folder was deleted.
            shared = checkout.attempt("merge-base", tip, self.head).stdout.decode().strip()
            self.head = shared or worktree.base
        repository.add(worktree, checkout, self.head)
        self.tracked = repository.fill_index(self.inside, checkout)
        untracked = [path for path in found.outside_submodules() if path not in self.tracked]
        listings.require_few(worktree.checkout, found, untracked)
        for path in sorted(found.submodules):
            source, target = (
                Git(f"{worktree.checkout}/{path}", self._env),
                f"{worktree.path}/{path}",
            )
            repository.clone_submodule(source, target)
            repository.fill_index(Git(target, self._env), source)
        return untracked

    def _store(self, found: Listing, untracked: list[str]) -> None:
        self.users = snapshots.of_checkout(self._trees, found)
        present = [path for path in untracked if path in self.users.blobs]
        self.committed = filters.without_uncommitted(self._trees, self.users, self.head, present)

    def _copy_dependencies(
        self, options: Options, copier: copying.Copier, top: str, found: Listing
    ) -> list[str]:
        if self._script and options.trusted:
            return []
        paths, left_out = dependencies.copy(self._worktree, self._env, copier, top, found)
        self.differences += left_out
        return paths
