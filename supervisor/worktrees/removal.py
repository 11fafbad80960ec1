"""Looks at what a worktree holds when its child has ended or its work is merged, and removes it."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Diffstat, LastLook, Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.worktrees import baseline, hooks, repository, work
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.listing import is_still_so
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work
from pi_subagents.supervisor.worktrees.worktree import undone_note

_MOST_NAMED = 20
_MOST_FILES_NAMED = 10
_LEAVING, _REMOVED = ".leaving", ".removed"


def lock(worktree: Worktree) -> AbstractContextManager[None]:
    """Against a job that has outlived its supervisor, and so its hold."""
    folder = baseline.data_folder(worktree.path)
    return folder_lock(folder) if os.path.isdir(folder) else nullcontext()


def inspect(worktree: Worktree, env: Mapping[str, str], *, stays: bool = False) -> Worktree:
    """The report on an ended child's worktree, which is removed if it holds nothing at all."""
    git, branch = repository.attached(worktree, env), f"refs/heads/{worktree.branch}"
    Landing(git).recover()
    hooks.restore(worktree, env)
    trees = work.trees_of(worktree, env)
    own = work.of(worktree, trees)
    ignored, was_merged = own.new_ignored(), bool(own.began.merged.tree or own.began.branched)
    commits = git("rev-list", "--count", "--ignore-missing", "HEAD", branch, f"^{own.fork}", "--")
    worktree = replace(
        worktree,
        commits=int(commits),
        dirty=bool(ignored) or _is_uncommitted(own),
        diffstat=_diffstat(trees, own),
        files=(*own.changed, *own.only_modes)[:_MOST_FILES_NAMED],
        undone=own.undone[:_MOST_NAMED],
        ignored=tuple(ignored[:_MOST_NAMED]),
        merged=was_merged and own.is_landed,
    )
    # Commits that it made and then left are only in its reflog, which goes with it.
    has_commits = worktree.commits or work.has_committed(git)
    has_history = has_commits or own.inner_histories() or own.only_in_git()
    # Undoing what was merged is work too.
    holds_work = own.changed or own.modes or ignored or own.undone or has_history or was_merged
    if holds_work or stays or git.branch() != worktree.branch:
        return worktree
    return replace(worktree, pruned=remove_unless_touched(own))


def last_look(name: str, own: Work) -> LastLook:
    worktree, left = own.worktree, []
    if own.undone:
        left.append(undone_note(name, own.undone))
    if ignored := own.new_ignored():
        left.append(f"Ignored files stay in the worktree: {listing(ignored, 5)}.")
    if inner := own.inner_histories():
        left.append(f"The history of {listing(inner)} stays in the worktree.")
    if staged := own.only_in_git():
        left.append(f"Only git shows what it did to {listing(staged, 5)}: see that you have that.")
    if own.has_left_its_branch():
        left.append(f"{worktree.branch} has commits that {name} had left.")
    return LastLook(is_landed=own.is_landed, left=tuple(left))


def remove_unless_touched(own: Work) -> bool:
    """A look takes time, so the folder is first moved out of anybody's way and then compared."""
    worktree, env = own.worktree, own.git.env
    hooks.restore(worktree, env, is_going=True)
    os.rename(worktree.path, aside := worktree.path + _LEAVING)
    is_untouched = False
    try:
        is_untouched = is_still_so(aside, own.now.listing, own.litter)
    finally:
        if not is_untouched:
            os.rename(aside, worktree.path)
    if is_untouched:
        remove(worktree, env)
    return is_untouched


def remove(worktree: Worktree, env: Mapping[str, str], *, keeps_branch: bool = False) -> None:
    """With whatever it holds. It first leaves its place, since half of it would look like work."""
    near = Path(worktree.path).parent
    own = (worktree.path, worktree.path + _LEAVING, baseline.data_folder(worktree.path))
    if folders := list(filter(os.path.lexists, own)):
        hooks.restore(worktree, env, is_going=True)
        _set_aside(*folders)
    repository.forget(worktree, env)
    if not keeps_branch:
        Git(worktree.primary, env).attempt("update-ref", "-d", f"refs/heads/{worktree.branch}")
    _delete_what_is_set_aside(near)


def remove_store(store: str) -> None:
    with suppress(FileNotFoundError):
        _set_aside(store)
    _delete_what_is_set_aside(Path(store).parent)


def _set_aside(*folders: str) -> None:
    for folder in folders:
        os.rename(folder, f"{folder}.{os.urandom(4).hex()}{_REMOVED}")


def _delete_what_is_set_aside(near: Path) -> None:
    """Also by a removal that was killed."""
    for folder in near.glob(f"*{_REMOVED}"):
        shutil.rmtree(folder, ignore_errors=True)
        for inside, names, _ in os.walk(folder):  # Some tools, such as Go's, make them read-only.
            for each in (inside, *(f"{inside}/{name}" for name in names)):
                with suppress(OSError):
                    if not os.path.islink(each):
                        os.chmod(each, stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def _diffstat(trees: Trees, own: Work) -> Diffstat:
    counts = trees.line_counts(own.base, own.tree).values()
    added, removed = sum(each[0] for each in counts), sum(each[1] for each in counts)
    return Diffstat(len(counts) + len(own.only_modes), added, removed)


def _is_uncommitted(own: Work) -> bool:
    """What the user had not committed is not the child's to commit."""
    if not own.changed:
        return bool(own.modes)
    names = ("--name-only", "--no-renames", "--ignore-submodules")
    if own.changed.keys() - {*own.git.fields("diff-tree", "-r", *names, own.fork, "HEAD")}:
        return True
    return not own.changed.keys().isdisjoint(own.git.fields("diff", *names, "HEAD", "--"))
