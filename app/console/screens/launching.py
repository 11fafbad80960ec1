"""The dialog that launches an agent from the roster."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.suggester import SuggestFromList
from textual.widgets import Input
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.screens.dialogs import Prompt
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.ticks import Ticks


class LaunchDialog(Prompt):
    def __init__(self, agent: str, key: str, parents: Sequence[str], models: Sequence[str]) -> None:
        super().__init__(f"Launch {agent}", key, "Its task. Tab goes to the options.", parents)
        self._fields = {
            "name": Input(placeholder="Name", compact=True),
            "model": Input(placeholder="Model", compact=True, suggester=SuggestFromList(models)),
            "check": Input(placeholder="Check: a command that must pass", compact=True),
            "review": Input(placeholder="Review: an agent that must approve", compact=True),
        }
        self._worktree = Ticks(Selection("In a worktree of its own", "worktree"), compact=True)

    @property
    def options(self) -> dict[str, Any]:
        """For `Client.start`."""
        given = {name: field.value.strip() or None for name, field in self._fields.items()}
        return given | {"worktree": bool(self._worktree.selected)}

    def contents(self) -> ComposeResult:
        draft, parents = super().contents()
        yield from (draft, *self._fields.values(), self._worktree, parents)

    def on_input_submitted(self) -> None:
        self.query_one(Draft).action_send()
