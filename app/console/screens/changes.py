"""What a child has changed, live, and the human's choices: ask for a fix, merge or discard."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from pathlib import Path

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer

from pi_subagents.app.console.screens import merging
from pi_subagents.app.console.screens.dialogs import (
    Confirm,
    Prompt,
    app_of,
    resume,
    showing_refusal,
)
from pi_subagents.app.console.screens.merging import MergeChoice, Wish
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import FileChange, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.supervisor.transcripts.transcript import Transcript
from pi_subagents.widgets.pager import Listed
from pi_subagents.widgets.plain import MUTED, Caption, plain, say
from pi_subagents.widgets.reader import Reader

REFRESH_SECONDS = 1
FOLDED_ABOVE_FILES = 8


class ChangesScreen(Screen[None]):
    AUTO_FOCUS = "BlockView"
    BINDINGS = [
        Binding("f", "fix", "Fix", tooltip="Ask the child for a fix"),
        Binding("m", "merge", "Merge", tooltip="Merge into your checkout, uncommitted"),
        Binding("M", "choose", "Merge…", tooltip="Merge several, some files, or with a check"),
        Binding("u", "undo", "Undo", tooltip="Take back the last merge"),
        Binding("d", "discard", "Discard", tooltip="Delete the worktree and its branch"),
        Binding("escape,q", "app.pop_screen", "Back"),
    ]

    def __init__(self, client: Client, row: Callable[[], Row]) -> None:
        super().__init__()
        self._client, self._row = client, row
        self._bar, self.reader = Caption(classes="bar"), Reader(step=1)

    def compose(self) -> ComposeResult:
        yield self._bar
        yield self.reader
        yield Footer(compact=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("merge", "choose", "discard") or self._row().kept_worktree is not None

    def on_mount(self) -> None:
        self.reader.view.show(Listed(), at_end=False)
        self._keep_fresh()

    @work
    async def _keep_fresh(self) -> None:
        shown: list[Block] | None = None
        read_for: Row | None = None
        while True:
            if (row := self._row()).live or row != read_for:
                blocks, read_for = await self._read(row), row
                if blocks != shown:
                    self.reader.view.swap(Listed(shown := blocks))
                self.refresh_bindings()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _read(self, row: Row) -> list[Block]:
        try:
            if worktree := row.kept_worktree:
                files = await self._client.changes(row.id)
                added, removed = (
                    sum(getattr(f, n) or 0 for f in files) for n in ("added", "removed")
                )
                facts = [counted(len(files), "file"), f"+{added:,} −{removed:,}"]
                if worktree.merged:
                    facts.append("merged")
                facts.append(worktree.branch)
                blocks = [_block(file, folded=len(files) > FOLDED_ABOVE_FILES) for file in files]
            elif row.worktree:
                facts, blocks = ["its worktree has been removed"], []
            else:
                blocks = await asyncio.to_thread(_edits, Path(row.session_file))
                facts = [
                    counted(len(blocks), "edit"),
                    "no worktree, so in your checkout" if blocks else "no worktree",
                ]
        except (Refusal, OSError) as error:
            facts, blocks = [], [Block("error", "cannot be shown", body=str(error))]
        about = plain("  " + " · ".join([row.state, *facts]), MUTED)
        self._bar.set(Content.assemble(plain(row.name, "bold"), about))
        return blocks or [Block("notice", "no changes")]

    @work(group="act")
    async def action_fix(self) -> None:
        key = f"fix:{self._row().session_file}"
        prompt = Prompt(f"Ask {self._row().name} for a fix", key, "What should change?")
        if given := await self.app.push_screen_wait(prompt):
            with showing_refusal(self):
                if (row := self._row()).live:
                    await self._client.send(row.id, given[0])
                elif not await resume(self, self._client, row, given[0], private=False):
                    return
                app_of(self).keep_draft(key, "")

    def action_merge(self) -> None:
        self._once_ended(merging.merge(self.app, self._client, Wish([self._row().id])))

    @work(group="act")
    async def action_choose(self) -> None:
        with showing_refusal(self):
            row = self._row()
            others = [each for each in await self._client.unmerged() if each.id != row.id]
            files = [file.path for file in await self._client.changes(row.id)]
            if wish := await self.app.push_screen_wait(MergeChoice([row, *others], files)):
                self._once_ended(merging.merge(self.app, self._client, wish))

    @work(group="act")
    async def action_undo(self) -> None:
        if await self.app.push_screen_wait(Confirm("Take back the last merge?", "Undo")):
            await self._saying(self._client.undo_merge())

    @work(group="act")
    async def action_discard(self) -> None:
        question = f"Delete the worktree and branch of {self._row().name}? Unmerged work is lost."
        if await self.app.push_screen_wait(Confirm(question, "Discard")):
            self._once_ended(self._saying(self._client.discard(self._row().id)))

    async def _saying(self, act: Awaitable[str]) -> None:
        app = self.app
        with showing_refusal(app):
            say(app, await act)

    def _once_ended(self, act: Coroutine[None, None, None]) -> None:
        """On the app, so that it still happens if the human leaves this screen meanwhile."""
        if (row := self._row()).live:
            say(self.app, f"Waiting for {row.name} to end.")
        self.app.run_worker(act, group="review")


def _block(file: FileChange, *, folded: bool) -> Block:
    counts = "binary" if file.added is None else f"+{file.added} −{file.removed}"
    return Block("file", file.path, summary=counts, body=file.patch, syntax="diff", folded=folded)


def _edits(path: Path) -> list[Block]:
    transcript = Transcript(path)
    transcript.read_all()
    return [
        replace(block, kind="file", title=block.argument, argument="", folded=False)
        for _, block in transcript.scan(transcript.span)
        if block.syntax == "diff"
    ]
