"""Compares and merges git trees, in an object store of our own that no ref points into.

A store holds all that its trees need and borrows nothing. So the user's raw files never reach their
repository, and whatever becomes of that repository, a merge can still read its base.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.files.git import Git

LINK, RUNNABLE = "120000", "100755"
# Our commits are seen by nobody, and the user may have no identity.
_IDENTITY = {
    f"GIT_{role}_{field}": "pi-subagents-tui"
    for role in ("AUTHOR", "COMMITTER")
    for field in ("NAME", "EMAIL")
}
_SETTINGS = (
    "core.fsmonitor=false",
    "core.safecrlf=false",
    "core.precomposeUnicode=false",
    "merge.renormalize=false",
    "pack.compression=1",
)
_OPTIONS = tuple(word for setting in _SETTINGS for word in ("-c", setting))
_BYTES_A_WRITE = 64 << 20
_BLOBS_A_READ = 200


class Change(NamedTuple):
    status: str
    mode: str
    blob: str


def changes_in(git: Git, command: str, *arguments: str) -> dict[str, Change]:
    """The later side of each file in a raw diff."""
    fields = git.fields(command, "--no-renames", *arguments)
    pairs = zip((each.split() for each in fields[::2]), fields[1::2], strict=True)
    return {path: Change(about[4], about[1], about[3]) for about, path in pairs}


class Trees:
    def __init__(
        self, folder: str, env: Mapping[str, str], store: str, borrowed: Iterable[str] = ()
    ) -> None:
        """`folder` is the checkout, whose attributes say how a file is merged."""
        self.folder, self.env, self.store = folder, env, store
        self.checkout = Git(folder, env)
        """With the user's own objects, where `git` has ours."""
        self.objects = os.path.join(store, "objects")
        self.places: dict[str, str] = {}
        """For each blob, a file that was seen to hold it."""
        os.makedirs(store, mode=0o700, exist_ok=True)
        os.makedirs(self.objects, exist_ok=True)
        quoted = (each.replace("\\", "\\\\").replace('"', '\\"') for each in borrowed)
        variables = {
            "GIT_OBJECT_DIRECTORY": self.objects,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(f'"{each}"' for each in quoted),
        }
        self.git = Git(folder, env, _IDENTITY | variables, _OPTIONS)

    @contextmanager
    def with_history(self, *borrowed: str) -> Iterator["Trees"]:
        """A passing store that reads both ours and the repository's commits."""
        stores = (self.objects, self.checkout.path_of("objects"), *borrowed)
        with tempfile.TemporaryDirectory(dir=self.store) as passing:
            history = Trees(self.folder, self.env, passing, stores)
            history.places = self.places
            yield history

    def write(self, contents: Iterable[bytes]) -> list[str]:
        """Returns their blobs."""
        blobs, stream = list[str](), BytesIO()
        for content in contents:
            stream.write(b"blob\nmark :1\ndata %d\n%b\nget-mark :1\n" % (len(content), content))
            if stream.tell() > _BYTES_A_WRITE:
                blobs += self._import(stream.getvalue())
                stream = BytesIO()
        return blobs + self._import(stream.getvalue()) if stream.tell() else blobs

    def _import(self, stream: bytes) -> list[str]:
        return self.git.output("fast-import", "--quiet", "--depth=0", stdin=stream).decode().split()

    def read(self, blobs: Sequence[str]) -> Iterator[bytes]:
        for start in range(0, len(blobs), _BLOBS_A_READ):
            asked = "".join(f"{blob}\n" for blob in blobs[start : start + _BLOBS_A_READ])
            answer = BytesIO(self.git.output("cat-file", "--batch", stdin=asked.encode()))
            while heading := answer.readline().split():
                if heading[1] != b"blob":
                    raise Refusal(f"{self.store} has lost a file. Take the work by hand.")
                yield answer.read(int(heading[2]) + 1)[:-1]

    def changed(self, before: str, after: str) -> dict[str, Change]:
        return changes_in(self.git, "diff-tree", "-r", before, after) if before != after else {}

    def line_counts(self, before: str, after: str) -> dict[str, tuple[int, int]]:
        """The lines added to each changed file, and those removed. A binary one has none."""
        fields = self.git.fields("diff-tree", "-r", "--no-renames", "--numstat", before, after)
        counts = (each.split("\t", 2) for each in fields)
        return {path: (0, 0) if new == "-" else (int(new), int(old)) for new, old, path in counts}

    def taking(self, tree: str, source: str, paths: Collection[str]) -> str:
        """The tree, with these paths as they are in `source`."""
        if not paths:
            return tree
        changed = self.changed(tree, source)
        return self.with_files(tree, {path: changed[path] for path in changed if path in paths})

    def with_files(self, tree: str, files: Mapping[str, Change]) -> str:
        """An empty `tree` has no files."""
        if tree and not files:
            return tree
        with self.git.scratch_index() as git:
            git("read-tree", tree or "--empty")
            entries = [f"{change.mode} {change.blob}\t{path}" for path, change in files.items()]
            git.feed(entries, "update-index", "--replace", "--index-info")
            return git("write-tree")

    def merge(
        self, base: str, ours: str, theirs: str, name: str = "theirs"
    ) -> tuple[str, list[str]]:
        """The merged tree, with markers, and the paths in conflict."""
        if base in (ours, theirs):
            return theirs if base == ours else ours, []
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

    def settled_for(
        self, ours: str, base: str, theirs: str, merged: str, conflicts: Collection[str]
    ) -> str:
        """The merged tree, with our lines in each conflict, or else with our whole file."""
        both, since_base = self.changed(ours, theirs), self.changed(base, ours)
        texts = {}
        for path in conflicts:
            if all(path in each and each[path].status == "M" for each in (both, since_base)):
                text = self._merge_file([f"{tree}:{path}" for tree in (ours, base, theirs)])
                if text is not None and since_base[path].mode != LINK:
                    texts[path] = since_base[path]._replace(blob=self.write([text])[0])
        return self.with_files(self.taking(merged, ours, set(conflicts)), texts)

    def _merge_file(self, versions: Sequence[str]) -> bytes | None:
        """None for a binary one. Before git 2.43, `merge-tree` cannot prefer a side."""
        with tempfile.TemporaryDirectory(dir=self.store) as folder:
            files = [Path(folder, side) for side in ("ours", "base", "theirs")]
            for file, version in zip(files, versions, strict=True):
                file.write_bytes(self.git.output("cat-file", "blob", version))
            done = self.git.attempt("merge-file", "--ours", "--stdout", *map(str, files))
        return done.stdout if done.returncode == 0 else None

    def commit(self, tree: str, parent: str | None = None, message: str = "snapshot") -> str:
        parents = ("-p", parent) if parent else ()
        return self.git("commit-tree", "--no-gpg-sign", "-m", message, *parents, f"{tree}^{{tree}}")

    def export(self, commit: str, known: str) -> None:
        """Put what this commit adds to the `known` one into the user's repository."""
        revisions = f"{commit}\n^{known}\n".encode()
        pack = self.git.output("pack-objects", "-q", "--revs", "--stdout", stdin=revisions)
        self.checkout.output("unpack-objects", "-q", stdin=pack)
