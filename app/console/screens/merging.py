"""Merging from the console: what to take, and the ways on from a conflict or a failed check."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.dom import DOMNode
from textual.widgets import Static
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.screens.dialogs import Confirm, app_of, showing_refusal
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import MergeOptions, MergeReport, Row
from pi_subagents.supervisor.errors import NeedsConfirmation, NotMerged
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.plain import MUTED, plain, say
from pi_subagents.widgets.roster_list import Choices
from pi_subagents.widgets.ticks import Ticks

_CHECK_DRAFT = "merge-check"


@dataclass(frozen=True)
class MergeRequest:
    children: Sequence[str]
    options: MergeOptions = field(default_factory=MergeOptions)


async def merge(node: DOMNode, client: Client, request: MergeRequest) -> None:
    """For workers."""
    app, chosen, confirmed = app_of(node), request.options, set[str]()

    async def confirm(question: str) -> bool:
        if question not in confirmed:  # Applying it with markers would ask again.
            answer = await app.push_screen_wait(Confirm(question, "Merge"))
            confirmed.update([question] if answer else [])
        return question in confirmed

    with showing_refusal(app), suppress(NeedsConfirmation):
        if chosen.check:
            say(app, f"Checking the combined work: {chosen.check}")
        try:
            say(app, await client.merge_with(request.children, chosen, confirm))
        except NotMerged as stopped:
            report = stopped.report
            ids = [report.conflicting] if report.conflicting else report.children
            rows = [await client.find(each) for each in ids]
            way = await app.push_screen_wait(WaysOn(report, rows))
            if way == len(rows):
                markers = MergeOptions(files=chosen.files, markers=True)
                say(app, await client.merge_with(request.children, markers, confirm), "warning")
            elif way is not None:
                await client.send_back(report, rows[way].id)
                say(app, f"{rows[way].name} is at work on it. Merge again when it has ended.")


class WaysOn(Dialog[int]):
    """Gives the index of the child to send it to, or the next one for markers."""

    AUTO_FOCUS = "Choices"

    def __init__(self, report: MergeReport, rows: Sequence[Row]) -> None:
        super().__init__("Conflict" if report.conflicting else "The check failed")
        self._report = report
        self._ways = [f"Send it to {row.name}" for row in rows]
        if report.conflicting:
            self._ways.append("Apply it with conflict markers: unchecked and uncommitted")

    def contents(self) -> ComposeResult:
        yield VerticalScroll(Static(plain(f"{self._report.message}\n\n{self._report.details}")))
        yield Choices(*map(plain, self._ways))

    def on_mount(self) -> None:
        self.query_one(Choices).highlighted = None  # It appears unasked, perhaps under a key.

    def on_option_list_option_selected(self, event: Choices.OptionSelected) -> None:
        self.dismiss(event.option_index)


def _is_meant(row: Row) -> bool:
    """A live one is waited for, and asked about if it then is not ready."""
    tree = row.worktree
    return tree is not None and not tree.has_rivals and (tree.ready or row.live)


class MergeChoice(Dialog[MergeRequest]):
    AUTO_FOCUS = "Ticks"
    BINDINGS = [Binding("enter", "merge", "Merge", priority=True)]

    def __init__(self, rows: Sequence[Row], files: tuple[str, ...]) -> None:
        """`files` are those that were chosen of the first row, if not all were."""
        super().__init__("Merge")
        self._rows, self._files = rows[:1] if files else rows, files
        meant = [rows[0], *filter(_is_meant, rows)]
        items = [
            (f"{row.name} ({row.state}): {row.title}", row.id, row in meant) for row in self._rows
        ]
        if not files:
            items += [
                ("Keep their commits", "commit", False),
                ("Remove their worktrees", "remove", False),
            ]
        self._list = Ticks(
            *(Selection(plain(words), value, is_on) for words, value, is_on in items), compact=True
        )

    def contents(self) -> ComposeResult:
        yield Static(plain("Space chooses, Tab goes to the check, and Enter merges.", MUTED))
        yield self._list
        draft = app_of(self).preferences.draft(_CHECK_DRAFT)
        yield Draft(draft, "A command that must pass on the combined work, if any")

    def action_merge(self) -> None:
        chosen, check = self._list.selected, self.query_one(Draft).text.strip()
        if not (children := [row.id for row in self._rows if row.id in chosen]):
            say(self, "Choose a child to merge.", "warning")
            return
        app_of(self).keep_draft(_CHECK_DRAFT, check)
        options = MergeOptions(
            self._files, commit="commit" in chosen, remove="remove" in chosen, check=check
        )
        self.dismiss(MergeRequest(children, options))


async def merge_now(
    node: DOMNode, client: Client, rows: Sequence[Row], files: tuple[str, ...] = ()
) -> None:
    """These worktrees, or these files of them, as uncommitted changes. For the app's workers."""
    await merge(node, client, MergeRequest([row.id for row in rows], MergeOptions(files)))


async def ship(
    node: DOMNode,
    client: Client,
    rows: Sequence[Row],
    files: tuple[str, ...] = (),
    *,
    pull_request: bool = False,
) -> None:
    """Asks which of these worktrees go where, and takes them there. For the app's workers."""
    if request := await node.app.push_screen_wait(MergeChoice(rows, files)):
        await merge(node, client, request)


async def discard(node: DOMNode, client: Client, rows: Sequence[Row]) -> None:
    """After a confirmation. For the app's workers."""
    question = f"Delete the worktrees of {', '.join(row.name for row in rows)}?"
    if await node.app.push_screen_wait(Confirm(question, "Discard")):
        with showing_refusal(node.app):
            for row in rows:
                say(node.app, await client.discard(row.id))
