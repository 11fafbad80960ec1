"""Between the bytes on the disk and what git commits for them: its filters and line endings."""

import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from pi_subagents.supervisor.worktrees.files import contents
from pi_subagents.supervisor.worktrees.files.git import SUBMODULE, Git
from pi_subagents.supervisor.worktrees.files.snapshots import Snapshot
from pi_subagents.supervisor.worktrees.files.trees import LINK, Change, Trees, changes_in

_CONVERTING = ("filter", "ident", "working-tree-encoding")


def checked_out(
    trees: Trees, files: Mapping[str, Change], git: Git, *, keeps_bytes: bool = False
) -> dict[str, Change]:
    """As `git` would write them. One that it cannot write, as for a failing filter, is deleted."""
    files = {path: each for path, each in files.items() if each.mode != SUBMODULE}
    result = {path: Change("D", "0", each.blob) for path, each in files.items()}
    if not (present := {path: each for path, each in files.items() if each.status != "D"}):
        return result
    with tempfile.TemporaryDirectory(dir=trees.store) as folder, git.scratch_index() as own:
        entries = [f"{each.mode} {each.blob}\t{path}" for path, each in present.items()]
        own.feed(entries, "update-index", "--index-info")
        own.attempt("checkout-index", "--all", f"--prefix={folder}/")
        written = [path for path in present if os.path.lexists(f"{folder}/{path}")]
        blobs = trees.write(_content(f"{folder}/{e}", whole=keeps_bytes) for e in written)
    for path, blob in zip(written, blobs, strict=True):
        result[path] = Change("M", present[path].mode, blob)
    return result


def following(
    trees: Trees, tree: str, before: str, after: str, *, keeps_bytes: bool = False
) -> str:
    """The tree, with what has changed between these two commits.

    `keeps_bytes` is for binary files that are to be landed, and that no folder holds.
    """
    git = trees.checkout
    changed = changes_in(git, "diff-tree", "-r", before, after)
    return trees.with_files(tree, checked_out(trees, changed, git, keeps_bytes=keeps_bytes))


def without_uncommitted(
    trees: Trees, users: Snapshot, commit: str, untracked: Collection[str]
) -> str:
    """The tree of the user's files, with those that git finds changed as they are in the commit."""
    git = trees.checkout
    with git.scratch_index(copy_of=git.path_of("index")) as own:
        assumed, skipped = own.marked()
        present = [path for path in skipped if path in users.blobs]
        own.feed(assumed, "update-index", "--no-assume-unchanged", "--stdin")
        own.feed(present, "update-index", "--no-skip-worktree", "--stdin")
        own.attempt("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")
        edited = changes_in(own, "diff-index", "-R", "--ignore-submodules", commit, "--")
    removed = {path: Change("D", "0", users.blobs[path]) for path in untracked}
    return trees.with_files(users.tree, removed | checked_out(trees, edited, git))


def committed(history: Trees, files: Mapping[str, Change], folder: str = "") -> dict[str, Change]:
    """What git would commit for these raw files, in the checkout or in that folder.

    It is written to `history`.
    """
    git, result = replace(history.git, folder=folder or history.folder), dict(files)
    regular = {path: e for path, e in files.items() if e.status != "D" and e.mode != LINK}
    converted = _with_converting_attribute(git, regular)
    for path, content in contents.read(history, regular):
        file = regular[path]
        options = ("hash-object", "-w", f"--path={path}")
        place = history.places.get(file.blob, "")
        if contents.is_digest(content) and os.path.isfile(place):
            result[path] = file._replace(blob=git(*options, "--", place))
        elif path in converted or (b"\r\n" in content and not _keeps_crlf(git, path)):
            blob = git.output(*options, "--stdin", stdin=content).decode().strip()
            result[path] = file._replace(blob=blob)
    return result


def _keeps_crlf(git: Git, path: str) -> bool:
    """`git add` leaves them where they were committed so, unless told that the file is text.

    `hash-object` does not look at what was committed.
    """
    about = git("ls-files", "--eol", "--", f":(literal){path}").partition("\t")[0].split()
    return bool(about) and about[0] in ("i/crlf", "i/mixed") and about[2] != "attr/text"


def _with_converting_attribute(git: Git, paths: Collection[str]) -> set[str]:
    fields = git.feed(paths, "check-attr", "--stdin", *_CONVERTING).split("\0")
    pairs = zip(fields[::3], fields[2::3], strict=False)
    return {path for path, value in pairs if value not in ("unspecified", "unset")}


def _content(path: str, *, whole: bool) -> bytes:
    return Path(path).read_bytes() if whole and not os.path.islink(path) else contents.of_path(path)
