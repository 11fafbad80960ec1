"""Where a worktree is, how it is described, and how it is removed."""

import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import ignored
from pi_subagents.supervisor.worktrees.baseline import data_folder
from pi_subagents.supervisor.worktrees.git import Git

PREFIX = "subagent-"


def planned(checkout: Checkout, launch_id: str) -> Worktree:
    name = f"{PREFIX}{launch_id}"
    return Worktree(
        path=os.path.join(checkout.worktrees_folder, name),
        branch=f"pi-subagent/{name}",
        base=checkout.head,
        checkout=checkout.top,
        subfolder=checkout.subfolder,
        primary=checkout.primary,
    )


def folder_of(worktree: Worktree) -> str:
    return str(Path(worktree.path, worktree.subfolder))


def source_of(worktree: Worktree) -> Path:
    """The parent's folder, which `folder_of` mirrors."""
    return Path(worktree.checkout, worktree.subfolder)


def merged_ref(worktree: Worktree) -> str:
    """Where release 0.1.0 kept the child's work as it was last merged."""
    return f"refs/pi-subagent-merged/{Path(worktree.path).name}"


def remove(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
    """With whatever it holds. Its project may be gone."""
    delete_folder(worktree, env)
    for ref in (f"refs/heads/{worktree.branch}", merged_ref(worktree)):
        in_primary(worktree, env).attempt("update-ref", "-d", ref)
    return replace(worktree, pruned=True)


def delete_folder(worktree: Worktree, env: Mapping[str, str]) -> None:
    git = in_primary(worktree, env)
    for folder in filter(os.path.lexists, (worktree.path, data_folder(worktree.path))):
        _delete(folder)
    with suppress(Refusal), git.registry_lock():
        git.attempt("worktree", "remove", "--force", "--force", worktree.path)
        ignored.stop_hiding(worktree, git)
    if not worktree.primary:
        with suppress(OSError):
            Path(worktree.path).parent.rmdir()


def _delete(folder: str) -> None:
    try:
        shutil.rmtree(folder)
    except PermissionError:  # Some tools, such as Go's, make their folders read-only.
        for inside, _, _ in os.walk(folder):
            os.chmod(inside, stat.S_IRWXU)
        shutil.rmtree(folder)


def in_primary(worktree: Worktree, env: Mapping[str, str]) -> Git:
    """The parent's checkout may be a linked one that is gone."""
    return Git(worktree.primary or str(Path(worktree.path).parents[1]), env)


def checked(worktree: Worktree, env: Mapping[str, str]) -> Git:
    """Without its `.git`, git would quietly act on any checkout around it."""
    if not exists(worktree):
        raise Refusal(f"The worktree {worktree.path} is gone.")
    git = Git(worktree.path, env)
    if git.attempt("rev-parse", "--git-dir").returncode != 0:
        if not os.path.isdir(in_primary(worktree, env).folder):
            raise Refusal(
                f"{worktree.checkout} is gone. If it has moved, run this from its new place."
                f" The child's files are in {worktree.path}."
            )
        in_primary(worktree, env).attempt("worktree", "repair", worktree.path)
    return git


def describe(worktree: Worktree, name: str) -> str:
    place = f"Worktree {worktree.path}, branch {worktree.branch}"
    if worktree.pruned:
        return f"{place}: it held nothing and was removed."
    state = "uncommitted files" if worktree.dirty else "nothing uncommitted"
    facts = [str(worktree.diffstat)] if worktree.diffstat else []
    facts += [counted(worktree.commits, "commit"), state]
    words = f"{place}: {', '.join(facts)}. It is not merged; `{NAME} merge {name}` merges it."
    return f"{words} {undone_note(name, worktree.undone)}" if worktree.undone else words


def undone_note(name: str, paths: Sequence[str]) -> str:
    return (
        f"{name} undid uncommitted work in {listing(paths, 20)}, which a merge leaves standing"
        " unless --file names it."
    )


def exists(worktree: Worktree) -> bool:
    return os.path.isfile(os.path.join(worktree.path, ".git"))
