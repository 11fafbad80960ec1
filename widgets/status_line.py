"""Says what a toast would, and takes room for it instead of covering anything."""

import time
from typing import NamedTuple

from textual.content import Content
from textual.notifications import SeverityLevel
from textual.widgets import Static

from pi_subagents.widgets.plain import plain

_INKS = {"information": "", "warning": "$text-warning", "error": "$text-error"}


class _Told(NamedTuple):
    words: str
    severity: SeverityLevel
    read_by: float


class StatusLine(Static):
    _told: tuple[_Told, ...] = ()

    def tell(self, words: str, severity: SeverityLevel, seconds: float) -> None:
        """The newest comes first. It replaces all but the bad news that may not be read yet."""
        bad = (e for e in self._unread() if e.severity != "information" and e.words != words)
        self._show((_Told(words, severity, time.monotonic() + seconds), *bad))

    def move_on(self) -> None:
        """Words go only when the human does something, so they wait for one who was away."""
        self._show(self._unread())

    def _unread(self) -> tuple[_Told, ...]:
        return tuple(each for each in self._told if each.read_by > time.monotonic())

    def _show(self, told: tuple[_Told, ...]) -> None:
        if told != self._told:
            self._told, self.display = told, bool(told)
            self.update(Content("\n").join(plain(e.words, _INKS[e.severity]) for e in told))
