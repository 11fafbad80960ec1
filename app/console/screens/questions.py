"""Decides when a question's dialog opens, and signals that one is waiting."""

import time
from collections.abc import Callable
from functools import partial

from textual.screen import Screen
from textual.timer import Timer
from textual.widget import AwaitMount
from textual.widgets import Input, TextArea

from pi_subagents.app.console.board import Board
from pi_subagents.app.console.screens.ask import AskDialog
from pi_subagents.app.console.screens.dialogs import app_of
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Ask, Row
from pi_subagents.supervisor.locations import NAME

IDLE_SECONDS = 10
"""A dialog opens by itself only when no key has been pressed for this long."""
NOTICE_SECONDS = 0.8
"""What is pressed sooner than this after it appears was not meant for it."""


class Questions:
    def __init__(
        self, screen: Screen[None], client: Client, board: Board, closed: Callable[[], None]
    ) -> None:
        self._screen, self._client, self._board, self._closed = screen, client, board, closed
        self._signalled: set[str] = set()
        self._seen: set[str] = set()
        self._dialog: AskDialog | None = None
        self._timer: Timer | None = None
        self._answered_at: float | None = None
        """The time of the key that dealt with a question, if the next is to follow it."""

    def review(self) -> None:
        app, asks = app_of(self._screen), self._board.asks
        open_ids = {ask.id for _, ask in asks}
        for row, ask in asks:
            if ask.id not in self._signalled:
                app.alert(f"{row.name} asks: {ask.question}")
        self._signalled, self._seen = open_ids, self._seen & open_ids
        app.set_window_title(f"? {asks[0][0].name} asks · {NAME}" if asks else NAME)
        if dialog := self._dialog:
            current = next((ask for _, ask in asks if ask.id == dialog.ask.id), None)
            dialog.update(current, len(open_ids - {dialog.ask.id}))
        elif not app.screen.is_modal and not isinstance(app.focused, Input | TextArea):
            unseen = [pair for pair in asks if pair[1].id not in self._seen]
            if unseen:
                self._open_when_idle(*unseen[0])

    async def open(self, preferred: Row | None) -> None:
        """The human asked for it: this row's question, or else the most urgent."""
        asks = self._board.asks
        own = [pair for pair in asks if preferred and pair[0].id == preferred.id]
        if asks and self._dialog is None:
            await self._open(*(own or asks)[0])  # The next key then finds its box.

    def _open_when_idle(self, row: Row, ask: Ask) -> None:
        app, now = app_of(self._screen), time.monotonic()
        last = app.last_input_at
        if last is None or last == self._answered_at or now - last >= IDLE_SECONDS:
            self._open(row, ask)
            app.holds_back = partial(self._is_too_soon, now)
        else:
            if self._timer:
                self._timer.stop()
            self._timer = app.set_timer(last + IDLE_SECONDS - now, self.review)

    def _is_too_soon(self, opened_at: float, pressed_at: float) -> bool:
        """The human had not seen it yet, so it gives way until they are idle again."""
        app_of(self._screen).holds_back = None
        if pressed_at - opened_at >= NOTICE_SECONDS or self._dialog is None:
            return False
        self._seen.discard(self._dialog.ask.id)
        self._dialog.dismiss(None)
        return True

    def _open(self, row: Row, ask: Ask) -> AwaitMount:
        self._seen.add(ask.id)
        self._dialog = AskDialog(self._client, row, ask)
        self._dialog.update(ask, len(self._board.asks) - 1)
        return self._screen.app.push_screen(self._dialog, self._dismissed)

    def _dismissed(self, is_dealt_with: bool | None) -> None:
        app = app_of(self._screen)
        self._dialog, app.holds_back = None, None
        has_more = any(ask.id not in self._seen for _, ask in self._board.asks)
        self._answered_at = app.last_input_at if is_dealt_with and has_more else None
        self._closed()
        app.call_after_refresh(self.review)
