"""Carries files' bytes into a store and out of it, unchanged.

A merge needs the base of a text file. Of a binary or very large file it needs only to know whether
it has changed, so the store has its digest, and its bytes come from a folder that holds them.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.files.places import is_file
from pi_subagents.supervisor.worktrees.files.trees import LINK, RUNNABLE, Change, Trees

MAX_TEXT_BYTES = 16 << 20
_SNIFFED_BYTES = 8_000
"""git takes a file for binary if these hold a zero."""
_DIGEST = b"\0sha256 "


def of_file(path: str) -> bytes:
    """What the store keeps of it."""
    with open(path, "rb") as file:
        start = file.read(_SNIFFED_BYTES)
        if b"\0" not in start and os.fstat(file.fileno()).st_size <= MAX_TEXT_BYTES:
            return start + file.read()
        file.seek(0)
        return _DIGEST + hashlib.file_digest(file, "sha256").hexdigest().encode()


def of_path(path: str) -> bytes:
    """Of a file or a link."""
    return os.fsencode(os.readlink(path)) if os.path.islink(path) else of_file(path)


def is_digest(content: bytes) -> bool:
    return content.startswith(_DIGEST)


def git_mode(mode: int) -> str:
    if stat.S_ISLNK(mode):
        return LINK
    return RUNNABLE if mode & stat.S_IXUSR else "100644"


def read(trees: Trees, files: Mapping[str, Change]) -> Iterator[tuple[str, bytes]]:
    return zip(files, trees.read([each.blob for each in files.values()]), strict=True)


def require_vacant(place: Path, path: str) -> None:
    if is_file(place):
        raise Refusal(f"This disk ignores letter case, and takes {path} for another file.")


def write_out(trees: Trees, files: Mapping[str, Change], folder: Path) -> None:
    for path, content in read(trees, files):
        file, target = files[path], folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        require_vacant(target, path)
        if file.mode == LINK:
            target.symlink_to(os.fsdecode(content))
            continue
        target.touch(0o777 if file.mode == RUNNABLE else 0o666)
        if not is_digest(content):
            target.write_bytes(content)
            continue
        with suppress(KeyError, FileNotFoundError):
            shutil.copyfile(trees.places[file.blob], target)
        if of_file(str(target)) != content:
            raise Refusal(f"{path} changed meanwhile.")
