"""One work-status row for each child. Only the visible rows are drawn."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from pi_subagents.supervisor import text
from pi_subagents.supervisor.data import Row, State
from pi_subagents.widgets.palette import BOLD, INKS, Palette, Span, refresh_changed, spread

TWO_LINE_WIDTH = 74
QUIET_SECONDS = 5
_MARKS = {
    State.QUEUED: "○",
    State.PREPARING: "◔",
    State.STARTING: "◌",
    State.RUNNING: "●",
    State.RETRYING: "↻",
    State.COMPACTING: "≡",
    State.WAITING: "◐",
    State.ASKING: "?",
    State.STOPPING: "■",
    State.COMPLETED: "✓",
    State.FAILED: "✗",
    State.CANCELLED: "□",
    State.TIMED_OUT: "!",
    State.IDLE: "–",
}


class Item(NamedTuple):
    key: str
    """The child's session file, which a resume keeps."""
    depth: int


class ChildList(ScrollView, can_focus=True):
    ALLOW_SELECT = False
    COMPONENT_CLASSES = INKS
    BINDINGS = [
        Binding("down,j", "move(1)", "Next child", show=False),
        Binding("up,k", "move(-1)", "Previous child", show=False),
        Binding("pagedown", "move(10)", "Ten children down", show=False),
        Binding("pageup", "move(-10)", "Ten children up", show=False),
        Binding("home,g", "move(-1000000)", "First child", show=False),
        Binding("end,G", "move(1000000)", "Last child", show=False),
        Binding("enter,right,l", "open", "Read its transcript, or answer it", show=False),
    ]

    class Selected(Message):
        pass

    class Opened(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.selected: str | None = None
        self.items: Sequence[Item] = ()
        self._rows: Mapping[str, Row] = {}
        self._drawn: dict[str, tuple[object, list[Strip]]] = {}
        self._page: list[Strip] = []
        self._page_for: object = None
        self._palette: Palette | None = None

    @property
    def row_height(self) -> int:
        return 2 if self.size.width >= TWO_LINE_WIDTH else 3

    def show(self, items: Sequence[Item], rows: Mapping[str, Row]) -> None:
        """The selection stays with its child, wherever that goes."""
        reordered, self.items, self._rows = items is not self.items, items, rows
        if reordered:
            self._fit()
            if self._index() is None:
                self.select(items[0].key if items else None)
        self.redraw()

    def select(self, key: str | None) -> None:
        if key != self.selected:
            self.selected = key
            self.post_message(self.Selected())
        if (index := self._index()) is not None:
            region = Region(0, index * self.row_height, 1, self.row_height)
            self.scroll_to_region(region, animate=False, immediate=True)
        self.redraw()

    def redraw(self) -> None:
        before, self._page, self._page_for = self._page, [], None
        if self.screen.is_current:  # Otherwise, when it is next painted.
            self._draw()
        refresh_changed(self, before, self._page)

    def _index(self) -> int | None:
        return next((i for i, item in enumerate(self.items) if item.key == self.selected), None)

    def _fit(self) -> None:
        self.virtual_size = Size(1, len(self.items) * self.row_height)

    def on_resize(self) -> None:
        self._fit()
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._palette = self._page_for = None
        self._drawn.clear()

    def action_move(self, step: int) -> None:
        if self.items:
            index = max(0, min((self._index() or 0) + step, len(self.items) - 1))
            self.select(self.items[index].key)

    def action_open(self) -> None:
        self.post_message(self.Opened())

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        index = (offset.y + self.scroll_offset.y) // self.row_height if offset else len(self.items)
        if index < len(self.items):
            self.select(self.items[index].key)
            if event.chain > 1:
                self.action_open()

    def render_line(self, y: int) -> Strip:
        if self._page_for != (self.scroll_offset.y, self.scrollable_content_region.size):
            self._draw()
        return self._page[y] if y < len(self._page) else Strip.blank(self.size.width)

    def _draw(self) -> None:
        """A row is drawn again only if its data, its look or the second has changed."""
        top, (width, height) = self._page_for = (
            self.scroll_offset.y,
            self.scrollable_content_region.size,
        )
        self._palette = palette = self._palette or Palette.of(self)
        base, now, each = self.rich_style, int(time.time()), self.row_height
        before, self._drawn, page = self._drawn, {}, []
        for key, depth in self.items[top // each : (top + height) // each + 1]:
            row, chosen = self._rows[key], key == self.selected
            looks = (row, depth, chosen, each, width, row.live and now)
            if key in before and before[key][0] == looks:
                lines = before[key][1]
            else:
                style = base + palette.cursor if chosen else base
                lines = [
                    s.apply_style(style)
                    for s in _lines(row, depth, each, width, palette, chosen=chosen)
                ]
            self._drawn[key] = looks, lines
            page += lines
        page = page[top % each :][:height]
        self._page = page + [Strip.blank(width, base)] * (height - len(page))


def _ink(row: Row, palette: Palette) -> Style:
    if row.asks:
        return palette.attention + BOLD
    if row.state in (State.FAILED, State.TIMED_OUT, State.RETRYING):
        return palette.bad
    return {State.RUNNING: palette.primary, State.COMPLETED: palette.good}.get(
        row.state, palette.muted
    )


def _lines(
    row: Row, depth: int, height: int, width: int, palette: Palette, *, chosen: bool
) -> list[Strip]:
    now, ink, muted = time.time(), _ink(row, palette), palette.muted
    edge: Span = ("▌" if chosen else " ", palette.primary)
    indent: Span = ("  " * (depth + 1), None)
    name, _, model = text.one_line(row.label).partition(" ")
    label: list[Span] = [
        edge,
        ("  " * (depth - 1) + "└ " if depth else "", muted),
        (f"{'?' if row.asks else _MARKS[row.state]} ", ink),
        (name, palette.attention + BOLD if row.asks else BOLD if row.live else None),
        (f" {model}", muted),
    ]
    state: Span = (f"{row.state}", ink)
    elapsed, cost = text.duration(row.elapsed(now)), text.dollars(row.cost)
    figures: Span = (f" {elapsed:>6} {row.context:>10} {cost:>6} ", muted)
    title: Span = (
        ("side chat: " if row.private and row.live else "") + text.one_line(row.title),
        None if row.live else muted,
    )
    doing: Span = (row.activity, ink if row.asks else muted)
    remark = [_remark(row, now, palette), (" ", None)]
    dot: Span = (" · " if row.activity else "", muted)
    if height == 2:
        return [
            spread(label, [state, figures], width),
            spread([edge, indent, title, dot, doing], remark, width),
        ]
    figures = (f"{elapsed} {row.context} {cost} ", muted)
    return [
        spread(label, [], width),
        spread([edge, indent, title], [figures], width),
        spread([edge, indent, state, dot, doing], remark, width),
    ]


def _remark(row: Row, now: float, palette: Palette) -> Span:
    if row.loop:
        return text.one_line(f"! {row.loop}", 44), palette.bad
    if row.overlap:
        return text.one_line(f"! {row.overlap}", 44), palette.bad
    if row.check == "failed" or (row.check and row.live):
        return f"check {row.check}", palette.bad if row.check == "failed" else palette.primary
    if row.queued_messages:
        fate = "queued" if row.live else "unread"
        return f"{text.counted(len(row.queued_messages), 'message')} {fate}", palette.primary
    if (worktree := row.kept_worktree) and not row.live:
        if worktree.merged:
            return "merged", palette.muted
        return "check passed, to review" if row.check else "worktree to review", palette.primary
    if row.check:
        return "check passed", palette.good
    quiet = now - row.last_event_at
    shows = row.live and row.state not in (State.QUEUED, State.PREPARING) and quiet >= QUIET_SECONDS
    return f"quiet {text.duration(quiet)}" if shows else "", palette.muted
