"""Brings a child's work into the user's checkout as uncommitted changes.

The three-way merge happens between snapshots, in git's object store. Files are touched only once
it has come out clean, and the user's index and HEAD never are.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees.git import Git, failure, folder_lock
from pi_subagents.supervisor.worktrees.worktree import checked, merged_ref

# The snapshots are commits that nobody sees, and the user may have no identity.
_IDENTITY = {
    f"GIT_{role}_{field}": "pi-subagents-tui"
    for role in ("AUTHOR", "COMMITTER")
    for field in ("NAME", "EMAIL")
}
_SUBMODULE_MODE = "160000"


def merge(worktree: Worktree, env: Mapping[str, str]) -> str:
    """Returns what was done. On a conflict it refuses, and both sides are as they were."""
    env = {**env, **_IDENTITY}
    with (
        folder_lock(worktree.checkout),
        checked(worktree, env).scratch_index() as child,
        Git(worktree.checkout, env).scratch_index() as user,
    ):
        theirs, ours = _snapshot(child), _snapshot(user)
        base, start, reworked = worktree.base, ours, list[str]()
        if earlier := user.commit_of(merged_ref(worktree)):
            # After a fix: put back what the user undid of the earlier merge, then add the rest.
            start, reworked = _three_way(user, base, ours, earlier)
            base, start = earlier, _keeping(user, start, ours, reworked)
        merged, conflicts = _three_way(user, base, start, theirs)
        changed = _changed(user, ours, merged)
        conflicts = conflicts or _in_the_way(worktree.checkout, changed)
        if conflicts:
            raise Refusal(
                f"Nothing was merged: your checkout conflicts in {listing(conflicts)}."
                " Both sides are as they were."
            )
        if nested := [path for path, (_, mode) in changed.items() if mode == _SUBMODULE_MODE]:
            raise Refusal(f"Nothing was merged: {listing(nested)} holds a repository of its own.")
        user("read-tree", "-m", "-u", ours, merged)
        user("update-ref", merged_ref(worktree), _commit(user, theirs, worktree.base))
        ignored = child("ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
    done = f"Merged {counted(len(changed), 'file')} into {worktree.checkout}, uncommitted"
    done += f": {listing(changed, 20)}."
    if reworked:
        done += (
            f" You changed {listing(reworked)} after the last merge: only newer work went there."
        )
    if ignored:
        done += f" Ignored files stay in the worktree: {listing(_fields(ignored), 5)}."
    return done


def _keeping(git: Git, tree: str, source: str, paths: list[str]) -> str:
    """The tree, with these paths as they are in `source`."""
    if not paths:
        return tree
    with git.scratch_index() as scratch:
        scratch("read-tree", tree)
        scratch("--literal-pathspecs", "restore", "--staged", "--source", source, "--", *paths)
        return scratch("write-tree")


def _snapshot(git: Git) -> str:
    git("add", "--all")
    return git("write-tree")


def _commit(git: Git, tree: str, parent: str) -> str:
    return git("commit-tree", "--no-gpg-sign", "-m", "snapshot", "-p", parent, f"{tree}^{{tree}}")


def _three_way(git: Git, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree and the paths in conflict."""
    sides = [_commit(git, tree, base) for tree in (ours, theirs)]
    done = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
    if done.returncode not in (0, 1) or not done.stdout:
        raise Refusal(f"Merging needs git 2.38 or later. {failure(done)}")
    tree, *conflicts = _fields(os.fsdecode(done.stdout))
    return tree, conflicts or (["a renamed folder"] if done.returncode else [])


def _changed(git: Git, before: str, after: str) -> dict[str, tuple[str, str]]:
    """Each path with its status letter and its new mode."""
    fields = _fields(git("diff-tree", "-r", "-z", "--no-renames", before, after))
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return {path: (about.split()[-1], about.split()[1]) for about, path in pairs}


def _in_the_way(checkout: str, changed: dict[str, tuple[str, str]]) -> list[str]:
    """New paths that would replace something ignored, which git does without asking."""
    deleted = {Path(checkout, path) for path, (status, _) in changed.items() if status == "D"}

    def is_taken(path: Path) -> bool:
        inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else ()
        return any(
            os.path.lexists(each)
            and (each.is_symlink() or not each.is_dir())
            and each not in deleted
            for each in (path, *inside, *(p for p in path.parents if p.is_relative_to(checkout)))
        )

    return [
        p for p, (status, _) in changed.items() if status == "A" and is_taken(Path(checkout, p))
    ]


def _fields(output: str) -> list[str]:
    return [field for field in output.split("\0") if field]
