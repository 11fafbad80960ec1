"""What to do about a parked child: try now, or move to another model."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from pi_subagents.supervisor.data import Row
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.plain import plain
from pi_subagents.widgets.roster_list import Choices


class RetryDialog(Dialog[str]):
    """Gives the model to move to, or an empty text to stay with its own."""

    AUTO_FOCUS = "Choices"

    def __init__(self, name: str, row: Row, models: Sequence[str]) -> None:
        super().__init__(f"Retry {name}")
        self._row, self._models = row, ["", *(each for each in models if each != row.model)]

    def contents(self) -> ComposeResult:
        yield VerticalScroll(Static(plain(self._row.latest)), can_focus=False)
        yield Choices(
            *(plain(f"Move to {each}" if each else "Try again now") for each in self._models)
        )

    def on_option_list_option_selected(self, event: Choices.OptionSelected) -> None:
        self.dismiss(self._models[event.option_index])
