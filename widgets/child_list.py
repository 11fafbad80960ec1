"""One work-status row for each child. Only the visible rows are drawn."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from pi_subagents.supervisor import tally
from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.tally import Tally
from pi_subagents.widgets import child_lines
from pi_subagents.widgets.palette import INKS, Palette, refresh_changed

TWO_LINE_WIDTH = 74


class Item(NamedTuple):
    key: str
    """The child's session file, which a resume keeps, or a heading's own key."""
    depth: int
    members: tuple[str, ...] = ()
    """The keys of the children of a batch or a session, if this is its heading."""
    folded: bool = False
    title: str = ""
    """That of a session."""
    under: str = ""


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
        Binding("space", "fold", "Fold or unfold its batch", show=False),
    ]

    class Selected(Message):
        pass

    class Opened(Message):
        pass

    class Folded(Message):
        def __init__(self, heading: str, *, folded: bool) -> None:
            super().__init__()
            self.heading, self.folded = heading, folded

    def __init__(self) -> None:
        super().__init__()
        self.selected: str | None = None
        self.items: Sequence[Item] = ()
        self._rows: Mapping[str, Row] = {}
        self._drawn: dict[str, tuple[object, list[Strip]]] = {}
        self._page: list[Strip] = []
        self._page_for: object = None
        self.is_compact = False
        self._seen: set[str] = set()
        """The live children that have been on the screen."""
        self._out_of_sight = ""
        self._palette: Palette | None = None

    @property
    def row_height(self) -> int:
        if self.is_compact:
            return 1
        return 2 if self.size.width >= TWO_LINE_WIDTH else 3

    def show(self, items: Sequence[Item], rows: Mapping[str, Row]) -> None:
        """The selection stays with its child, wherever that goes."""
        reordered, self.items, self._rows = items is not self.items, items, rows
        if reordered:
            self._fit()
            if self._index() is None:
                children = (item.key for item in items[:3] if not item.members)
                self.select(next(children, items[0].key) if items else None)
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

    @property
    def selected_heading(self) -> Item | None:
        if self.selected is None or self.selected in self._rows:
            return None
        return next((item for item in self.items if item.key == self.selected), None)

    def _index(self) -> int | None:
        return next((i for i, item in enumerate(self.items) if item.key == self.selected), None)

    def set_compact(self, *, is_compact: bool) -> None:
        self.is_compact = is_compact
        self._fit()
        self.select(self.selected)

    def _note_new_children(self, first: int, last: int) -> None:
        """Those that have not been on the screen are counted on the pane's border."""
        above = below = 0
        for index, item in enumerate(self.items):
            if item.key not in self._seen and (row := self._rows.get(item.key)) and row.live:
                above, below = above + (index < first), below + (index > last)
                if first <= index <= last:
                    self._seen.add(item.key)
        words = " ".join(
            f"{arrow} {count} new" for arrow, count in (("↑", above), ("↓", below)) if count
        )
        if words != self._out_of_sight and isinstance(self.parent, Widget):
            self._out_of_sight = self.parent.border_subtitle = words

    def _fit(self) -> None:
        self.virtual_size = Size(1, len(self.items) * self.row_height)

    @property
    def is_near_the_end(self) -> bool:
        return self.scroll_offset.y >= self.max_scroll_y - 2 * self.size.height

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
        if self.selected_heading:
            self.action_fold()
        else:
            self.post_message(self.Opened())

    def action_fold(self) -> None:
        index = self._index()
        if index is not None and not self.selected_heading and (under := self.items[index].under):
            self.select(under)
        if batch := self.selected_heading:
            self.post_message(self.Folded(batch.key, folded=not batch.folded))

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
        for item in self.items[top // each : (top + height) // each + 1]:
            key, depth, chosen = item.key, item.depth, item.key == self.selected
            shown = (
                tally.of([self._rows[k] for k in item.members], item.title)
                if item.members
                else self._rows[key]
            )
            looks = (
                shown,
                depth,
                item.folded,
                chosen,
                each,
                width,
                isinstance(shown, Row) and shown.live and now,
            )
            if key in before and before[key][0] == looks:
                lines = before[key][1]
            else:
                if isinstance(shown, Tally):
                    lines = child_lines.of_batch(
                        shown, depth, each, width, palette, folded=item.folded, chosen=chosen
                    )
                else:
                    lines = child_lines.of_child(shown, depth, each, width, palette, chosen=chosen)
                lines = [s.apply_style(base + palette.cursor if chosen else base) for s in lines]
            self._drawn[key] = looks, lines
            page += lines
        self._note_new_children(top // each, (top + height - 1) // each)
        page = page[top % each :][:height]
        self._page = page + [Strip.blank(width, base)] * (height - len(page))
