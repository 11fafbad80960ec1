"""A folder's files as one git tree of their raw bytes: tracked or not, and in submodules too."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_subagents.supervisor.data import Data, dumps, loads
from pi_subagents.supervisor.locations import moved, write_atomically
from pi_subagents.supervisor.worktrees.files import contents, listing
from pi_subagents.supervisor.worktrees.files.git import folder_lock
from pi_subagents.supervisor.worktrees.files.listing import Listing, Stamp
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
        if _unchanged(found, earlier.listing, is_copy=False) != found.files.keys():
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
                content = _content(folder, path, found.files[path], trees.folder)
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


def _unchanged(now: Listing, before: Listing, *, is_copy: bool) -> set[str]:
    def is_same(new: Stamp, old: Stamp | None) -> bool:
        if old is None or old.modified > before.at - _TICK_NANOSECONDS:
            return False
        if is_copy and stat.S_ISREG(new.mode):
            return (new.mode, new.size, new.modified) == (old.mode, old.size, old.modified)
        return new == old

    return {path for path, stamp in now.files.items() if is_same(stamp, before.files.get(path))}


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
