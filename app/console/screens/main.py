"""The main screen: lays out the panes and passes news and keys to the one that they concern."""

import asyncio
import time
from pathlib import Path

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, Input, Static

from pi_subagents.app.console.board import Board
from pi_subagents.app.console.feed import Feed
from pi_subagents.app.console.input_queue import ACT
from pi_subagents.app.console.screens import batch_actions
from pi_subagents.app.console.screens.child_pane import ChildPane
from pi_subagents.app.console.screens.dialogs import Confirm, app_of, showing_refusal
from pi_subagents.app.console.screens.inspection import InspectionScreen
from pi_subagents.app.console.screens.pool import PoolDialog
from pi_subagents.app.console.screens.questions import Questions
from pi_subagents.app.console.screens.review.screen import ReviewScreen
from pi_subagents.app.console.screens.review.subject import Subject
from pi_subagents.app.console.screens.roster_pane import RosterPane
from pi_subagents.app.console.screens.search import SearchDialog
from pi_subagents.app.console.screens.welcome import WelcomePane
from pi_subagents.supervisor import settings, tally
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row, Update
from pi_subagents.supervisor.text import one_line
from pi_subagents.widgets.block_view import BlockView
from pi_subagents.widgets.child_list import ChildList
from pi_subagents.widgets.pager import Listed
from pi_subagents.widgets.plain import MUTED, Caption, plain, say

COMPACT_HEIGHT = 30


