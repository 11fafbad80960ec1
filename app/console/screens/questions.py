"""Decides when a question's dialog opens, and signals that one is waiting."""

from collections.abc import Callable

from textual.screen import Screen
from textual.widgets import Input, TextArea

from pi_subagents.app.console.board import Board
from pi_subagents.app.console.screens.ask import AskDialog
from pi_subagents.app.console.screens.dialogs import app_of
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Ask, Row
from pi_subagents.supervisor.locations import NAME


class Questions:
    def __init__(
        self, screen: Screen[None], client: Client, board: Board, closed: Callable[[], None]
    ) -> None:
        self._screen, self._client, self._board, self._closed = screen, client, board, closed
        self._signalled: set[str] = set()
        self._seen: set[str] = set()
        self._dialog: AskDialog | None = None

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
            for row, ask in [pair for pair in asks if pair[1].id not in self._seen][:1]:
                self._open(row, ask)

    def open(self, preferred: Row | None) -> None:
        """The human asked for it: this row's question, or else the most urgent."""
        asks = self._board.asks
        own = [pair for pair in asks if preferred and pair[0].id == preferred.id]
        if asks and self._dialog is None:
            self._open(*(own or asks)[0])

    def _open(self, row: Row, ask: Ask) -> None:
        self._seen.add(ask.id)
        self._dialog = AskDialog(self._client, row, ask)
        self._dialog.update(ask, len(self._board.asks) - 1)
        self._screen.app.push_screen(self._dialog, self._dismissed)

    def _dismissed(self, _: None) -> None:
        self._dialog = None
        self._closed()
        self._screen.app.call_after_refresh(self.review)
