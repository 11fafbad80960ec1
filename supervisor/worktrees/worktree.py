"""Reporting on a child's worktree, and removing it. What holds work is never removed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees.git import Git


def planned(checkout: Checkout, launch_id: str) -> Worktree:
    name = f"subagent-{launch_id}"
    path = os.path.join(checkout.primary, ".worktrees", name)
    return Worktree(path, f"pi-subagent/{name}", checkout.head, checkout.top, checkout.subfolder)


def folder_of(worktree: Worktree) -> str:
    return str(Path(worktree.path, worktree.subfolder))


def source_of(worktree: Worktree) -> Path:
    """The parent's folder, which `folder_of` mirrors."""
    return Path(worktree.checkout, worktree.subfolder)


def merged_ref(worktree: Worktree) -> str:
    """Names the child's work as it was last merged."""
    return f"refs/pi-subagent-merged/{Path(worktree.path).name}"


def inspect(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
    """The report on an ended child's worktree, which is removed if it holds nothing at all."""
    git, branch = checked(worktree, env), f"refs/heads/{worktree.branch}"
    commits = int(git("rev-list", "--count", "HEAD", branch, f"^{worktree.base}", "--"))
    status = ("status", "--porcelain", "--ignored", "-unormal", "--ignore-submodules=none")
    worktree = replace(worktree, commits=commits, dirty=bool(git(*status)))
    on_branch = (git.attempt("symbolic-ref", "HEAD")).stdout.decode().strip() == branch
    # Commits that it made and then left are only in its reflog, which goes with it.
    visited = set((git("reflog", "--format=%H", "HEAD", "--")).split())
    if commits or worktree.dirty or not on_branch or visited - {worktree.base}:
        return worktree
    if git.commit_of(merged_ref(worktree)):
        return worktree  # Undoing what was merged is work too.
    with suppress(Refusal):
        return remove(worktree, env, force=False)
    return worktree


def remove(worktree: Worktree, env: Mapping[str, str], *, force: bool) -> Worktree:
    git = in_primary(worktree, env)
    with git.registry_lock():
        if os.path.lexists(worktree.path):
            git("worktree", "remove", *(["--force", "--force"] if force else []), worktree.path)
        else:
            git.attempt("worktree", "remove", worktree.path)
        git("update-ref", "-d", f"refs/heads/{worktree.branch}")
        git("update-ref", "-d", merged_ref(worktree))
        with suppress(OSError):
            Path(worktree.path).parent.rmdir()
    return replace(worktree, pruned=True)


def in_primary(worktree: Worktree, env: Mapping[str, str]) -> Git:
    """The parent's checkout may be a linked one that is gone."""
    return Git(str(Path(worktree.path).parents[1]), env)


def checked(worktree: Worktree, env: Mapping[str, str]) -> Git:
    """Without its `.git`, git would quietly act on the checkout around it."""
    if not exists(worktree):
        raise Refusal(f"The worktree {worktree.path} is gone.")
    return Git(worktree.path, env)


def describe(worktree: Worktree) -> str:
    place = f"Worktree {worktree.path}, branch {worktree.branch}"
    if worktree.pruned:
        return f"{place}: it held nothing and was removed."
    state = "uncommitted files" if worktree.dirty else "nothing uncommitted"
    return f"{place}: {counted(worktree.commits, 'commit')}, {state}. It is kept, and not merged."


def exists(worktree: Worktree) -> bool:
    return os.path.isfile(os.path.join(worktree.path, ".git"))
