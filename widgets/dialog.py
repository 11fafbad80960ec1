"""A framed dialog that Esc closes."""

from typing import TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Footer

from pi_subagents.widgets.plain import plain

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    BINDINGS = [Binding("escape", "close", "Close")]

    def __init__(self, title: str) -> None:
        super().__init__()
        self.frame = Vertical(classes="dialog")
        self.frame.border_title = plain(title)

    def contents(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with self.frame:
            yield from self.contents()
        yield Footer(compact=True, show_command_palette=False)

    def action_close(self) -> None:
        self.dismiss(None)
