"""Merging from the console: what to take, and the ways on from a conflict or a failed check."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rich.segment import Segment
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.dom import DOMNode
from textual.strip import Strip
from textual.widgets import SelectionList, Static
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.screens.dialogs import app_of, showing_refusal
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import MergeOptions, MergeReport, Row, State
from pi_subagents.supervisor.errors import NotMerged
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.plain import MUTED, plain, say
from pi_subagents.widgets.roster_list import Choices

_CHECK_DRAFT = "merge-check"


@dataclass(frozen=True)
class Wish:
    children: Sequence[str]
    options: MergeOptions = field(default_factory=MergeOptions)


async def merge(node: DOMNode, client: Client, wish: Wish) -> None:
    """For workers."""
    app, chosen = app_of(node), wish.options
    with showing_refusal(app):
        if chosen.check:
            say(app, f"Checking the combined work: {chosen.check}")
        try:
            say(app, await client.merge_with(wish.children, chosen))
        except NotMerged as stopped:
            report = stopped.report
            ids = [report.conflicting] if report.conflicting else report.children
            rows = [await client.find(each) for each in ids]
            way = await app.push_screen_wait(WaysOn(report, rows))
            if way == len(rows):
                markers = MergeOptions(files=chosen.files, markers=True)
                say(app, await client.merge_with(wish.children, markers), "warning")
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

    def on_option_list_option_selected(self, event: Choices.OptionSelected) -> None:
        self.dismiss(event.option_index)


class _Ticks(SelectionList[tuple[str, str]]):
    """Textual draws an X in every box, and tells the chosen ones by colour alone."""

    def render_line(self, y: int) -> Strip:
        line, index = super().render_line(y), self.scroll_offset.y + y
        if index >= self.option_count or self.get_option_at_index(index).value in self.selected:
            return line
        left, mark, *rest = line
        return Strip([left, Segment(" ", mark.style), *rest])


class MergeChoice(Dialog[Wish]):
    AUTO_FOCUS = "SelectionList"
    BINDINGS = [Binding("enter", "merge", "Merge", priority=True)]

    def __init__(self, rows: Sequence[Row], files: Sequence[str]) -> None:
        """`files` are those of the first row, and can be chosen if it is merged alone."""
        super().__init__("Merge")
        self._first, self._files = rows[0].id, files
        unrivalled = (row for row in rows if row.worktree and not row.worktree.has_rivals)
        meant = [rows[0], *(row for row in unrivalled if row.live or row.state is State.COMPLETED)]
        items = [
            (f"{row.name} ({row.state}): {row.title}", ("child", row.id), row in meant)
            for row in rows
        ]
        items += [
            ("Keep their commits", ("option", "commit"), False),
            ("Remove their worktrees", ("option", "remove"), False),
        ]
        items += [(f"  {rows[0].name}: {path}", ("file", path), True) for path in files]
        choices = (Selection(plain(words), value, is_on) for words, value, is_on in items)
        self._list = _Ticks(*choices, compact=True)

    def contents(self) -> ComposeResult:
        yield Static(plain("Space chooses, Tab goes to the check, and Enter merges.", MUTED))
        yield self._list
        draft = app_of(self).preferences.draft(_CHECK_DRAFT)
        yield Draft(draft, "A command that must pass on the combined work, if any")

    def action_merge(self) -> None:
        def chosen(wanted: str) -> list[str]:
            return [value for kind, value in self._list.selected if kind == wanted]

        children, files, check = chosen("child"), chosen("file"), self.query_one(Draft).text.strip()
        is_partial = len(files) < len(self._files)
        if not children or (is_partial and (children != [self._first] or not files)):
            say(self, "Choose some children, or one child and some of its files.", "warning")
            return
        app_of(self).keep_draft(_CHECK_DRAFT, check)
        options = MergeOptions(
            files=tuple(files) if is_partial else (),
            commit="commit" in chosen("option"),
            remove="remove" in chosen("option"),
            check=check,
        )
        self.dismiss(Wish(children, options))
