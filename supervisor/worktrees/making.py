"""Making a child's worktree, in steps that can be cut off anywhere.

Until it is ready, a worktree is locked in git with a reason of ours. So one that was left half
made is known to hold nobody's work.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.git import Git
from pi_subagents.supervisor.worktrees.worktree import exists, folder_of, in_primary

STATUS_SECONDS = 2
_EXCLUDE = b"/.worktrees"
_HALF_MADE = "pi-subagents-tui is setting it up"


def locate(cwd: str, env: Mapping[str, str]) -> Checkout:
    """Quick, and runs no hook of the checkout, so a launch can wait for its refusals."""
    git = Git(cwd, env)
    if git.attempt("rev-parse", "--show-toplevel").returncode != 0:
        raise Refusal(f"A worktree needs a git checkout, and {cwd} is in none.")
    if git("rev-parse", "--show-superproject-working-tree"):
        raise Refusal(f"A worktree cannot be made in a submodule, and {cwd} is in one.")
    top, subfolder = git("rev-parse", "--show-toplevel"), git("rev-parse", "--show-prefix")
    primary = _listed(git)[0][0].removeprefix("worktree ")
    try:
        dirty = bool(Git(top, env, timeout=STATUS_SECONDS)("status", "--porcelain", "-unormal"))
    except Refusal:
        dirty = True  # It only decides on a note, which is not worth a longer wait.
    return Checkout(top, primary, subfolder, _head(git), dirty=dirty)


def reopened(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
    """As it stands, or as it will be made again: on its branch if that is left, else from HEAD."""
    git = Git(worktree.checkout, env)
    if not exists(worktree) and not _has_branch(worktree, git):
        worktree = replace(worktree, base=_head(git), commits=0, dirty=False)
    return replace(worktree, pruned=False, merged=False)


def prepare(worktree: Worktree, env: Mapping[str, str]) -> None:
    _remove_if_half_made(worktree, in_primary(worktree, env))
    if not exists(worktree):
        try:
            _add(worktree, env)
        except Refusal as error:
            raise Refusal(f"The worktree could not be set up. {error}") from error
    os.makedirs(folder_of(worktree), exist_ok=True)  # It may hold no committed file.


def abandon(worktree: Worktree, env: Mapping[str, str]) -> Worktree | None:
    """Undo a set-up that did not finish. None if the worktree is whole."""
    git = in_primary(worktree, env)
    _remove_if_half_made(worktree, git)
    if exists(worktree):
        return None
    git.attempt("update-ref", "-d", f"refs/heads/{worktree.branch}", worktree.base)
    with suppress(OSError):
        Path(worktree.path).parent.rmdir()
    return replace(worktree, pruned=not _has_branch(worktree, git))


def _add(worktree: Worktree, env: Mapping[str, str]) -> None:
    """What `git worktree add` does, with its slow parts outside the repository's lock."""
    git, inside = Git(worktree.checkout, env), Git(worktree.path, env)
    add = ("worktree", "add", "--no-checkout", "--lock", "--reason", _HALF_MADE)
    with git.registry_lock():
        _exclude(git)
        if _has_branch(worktree, git):
            git(*add, "--force", worktree.path, worktree.branch)
        else:
            git(*add, "--no-track", "-b", worktree.branch, worktree.path, worktree.base)
    inside("reset", "--hard", "--quiet", "--no-recurse-submodules")
    head = _head(inside)
    # A relative hooks folder, such as Husky's, is the checkout's.
    hooks = ("-c", f"core.hooksPath={git.path_of('hooks')}")
    inside(
        *hooks, "hook", "run", "--ignore-missing", "post-checkout", "--", "0" * len(head), head, "1"
    )
    with git.registry_lock():
        git("worktree", "unlock", worktree.path)


def _remove_if_half_made(worktree: Worktree, git: Git) -> None:
    own = {f"worktree {os.path.realpath(worktree.path)}", f"locked {_HALF_MADE}"}
    if any(own <= set(fields) for fields in _listed(git)):
        shutil.rmtree(worktree.path, ignore_errors=True)
        with git.registry_lock():
            git("worktree", "remove", "--force", "--force", worktree.path)


def _listed(git: Git) -> list[list[str]]:
    with git.registry_lock():
        listed = git("worktree", "list", "--porcelain", "-z")
    return [each.split("\0") for each in listed.split("\0\0")]


def _head(git: Git) -> str:
    head = git.commit_of("HEAD")
    if head is None:
        raise Refusal(f"A worktree needs a commit to start from, and {git.folder} has none yet.")
    return head


def _has_branch(worktree: Worktree, git: Git) -> bool:
    return git.commit_of(f"refs/heads/{worktree.branch}") is not None


def _exclude(git: Git) -> None:
    path = Path(git.path_of("info/exclude"))
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab+") as file:
            file.seek(0)
            if _EXCLUDE not in file.read().split():
                file.write(b"\n" + _EXCLUDE + b"\n")
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}.") from error
