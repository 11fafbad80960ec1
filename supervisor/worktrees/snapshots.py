"""A checkout's files as one tree: tracked or not, staged or not, and inside submodules too."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import baseline
from pi_subagents.supervisor.worktrees.git import Git
from pi_subagents.supervisor.worktrees.trees import SUBMODULE, Trees

_DEPENDENCIES = re.compile(r"(.*?/)??node_modules/|.*/(?=pyvenv\.cfg$)")
MAX_UNTRACKED_FILES = 50_000
MAX_UNTRACKED_BYTES = 2 << 30


@dataclass
class Snapshot:
    tree: str = ""
    untracked: list[str] = field(default_factory=list)
    """Of the outermost repository."""
    submodules: list[str] = field(default_factory=list)
    empty_submodules: list[str] = field(default_factory=list)
    """Those that were never initialised."""
    repositories: list[str] = field(default_factory=list)
    """Other repositories inside it."""
    dependencies: list[str] = field(default_factory=list)
    """Their folders are left out of the tree even if nothing ignores them."""


def take(trees: Trees, folder: str, *, enters_repositories: bool) -> Snapshot:
    """In a worktree, the files that came untracked from the user are ignored, and still count."""
    known = baseline.read(folder)
    hidden = known.untracked if known else ()
    return _take(trees, folder, hidden, enters=enters_repositories)


def _take(
    trees: Trees, folder: str, hidden: Collection[str], *, enters: bool, is_inner: bool = False
) -> Snapshot:
    own = Git(folder, trees.env)
    trees.borrow(own.path_of("objects"))
    there = trees.git_in(folder).wary() if enters and is_inner else trees.git_in(folder)
    with there.scratch_index(copy_of=own.path_of("index")) as git:
        links, found = _uncover_edits(git), _untracked(git)
        found.untracked += [each for each in hidden if _is_file(os.path.join(folder, each))]
        git.feed(links, "update-index", "--force-remove", "--stdin")
        git("add", "--update")
        git.feed(found.untracked, "update-index", "--add", "--remove", "--replace", "--stdin")
        outer = git("write-tree")
    parts = {}
    for path in (*links, *(found.repositories if enters else ())):
        inside = os.path.join(folder, path)
        if path in links and os.path.exists(os.path.join(inside, ".git")):
            part = _take(trees, inside, (), enters=enters, is_inner=True)
            found.submodules += [path, *(f"{path}/{each}" for each in part.submodules)]
            found.empty_submodules += [f"{path}/{each}" for each in part.empty_submodules]
            parts[path] = part.tree
        elif os.path.isdir(inside):
            if path in links:
                found.empty_submodules.append(path)
            parts[path] = _plain_folder(trees, own, inside)
    found.tree = trees.with_folders(outer, parts)
    return found


def _uncover_edits(git: Git) -> list[str]:
    """Clears the marks that make git skip a file. Returns the submodules."""
    assumed, skipped, links = [], [], dict[str, None]()
    for entry in git.fields("ls-files", "-v", "--stage"):
        about, _, path = entry.partition("\t")
        if about[0].islower():
            assumed.append(path)
        if about[0] in "Ss" and os.path.lexists(os.path.join(git.folder, path)):
            skipped.append(path)
        if about[2:8] == SUBMODULE:
            links[path] = None
    git.feed(assumed, "update-index", "--no-assume-unchanged", "--stdin")
    git.feed(skipped, "update-index", "--no-skip-worktree", "--stdin")
    return list(links)


def _untracked(git: Git) -> Snapshot:
    listed = git.fields("ls-files", "--others", "--exclude-standard")
    left_out = tuple(dict.fromkeys(found[0] for found in map(_DEPENDENCIES.match, listed) if found))
    listed = [path for path in listed if not path.startswith(left_out)]
    files = [path for path in listed if path[-1] != "/"]
    sizes = (os.lstat(p).st_size for f in files if os.path.lexists(p := f"{git.folder}/{f}"))
    if len(files) > MAX_UNTRACKED_FILES or sum(sizes) > MAX_UNTRACKED_BYTES:
        raise Refusal(
            f"{git.folder} has over {MAX_UNTRACKED_FILES:,} untracked files, or 2 GB of them."
            " Have git ignore those that are not source."
        )
    repositories = [path[:-1] for path in listed if path[-1] == "/"]
    return Snapshot(
        untracked=files, repositories=repositories, dependencies=[each[:-1] for each in left_out]
    )


def _plain_folder(trees: Trees, around: Git, folder: str) -> str:
    git_folder = around("rev-parse", "--absolute-git-dir")
    plain = trees.git_in(folder).with_variables(GIT_DIR=git_folder, GIT_WORK_TREE=folder)
    with plain.scratch_index() as git:
        found = _untracked(git)
        git.feed(found.untracked, "update-index", "--add", "--remove", "--stdin")
        outer = git("write-tree")
    parts = {path: _plain_folder(trees, around, f"{folder}/{path}") for path in found.repositories}
    return trees.with_folders(outer, parts)


def _is_file(path: str) -> bool:
    return os.path.isfile(path) or os.path.islink(path)
