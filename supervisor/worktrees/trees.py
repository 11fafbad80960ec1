"""Compares and merges git trees. What it writes goes into an object store of our own.

That store reads through to the repository's, and no ref points into it. So the user's untracked
files never reach their repository, and `git gc` and `git fetch` never meet our objects.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.git import Git

SUBMODULE = "160000"
# Our commits are seen by nobody, and the user may have no identity.
_IDENTITY = {
    f"GIT_{role}_{field}": "pi-subagents-tui"
    for role in ("AUTHOR", "COMMITTER")
    for field in ("NAME", "EMAIL")
}
# Each of these would have git overlook an edit, or write beside the real index.
_OFF = ("ignoreStat", "fsmonitor", "splitIndex", "untrackedCache", "sparseCheckout", "safecrlf")
_OPTIONS = tuple(word for name in _OFF for word in ("-c", f"core.{name}=false"))


class Change(NamedTuple):
    status: str
    mode: str
    blob: str


class Trees:
    def __init__(self, folder: str, env: Mapping[str, str], objects: str) -> None:
        self.folder, self.env, self._objects = folder, env, objects
        self._borrowed: dict[str, None] = {}
        os.makedirs(objects, exist_ok=True)
        self.borrow(Git(folder, env).path_of("objects"))

    def borrow(self, objects: str) -> None:
        if objects != self._objects and os.path.isdir(objects):
            self._borrowed[objects] = None

    def borrow_from(self, other: "Trees") -> None:
        for objects in (other._objects, *other._borrowed):
            self.borrow(objects)

    @property
    def git(self) -> Git:
        return self.git_in(self.folder)

    def git_in(self, folder: str) -> Git:
        quoted = (each.replace("\\", "\\\\").replace('"', '\\"') for each in self._borrowed)
        stores = {
            "GIT_OBJECT_DIRECTORY": self._objects,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(f'"{each}"' for each in quoted),
        }
        return Git(folder, self.env, _IDENTITY | stores, _OPTIONS)

    def changed(self, before: str, after: str) -> dict[str, Change]:
        fields = self.git.fields("diff-tree", "-r", "--no-renames", before, after)
        pairs = zip((each.split() for each in fields[::2]), fields[1::2], strict=True)
        return {path: Change(about[4], about[1], about[3]) for about, path in pairs}

    def taking(self, tree: str, source: str, paths: Collection[str]) -> str:
        """The tree, with these paths as they are in `source`."""
        if not paths:
            return tree
        changed = self.changed(tree, source)
        return self.with_files(tree, {path: changed[path] for path in changed if path in paths})

    def with_files(self, tree: str, files: Mapping[str, Change]) -> str:
        if not files:
            return tree
        with self.git.scratch_index() as git:
            git("read-tree", tree)
            entries = [f"{change.mode} {change.blob}\t{path}" for path, change in files.items()]
            git.feed(entries, "update-index", "--replace", "--index-info")
            return git("write-tree")

    def with_folders(self, tree: str, folders: Mapping[str, str]) -> str:
        """The tree, with another tree at each of these paths."""
        if not folders:
            return tree
        with self.git.scratch_index() as git:
            git("read-tree", tree)
            for path, part in folders.items():
                git("read-tree", f"--prefix={path}/", part)
            return git("write-tree")

    def merge(
        self, base: str, ours: str, theirs: str, name: str = "theirs"
    ) -> tuple[str, list[str]]:
        """The merged tree, with markers, and the paths in conflict."""
        root = self.commit(base)
        # git labels the markers with its arguments, so each names its commit's message.
        sides = [
            f"{self.commit(tree, root, label)[:12]}^{{/{label}}}"
            for tree, label in ((ours, "checkout"), (theirs, name))
        ]
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        done = self.git.attempt("merge-tree", *options, *sides)
        if done.returncode not in (0, 1) or not done.stdout:
            raise Refusal(f"git merge-tree failed: {done.stderr.decode(errors='replace')[-500:]}")
        tree, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
        return tree, conflicts or (["a renamed folder"] if done.returncode else [])

    def merge_preferring(self, base: str, ours: str, theirs: str) -> str:
        """A file in conflict is as it is in `ours`."""
        merged, conflicts = self.merge(base, ours, theirs)
        return self.taking(merged, ours, set(conflicts))

    def commit(self, tree: str, parent: str | None = None, message: str = "snapshot") -> str:
        parents = ("-p", parent) if parent else ()
        return self.git("commit-tree", "--no-gpg-sign", "-m", message, *parents, f"{tree}^{{tree}}")

    def export(self, commits: Iterable[str], known: Iterable[str], objects: str) -> None:
        """Copy what these commits add to the `known` ones into a store that lasts."""
        revisions = "".join(f"{each}\n" for each in (*commits, *(f"^{e}" for e in known)))
        pack = self.git.output("pack-objects", "-q", "--revs", "--stdout", stdin=revisions.encode())
        os.makedirs(objects, exist_ok=True)
        lasting = Git(self.folder, self.env, {"GIT_OBJECT_DIRECTORY": objects})
        lasting.output("unpack-objects", "-q", stdin=pack)


@contextmanager
def temporary(folder: str, env: Mapping[str, str]) -> Iterator[Trees]:
    with tempfile.TemporaryDirectory() as objects:
        yield Trees(folder, env, objects)
