"""A child's raw files as git would commit them, with no more of the user's uncommitted work."""

from collections.abc import Collection

from pi_subagents.supervisor.worktrees.files import filters
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees, changes_in
from pi_subagents.supervisor.worktrees.work import Work


def tree_of(history: Trees, work: Work, raw: str, paths: Collection[str]) -> str:
    """The commit that it forked from, with these paths as they are in the raw tree.

    Two such trees differ by what the child did between the two raw ones.
    """
    # That commit has no file of a submodule, so each of those counts as different from it.
    inner = dict.fromkeys(in_submodules(work, paths), Change("D", "0", work.fork))
    differing = history.changed(history.with_files(work.committed, inner), raw)
    files = {path: each for path, each in differing.items() if path in paths}
    if files and work.git.attempt("config", "--bool", "core.fileMode").stdout == b"false\n":
        files = _with_the_modes_in_git(work, files)
    return history.with_files(work.fork, filters.committed(history, files, work.worktree.path))


def in_submodules(work: Work, paths: Collection[str]) -> list[str]:
    inner = tuple(f"{path}/" for path in work.now.listing.submodules)
    return sorted(path for path in paths if path.startswith(inner))


def holding_private_files(history: Trees, work: Work, paths: Collection[str]) -> list[str]:
    """Its new files that are the user's: ignored ones that it added, untracked ones it moved."""
    new = {path: e for path, e in work.changed.items() if path in paths and e.status == "A"}
    given = history.changed(work.committed, work.base) if work.undone else {}
    gone = {path: e for path, e in given.items() if e.status == "A" and path not in work.now.blobs}
    moved = []
    if new and gone:
        trees = (history.with_files("", each) for each in (gone, new))
        options = ("-r", "--find-renames", "--no-rename-empty", "--diff-filter=R", "--name-only")
        moved = history.git.fields("diff-tree", *options, *trees)
    return [*moved, *(path for path in new if path in work.began.ignored)]


def untracked_by_it(work: Work) -> dict[str, Change]:
    """The files that it kept and took out of git, as with `git rm --cached`."""
    staged = changes_in(work.git, "diff-index", "--cached", "--diff-filter=D", work.fork)
    return {path: each for path, each in staged.items() if path in work.now.blobs}


def _with_the_modes_in_git(work: Work, files: dict[str, Change]) -> dict[str, Change]:
    """On a disk without modes, as on Windows, every file seems to be a program."""
    entries = (each.split("\t", 1) for each in work.git.fields("ls-files", "--stage"))
    modes = {path: about.split()[0] for about, path in entries}
    return {
        path: each._replace(mode=modes.get(path, "100644")) if each.mode[:3] == "100" else each
        for path, each in files.items()
    }
