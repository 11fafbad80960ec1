"""A folder's files as one git tree of their raw bytes: tracked or not, and in submodules too."""

import operator
import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor.data import Data, dumps, loads
from pi_subagents.supervisor.locations import moved, write_atomically
from pi_subagents.supervisor.worktrees.files import contents, listing
from pi_subagents.supervisor.worktrees.files.git import folder_lock
from pi_subagents.supervisor.worktrees.files.listing import Listing, Stamp
from pi_subagents.supervisor.worktrees.files.places import Places
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees

_TICK_NANOSECONDS = 2 * 10**9
"""The coarsest clock of a file system. Within it a file can change again and keep its time."""
_UPWARDS = re.compile(rb"(?<![\w./-])(?:\./)?((?:\.\./)+)([\w@.-]*\w)")


class Snapshot(Data, frozen=True):
    tree: str = ""
    listing: Listing = msgspec.field(default_factory=Listing)
    blobs: dict[str, str] = {}
    outside: dict[str, list[str]] = {}
    """For each file whose text has them, the paths that lead out of the folder, from its top."""
    version: int = 1


def of_checkout(trees: Trees, found: Listing | None = None) -> Snapshot:
    """The store remembers the last, so that only what has changed since is read."""
    found = found or listing.read(trees.folder, trees.env, enters_repositories=False)
    path, earlier = Path(trees.store, "checkout.json"), Snapshot()
    with folder_lock(trees.store):
        with suppress(FileNotFoundError, ValueError):
            earlier = loads(path.read_bytes(), Snapshot)
        taken = take(trees, trees.folder, found, earlier)
        if len(_unchanged(found, earlier.listing, is_copy=False)) < len(found.files):
            write_atomically(path, dumps(taken))
    return taken


def take(
    trees: Trees, folder: str, found: Listing, earlier: Snapshot, *, is_copy: bool = False
) -> Snapshot:
    """`earlier` is of this folder or, with `is_copy`, of the one that it was just copied from."""
    unchanged = _unchanged(found, earlier.listing, is_copy=is_copy)
    blobs = {path: earlier.blobs[path] for path in unchanged}
    outside = {path: paths for path, paths in earlier.outside.items() if path in unchanged}
    were_read: list[str] = []

    def read_changed() -> Iterator[bytes]:
        for path in [each for each in found.files if each not in unchanged]:
            try:
                content = _content(folder, path, stamp := found.files[path], trees.folder)
                if (status := os.lstat(f"{folder}/{path}")).st_ctime_ns != stamp.changed:
                    # It was saved since the listing, whose stamp must not vouch for these bytes.
                    found.files[path] = replace(stamp, modified=status.st_mtime_ns)
            except FileNotFoundError:  # Somebody is at work here.
                del found.files[path]
                continue
            if leading_out := _leading_out(path, content):
                outside[path] = leading_out
            were_read.append(path)
            yield content

    written = trees.write(read_changed())
    blobs.update(zip(were_read, written, strict=True))
    trees.places.update({blob: f"{folder}/{path}" for path, blob in blobs.items()})
    tree = trees.with_files(earlier.tree, _differences(earlier, found, blobs, were_read))
    return Snapshot(tree, found, blobs, outside)


def changed_since(trees: Trees, earlier: Snapshot, paths: Collection[str]) -> list[str]:
    """Which of these files of the checkout are no longer as they were."""
    places = Places(Path(trees.folder))
    present = [path for path in paths if places.has_file(path) and places.is_spelled(path)]
    blobs = trees.write(contents.of_path(f"{trees.folder}/{path}") for path in present)
    now = dict(zip(present, blobs, strict=True))
    return [path for path in paths if now.get(path) != earlier.blobs.get(path)]


def _unchanged(now: Listing, before: Listing, *, is_copy: bool) -> set[str]:
    def is_same_copy(new: Stamp, old: Stamp) -> bool:
        is_same = (new.mode, new.size, new.modified) == (old.mode, old.size, old.modified)
        return is_same and stat.S_ISREG(new.mode)

    is_same, settled = is_same_copy if is_copy else operator.eq, before.at - _TICK_NANOSECONDS
    return {
        path
        for path, new in now.files.items()
        if (old := before.files.get(path)) and old.modified < settled and is_same(new, old)
    }


def _content(folder: str, path: str, stamp: Stamp, checkout: str) -> bytes:
    """A link into its own folder is kept as one into the checkout, which is where it will land."""
    if stat.S_ISLNK(stamp.mode):
        return os.fsencode(moved(os.readlink(f"{folder}/{path}"), folder, checkout))
    return contents.of_file(f"{folder}/{path}")


def _leading_out(path: str, content: bytes) -> list[str]:
    depth, found = path.count("/"), set()
    if b"../" * (depth + 1) in content:
        for ups, name in _UPWARDS.findall(content):
            if (levels := len(ups) // 3 - depth) > 0:
                found.add("../" * levels + name.decode())
    return sorted(found)


def _differences(
    earlier: Snapshot, found: Listing, blobs: Mapping[str, str], were_read: list[str]
) -> dict[str, Change]:
    changes = {path: Change("D", "0", e) for path, e in earlier.blobs.items() if path not in blobs}
    for path in were_read:
        mode, old = contents.git_mode(found.files[path].mode), earlier.listing.files.get(path)
        if old is None or contents.git_mode(old.mode) != mode or earlier.blobs[path] != blobs[path]:
            changes[path] = Change("M", mode, blobs[path])
    return changes
