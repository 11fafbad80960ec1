"""A block view with its search line."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Input

from pi_subagents.widgets.block_view import BlockView


class Reader(Vertical):
    BINDINGS = [
        Binding("slash", "search", "Search", tooltip="Search, folded text too"),
        Binding("n", "find(-1)", "Next match; in a transcript, an earlier one", show=False),
        Binding("N", "find(1)", "Previous match", show=False),
        Binding("escape", "end_search", "End the search", show=False),
    ]

    def __init__(self, step: int = -1, view: BlockView | None = None) -> None:
        """A transcript is searched from its end upwards; with `step` 1, a search goes down."""
        super().__init__()
        self.view = view or BlockView()
        self._line = Input(placeholder="Search: Enter finds, then n and N", compact=True)
        self._line.display = False
        self._direction = -step

    def compose(self) -> ComposeResult:
        yield self.view
        yield self._line

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "end_search" or self._line.display

    def action_search(self) -> None:
        self._line.display = True
        self.screen.set_focus(self._line)

    def search_for(self, needle: str) -> None:
        self._line.display, self._line.value = True, needle
        self.view.set_needle(needle)
        self.view.focus()
        self.action_find(-1)

    def action_find(self, step: int) -> None:
        self.view.find(step * self._direction)

    def action_end_search(self) -> None:
        self._line.display = False
        self.view.set_needle("")
        self.view.focus()

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.search_for(event.value)

    def on_block_view_searched(self, event: BlockView.Searched) -> None:
        if not event.found:
            self.notify("No match.", timeout=2)