class MainScreen(Screen[None]):
    AUTO_FOCUS = "ChildList"
    HORIZONTAL_BREAKPOINTS = [(0, "-stacked"), (120, "-wide")]
    BINDINGS = [
        Binding("a", "answer", "Answer", tooltip="Answer a question"),
        Binding("n", "next", "Next", tooltip="Go to the next that needs a look"),
        Binding("s", "child('message')", "Say", tooltip="Steer or chat with this child"),
        Binding("ctrl+x", "child('stop')", "Stop", tooltip="Stop this child (press twice)"),
        Binding("c", "changes", "Changes", tooltip="Review this child's or batch's changes"),
        Binding("i", "inspect", "Inspect", tooltip="Show where its time and money went"),
        Binding("r", "roster", "Roster", tooltip="Launch or edit an agent"),
        Binding("slash", "filter", "Filter", tooltip="Filter the children"),
        Binding(
            "y", "child('copy_report')", "Copy", tooltip="Copy this child's report", show=False
        ),
        Binding("o", "child('open_in_pi')", "Open", tooltip="Open this child in Pi", show=False),
        Binding("t", "retry", "Retry", tooltip="Retry what has failed or is parked"),
        Binding("K", "keep", "Keep", tooltip="Let this child's batch outlive Pi", show=False),
        Binding("z", "zoom", "Zoom", tooltip="Give the transcript the whole screen"),
        Binding("v", "compact", "Rows", tooltip="One line for each row, or more", show=False),
        Binding("R", "all_seen", "All read", tooltip="Mark everything as read", show=False),
        Binding("D", "prune", "Prune", tooltip="Delete old history", show=False),
        Binding("X", "stop_all", "Stop all", tooltip="Stop all children", show=False),
        Binding("ctrl+f,F", "search", "Find", tooltip="Search all children", show=False),
        Binding("p", "projects", "Projects", tooltip="Show every project, or this one", show=False),
        Binding("m", "pool", "Pool", tooltip="Edit the model pool", show=False),
        Binding("i,I", "install", "Install", tooltip="Install the Pi extension"),
        Binding("escape", "back", "Back", tooltip="Go back to the list"),
    ]

    def __init__(self, client: Client, caption: str) -> None:
        super().__init__()
        self._client, self._caption = client, caption
        self.board = Board()
        self.feed = Feed(client, self.board, self._take)
        self.list, self.child, self.roster = ChildList(), ChildPane(client), RosterPane(client)
        self._welcome, self._definition = WelcomePane(client.home), BlockView()
        self._bar = Caption(classes="bar")
        self._filter = Input(placeholder="Filter by name, title, model or state", compact=True)
        self._questions = Questions(self, client, self.board, self.child.reload_draft)
        self._offered: object = None
        self._switching = False
        self._chose_rows = False
        self._last_visited: Row | None = None

    def compose(self) -> ComposeResult:
        yield self._bar
        with Container(id="panes"):
            with Vertical(id="lists"):
                with Vertical(id="children", classes="pane") as children:
                    children.border_title = "Children"
                    yield from (self._filter, Static("No child matches.", id="unmatched"))
                    yield from (self.list, self._welcome)
                yield self.roster
            yield self.child
            yield Vertical(self._definition, id="definition", classes="pane")
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._filter.display = False
        self._clock = self.set_interval(1, self._tick, pause=True)
        self._connect()
        self._take(Update())
        self.watch(self.list, "scroll_y", self._read_on, init=False)

    def _connect(self) -> None:
        self.run_worker(self.feed.run(), group="feed", exclusive=True)

    @property
    def selected(self) -> Row | None:
        if batch := self.list.selected_heading:
            return self.board.lead_of(batch)
        return self.board.rows.get(self.list.selected or "")

    @property
    def _is_on_a_session(self) -> bool:
        return bool((heading := self.list.selected_heading) and heading.title)

    def _take(self, update: Update) -> None:
        if not self.app.is_running:
            return  # The widgets are being removed.
        board = self.board
        self.list.show(board.items, board.rows)
        self.child.show(self.child.row if self._switching else self.selected, update.live)
        if update.complete:
            self.child.follow()
        if update.pis is not None:  # A Pi brings its own tools and trust.
            self.roster.pis = update.pis
            self.roster.keep_fresh()
            self._welcome.show(
                pi_is_open=any(pi.project == self._client.project for pi in update.pis)
            )
        for problem in update.problems:
            say(self, problem, "warning")
        self.set_class(not board.rows, "-empty")
        self.set_class(bool(board.rows) and not board.items, "-unmatched")
        self._welcome.display = self.feed.loaded and not board.rows
        if board.live:
            self._clock.resume()
        else:
            self._clock.pause()
        self._describe()
        # The bar and the row are painted before the dialog is built.
        if board.asks and self.is_active:
            self.call_after_refresh(self._questions.review)
        else:
            self._questions.review()

    def _read_on(self) -> None:
        if self.list.is_near_the_end:
            self.run_worker(self.feed.read_older())

    def _tick(self) -> None:
        self.list.redraw()
        self.child.tick()

    def _describe(self) -> None:
        asks, totals = self.board.asks, plain(f"  {self.board.totals()}", MUTED)
        words = self.feed.trouble
        if asks and not words:
            more = f" (+{len(asks) - 1})" if len(asks) > 1 else ""
            words = f"? Press a: {asks[0][0].name}{more} asks: {asks[0][1].question[:400]}"
        scope = "all projects" if self.feed.everywhere else Path(self._client.project).name
        heading = plain(one_line(words or self._caption or scope, 400), "bold")
        needs = plain(
            f"  {found}" if (found := self.board.needs()) else "",
            "" if words else "bold $text-warning",
        )
        self._bar.set(Content.assemble(heading, needs, "" if words else totals))
        self._bar.set_class(bool(words), "-urgent")
        row = self.selected
        offered = (
            bool(asks),
            row and (row.live, row.retry_at is None, row.processes, row.state),
            self._is_on_a_session,
            bool(found),
            bool(self.board.live),
            self._welcome.installed,
        )
        if offered != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        row = self.selected
        about_child = row is not None and not self.has_class("-roster")
        match action, parameters:
            case "child", ("stop",):
                batch = self.list.selected_heading
                if batch and batch.title:
                    return False
                rows = [self.board.rows.get(key) for key in batch.members] if batch else [row]
                return about_child and any(each and (each.live or each.processes) for each in rows)
            case "child", ("copy_report" | "open_in_pi",):
                return about_child and not (row and row.live)
        return {
            "child": about_child,
            "changes": about_child,
            "inspect": about_child and not self._is_on_a_session,
            "retry": about_child
            and bool(row and (row.retry_at is not None or row.state in tally.BAD)),
            "next": bool(self.board.needs()),
            "zoom": about_child,
            "keep": about_child and bool(row and row.live),
            "answer": bool(self.board.asks),
            "stop_all": bool(self.board.live),
            "filter": bool(self.board.rows) and not self.child.has_focus_within,
            "back": self.focused is not self.list or self._filter.display,
            "install": not self._welcome.installed,
        }.get(action, True)

    def on_child_list_selected(self) -> None:
        self._switching = True  # The cursor is painted first; the pane costs far more.
        self.call_after_refresh(self._show_selected)
        self._read_on()

    def _show_selected(self) -> None:
        self._switching = False
        self.child.show(self.selected)
        if (
            (at := app_of(self).last_input_at)
            and time.monotonic() - at < 1
            and not self.list.selected_heading
        ):
            self.child.looked_at()
        self._describe()

    def on_child_list_folded(self, event: ChildList.Folded) -> None:
        self.board.fold(event.heading, folded=event.folded)
        self._take(Update())

    async def on_child_list_opened(self) -> None:
        if (row := self.selected) and row.asks:
            await self.action_answer()
        elif row:
            self.child.reader.view.focus()

    def on_roster_pane_changed(self) -> None:
        self._definition.show(Listed(self.roster.list.details()), at_end=False)

    def on_roster_pane_launched(self, event: RosterPane.Launched) -> None:
        self._go_to(event.session_file)

    def _go_to(self, session_file: str) -> None:
        if row := self.board.rows.get(session_file):
            self.board.reveal(row)
            self._take(Update())
        self.action_back()
        self.list.select(session_file)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self.set_class(event.widget in (self.roster.list, self._definition), "-roster")
        self.refresh_bindings()
        self._questions.review()

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self._questions.review)

    async def on_click(self, event: events.Click) -> None:
        if self._bar.region.contains_point(event.screen_offset) and self.board.asks:
            await self.action_answer()
        elif self._bar.region.contains_point(event.screen_offset):
            self.app.action_command_palette()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width < 100, "-narrow")
        if not self._chose_rows:
            self.list.set_compact(is_compact=event.size.height <= COMPACT_HEIGHT)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.board.set_filter(event.value)
        self._take(Update())
        self._read_matching(event.value)

    @work(exclusive=True, group="filter")
    async def _read_matching(self, words: str) -> None:
        await asyncio.sleep(0.3)  # Not for each letter.
        await self.feed.read_matching(words)

    def on_input_submitted(self) -> None:
        self.list.focus()

    def action_filter(self) -> None:
        self._filter.display = True
        self.set_focus(self._filter)

    def action_back(self) -> None:
        self.remove_class("-zoomed")
        if self.focused in (self._filter, self.list, self.roster.list):
            self._filter.display, self._filter.value = False, ""
            self.board.set_filter("")
            self._take(Update())
        self.list.focus()

    def action_roster(self) -> None:
        self.remove_class("-zoomed")
        back = self.has_class("-roster")
        self.set_class(not back, "-roster")
        self.set_focus(self.list if back else self.roster.list)

    async def action_answer(self) -> None:
        await self._questions.open(self.selected)

    def action_next(self) -> None:
        is_touring = self._last_visited and self._last_visited.session_file == self.list.selected
        if row := self.board.next_needing(self._last_visited if is_touring else None):
            self._last_visited = row
            self._go_to(row.session_file)
            self._show_selected()

    def action_zoom(self) -> None:
        self.toggle_class("-zoomed")
        self.set_focus(self.child.reader.view if self.has_class("-zoomed") else self.list)

    def action_compact(self) -> None:
        self._chose_rows = True
        self.list.set_compact(is_compact=not self.list.is_compact)

    def action_retry(self) -> None:
        if row := self.selected:
            whole = bool((heading := self.list.selected_heading) and not heading.title)
            self.run_worker(
                batch_actions.retry(self, self._client, row, whole_batch=whole), group=ACT
            )

    def action_keep(self) -> None:
        if row := self.selected:
            self.run_worker(batch_actions.keep(self, self._client, row))

    def action_all_seen(self) -> None:
        self.run_worker(
            batch_actions.mark_all_seen(self, self._client, everywhere=self.feed.everywhere)
        )

    @work(group=ACT)
    async def action_prune(self) -> None:
        await batch_actions.prune(self, self._client, everywhere=self.feed.everywhere)

    async def action_child(self, action: str) -> None:
        self._show_selected()
        if action == "stop" and self.list.selected_heading and (row := self.selected):
            self.run_worker(batch_actions.stop_batch(self, self._client, row), group=ACT)
            return
        if self.list.selected_heading and (row := self.selected):
            self._go_to(row.session_file)  # Its lead may change while the human types.
        await self.child.run_action(action)

    def action_changes(self) -> None:
        if row := self.selected:
            subject = Subject(self.board, row, self.list.selected_heading)
            self.app.push_screen(ReviewScreen(self._client, subject))

    def action_inspect(self) -> None:
        if row := self.selected:
            name = row.batch if self.list.selected_heading else row.id
            self.app.push_screen(InspectionScreen(self._client, name))

    def action_install(self) -> None:
        with showing_refusal(self):
            self._welcome.install()
        self._describe()

    def action_projects(self) -> None:
        self.feed.everywhere = not self.feed.everywhere
        self._connect()

    @work(group=ACT)
    async def action_stop_all(self) -> None:
        live = self.board.live
        question = (
            f"Stop all {len(live)} live children? Each keeps its findings and can be resumed."
        )
        if await self.app.push_screen_wait(Confirm(question, "Stop all")):
            with showing_refusal(self):
                await self._client.stop_all(everywhere=self.feed.everywhere)

    @work(group=ACT)
    async def action_search(self) -> None:
        total = len(self.board.live) + self.board.overview.ended
        dialog = SearchDialog(self._client, everywhere=self.feed.everywhere, total=total)
        if found := await self.app.push_screen_wait(dialog):
            with showing_refusal(self):
                self.board.take([row := await self._client.find(found[0])])
                self._go_to(row.session_file)
                self.child.show(self.selected, needle=found[1])

    @work(group=ACT)
    async def action_pool(self) -> None:
        source = settings.source_for(self._client.home, self._client.env)
        with showing_refusal(self):
            dialog = PoolDialog(
                list(settings.load(source).settings.model_pool), await self._client.models()
            )
            if (pool := await self.app.push_screen_wait(dialog)) is not None:
                settings.save(Path(source.path), "modelPool", pool)
                say(self, "Saved the model pool.")
