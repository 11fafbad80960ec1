"""The editor of `modelPool`: which models children get when they name none, and in what order."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Static

from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.plain import MUTED, plain
from pi_subagents.widgets.roster_list import Choices


class PoolDialog(Dialog[list[str]]):
    BINDINGS = [
        Binding("space", "choose", "In or out"),
        Binding("K,shift+up", "shift(-1)", "Earlier"),
        Binding("J,shift+down", "shift(1)", "Later"),
        Binding("s", "save", "Save"),
    ]

    def __init__(self, pool: list[str], available: list[str]) -> None:
        super().__init__("Model pool")
        self._pool = pool
        self._models = list(dict.fromkeys(pool + available))
        self._list = Choices()

    def contents(self) -> ComposeResult:
        about = "A child that names no model gets the first usable one; with none, its parent's."
        yield Static(plain(about, MUTED))
        yield self._list

    def on_mount(self) -> None:
        self._draw(0)

    def _chosen(self) -> list[str]:
        return [model for model in self._models if model in self._pool]

    def _draw(self, highlighted: int) -> None:
        places = {model: f"{place}." for place, model in enumerate(self._chosen(), 1)}
        self._list.set_options(
            plain(f"{places.get(model, '·'):>3} {model}", "bold" if model in places else "")
            for model in self._models
        )
        self._list.highlighted = highlighted

    def on_option_list_option_selected(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        if (index := self._list.highlighted) is not None:
            self._pool = list({*self._pool} ^ {self._models[index]})
            self._draw(index)

    def action_shift(self, step: int) -> None:
        if (index := self._list.highlighted) is not None and 0 <= index + step < len(self._models):
            self._models.insert(index + step, self._models.pop(index))
            self._draw(index + step)

    def action_save(self) -> None:
        self.dismiss(self._chosen())
