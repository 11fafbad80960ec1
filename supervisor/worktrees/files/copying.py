"""Copies files with their modes and times: on write where the disk can, and never by hard link."""

import fcntl
import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.system import CP_CLONES
from pi_subagents.supervisor.worktrees.files.listing import Listing, folders_above, folders_of

_AT_ONCE = os.cpu_count() or 1
_WORTH_A_PROCESS = 200_000
"""The bytes, with a block added for each file, from which `cp` is quicker than we are."""
_BLOCK = 4_096
_RETRY_SECONDS = 0.02


class Copier:
    def __init__(self, checkout: str, folder: str, env: Mapping[str, str]) -> None:
        """For copies from the disk of this checkout to that of this folder."""
        self._env, probe, git = env, os.path.join(folder, "probe"), f"{checkout}/.git"
        sample = f"{git}/HEAD" if os.path.isdir(git) else git
        self.clones = self._cp(CP_CLONES, sample, probe).returncode == 0
        with suppress(FileNotFoundError):
            os.unlink(probe)

    def whole(self, source: str, target: str) -> None:
        """A file, a link or a folder."""
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if (
            done := self._cp(*([CP_CLONES] if self.clones else []), source, target)
        ).returncode != 0:
            raise Refusal(f"Cannot copy {source}: {done.stderr.decode(errors='replace')[-300:]}")

    def listed(self, source: str, found: Listing, target: str) -> None:
        """Only what the listing has."""
        copied = set()
        for path in _large_parts(found):
            with suppress(Refusal):  # A file may just have gone. Any other fault shows below.
                self.whole(f"{source}/{path}", f"{target}/{path}")
                copied.add(path)
        rest = {e for e in found.folders if copied.isdisjoint((e, *folders_above(e)))} | {""}
        for folder in sorted(rest):
            os.makedirs(f"{target}/{folder}", exist_ok=True)
        for path in found.files:
            if path.rpartition("/")[0] in rest and path not in copied:
                _copy_file(f"{source}/{path}", f"{target}/{path}")
        for folder in sorted(rest - {""}, reverse=True):
            os.chmod(f"{target}/{folder}", found.folders[folder])

    def _cp(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["cp", "-RPp", *arguments], env=self._env, capture_output=True)


@contextmanager
def turn(folder: str) -> Iterator[None]:
    """With more copies side by side than the cores can serve, none is ready until all are."""
    while True:
        for number in range(_AT_ONCE):
            with open(os.path.join(folder, f"copying-{number}.lock"), "w") as slot:
                if _takes(slot.fileno()):
                    yield
                    return
        time.sleep(_RETRY_SECONDS)


def _takes(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error is that of a file system with no locks.
        return not isinstance(error, BlockingIOError)
    return True


def _large_parts(found: Listing) -> list[str]:
    """The topmost large files and folders of which nothing is left out."""
    partial = folders_of(found.left_out) | {""}
    sizes = Counter[str]()
    for path, stamp in found.files.items():
        folder = path.rpartition("/")[0]
        sizes[path if folder in partial else folder] += stamp.size + _BLOCK
    for folder in sorted(found.folders.keys() - partial, reverse=True):
        if (parent := folder.rpartition("/")[0]) not in partial:
            sizes[parent] += sizes.pop(folder, 0)
    return [path for path, size in sizes.items() if size >= _WORTH_A_PROCESS]


def _copy_file(source: str, target: str) -> None:
    if os.path.lexists(target):  # A `cp` that failed has left it.
        os.unlink(target)
    with suppress(FileNotFoundError):
        shutil.copy2(source, target, follow_symlinks=False)
