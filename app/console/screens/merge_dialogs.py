"""A merge's dialogs: what goes where, how it is getting on, and the ways on when it has stopped."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Input, Static
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.screens.dialogs import app_of
from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.data import MergeOptions, MergeProgress, MergeReport, Row
from pi_subagents.supervisor.text import counted, duration, one_line
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.one_of import OneOf
from pi_subagents.widgets.plain import MUTED, plain, say
from pi_subagents.widgets.roster_list import Choices
from pi_subagents.widgets.ticks import Ticks

_CHECK_DRAFT = "merge-check"
_PLACES = (
    "Into your files, uncommitted",
    "Committed on your branch",
    "On a new branch",
    "On a new branch, with a pull request",
)
_FILES, _COMMIT, _BRANCH, _PULL_REQUEST = range(len(_PLACES))
_KEPT_CHARACTERS = 16_000
_REDRAW_SECONDS = 0.2


@dataclass(frozen=True)
class MergeRequest:
    children: Sequence[str]
    options: MergeOptions = field(default_factory=MergeOptions)


def message_draft(row: Row) -> str:
    return f"merge-message:{row.batch or row.session_file}"


class MergeChoice(Dialog[MergeRequest]):
    BINDINGS = [Binding("enter", "merge", "Merge", priority=True)]

    def __init__(self, rows: Sequence[Row], files: tuple[str, ...], *, pull_request: bool) -> None:
        """`files` are those that were chosen, if not all were."""
        super().__init__(f"Merge {counted(len(files), 'file')}" if files else "Merge")
        self._rows, self._files = rows, files
        entries = [
            Selection(plain(_entry(row)), row.id, not rows[1:] or choosing.is_meant(row))
            for row in rows
        ]
        if not files:
            entries.append(Selection(plain("Then remove the worktrees"), "remove"))
        self._list = Ticks(*entries, compact=True)
        self._place = OneOf(_PLACES, _PULL_REQUEST if pull_request else _FILES)
        self._message, self._branch, self._check = (Input(compact=True) for _ in range(3))
        self._is_for_pull_request = pull_request

    def contents(self) -> ComposeResult:
        yield self._list
        yield self._place
        yield from (self._message, self._branch, self._check)
        yield Static(plain("Tab moves on, Space ticks, and Enter merges.", MUTED), classes="hint")

    def on_mount(self) -> None:
        drafts = app_of(self).preferences
        self._message.value = drafts.draft(message_draft(self._rows[0]))
        self._message.placeholder = "A title makes it one commit. With none, theirs are kept"
        self._check.value = drafts.draft(_CHECK_DRAFT)
        self._check.placeholder = "A command that must pass on the combined work, if any"
        self._show_fields(_PULL_REQUEST if self._is_for_pull_request else _FILES)
        (self._message if self._is_for_pull_request else self._list).focus()

    def on_radio_set_changed(self, event: OneOf.Changed) -> None:
        self._show_fields(event.index)

    def on_input_changed(self) -> None:
        app_of(self).keep_draft(message_draft(self._rows[0]), self._message.value)
        self._branch.placeholder = f"Branch: {self._usual_branch()}"

    def on_selection_list_selected_changed(self) -> None:
        self._branch.placeholder = f"Branch: {self._usual_branch()}"

    def action_merge(self) -> None:
        if not (rows := self._ticked()):
            say(self, "Tick a child to merge.", "warning")
            return
        place, check = self._place.pressed_index, self._check.value.strip()
        app_of(self).keep_draft(_CHECK_DRAFT, check)
        branch = self._branch.value.strip() or self._usual_branch()
        options = MergeOptions(
            self._files,
            commit=place == _COMMIT,
            branch=branch if place >= _BRANCH else "",
            pull_request=place == _PULL_REQUEST,
            message=self._message.value.strip() if place != _FILES else "",
            remove="remove" in self._list.selected,
            check=check,
        )
        self.dismiss(MergeRequest([row.id for row in rows], options))

    def _ticked(self) -> list[Row]:
        return [row for row in self._rows if row.id in self._list.selected]

    def _usual_branch(self) -> str:
        return choosing.branch_for(self._ticked() or self._rows, self._message.value)

    def _show_fields(self, place: int) -> None:
        self._message.display, self._branch.display = place != _FILES, place >= _BRANCH
        self._branch.placeholder = f"Branch: {self._usual_branch()}"


def _entry(row: Row) -> str:
    tree, about = row.worktree, str(row.state)
    if tree and tree.merged:
        about = "merged"
    elif tree and tree.ready and tree.has_rivals:
        about = "a rival"
    elif tree and not tree.ready and not row.live:
        about = f"{tree.writer.state}, not ready"
    return one_line(f"{row.name} ({about}): {row.title}")


@dataclass
class RunningMerge:
    task: asyncio.Future[MergeReport]
    step: str = ""
    step_began: float = 0
    output: str = ""

    def hear(self, progress: MergeProgress) -> None:
        if progress.step != self.step:
            self.step, self.step_began = progress.step, time.monotonic()
        self.output = (self.output + progress.output)[-_KEPT_CHARACTERS:]


class MergeUnderWay(Dialog[None]):
    BINDINGS = [
        Binding("ctrl+x", "stop", "Stop the merge"),
        Binding("escape", "close", "Leave it running"),
    ]

    def __init__(self, running: RunningMerge) -> None:
        super().__init__("Merging")
        self._running_merge, self._step, self._output = running, Static(), Static()

    def contents(self) -> ComposeResult:
        yield self._step
        yield VerticalScroll(self._output)

    def on_mount(self) -> None:
        self.query_one(VerticalScroll).anchor()
        self.set_interval(_REDRAW_SECONDS, self.follow)
        self.follow()

    def follow(self) -> None:
        running = self._running_merge
        if running.task.done() and self.is_active:
            self.dismiss(None)
        elif not running.task.done():
            time_taken = duration(time.monotonic() - running.step_began)
            self._step.update(plain(f"{one_line(running.step)} ({time_taken})", "bold"))
            self._output.update(plain(running.output.rstrip()))

    def action_stop(self) -> None:
        self._running_merge.task.cancel()


class WaysOn(Dialog[int]):
    """Gives the index of the way that was chosen."""

    AUTO_FOCUS = "Choices"

    def __init__(self, report: MergeReport, ways: Sequence[str]) -> None:
        cause = "The commit failed" if report.by_git else "The check failed"
        super().__init__("Conflict" if report.conflicting else cause)
        self._report, self._ways = report, ways

    def contents(self) -> ComposeResult:
        yield VerticalScroll(Static(plain(f"{self._report.message}\n\n{self._report.details}")))
        yield Choices(*(plain(f"› {each}") for each in self._ways))
        yield Static(plain("Choose with the arrows and Enter.", MUTED), classes="hint")

    def on_mount(self) -> None:
        self.query_one(Choices).highlighted = None  # It appears unasked, perhaps under a key.
        if not self._report.conflicting:  # A command's verdict is at the end.
            self.query_one(VerticalScroll).anchor()

    def on_option_list_option_selected(self, event: Choices.OptionSelected) -> None:
        self.dismiss(event.option_index)
