"""The selected child: its header, its transcript, a box to write to it, and its actions."""

import asyncio
import os
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content

from pi_subagents.app.console.input_queue import ACT
from pi_subagents.app.console.screens.dialogs import app_of, resume, showing_refusal
from pi_subagents.supervisor import text
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.daemon import PYTHON_OPTIONS
from pi_subagents.supervisor.data import Live, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.plain import MUTED, Caption, plain, say
from pi_subagents.widgets.transcript_view import TranscriptView

CONFIRM_SECONDS = 3
SEEN_SECONDS = 0.5
BRANCH_SECONDS = 10
CONTINUE = "/continue"


class ChildPane(Vertical):
    BINDINGS = [
        Binding(
            "ctrl+s",
            "interrupt",
            "Interrupt and say",
            tooltip="Abort what it is doing, and send this",
        )
    ]

    def __init__(self, client: Client) -> None:
        super().__init__(classes="pane")
        self.row: Row | None = None
        self.reader, self.draft = TranscriptView(), Draft()
        self._client = client
        self._header = Caption(id="header")
        self._live: Live | None = None
        self._branch, self._branch_read_at, self._memory = "", 0.0, ""
        self._stop_asked: tuple[str, float] = ("", 0)
        self._sending = False
        self._answering = ""
        """The question that was open when the words in the box were begun."""

    def compose(self) -> ComposeResult:
        yield self._header
        yield self.reader
        yield self.draft

    def show(self, row: Row | None, live: Live | None = None, needle: str = "") -> None:
        before, self.row = self.row, row
        if row is None:
            self.reader.open(None)
            return
        other = before is None or before.session_file != row.session_file
        if other or needle or (before and before.id != row.id):
            self._live, self._branch, self._branch_read_at, self._memory = None, "", 0, ""
            self.reader.open(Path(row.session_file), watch=not row.live, needle=needle)
            self.border_title = plain(text.one_line(row.name))
            self.follow()
            self.tick()
        if other:
            self.reload_draft()
        if not self.draft.text:
            self._answering = _question_of(row)
        if (hint := _hint(row)) != self.draft.placeholder:
            self.draft.placeholder = hint
        if live and live.id == row.id:
            self._live = live
        if row is not before or live:
            self.reader.catch_up(self._live if row.live else None, row.queued_messages)
            self._describe()

    def follow(self) -> None:
        launch_id = self.row.id if self.row else None
        self.run_worker(self._client.follow(launch_id), exit_on_error=False)

    def reload_draft(self) -> None:
        if self.row:
            self.draft.put(app_of(self).preferences.draft(self.row.session_file))

    def tick(self) -> None:
        row, self._memory = self.row, ""
        if row and row.pid:
            with suppress(psutil.Error):
                self._memory = f"{psutil.Process(row.pid).memory_info().rss >> 20} MB"
        if row and time.monotonic() - self._branch_read_at > BRANCH_SECONDS:
            self._branch_read_at = time.monotonic()
            self._read_branch(row)
        self._describe()

    @work(exclusive=True, group="branch")
    async def _read_branch(self, row: Row) -> None:
        await asyncio.sleep(0.1)  # Not for each row that the cursor passes.
        with suppress(Refusal):
            self._branch = await asyncio.to_thread(
                Git(row.cwd, self._client.env), "branch", "--show-current"
            )
            self._describe()

    def on_transcript_view_read(self) -> None:
        self._describe()

    def _describe(self) -> None:
        if (row := self.row) is None:
            return
        inside = Path(row.cwd).is_relative_to(row.project)
        folder = os.path.relpath(row.cwd, os.path.dirname(row.project)) if inside else row.cwd
        torn = self.reader.transcript.torn if self.reader.transcript else 0
        figures = [
            row.agent,
            row.model,
            f"context {row.context}",
            text.dollars(row.total_cost),
            self._memory,
        ]
        decided = [f"the parent answered {each}" for each in row.decisions[-1:]]
        place = [
            *decided,
            *row.processes,
            folder,
            self._branch,
            *row.statuses,
            torn and text.counted(torn, "torn line"),
        ]
        lines = (
            " · ".join(text.one_line(str(f)) for f in facts if f) for facts in (figures, place)
        )
        self._header.set(Content("\n").join(plain(line, MUTED) for line in lines))

    def on_text_area_changed(self) -> None:
        if self.row and self.draft.has_focus:
            app_of(self).keep_draft(self.row.session_file, self.draft.text)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "interrupt" or (self.draft.has_focus and bool(self.row and self.row.live))

    def action_interrupt(self) -> None:
        if self.row and self.draft.text.strip() and not self._sending:
            self._sending = True
            self._send(self.row, self.draft.text, interrupt=True)

    @work(exclusive=True, group="seen")
    async def _mark_seen(self, row: Row) -> None:
        await asyncio.sleep(SEEN_SECONDS)
        if self.row and self.row.id == row.id:
            with suppress(Refusal):
                await self._client.mark_seen([row.id])

    def looked_at(self) -> None:
        """The human has moved to this row, or into its transcript."""
        if self.row and self.row.unseen:
            self._mark_seen(self.row)

    def on_descendant_focus(self) -> None:
        self.looked_at()

    def on_draft_sent(self, event: Draft.Sent) -> None:
        if self.row and event.text.strip() and not self._sending:
            self._sending = True
            self._send(self.row, event.text)

    @work(group="send")
    async def _send(self, row: Row, typed: str, *, interrupt: bool = False) -> None:
        first, *rest = typed.split(maxsplit=1)
        continues = first == CONTINUE
        words, sent = ("".join(rest) or "Continue.") if continues else typed, False
        with showing_refusal(self):
            if row.live and row.private and continues:
                raise Refusal(f"Let the side chat finish before {CONTINUE}.")
            if row.live:
                answers = bool(self._answering) and self._answering == _question_of(row)
                await self._client.send(row.id, words, interrupt=interrupt, may_answer=answers)
                sent = True
            else:
                sent = await resume(self, self._client, row, words, private=not continues)
        self._sending = False
        if sent:  # Whatever was typed meanwhile stays.
            app, key = app_of(self), row.session_file
            app.keep_draft(key, app.preferences.draft(key).removeprefix(typed))
            self.reload_draft()
            self.reader.view.action_tail()

    def action_message(self) -> None:
        self.screen.set_focus(self.draft)

    @work(group=ACT)
    async def action_stop(self) -> None:
        if (row := self.row) is None:
            return
        asked, at = self._stop_asked
        if asked != row.id or time.monotonic() - at > CONFIRM_SECONDS:
            self._stop_asked = row.id, time.monotonic()
            say(
                self,
                f"Press Ctrl+X again to stop {row.name if row.live else ', '.join(row.processes)}.",
            )
            return
        self.app.clear_notifications()
        with showing_refusal(self):
            await self._client.stop(row.id)

    @work(group=ACT)
    async def action_copy_report(self) -> None:
        with showing_refusal(self):
            if self.row:
                result = await self._client.wait(self.row.reported_by or self.row.id)
                app_of(self).copy_to_clipboard(text.printable(result.report), "the report")

    @work(group=ACT)
    async def action_open_in_pi(self) -> None:
        if (row := self.row) is None:
            return
        env, home = self._client.env, self._client.home
        command = [sys.executable, *PYTHON_OPTIONS, "-m", "pi_subagents.app.cli"]
        command += ["--agent-dir", str(home.agent_dir), "open", row.id]
        with showing_refusal(self):
            await self._client.reopening(row.id)  # A refusal is better shown here than in a pane.
            if "TMUX" in env:
                with suppress(OSError):
                    split = ("split-window", "-h", "-e", f"PATH={env.get('PATH', '')}")
                    tmux = await asyncio.create_subprocess_exec(
                        "tmux",
                        *split,
                        *command,
                        "--pause",
                        env=env,
                        stderr=asyncio.subprocess.DEVNULL,
                    )
                    if await tmux.wait() == 0:
                        return
            what = f"a command for another terminal: `pi-subagents-tui open {row.id}`"
            app_of(self).copy_to_clipboard(shlex.join(command), what)


def _question_of(row: Row) -> str:
    return row.question.id if row.question else ""


def _hint(row: Row) -> str:
    if _question_of(row):
        return "Answer it (s); the parent is told"
    if row.live:
        return "Steer it (s); the parent is told"
    return f"Side chat (s); {CONTINUE} tells the parent"
