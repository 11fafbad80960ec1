"""The dialog in which the human answers one question, or another extension's dialog."""

import time
from pathlib import Path

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import OptionList, Static

from pi_subagents.app.console.input_queue import ACT
from pi_subagents.app.console.screens.dialogs import app_of
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Ask, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import duration, one_line
from pi_subagents.widgets import layout
from pi_subagents.widgets.answer_box import AnswerBox
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.palette import Palette
from pi_subagents.widgets.plain import MUTED, Caption, plain, say
from pi_subagents.widgets.roster_list import Choices
from pi_subagents.widgets.transcript_view import TranscriptView

HOLD_SECONDS = 0.25
SHOWN_CHARACTERS = 20_000


class AskDialog(Dialog[bool]):
    """Gives True if the human answered the question, or passed it on."""

    AUTO_FOCUS = "Draft, Choices"
    BINDINGS = [
        Binding("escape", "close", "Later"),
        Binding("ctrl+g", "pass_on", "To parent"),
        Binding("ctrl+r", "decline", "Decline"),
        *(Binding(str(n), f"mark({n - 1})", "Mark this option", show=False) for n in range(1, 10)),
        Binding("pagedown", "page(1)", "Scroll the question", show=False, priority=True),
        Binding("pageup", "page(-1)", "Scroll the question", show=False, priority=True),
    ]

    def __init__(self, client: Client, row: Row, ask: Ask) -> None:
        super().__init__(
            f"{row.name} asks" if ask.kind == "question" else f"An extension in {row.name} asks"
        )
        self._client, self._row, self.ask = client, row, ask
        # An answer that is not sent stays as the draft of a message to that child.
        self._key = row.session_file if ask.kind == "question" else ask.id
        self._status = Static(id="status")
        self._context_view = TranscriptView()
        self._choices = Choices(
            *(plain(f"{n} › {one_line(option, 500)}") for n, option in enumerate(ask.options, 1))
        )
        self._more = 0
        self._ending = ""
        self._held_at = 0.0
        self._sending = False

    def compose(self) -> ComposeResult:
        yield Caption(plain(one_line(f"{self._row.label} · {self._row.title}")), classes="bar")
        yield self._context_view
        yield from super().compose()

    def contents(self) -> ComposeResult:
        ask = self.ask
        with VerticalScroll(can_focus=False):
            yield Static(plain(self._question), id="question")
        if ask.kind not in ("select", "confirm"):
            hint = (
                "Your answer, or ↓ or a number for a suggestion" if ask.options else "Your answer"
            )
            draft = app_of(self).preferences.draft(self._key) or ask.prefill
            has_numbers = not any(option.strip()[:1].isdecimal() for option in ask.options)
            yield AnswerBox(draft, hint, self._choices, has_numbers=has_numbers)
        if ask.options:
            yield self._choices
        yield self._status

    @property
    def _question(self) -> str:
        shown = self.ask.question[:SHOWN_CHARACTERS]
        return (
            shown
            if shown == self.ask.question
            else f"{shown}\n[The rest is in the transcript above.]"
        )

    def on_resize(self) -> None:
        """Another extension's dialog may quote a command, which must show as it is."""
        if self.ask.kind == "question":
            palette = Palette.of(self._context_view.view)
            lines = layout.lines(
                layout.Piece(self._question), "ask", "markdown", self.size.width - 4, palette
            )
            drawn = (
                Text.assemble(*((each.text, each.style or "") for each in line[1:]))
                for line in lines
            )
            self.query_one("#question", Static).update(Text("\n").join(drawn))

    def on_mount(self) -> None:
        self._choices.highlighted = None  # A stray Enter must not allow anything.
        self.set_focus(self.query("Draft, Choices").first())
        self.call_after_refresh(self._context_view.open, Path(self._row.session_file), watch=True)
        self._tell_time()
        self.set_interval(0.5, self._tell_time)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "pass_on":
            return self.ask.parent_at is not None and not self._ending
        return action != "decline" or self.ask.kind != "question"

    def update(self, ask: Ask | None, more: int) -> None:
        """None when it has closed."""
        self._more = more
        if ask:
            changed, self.ask = ask.with_parent != self.ask.with_parent, ask
            if changed:
                self.refresh_bindings()
        elif not self._ending and not self._sending:
            self._ending = "That question has closed."
            self.run_worker(self._explain_closing())

    async def _explain_closing(self) -> None:
        try:
            await self._client.hold(self.ask.id)
        except Refusal as refusal:
            self._ending = str(refusal)
        # While there is a draft the dialog stays, or the next keys would become commands.
        if not app_of(self).preferences.draft(self._key) and self.is_active:
            say(self, self._ending)
            self.dismiss(None)
        self._tell_time()

    def _tell_time(self) -> None:
        ask, now = self.ask, time.time()
        if self._ending:
            self._status.update(plain(f"{self._ending}\nYour draft is kept.", "$text-error"))
            return
        facts = [
            "only you can answer; it waits"
            if ask.for_user
            else f"{duration(ask.expires_at - now)} left"
        ]
        if not ask.blocking:
            facts.append("it keeps working")
        if ask.with_parent:
            facts.append("the parent is asked too")
        if self._more:
            facts.append(f"{self._more} more waiting")
        lead = f"goes to the parent in {duration(ask.parent_at - now)} · " if ask.parent_at else ""
        self._status.update(
            Content.assemble(plain(lead, "$text-warning"), plain(" · ".join(facts), MUTED))
        )

    def on_text_area_changed(self, event: Draft.Changed) -> None:
        app, text = app_of(self), event.text_area.text
        if text != (app.preferences.draft(self._key) or self.ask.prefill) and not self._sending:
            app.keep_draft(self._key, text)
            self._hold()

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_list.highlighted is not None:
            self._hold()

    def _hold(self) -> None:
        if not self._ending and time.monotonic() - self._held_at > HOLD_SECONDS:
            self._held_at = time.monotonic()
            self.run_worker(self._client.hold(self.ask.id), exit_on_error=False)

    def on_draft_sent(self, event: Draft.Sent) -> None:
        if event.text.strip() or self.ask.kind != "question":
            self._answer(event.text, typed=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        is_only_its_number = app_of(self).preferences.draft(self._key) == str(
            event.option_index + 1
        )
        self._answer(self.ask.options[event.option_index], typed=is_only_its_number)

    def action_decline(self) -> None:
        self._answer(None)

    @work(group=ACT)
    async def _answer(self, text: str | None, *, typed: bool = False) -> None:
        if self._sending:
            return
        self._sending = True
        try:
            await self._client.answer(self.ask.id, text)
        except Refusal as refusal:
            self._sending, self._ending = False, str(refusal)
            self._tell_time()
        else:
            if typed:
                app_of(self).keep_draft(self._key, "")
            self.dismiss(True)

    def action_close(self) -> None:
        app = app_of(self)
        if self._ending and self._key == self.ask.id and (left := app.preferences.draft(self._key)):
            key = self._row.session_file
            app.keep_draft(key, f"{app.preferences.draft(key)}\n{left}".strip())
            app.keep_draft(self._key, "")
        self.dismiss(None)

    def action_pass_on(self) -> None:
        self.app.run_worker(self._client.pass_on(self.ask.id), exit_on_error=False)
        self.dismiss(True)

    def action_mark(self, index: int) -> None:
        if index < self._choices.option_count:
            self._choices.highlighted = index

    def action_page(self, pages: int) -> None:
        text = self.query_one(VerticalScroll)
        text.scroll_relative(y=pages * max(1, text.size.height - 1), animate=False)
