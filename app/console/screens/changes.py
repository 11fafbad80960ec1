"""What a child has changed, live, and the human's choices: ask for a fix, merge or discard."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from pathlib import Path

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.input_queue import ACT
from pi_subagents.app.console.screens import merging
from pi_subagents.app.console.screens.dialogs import (
    Confirm,
    Prompt,
    app_of,
    resume,
    showing_refusal,
)
from pi_subagents.app.console.screens.merging import MergeChoice, MergeRequest
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import FileChange, MergeOptions, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.supervisor.transcripts.transcript import Transcript
from pi_subagents.widgets.diff_view import DiffView
from pi_subagents.widgets.pager import Listed
from pi_subagents.widgets.plain import MUTED, Caption, plain, say
from pi_subagents.widgets.reader import Reader
from pi_subagents.widgets.ticks import Ticks

REFRESH_SECONDS = 1
FOLDED_ABOVE_FILES = 8


class ChangesScreen(Screen[None]):
    AUTO_FOCUS = "BlockView"
    HORIZONTAL_BREAKPOINTS = [(0, "-stacked"), (80, "-wide")]
    BINDINGS = [
        Binding("c", "comment", "Comment", tooltip="Comment on this line, for the fix request"),
        Binding("f", "fix", "Fix", tooltip="Ask the child for a fix"),
        Binding("m", "merge", "Merge", tooltip="Merge the ticked files, uncommitted"),
        Binding("M", "choose", "Merge…", tooltip="Merge several, or with a check"),
        Binding("u", "undo", "Undo", tooltip="Take back the last merge", show=False),
        Binding("d", "discard", "Discard", tooltip="Delete the worktree and its branch"),
        Binding("escape,q", "app.pop_screen", "Back"),
    ]

    def __init__(self, client: Client, row: Callable[[], Row]) -> None:
        super().__init__()
        self._client, self._row, self._diff = client, row, DiffView()
        self._bar, self.reader = Caption(classes="bar"), Reader(1, self._diff)
        self._list = Ticks(compact=True)
        self._files: list[FileChange] = []
        self._shown: list[Block] | None = None
        self._read_for: Row | None = None

    def compose(self) -> ComposeResult:
        yield self._bar
        with Container(id="review"):
            yield self._list
            yield self.reader
        yield Footer(compact=True, show_command_palette=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("merge", "choose", "discard"):
            return self._shown is not None and self._row().existing_worktree is not None
        return True

    def on_mount(self) -> None:
        self.reader.view.show(Listed(), at_end=False)
        self._load()

    @work(group=ACT)
    async def _load(self) -> None:
        """The next key waits for this, since it is about the files."""
        await self._refresh_files()
        await self.wait_for_refresh()
        self._keep_fresh()

    @work
    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self._refresh_files()

    async def _refresh_files(self) -> None:
        if (row := self._row()).live or row != self._read_for:
            blocks, self._read_for = await self._read(row), row
            if blocks != self._shown:
                self._shown = blocks
                self.reader.view.swap(Listed(blocks))
            self.refresh_bindings()

    async def _read(self, row: Row) -> list[Block]:
        try:
            if worktree := row.existing_worktree:
                self._list_files(files := await self._client.changes(row.id))
                added, removed = (
                    sum(getattr(f, n) or 0 for f in files) for n in ("added", "removed")
                )
                facts = [counted(len(files), "file"), f"+{added:,} −{removed:,}"]
                if worktree.merged:
                    facts.append("merged")
                elif not worktree.ready and not row.live:
                    facts.append("not ready")
                facts.append(worktree.branch)
                blocks = [_block(file, folded=len(files) > FOLDED_ABOVE_FILES) for file in files]
            elif row.worktree:
                facts, blocks = ["its worktree has been removed"], []
                self._list_files([])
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

    def _list_files(self, files: list[FileChange]) -> None:
        """A file that the human has unticked stays so."""
        before, self._files = self._files, files
        self.set_class(bool(files), "-files")
        if list(map(_entry, before)) != list(map(_entry, files)):
            unticked = self._unticked()
            with self._list.prevent(Ticks.SelectionHighlighted):
                self._list.clear_options()
                self._list.add_options(
                    Selection(_entry(e), e.path, e.path not in unticked) for e in files
                )
                self._list.highlighted = 0 if files else None

    def _unticked(self) -> list[str]:
        """They are kept as a draft is, so that leaving the screen does not tick them again."""
        return app_of(self).preferences.draft(f"unticked:{self._row().session_file}").split("\0")

    def on_selection_list_selection_toggled(self) -> None:
        unticked = {each.path for each in self._files} - set(self._list.selected)
        app_of(self).keep_draft(f"unticked:{self._row().session_file}", "\0".join(unticked))

    def on_selection_list_selection_highlighted(
        self, event: Ticks.SelectionHighlighted[str]
    ) -> None:
        if self._list.has_focus and event.selection_index in self._diff.pager.document.span:
            self._diff.go_to(event.selection_index)

    def _chosen_files(self) -> tuple[str, ...] | None:
        """Empty for all of them, and None if none is ticked."""
        ticked = set(self._list.selected)
        if len(ticked) == len(self._files):
            return ()
        chosen = (each for each in self._files if each.path in ticked)
        if not (paths := tuple(path for e in chosen for path in (e.renamed_from, e.path) if path)):
            say(self, "No file is ticked.", "warning")
        return paths or None

    @property
    def _fix_key(self) -> str:
        return f"fix:{self._row().session_file}"

    @work(group=ACT)
    async def action_comment(self) -> None:
        app, diff = app_of(self), self._diff
        if not (path := diff.page and diff.pager.document.block(diff.cursor.block).path):
            return
        number, line = diff.numbered_line() or (0, "")
        place = f"{path}:{number}" if number else path
        if given := await app.push_screen_wait(
            Prompt(f"Comment on {place}", "comment", one_line(line))
        ):
            comment = "\n".join(filter(None, (f"On {place}", line and f"> {line}", given[0])))
            gathered = f"{app.preferences.draft(self._fix_key)}\n\n{comment}".strip()
            app.keep_draft(self._fix_key, gathered)
            app.keep_draft("comment", "")
            count = f"\n\n{gathered}".count("\n\nOn ")
            say(self, f"{counted(count, 'comment')} gathered. Press f to send.")

    @work(group=ACT)
    async def action_fix(self) -> None:
        key = self._fix_key
        prompt = Prompt(f"Ask {self._row().name} for a fix", key, "What should change?")
        if given := await self.app.push_screen_wait(prompt):
            with showing_refusal(self):
                if (row := self._row()).live:
                    await self._client.send(row.id, given[0])
                elif not await resume(self, self._client, row, given[0], private=False):
                    return
                app_of(self).keep_draft(key, "")

    def action_merge(self) -> None:
        if (files := self._chosen_files()) is not None:
            request = MergeRequest([self._row().id], MergeOptions(files))
            self._once_ended(merging.merge(self.app, self._client, request))

    @work(group=ACT)
    async def action_choose(self) -> None:
        with showing_refusal(self):
            row = self._row()
            own = row.worktree and row.worktree.path
            others = [
                e for e in await self._client.unmerged() if e.worktree and e.worktree.path != own
            ]
            if (files := self._chosen_files()) is None:
                return
            if request := await self.app.push_screen_wait(MergeChoice([row, *others], files)):
                self._once_ended(merging.merge(self.app, self._client, request))

    @work(group=ACT)
    async def action_undo(self) -> None:
        if await self.app.push_screen_wait(Confirm("Take back the last merge?", "Undo")):
            await self._saying(self._client.undo_merge())

    @work(group=ACT)
    async def action_discard(self) -> None:
        tree = self._row().worktree
        fate = "Its work is merged." if tree and tree.merged else "Unmerged work is lost."
        question = f"Delete the worktree and branch of {self._row().name}? {fate}"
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
    title = f"{file.renamed_from} → {file.path}" if file.renamed_from else file.path
    return Block(
        "file", title, summary=counts, body=file.patch, syntax="diff", folded=folded, path=file.path
    )


def _entry(file: FileChange) -> Content:
    folder, _, name = file.path.rpartition("/")
    counts = "" if file.added is None else f" +{file.added} −{file.removed}"
    return Content.assemble(plain(one_line(name)), plain(f"{counts} {one_line(folder)}", MUTED))


def _edits(path: Path) -> list[Block]:
    transcript = Transcript(path)
    transcript.read_all()
    return [
        replace(block, kind="file", title=block.argument, argument="", folded=False)
        for _, block in transcript.scan(transcript.span)
        if block.syntax == "diff"
    ]
