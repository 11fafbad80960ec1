"""Changes a folder's files all together or not at all, across a full disk and a kill too.

The new files and copies of the old ones are first written to `pending/`, with a journal. After that
only renames touch the folder. Whoever finds a journal in `pending/` rolls it back.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pi_subagents.supervisor.data import Data, dumps, loads
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import write_atomically
from pi_subagents.supervisor.worktrees.baseline import Merged
from pi_subagents.supervisor.worktrees.git import Git
from pi_subagents.supervisor.worktrees.trees import Change, Trees


class Journal(Data, frozen=True):
    written: dict[str, str]
    """The digest of each new file."""
    replaced: tuple[str, ...]
    """Those with a copy in `old/`."""
    heads: tuple[str, str] | None = None
    """HEAD before and after, if it moves."""
    merged_before: dict[str, Merged] = {}
    """By worktree."""
    version: int = 1


@dataclass(frozen=True)
class Landing:
    git: Git
    """Of the folder that changes."""

    @property
    def _top(self) -> Path:
        return Path(self.git.folder)

    def _place(self, name: str) -> Path:
        """In git's own folder, which is on the same disk and in nobody's way."""
        return Path(self.git("rev-parse", "--absolute-git-dir"), "pi-subagents-merge", name)

    def land(
        self,
        trees: Trees,
        tree: str,
        changed: Mapping[str, Change],
        heads: tuple[str, str] | None = None,
        merged_before: dict[str, Merged] | None = None,
    ) -> None:
        pending = self._place("pending")
        try:
            written, replaced = self._stage(trees, tree, changed, pending)
            journal = Journal(written, replaced, heads, merged_before or {})
            write_atomically(pending / "journal.json", dumps(journal))
            for path in (each for each in replaced if each not in written):
                os.unlink(self._top / path)
                self._prune(path)
            for path in written:
                _move(pending / "new" / path, self._top / path)
            if heads:
                self._move_head(*heads)
            shutil.rmtree(last := pending.with_name("last"), ignore_errors=True)
            pending.rename(last)
        except (OSError, Refusal) as error:
            self.recover()
            raise Refusal(f"Nothing was changed: {str(error).rstrip('.')}.") from error

    def recover(self) -> None:
        """Roll back a landing that did not finish. What it takes out is kept in `undone/`."""
        if not (pending := self._place("pending")).exists():
            return
        if not (pending / "journal.json").exists():
            shutil.rmtree(pending)
            return
        journal = loads((pending / "journal.json").read_bytes(), Journal)
        replaced = set(journal.replaced)
        unrestored = [path for path in journal.replaced if os.path.lexists(pending / "old" / path)]
        for path in (*(each for each in journal.written if each not in replaced), *unrestored):
            if path in journal.written and _digest(self._top / path) == journal.written[path]:
                _move(self._top / path, pending / "new" / path)
                self._prune(path)
        for path in unrestored:
            if not os.path.lexists(self._top / path):
                _move(pending / "old" / path, self._top / path)
        if journal.heads:
            self._move_head(*reversed(journal.heads))
        shutil.rmtree(undone := pending.with_name("undone"), ignore_errors=True)
        pending.rename(undone)

    def undo(self) -> tuple[Journal, Path]:
        """Returns the last landing's journal, and where its files now are."""
        if not (last := self._place("last")).exists():
            raise Refusal(f"There is no merge to undo in {self._top}.")
        journal = loads((last / "journal.json").read_bytes(), Journal)
        paths = dict.fromkeys((*journal.written, *journal.replaced))
        if edited := [p for p in paths if _digest(self._top / p) != journal.written.get(p, "")]:
            raise Refusal(f"Nothing was undone: you have since changed {listing(edited)}.")
        if journal.heads and self.git.commit_of("HEAD") != journal.heads[1]:
            raise Refusal("Nothing was undone: HEAD has moved since that merge.")
        if journal.heads and os.path.exists(lock := self.git.path_of("index.lock")):
            raise Refusal(f"Nothing was undone: another git command holds {lock}.")
        last.rename(last.with_name("pending"))
        self.recover()
        return journal, last.with_name("undone") / "new"

    def forget(self) -> None:
        shutil.rmtree(self._place(""), ignore_errors=True)

    def in_the_way(self, changed: Mapping[str, Change]) -> list[str]:
        """New paths that would replace something ignored."""
        deleted = {self._top / path for path, change in changed.items() if change.status == "D"}

        def is_taken(path: Path) -> bool:
            inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else ()
            above = (each for each in path.parents if each.is_relative_to(self._top))
            return any(_is_file(e) and e not in deleted for e in (path, *inside, *above))

        return [
            p for p, change in changed.items() if change.status == "A" and is_taken(self._top / p)
        ]

    def _stage(
        self, trees: Trees, tree: str, changed: Mapping[str, Change], pending: Path
    ) -> tuple[dict[str, str], tuple[str, ...]]:
        (pending / "new").mkdir(parents=True)
        written = [path for path, change in changed.items() if change.status != "D"]
        if written:
            with trees.git_in(self.git.folder).scratch_index() as git:
                git("read-tree", tree)
                git.feed(written, "checkout-index", f"--prefix={pending}/new/", "--stdin")
        replaced = tuple(path for path in changed if _is_file(self._top / path))
        for path in replaced:
            old, new = pending / "old" / path, pending / "new" / path
            old.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._top / path, old, follow_symlinks=False)
            if new.is_file() and not new.is_symlink() and not old.is_symlink():
                new.chmod(_mode_like(old, new))
        return {path: _digest(pending / "new" / path) for path in written}, replaced

    def _prune(self, path: str) -> None:
        """Remove the folders that this file has left empty."""
        with suppress(OSError):
            for folder in Path(path).parents[:-1]:
                (self._top / folder).rmdir()

    def _move_head(self, old: str, new: str) -> None:
        """The index follows, for the files that differ between them."""
        if (head := self.git.commit_of("HEAD")) not in (old, new):
            return
        behind = set(self.git.fields("diff-index", "--cached", "--name-only", new))
        fields = self.git.fields("diff-tree", "-r", "--no-renames", old, new)
        pairs = zip((each.split() for each in fields[::2]), fields[1::2], strict=True)
        entries = [f"{about[1]} {about[3]}\t{path}" for about, path in pairs if path in behind]
        self.git.feed(entries, "update-index", "--replace", "--index-info")
        if head == old:
            self.git("update-ref", "-m", "pi-subagents-tui merge", "HEAD", new, old)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir() and not target.is_symlink():
        target.rmdir()
    os.replace(source, target)


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _mode_like(old: Path, new: Path) -> int:
    """git knows only whether a file may be run, and a private one must stay private."""
    mode = stat.S_IMODE(old.stat().st_mode)
    return mode | (mode & 0o444) >> 2 if new.stat().st_mode & 0o100 else mode & ~0o111


def _digest(path: Path) -> str:
    """Empty if there is no such file."""
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
