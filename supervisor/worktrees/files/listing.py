"""What a folder holds, read from the disk. git says only what is ignored and what is tracked."""

import os
import stat
import time
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from pi_subagents.supervisor.data import Data
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import is_checkout
from pi_subagents.supervisor.worktrees.files import tool_folders
from pi_subagents.supervisor.worktrees.files.git import Git

MAX_UNTRACKED_FILES = 50_000
MAX_UNTRACKED_BYTES = 2 << 30

Modes = dict[str, int | None]
"""Permission bits by path. A folder's path ends in a slash, and None says that it is not there."""


class Stamp(Data, frozen=True, array_like=True, gc=False):
    """What `lstat` says of a file or a link. Times are in nanoseconds."""

    mode: int
    size: int
    modified: int
    changed: int
    inode: int


class Listing(Data, frozen=True):
    """Paths are from the top, also inside submodules."""

    at: int = 0
    files: dict[str, Stamp] = {}
    folders: dict[str, int] = {}
    """With their permission bits."""
    ignored: list[str] = []
    submodules: list[str] = []
    repositories: list[str] = []
    """Other repositories inside it."""
    dependencies: list[str] = []
    """Those that nothing ignores. They are left out all the same."""
    unreadable: list[str] = []
    others: list[str] = []
    """Each `.git`, socket and the like."""

    def __contains__(self, path: object) -> bool:
        return path in self.files or path in self.folders

    @property
    def left_out(self) -> set[str]:
        named = (self.ignored, self.repositories, self.dependencies, self.unreadable, self.others)
        return {path for paths in named for path in paths if path not in self.folders}

    @property
    def links(self) -> list[str]:
        return [path for path, stamp in self.files.items() if stat.S_ISLNK(stamp.mode)]

    def modes(self) -> Modes:
        modes: Modes = {f"{path}/": mode for path, mode in self.folders.items()}
        for path, stamp in self.files.items():
            if stat.S_ISREG(stamp.mode):
                modes[path] = stamp.mode & 0o777
        return modes

    def outside_submodules(self) -> list[str]:
        inner = tuple(f"{path}/" for path in self.submodules)
        return [path for path in self.files if not path.startswith(inner)]


def read(
    top: str, env: Mapping[str, str], known: Container[str] = (), *, enters_repositories: bool
) -> Listing:
    """What is `known` counts even if it is ignored by now."""
    return _Walk(top, env, known, enters_repositories=enters_repositories).run()


def changed_modes(before: Modes, after: Modes) -> Modes:
    removed = (path for path in before if path.endswith("/") and path not in after)
    changed = {path: mode for path, mode in after.items() if before.get(path) != mode}
    return changed | dict.fromkeys(removed)


def ignored_stamps(top: str, found: Listing) -> dict[str, tuple[int, int]]:
    """The time and size of each ignored file, apart from dependencies and caches."""
    stamps, waiting = {}, [e for e in found.ignored if not tool_folders.lies_in_one(top, e)]
    while waiting:
        place = os.path.join(top, path := waiting.pop())
        with suppress(FileNotFoundError):
            status = os.lstat(place)
            if not stat.S_ISDIR(status.st_mode) or not _may_read(place, status):
                stamps[path] = status.st_mtime_ns, status.st_size
            elif not tool_folders.is_rebuilt(place):
                waiting += [f"{path}/{name}" for name in os.listdir(place)]
    return stamps


def is_still_so(top: str, found: Listing, also: Collection[str]) -> bool:
    """Whether no file has come or changed since. It asks no git, so `top` may have moved."""
    named = {*found.left_out, *also}
    named |= folders_of(named) | found.folders.keys()
    for prefix in ("", *(f"{folder}/" for folder in found.folders)):
        for entry in _entries_of(os.path.join(top, prefix)):
            stamp = found.files.get(path := prefix + entry.name)
            if stamp and stamp.changed != entry.stat(follow_symlinks=False).st_ctime_ns:
                return False
            if not stamp and path not in named:
                return False
    return True


def require_few(top: str, found: Listing, untracked: Collection[str]) -> None:
    size = sum(found.files[path].size for path in untracked)
    if len(untracked) > MAX_UNTRACKED_FILES or size > MAX_UNTRACKED_BYTES:
        raise Refusal(
            f"{top} has over {MAX_UNTRACKED_FILES:,} untracked files, or 2 GB of them."
            " Have git ignore those that are not source."
        )


