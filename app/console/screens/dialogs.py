"""Small dialogs, and how actions show a refusal or ask for confirmation."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.dom import DOMNode
from textual.widgets import Button, Static

from pi_subagents.app.console.base import BaseApp
from pi_subagents.supervisor.client import Client, Started
from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.one_of import OneOf
from pi_subagents.widgets.plain import plain, say


def app_of(node: DOMNode) -> BaseApp:
    return cast(BaseApp, node.app)


@contextmanager
def showing_refusal(node: DOMNode) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        say(node, str(refusal), "error")


async def launch(node: DOMNode, start: Callable[..., Awaitable[Started]]) -> Started | None:
    """Call a partial `Client.start`, with a dialog for what needs confirming. For workers."""

    async def confirm(question: str) -> bool:
        return bool(await node.app.push_screen_wait(Confirm(question, "Start")))

    with showing_refusal(node), suppress(NeedsConfirmation):
        started = await start(confirm=confirm)
        for note in started.notes:
            say(node, note, "warning")
        return started
    return None


async def resume(node: DOMNode, client: Client, row: Row, task: str, *, private: bool) -> bool:
    """Give a finished child more to do; unless that is private, its parent gets the result."""
    start = partial(
        client.start, None, task, resume=row.session_file, parent=row.parent, private=private
    )
    return await launch(node, start) is not None


class Confirm(Dialog[bool]):
    AUTO_FOCUS = "#no"
    BINDINGS = [Binding("y", "agree", "Yes"), Binding("n", "close", "No")]

    def __init__(self, question: str, verb: str) -> None:
        super().__init__(f"{verb}?")
        self._question, self._verb = question, verb

    def contents(self) -> ComposeResult:
        yield VerticalScroll(Static(plain(self._question)), can_focus=False)
        with Horizontal(classes="buttons"):
            yield Button(self._verb, "error", action="screen.agree", compact=True, id="yes")
            yield Button("Cancel", action="screen.close", compact=True, id="no")

    def action_agree(self) -> None:
        self.dismiss(True)


class Prompt(Dialog[tuple[str, int]]):
    """Words and a choice. The words stay under `key` until the caller clears them."""

    AUTO_FOCUS = "Draft"

    def __init__(self, title: str, key: str, hint: str, choices: Sequence[str] = ()) -> None:
        super().__init__(title)
        self._key, self._hint = key, hint
        self._choices = OneOf(choices)

    def contents(self) -> ComposeResult:
        yield Draft(app_of(self).preferences.draft(self._key), self._hint)
        yield self._choices

    def on_text_area_changed(self, event: Draft.Changed) -> None:
        app_of(self).keep_draft(self._key, event.text_area.text)

    def on_draft_sent(self, event: Draft.Sent) -> None:
        if event.text.strip():
            self.dismiss((event.text, max(0, self._choices.pressed_index)))
