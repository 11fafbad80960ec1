"""Makes, merges and removes a tiny worktree for real, to see whether that works on this machine."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, MergeOptions
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import removal, work
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.making import making
from pi_subagents.supervisor.worktrees.making.copy import Options
from pi_subagents.supervisor.worktrees.merging import merge
from pi_subagents.supervisor.worktrees.merging.scratch import Scratch
from pi_subagents.supervisor.worktrees.watching import Watcher
from pi_subagents.supervisor.worktrees.worktree import planned

_FILES = ("tracked.txt", "untracked.txt")


def run(project: Checkout, env: Mapping[str, str], agent_dir: str) -> None:
    """In a scratch repository on the project's file system. It refuses with what went wrong."""
    try:
        with tempfile.TemporaryDirectory(prefix=".pi-subagents-", dir=_near(project)) as top:
            _commit_one_file(Git(top, env))
            checkout = making.locate(top, env, agent_dir)
            _try(replace(checkout, worktrees_folder=project.worktrees_folder), env)
    except OSError as error:
        raise Refusal(f"Cannot use {error.filename or 'a file'}: {error.strerror}.") from error


def _near(project: Checkout) -> Path:
    """git's own folder is in nobody's way."""
    top = Path(project.top)
    is_near = (top / ".git").is_dir() and (top / ".git").stat().st_dev == top.stat().st_dev
    return top / ".git" if is_near else top


def _commit_one_file(git: Git) -> None:
    git("init", "--quiet", "--template=")
    for name, value in (("user.name", "-"), ("user.email", "-"), ("core.hooksPath", os.devnull)):
        git("config", name, value)
    for name in _FILES:
        Path(git.folder, name).write_text("before\n")
    git("add", "--force", _FILES[0])
    git("commit", "--quiet", "--no-gpg-sign", "--message", "Trial")
    git("config", "core.excludesFile", os.devnull)


def _try(checkout: Checkout, env: Mapping[str, str]) -> None:
    worktree = planned(checkout, f"trial-{os.urandom(4).hex()}")
    worktree = replace(worktree, store=f"{worktree.path}.base")
    try:
        worktree, _ = making.prepare(worktree, env, Options(trusted=False))
        for name in _FILES:
            with Path(worktree.path, name).open("a") as file:
                file.write("after\n")
        trees = work.trees_of(worktree, env)
        unused = Scratch(trees, worktree, trusted=False, watcher=Watcher(), sweep=lambda: None)
        merge.merge(merge.Order({"trial": worktree}, MergeOptions(), checkout.branch), unused)
        if any(Path(checkout.top, name).read_text() != "before\nafter\n" for name in _FILES):
            raise Refusal("A merge did not bring the worktree's files as they were.")
        if not removal.last_look("trial", work.of(worktree, trees)).may_go:
            raise Refusal("After a merge, the worktree still seemed to hold work.")
    finally:
        removal.remove(worktree, env)
        removal.remove_store(worktree.store)
    if os.path.lexists(worktree.path):
        raise Refusal(f"{worktree.path} could not be removed.")
