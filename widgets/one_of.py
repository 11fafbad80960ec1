"""A choice of one among a few."""

from collections.abc import Sequence

from textual.binding import Binding
from textual.content import Content
from textual.widgets import RadioButton, RadioSet

from pi_subagents.widgets.plain import plain


class _Choice(RadioButton):
    """Textual tells the chosen one by colour alone."""

    def render(self) -> Content:
        self.BUTTON_INNER = "●" if self.value else "○"
        return super().render()


class OneOf(RadioSet):
    """To move is to choose, so Enter never acts on another than the one that looks chosen."""

    BINDINGS = [
        Binding("j", "next_button", "Down", show=False),
        Binding("k", "previous_button", "Up", show=False),
    ]

    def __init__(self, labels: Sequence[str], chosen: int = 0) -> None:
        choices = (_Choice(plain(e), i == chosen, compact=True) for i, e in enumerate(labels))
        super().__init__(*choices, compact=True)

    def action_next_button(self) -> None:
        self._move(1)

    def action_previous_button(self) -> None:
        self._move(-1)

    def _move(self, step: int) -> None:
        choices = list(self.query(_Choice))
        if self.pressed_index >= 0 and self.has_focus:
            self._selected = (self.pressed_index + step) % len(choices)
            choices[self._selected].value = True

    def on_focus(self) -> None:
        self._selected = max(0, self.pressed_index)
