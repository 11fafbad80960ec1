"""What is at a path in a folder: never what is behind a link, or what only shares its letters."""

import os
import shutil
import stat
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pi_subagents.supervisor.worktrees.files.listing import Modes, folders_above, folders_of


def copy_file(source: str | Path, target: str | Path) -> None:
    """Or a link, with its mode and times."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)
    give_same_owner(source, target)


@contextmanager
def opened(path: str | Path) -> Iterator[None]:
    """A read-only file or folder is writable meanwhile. It may be gone afterwards."""
    if is_closed := not (mode := os.stat(path).st_mode) & stat.S_IWUSR:
        os.chmod(path, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        if is_closed and os.path.exists(path) and os.stat(path).st_mode == mode | stat.S_IWUSR:
            os.chmod(path, mode)


def give_same_owner(source: str | Path, target: str | Path) -> None:
    """Only root may, and in a container root often works on another user's files."""
    status = os.lstat(source)
    with suppress(OSError):
        os.lchown(target, status.st_uid, status.st_gid)


def is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


@dataclass(frozen=True)
class Places:
    top: Path

    def has_file(self, path: str) -> bool:
        return is_file(self.top / path) and not self._is_behind_a_link(path)

    def is_spelled(self, path: str) -> bool:
        """False where a disk that ignores case finds it under other letters."""
        for each in (path, *folders_above(path)):
            folder, name = os.path.split(self.top / each)
            swapped = name.swapcase()
            ignores_case = name != swapped and os.path.lexists(f"{folder}/{swapped}")
            if ignores_case and _composed(name) not in map(_composed, os.listdir(folder)):
                return False
        return True

    def mode_of(self, path: str) -> int | None:
        """Of a regular file, or with a slash of a folder. None if there is no such."""
        is_wanted = stat.S_ISDIR if path.endswith("/") else stat.S_ISREG
        path = path.rstrip("/")
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = (self.top / path).lstat().st_mode
            if is_wanted(mode) and not self._is_behind_a_link(path) and self.is_spelled(path):
                return mode & 0o777
        return None

    def in_the_way(self, added: Iterable[str], deleted: Collection[str]) -> list[str]:
        """Those of `added` that a file would still block once `deleted` have gone."""
        going, going_folded = set(deleted), {path.casefold() for path in deleted}

        def stays(path: str) -> bool:
            if path in going or not self.has_file(path):
                return False
            return path.casefold() not in going_folded or self.is_spelled(path)

        def is_taken(path: str) -> bool:
            place = self.top / path
            is_folder = place.is_dir() and not place.is_symlink()
            inside = (str(e.relative_to(self.top)) for e in place.rglob("*")) if is_folder else ()
            return any(map(stays, (path, *folders_above(path), *inside)))

        return list(filter(is_taken, added))

    @contextmanager
    def writable(self, paths: Iterable[str]) -> Iterator[None]:
        """The folders above these paths, meanwhile."""
        above = {f"{folder}/" for folder in folders_of(paths)}
        with ExitStack() as stack:
            for folder in (each for each in above if self.mode_of(each) is not None):
                stack.enter_context(opened(self.top / folder))
            yield

    def remove_folders(self, wanted: Modes) -> None:
        """Those that are to go, if they are empty. One that only changes its case is renamed."""
        spellings = {path.casefold(): path for path, mode in wanted.items() if mode is not None}
        for path in sorted(wanted, reverse=True):
            if wanted[path] is None and self.mode_of(path) is not None:
                place = self.top / path
                with suppress(OSError):
                    place.rmdir()
                if spelling := spellings.get(path.casefold()):
                    with suppress(OSError):
                        if place.samefile(renamed := place.with_name(Path(spelling).name)):
                            place.rename(renamed)

    def make_folders(self, wanted: Modes) -> None:
        for path in sorted(wanted, reverse=True):
            place, mode = self.top / path, wanted[path]
            if mode is not None and mode != self.mode_of(path) and not self._is_behind_a_link(path):
                place.mkdir(parents=True, exist_ok=True)
                with suppress(PermissionError):  # Some file systems have no modes.
                    place.chmod(place.stat().st_mode & 0o7000 | mode)

    def _is_behind_a_link(self, path: str) -> bool:
        return any(os.path.islink(f"{self.top}/{each}") for each in folders_above(path))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