def folders_above(path: str) -> Iterator[str]:
    """The nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def folders_of(paths: Iterable[str]) -> set[str]:
    return {folder for path in paths for folder in folders_above(path)}


class _Repository:
    """The top one, or one inside it at `prefix`."""

    def __init__(self, top: str, prefix: str, env: Mapping[str, str]) -> None:
        # Names are to come as they are on the disk, which macOS's git would otherwise change.
        options = ("-c", "core.precomposeUnicode=false")
        self._git, self._prefix = Git(os.path.join(top, prefix), env, options=options), prefix
        options_of_list = ("--others", "--ignored", "--exclude-standard", "--directory")
        listed = self._git.wary().fields("ls-files", *options_of_list)
        self.ignored = {prefix + path.rstrip("/") for path in listed}
        self.opened = folders_of(self.ignored)
        """git also calls a folder ignored for holding nothing else, and then names its files."""

    @cached_property
    def submodules(self) -> set[str]:
        return {self._prefix + path for path in self._git.wary().submodules()}

    @cached_property
    def tracked_folders(self) -> set[str]:
        return folders_of(self._prefix + path for path in self._git.wary().fields("ls-files"))


class _Walk:
    def __init__(
        self, top: str, env: Mapping[str, str], known: Container[str], *, enters_repositories: bool
    ) -> None:
        self._top, self._env, self._known = top, env, known
        self._enters_repositories = enters_repositories
        self._found = Listing(at=time.time_ns())
        self._waiting = [("", _Repository(top, "", env), False)]
        """Each folder with its repository, and whether all that is in it is ignored."""

    def run(self) -> Listing:
        while self._waiting:
            prefix, repository, is_ignored = self._waiting.pop()
            for entry in _entries_of(os.path.join(self._top, prefix)):
                try:
                    self._take(prefix + entry.name, entry, repository, is_ignored=is_ignored)
                except FileNotFoundError:  # Somebody is at work here.
                    continue
        return self._found

    def _take(
        self, path: str, entry: os.DirEntry[str], repository: _Repository, *, is_ignored: bool
    ) -> None:
        found, is_ignored = self._found, is_ignored or path in repository.ignored
        if entry.name.lower() == ".git":
            found.others.append(path)
        elif is_ignored and path not in self._known:
            if path in repository.opened and not tool_folders.is_rebuilt(entry.path):
                self._waiting.append((f"{path}/", repository, True))
            else:
                found.ignored.append(path)
        elif not _may_read(entry.path, status := entry.stat(follow_symlinks=False)):
            found.unreadable.append(path)
        elif stat.S_ISDIR(status.st_mode):
            self._take_folder(path, entry, repository, is_ignored=is_ignored)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            times = (status.st_mtime_ns, status.st_ctime_ns)
            found.files[path] = Stamp(status.st_mode, status.st_size, *times, status.st_ino)
        else:
            found.others.append(path)

    def _take_folder(
        self, path: str, entry: os.DirEntry[str], repository: _Repository, *, is_ignored: bool
    ) -> None:
        found = self._found
        is_installed = entry.name == "node_modules" or os.path.exists(f"{entry.path}/pyvenv.cfg")
        if is_checkout(entry.path) and path not in repository.tracked_folders:
            is_submodule = path in repository.submodules
            (found.submodules if is_submodule else found.repositories).append(path)
            if not is_submodule and not self._enters_repositories:
                return
            repository, is_ignored = _Repository(self._top, f"{path}/", self._env), False
        elif is_installed and path not in self._known and path not in repository.tracked_folders:
            found.dependencies.append(path)
            return
        found.folders[path] = entry.stat().st_mode & 0o777
        self._waiting.append((f"{path}/", repository, is_ignored and path not in repository.opened))


def _may_read(path: str, status: os.stat_result) -> bool:
    """A container's database, for one, often belongs to another user."""
    if status.st_mode & 0o444 == 0o444:
        return True
    wanted = os.R_OK | os.X_OK if stat.S_ISDIR(status.st_mode) else os.R_OK
    return stat.S_ISLNK(status.st_mode) or os.access(path, wanted, effective_ids=True)


def _entries_of(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []
