"""What the console remembers between runs: the theme, unsent words, and reviews under way."""

import json
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_subagents.supervisor.data import Data, dumps
from pi_subagents.supervisor.locations import write_atomically

FORMAT = 2


class Comment(Data, frozen=True):
    path: str = ""
    """Empty for a comment on all of a child's work."""
    number: int | None = None
    quote: str = ""
    """The line as the diff had it, with its mark. Empty for a comment on the whole file."""
    text: str = ""
    is_sent: bool = False


class Progress(Data, frozen=True):
    """How far the human has come with one child's work."""

    seen: str = ""
    seen_before: str = ""
    """The last two different snapshots that were looked at."""
    comments: tuple[Comment, ...] = ()

    def having_seen(self, snapshot: str) -> "Progress":
        if snapshot in ("", self.seen):
            return self
        return Progress(snapshot, self.seen, self.comments)

    def last_look(self, snapshot: str) -> str:
        """The latest that is not this one."""
        return self.seen_before if snapshot == self.seen else self.seen


class _Saved(Data, frozen=True):
    version: int = FORMAT
    theme: str | None = None
    drafts: dict[str, str] = {}
    reviews: dict[str, Progress] = {}
    """By the path of a worktree, or else of a session file. Each lasts as long as that does."""


class Preferences:
    def __init__(self, path: Path) -> None:
        self._path = path
        saved = self._read()
        self.theme, self._drafts = saved.theme, dict(saved.drafts)
        self._saved_theme = saved.theme
        self._edited: set[str] = set()
        self._reviews = dict(saved.reviews)
        self._reviewed: set[str] = set()

    def draft(self, key: str) -> str:
        return self._drafts.get(key, "")

    def keep(self, key: str, text: str) -> None:
        if text != self.draft(key):
            self._drafts[key] = text
            self._edited.add(key)

    def progress(self, path: str) -> Progress:
        return self._reviews.get(path) or Progress()

    def keep_progress(self, path: str, progress: Progress) -> None:
        if progress != self.progress(path):
            self._reviews[path] = progress
            self._reviewed.add(path)

    def save(self) -> None:
        """Only what changed here is written, since another console may be open too."""
        if not self._edited and not self._reviewed and self.theme == self._saved_theme:
            return
        saved = self._read()
        drafts = saved.drafts | {key: self._drafts[key] for key in self._edited}
        reviews = saved.reviews | {path: self._reviews[path] for path in self._reviewed}
        reviews = {path: each for path, each in reviews.items() if os.path.exists(path)}
        theme = saved.theme if self.theme == self._saved_theme else self.theme
        with suppress(OSError):  # They stay in memory, and are tried again.
            if saved.version <= FORMAT:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                kept = {key: text for key, text in drafts.items() if text}
                write_atomically(self._path, dumps(_Saved(FORMAT, theme, kept, reviews)))
            self._edited, self._reviewed, self._saved_theme = set(), set(), self.theme

    def _read(self) -> _Saved:
        try:
            return msgspec.convert(json.loads(self._path.read_bytes()), _Saved)
        except (OSError, ValueError, msgspec.ValidationError):
            return _Saved()
