"""What the console remembers between runs: the theme, and words that were typed but not sent."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_subagents.supervisor.data import Data, dumps
from pi_subagents.supervisor.locations import write_atomically

FORMAT = 1


class _Saved(Data, frozen=True):
    version: int = FORMAT
    theme: str | None = None
    drafts: dict[str, str] = {}


class Preferences:
    def __init__(self, path: Path) -> None:
        self._path = path
        saved = self._read()
        self.theme, self._drafts = saved.theme, dict(saved.drafts)
        self._saved_theme = saved.theme
        self._edited: set[str] = set()

    def draft(self, key: str) -> str:
        return self._drafts.get(key, "")

    def keep(self, key: str, text: str) -> None:
        if text != self.draft(key):
            self._drafts[key] = text
            self._edited.add(key)

    def save(self) -> None:
        """Only what changed here is written, since another console may be open too."""
        if not self._edited and self.theme == self._saved_theme:
            return
        saved = self._read()
        drafts = saved.drafts | {key: self._drafts[key] for key in self._edited}
        theme = saved.theme if self.theme == self._saved_theme else self.theme
        with suppress(OSError):  # They stay in memory, and are tried again.
            if saved.version <= FORMAT:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                kept = {key: text for key, text in drafts.items() if text}
                write_atomically(self._path, dumps(_Saved(FORMAT, theme, kept)))
            self._edited, self._saved_theme = set(), self.theme

    def _read(self) -> _Saved:
        try:
            return msgspec.convert(json.loads(self._path.read_bytes()), _Saved)
        except (OSError, ValueError, msgspec.ValidationError):
            return _Saved()
