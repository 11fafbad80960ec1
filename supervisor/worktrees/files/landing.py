"""Changes a folder's files all together or not at all, across a full disk and a kill too.

The new files and copies of the old ones are first written to `pending/`, with a journal. After that
only renames touch the folder. Whoever finds a journal in `pending/` rolls it back, unless HEAD has
moved to its commits, which is the last step: the user may have built on those, or pushed them.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Data, dumps, loads
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import write_atomically
from pi_subagents.supervisor.worktrees.files import contents
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.listing import Modes, folders_of
from pi_subagents.supervisor.worktrees.files.places import Places, copy_file, give_same_owner
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees, changes_in

_ARRIVING = ".pi-subagents-landing"
_GOING_BACK = "going-back"


class Journal(Data, frozen=True):
    written: dict[str, str]
    """The digest of each new file."""
    replaced: tuple[str, ...]
    """Those with a copy in `old/`."""
    heads: tuple[str, str] | None = None
    """HEAD before and after, if it moves."""
    folders: Modes = {}
    """As they were before."""
    worktrees: tuple[str, ...] = ()
    """Those whose work it is."""
    version: int = 2

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys((*self.written, *self.replaced)))


class Landing:
    def __init__(self, git: Git) -> None:
        """`git` is that of the folder that changes."""
        self.git, self._places = git, Places(Path(git.folder))
        self.folder = Path(git("rev-parse", "--absolute-git-dir"), "pi-subagents-merge")
        """In git's own folder, which is in nobody's way."""

    @property
    def is_unfinished(self) -> bool:
        return (self.folder / "pending").exists()

    def land(
        self,
        trees: Trees,
        changed: Mapping[str, Change],
        modes: Modes,
        heads: tuple[str, str] | None = None,
        worktrees: tuple[str, ...] = (),
    ) -> None:
        pending, places = self.folder / "pending", self._places
        folders = {path: mode for path, mode in modes.items() if path.endswith("/")}
        try:
            written, replaced = self._stage(trees, changed, modes, pending)
            above = {f"{folder}/" for folder in folders_of(written)}
            before = {path: places.mode_of(path) for path in folders}
            before |= {path: None for path in above if places.mode_of(path) is None}
            journal = Journal(written, replaced, heads, before, worktrees)
            write_atomically(pending / "journal.json", dumps(journal))
            with places.writable((*written, *replaced, *folders)):
                self._bring_in(journal, folders)
            places.make_folders(folders)
            if heads:
                self._move_head(*heads)
            self._finish()
        except (OSError, Refusal) as error:
            self._roll_back()
            raise Refusal(f"Nothing was changed: {str(error).rstrip('.')}.") from error

    def recover(self) -> None:
        """After a landing, or an undo, that was killed."""
        pending = self.folder / "pending"
        if (pending / "journal.json").exists() and not (pending / _GOING_BACK).exists():
            heads = loads((pending / "journal.json").read_bytes(), Journal).heads
            if heads and self.git.is_ancestor(heads[1], of="HEAD"):
                self._finish()
        self._roll_back()

    def last(self) -> Journal:
        if not (file := self.folder / "last/journal.json").exists():
            raise Refusal(f"There is no merge to undo in {self._places.top}.")
        return loads(file.read_bytes(), Journal)

    def undo(self) -> tuple[Journal, Path]:
        """Returns the last landing's journal, and where its files now are."""
        places, journal = self._places, self.last()
        edited = [path for path, was in journal.written.items() if _digest(places, path) != was]
        deleted = (path for path in journal.replaced if path not in journal.written)
        edited += [path for path in deleted if places.has_file(path) and places.is_spelled(path)]
        if edited:
            raise Refusal(f"Nothing was undone: you have since changed {listing(edited)}.")
        if taken := places.in_the_way(set(journal.replaced) - {*journal.written}, journal.written):
            raise Refusal(f"Nothing was undone: newer files are in the way of {listing(taken)}.")
        if journal.heads and self.git.commit_of("HEAD") != journal.heads[1]:
            raise Refusal("Nothing was undone: HEAD has moved since that merge.")
        if journal.heads and os.path.exists(lock := self.git.path_of("index.lock")):
            raise Refusal(f"Nothing was undone: another git command holds {lock}.")
        (self.folder / "last").rename(self.folder / "pending")
        self._roll_back()
        return journal, self.folder / "undone" / "new"

    def land_for_good(self, trees: Trees, changed: Mapping[str, Change], modes: Modes) -> None:
        """With no undo."""
        self.land(trees, changed, modes)
        shutil.rmtree(self.folder, ignore_errors=True)

    def in_the_way(self, changed: Mapping[str, Change]) -> list[str]:
        """New paths that would replace something ignored."""
        added = [path for path, change in changed.items() if change.status == "A"]
        deleted = [path for path, change in changed.items() if change.status == "D"]
        return self._places.in_the_way(added, deleted)

    def _finish(self) -> None:
        shutil.rmtree(last := self.folder / "last", ignore_errors=True)
        (self.folder / "pending").rename(last)

    def _roll_back(self) -> None:
        """What it takes out is kept in `undone/`."""
        if not self.is_unfinished:
            return
        pending, places = self.folder / "pending", self._places
        if not (pending / "journal.json").exists():
            shutil.rmtree(pending)
            return
        journal = loads((pending / "journal.json").read_bytes(), Journal)
        with suppress(OSError):  # The disk may be full.
            (pending / _GOING_BACK).touch()
        with places.writable((*journal.written, *journal.replaced, *journal.folders)):
            self._take_out(journal)
        places.make_folders(journal.folders)
        if journal.heads:
            self._move_head(*reversed(journal.heads))
        shutil.rmtree(undone := self.folder / "undone", ignore_errors=True)
        pending.rename(undone)

    def _stage(
        self, trees: Trees, changed: Mapping[str, Change], modes: Modes, pending: Path
    ) -> tuple[dict[str, str], tuple[str, ...]]:
        top, new, old = self._places.top, pending / "new", pending / "old"
        new.mkdir(parents=True)
        files = {path: change for path, change in changed.items() if change.status != "D"}
        contents.write_out(trees, files, new)
        only_mode = [path for path in modes if path not in changed and not path.endswith("/")]
        for path in only_mode:
            copy_file(top / path, new / path)
        replaced = (*(path for path, e in changed.items() if e.status != "A"), *only_mode)
        for path in replaced:
            copy_file(top / path, old / path)
            if path in files:
                give_same_owner(top / path, new / path)
        for path in (each for each in (*files, *only_mode) if not (new / each).is_symlink()):
            mode = modes.get(path)
            if mode is None and (was := self._places.mode_of(path)) is not None:
                mode = _mode_like(was, new / path)
            if mode is not None:
                with suppress(PermissionError):  # Some file systems have no modes.
                    (new / path).chmod(mode)
        return {path: _digest(Places(new), path) for path in (*files, *only_mode)}, replaced

    def _bring_in(self, journal: Journal, folders: Modes) -> None:
        top, replaced = self._places.top, set(journal.replaced)
        for path in replaced - journal.written.keys():
            os.unlink(top / path)
        self._places.remove_folders(folders)
        for path in journal.written:
            if path not in replaced:
                contents.require_vacant(top / path, path)
            _move(self.folder / "pending/new" / path, top / path)

    def _take_out(self, journal: Journal) -> None:
        """From wherever a landing, or an earlier try of this, was cut off."""
        pending, places, replaced = self.folder / "pending", self._places, set(journal.replaced)
        for folder in {Path(path).parent for path in (*journal.written, *replaced)}:
            with suppress(OSError):
                (places.top / folder / _ARRIVING).unlink()
        unrestored = [path for path in journal.replaced if os.path.lexists(pending / "old" / path)]
        for path in (*(each for each in journal.written if each not in replaced), *unrestored):
            if path in journal.written and _digest(places, path) == journal.written[path]:
                _move(places.top / path, pending / "new" / path)
        places.remove_folders(journal.folders)
        for path in unrestored:
            if not os.path.lexists(places.top / path):
                _move(pending / "old" / path, places.top / path)

    def _move_head(self, old: str, new: str) -> None:
        """The index follows, for the files that differ between them."""
        if (head := self.git.commit_of("HEAD")) not in (old, new):
            return
        behind = set(self.git.fields("diff-index", "--cached", "--name-only", new))
        changed = changes_in(self.git, "diff-tree", "-r", old, new)
        entries = [f"{e.mode} {e.blob}\t{path}" for path, e in changed.items() if path in behind]
        self.git.feed(entries, "update-index", "--replace", "--index-info")
        if head == old:
            self.git("update-ref", "-m", "pi-subagents-tui merge", "HEAD", new, old)


def _move(source: Path, target: Path) -> None:
    """From another file system, a file is first staged beside its place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir() and not target.is_symlink():
        for empty, _, _ in os.walk(target, topdown=False):
            os.rmdir(empty)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        (staged := target.with_name(_ARRIVING)).unlink(missing_ok=True)
        copy_file(source, staged)
        os.replace(staged, target)
        source.unlink()


def _mode_like(old: int, new: Path) -> int:
    """A tree knows only whether a file may be run, and a private one must stay private."""
    may_run = new.stat().st_mode & 0o100
    if may_run == old & 0o100:
        return old
    return old | (old & 0o444) >> 2 if may_run else old & ~0o111


def _digest(places: Places, path: str) -> str:
    """Empty if there is no such file."""
    if not places.has_file(path):
        return ""
    if (place := places.top / path).is_symlink():
        return f"link {os.readlink(place)}"
    with place.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
