"""What children have changed, live, and the human's choices: ask for a fix, ship or discard."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from textual import events, work
from textual.app import ComposeResult
from textual.binding import ActiveBinding, Binding
from textual.containers import Container, Horizontal
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, Static

from pi_subagents.app.console import programs
from pi_subagents.app.console.input_queue import ACT, POLL_SECONDS
from pi_subagents.app.console.preferences import Comment
from pi_subagents.app.console.screens import merging
from pi_subagents.app.console.screens.dialogs import Confirm, app_of, showing_refusal
from pi_subagents.app.console.screens.review import fixing
from pi_subagents.app.console.screens.review.file_list import FileList
from pi_subagents.app.console.screens.review.reading import Reading
from pi_subagents.app.console.screens.review.state import Review
from pi_subagents.app.console.screens.review.subject import Subject, Work
from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.widgets.diff_view import DiffView
from pi_subagents.widgets.plain import MUTED, Caption, plain, say
from pi_subagents.widgets.reader import Reader
from pi_subagents.widgets.status_line import StatusLine

LOOK_SECONDS = 0.2
"""Between looks at the rows, which cost no request."""
REFRESH_SECONDS = 1
"""Between readings of work in progress."""
DIALOG_SECONDS = 1
"""Longer than a dialog takes to open. An act with none may be waiting for a child to end."""
WIDE = 120
_NAME_CELLS = 16


class ReviewScreen(Screen[None]):
    AUTO_FOCUS = "DiffView"
    HORIZONTAL_BREAKPOINTS = [(0, "-stacked"), (WIDE, "-wide")]
    BINDINGS = [
        Binding("m", "merge", "Merge", tooltip="Merge what the footer names, uncommitted"),
        Binding("d", "discard", "Discard", tooltip="Delete this child's worktree and branch"),
        Binding("P", "ship(True)", "PR", tooltip="Open a pull request"),
        Binding("M", "ship(False)", "Ship…", tooltip="Merge with a check, commit, or branch"),
        Binding("c", "comment", "Comment", tooltip="Comment on this line, or reword the comment"),
        Binding("f", "fix", "Fix", tooltip="Ask for a fix, and send the comments"),
        Binding("x", "uncomment", "Delete", tooltip="Delete this comment", show=False),
        Binding(
            "i", "since", "Since", tooltip="Show what changed since your last look", show=False
        ),
        Binding("v", "versus", "Versus", tooltip="Compare this rival with the next", show=False),
        Binding("o", "only", "Only", tooltip="Review only this child", show=False),
        Binding("a", "all", "All", tooltip="Review every unmerged worktree", show=False),
        Binding("e", "edit", "Edit", tooltip="Open this line in $EDITOR", show=False),
        Binding("exclamation_mark", "shell", "Shell", tooltip="Open a shell there", show=False),
        Binding("D", "discard_all", "Discard all", tooltip="Delete every worktree", show=False),
        Binding("u", "undo", "Undo", tooltip="Take back the last merge", show=False),
        Binding("tab", "files", "Files", tooltip="Go to the files, or back", show=False),
        Binding("escape,q", "back", "Back", tooltip="End a comparison, or go back", show=False),
    ]

    def __init__(self, client: Client, subject: Subject) -> None:
        super().__init__()
        self._client, self._subject, self._reading = client, subject, Reading(client)
        self._review = Review(app_of(self), self._reading)
        self._document = self._review.document()
        self._diff, self._list, self._status = DiffView(), FileList(self._reading), StatusLine()
        self._bar, self._place = Caption(classes="bar"), Caption(classes="bar")
        self._hints = Static(id="hints")
        self._offered: object = None
        self._turn = asyncio.Lock()

    def compose(self) -> ComposeResult:
        self._list.display = False
        yield self._bar
        with Container(id="review"):
            yield self._list
            yield Reader(1, self._diff)
        yield self._status
        yield Horizontal(self._place, self._hints, id="place")
        yield Footer(compact=True, show_command_palette=False)

    # Keeping up with the work.

    def on_mount(self) -> None:
        self._load()

    def on_screen_resume(self) -> None:
        self.app.clear_notifications()

    @work(group=ACT)
    async def _load(self) -> None:
        """The next key waits for this, since it is about the files."""
        await self._subject.fetch_missing(self._client)
        self._review.works = self._subject.works()
        self._present()
        await self._read_some(self._subject.first)
        if self._review.is_of_a_bystander and self._subject.widen():
            await self._read_some()
        if len(self._review.works) > 1 and self._subject.first:
            self._diff.go_to(self._subject.first)
        await self.wait_for_refresh()
        self._keep_fresh()

    @work
    async def _keep_fresh(self) -> None:
        read_at = time.monotonic()
        while True:
            if time.monotonic() - read_at > REFRESH_SECONDS and self.is_active:
                self._reading.outdate(self._review.unsettled() & self._diff.owners_in_sight)
                await self._read_some()
                read_at = time.monotonic()
            if not await self._read_some():
                await asyncio.sleep(LOOK_SECONDS)

    async def _read_some(self, first: str = "") -> bool:
        """Whether there was anything to read."""
        async with self._turn:
            before, self._review.works = self._review.works, self._subject.works()
            section = self._diff.section
            if due := self._review.next_to_read(first or (section.owner if section else "")):
                await self._reading.read(due)
            if due or before != self._review.works:
                self._present()
            return bool(due)

    def _present(self) -> None:
        works, self._document = self._review.works, self._review.document()
        self._diff.present(self._document.sections)
        self._list.show(works)
        self._place_the_list()
        name = works[0].row.name if len(works) == 1 else self._subject.title
        facts = plain("  " + one_line(" · ".join(self._review.facts()), 400), MUTED)
        self._bar.set(plain(one_line(name), "bold") + facts)
        self._describe()

    def _place_the_list(self) -> None:
        has_room = self.size.width >= WIDE or self.focused is self._list
        self._list.display = has_room and bool(self._list.option_count)

    def on_resize(self) -> None:
        self._place_the_list()

    def on_descendant_focus(self) -> None:
        self._place_the_list()

    def on_key(self, _: events.Key) -> None:
        self._status.move_on()

    def on_diff_view_moved(self) -> None:
        self._describe()

    def on_selection_list_selection_toggled(self) -> None:
        self._describe()

    def on_file_list_chosen(self, event: FileList.Chosen) -> None:
        self._diff.go_to(event.owner, event.path or None)

    # Saying where the cursor is, and what the keys would do there.

    def _describe(self) -> None:
        review, current, section = self._review, self._current, self._diff.section
        if (changed := review.note_look(self._diff.owners_in_sight)) and not review.is_comparing:
            names = listing((each.row.name for each in changed), 3)
            say(self, f"The work of {names} has changed since your last look. Press i to see how.")
        place = []
        if current and len(review.works) > 1:
            number = review.works.index(current) + 1
            place.append(f"{number}/{len(review.works)} {current.row.name}")
        elif any(each.contest and each.is_unmerged for each in review.works) and not current:
            place.append("Go to a rival to merge it.")
        if section and section.block.path:
            place.append(section.block.path)
        if section:
            self._list.follow(section.owner, section.block.path)
        self._place.set(plain(one_line(" · ".join(place))))
        hints = self._hinted()
        if (offered := (hints, self._labels(), self._can())) != self._offered:
            self._offered = offered
            parts = (plain(key, "bold $text-primary") + plain(f" {to}", MUTED) for key, to in hints)
            self._hints.update(Content("  ").join(parts))
            self.refresh_bindings()

    def _hinted(self) -> list[tuple[str, str]]:
        review, can = self._review, self._can()
        hints = [
            ("esc", "whole diff", review.is_comparing),
            ("J", "next child", len(review.works) > 1 and not review.is_comparing),
            ("v", "versus", can["versus"]),
            ("i", "since", not review.is_comparing and any(map(review.last_look, review.works))),
            ("]", "hunk", True),
            ("}", "file", True),
            ("tab", "files", bool(self._list.option_count)),
            ("/", "search", True),
            ("e", "edit", can["edit"]),
        ]
        return [(key, to) for key, to, is_on in hints if is_on][: max(1, self.size.width // 26)]

    @property
    def _current(self) -> Work | None:
        """The work at the cursor."""
        if len(works := self._review.works) == 1:
            return works[0]
        return self._review.work(section.owner) if (section := self._diff.section) else None

    def _candidates(self) -> list[Work]:
        """What a merge is about. Rivals exclude each other, so one counts only at the cursor."""
        works, current = self._review.works, self._current
        if current and (len(works) == 1 or current.contest):
            return [current] if current.row.existing_worktree else []
        kept = [each for each in works if each.row.existing_worktree]
        return [each for each in kept if not each.contest] or kept

    def _candidates_now(self) -> list[Work]:
        """One may have become ready since the last look at the rows."""
        self._review.works = self._subject.works()
        self._present()
        return self._candidates()

    def _is_batch(self) -> bool:
        return len(self._review.works) > 1 and not (self._current and self._current.contest)

    def _labels(self) -> dict[str, str]:
        labels, current = {}, self._current
        if comments := sum(len(fixing.unsent(self, each)) for each in self._review.works):
            labels["fix"] = f"Fix ({comments})"
        if current and len(self._review.works) > 1:
            name = one_line(current.row.name, _NAME_CELLS)
            labels |= {"merge": f"Merge {name}", "discard": f"Discard {name}"}
            if current.contest:
                labels["discard"] = "Discard it"
        if self._is_batch():
            wanted = filter(self._list.is_wanted, self._candidates())
            count = sum(each.is_ready and not each.contest for each in wanted)
            labels["merge"] = f"Merge {count} ready" if count else "Merge"
        return labels

    @property
    def active_bindings(self) -> dict[str, ActiveBinding]:
        labels, found = self._labels(), super().active_bindings
        for key, each in found.items():
            if label := labels.get(each.binding.action):
                found[key] = each._replace(binding=replace(each.binding, description=label))
            elif each.binding.action == "search":  # The decisions need its room.
                found[key] = each._replace(binding=replace(each.binding, show=False))
        return found

    def _can(self) -> dict[str, bool]:
        works, current = self._review.works, self._current
        has_folder = bool(current and (current.row.existing_worktree or not current.row.worktree))
        is_read = any(map(self._reading.diff, works))  # Nothing is decided before an empty screen.
        return {
            "merge": is_read and any(e is current or not e.contest for e in self._candidates()),
            "ship": is_read and bool(self._candidates()),
            "discard": is_read and bool(current and current.row.existing_worktree),
            "discard_all": is_read and any(each.row.existing_worktree for each in works),
            "only": bool(current and works[1:]),
            "versus": bool(current and has_folder and self._review.rivals_of(current)),
            "edit": has_folder,
            "shell": has_folder,
        }

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._can().get(action, True)

    # Looking.

    def action_back(self) -> None:
        if self.focused is self._list and self.size.width < WIDE:
            self.action_files()
        elif self._review.is_comparing:
            self._review.stop_comparing()
            self._present()
        else:
            self.app.pop_screen()

    def action_files(self) -> None:
        if to_the_list := self.focused is not self._list and bool(self._list.option_count):
            self._list.display = True
        self.set_focus(self._list if to_the_list else self._diff)

    def action_only(self) -> None:
        if current := self._current:
            self.app.push_screen(ReviewScreen(self._client, self._subject.only(current)))

    @work(group=ACT)
    async def action_all(self) -> None:
        with showing_refusal(self):
            if not (rows := await self._client.unmerged()):
                raise Refusal("Every worktree is merged.")
            self.app.push_screen(ReviewScreen(self._client, self._subject.instead(rows)))

    @work(group=ACT)
    async def action_since(self) -> None:
        with showing_refusal(self):
            self._review.compare_with_last_look()
            self._present()
            await self._read_some()

    @work(group=ACT)
    async def action_versus(self) -> None:
        if current := self._current:
            await self._read_all([current, *self._review.rivals_of(current)])
            self._review.compare_with_next_rival(current)
            self._present()
            self._diff.go_to(current.key)
            await self._read_some()

    async def _read_all(self, works: Sequence[Work]) -> None:
        for each in works:
            if self._reading.diff(each) is None:
                await self._read_some(each.key)

    def action_edit(self) -> None:
        current, section = self._current, self._diff.section
        if not current or not section or not section.block.path:
            say(self, "Move to a file first.", "warning")
            return
        folder = _folder_of(current)
        if not (path := Path(folder, section.block.path)).is_file():
            say(self, f"{section.block.path} is no longer a file there.", "warning")
            return
        line = self._document.annotated(section).new_number_at(self._diff.line)
        with showing_refusal(self):
            programs.edit(app_of(self), self._client.env, path, line, folder)
        self._reading.outdate([current.key])

    def action_shell(self) -> None:
        if current := self._current:
            with showing_refusal(self):
                programs.open_shell(app_of(self), self._client.env, _folder_of(current))
            self._reading.outdate([current.key])

    # Asking for a fix.

    def _comments_here(self) -> list[Comment]:
        section = self._diff.section
        return self._document.annotated(section).comments_at(self._diff.line) if section else []

    def _addressee(self) -> Work | None:
        """A key that starts a text must open its box, or the words behind it would be commands."""
        if not self._current:
            self._diff.action_child(1)
        return self._current or next(iter(self._review.works), None)

    @work(group=ACT)
    async def action_comment(self) -> None:
        current, section = self._addressee(), self._diff.section
        comment = next((each for each in self._comments_here() if not each.is_sent), None)
        if not comment and section and section.block.path:
            line = self._document.annotated(section).code_at(self._diff.line)
            number, quote = (line.number, line.text) if line else (None, "")
            comment = Comment(section.block.path, number, quote, "")
        if current and await fixing.write_comment(self, current, comment or Comment()):
            self._present()
            count = sum(len(fixing.unsent(self, each)) for each in self._review.works)
            say(self, f"{counted(count, 'comment')} gathered. Press f to send.")

    def action_uncomment(self) -> None:
        if (current := self._current) and (here := self._comments_here()):
            others = (each for each in fixing.comments_on(self, current) if each != here[-1])
            fixing.keep_comments(self, current, others)
            self._present()
            say(self, f"Deleted the comment: {one_line(here[-1].text)}")

    @work(group=ACT)
    async def action_fix(self) -> None:
        if chosen := self._addressee():
            works = self._review.works
            await fixing.ask_for_fixes(self, self._client, self._reading, chosen, works)
            self._present()

    # Deciding.

    @work(group=ACT)
    async def action_merge(self) -> None:
        works = self._candidates_now()
        works = [each for each in works if each.is_unmerged] or works
        if self._is_batch() and not any(choosing.is_meant(each.row) for each in works):
            say(self, "No worktree here is ready. M offers the others.", "warning")
            return
        if not self._is_batch() and works and works[0].row.live:
            say(self, f"Waiting for {works[0].row.name} to end.")
        await self._take(works, merging.merge_now)

    @work(group=ACT)
    async def action_ship(self, pull_request: bool) -> None:
        await self._take(self._candidates_now(), partial(merging.ship, pull_request=pull_request))

    async def _take(self, works: Sequence[Work], way: Callable[..., Awaitable[None]]) -> None:
        with showing_refusal(self):
            if self._list.has_unticked_files(works):
                await self._read_all(works)
            if not (wanted := list(filter(self._list.is_wanted, works))):
                raise Refusal("No file is ticked.")
            ticked = [each for each in wanted if choosing.is_meant(each.row)] or wanted
            files = self._list.paths_of(ticked)
            # The rest go along to be named or offered, unless these paths would cut their work.
            rows = [each.row for each in (ticked if files else wanted)]
            await self._on_the_app(way(self.app, self._client, rows, files))

    @work(group=ACT)
    async def action_discard(self) -> None:
        if current := self._current:
            await self._on_the_app(merging.discard(self.app, self._client, [current.row]))

    @work(group=ACT)
    async def action_discard_all(self) -> None:
        rows = [each.row for each in self._review.works if each.row.existing_worktree]
        await self._on_the_app(merging.discard(self.app, self._client, rows))

    @work(group=ACT)
    async def action_undo(self) -> None:
        with showing_refusal(self):
            question = f"Take back the last merge? {await self._client.last_merge()}"
            if await self.app.push_screen_wait(Confirm(question, "Undo")):
                say(self, await self._client.undo_merge())

    async def _on_the_app(self, act: Awaitable[None]) -> None:
        """It goes on if the human leaves. Keys that were typed ahead wait for its dialog."""
        worker = self.app.run_worker(act, group="review")
        with suppress(TimeoutError):
            async with asyncio.timeout(DIALOG_SECONDS):
                while self.app.screen is self and not worker.is_finished:
                    await asyncio.sleep(POLL_SECONDS)


def _folder_of(work: Work) -> str:
    return work.row.worktree.path if work.row.worktree else work.row.cwd
