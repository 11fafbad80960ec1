"""The viewer of transcripts and diffs: scrolls, follows the tail, folds, selects and searches."""

import asyncio
import re
from itertools import islice

from rich.cells import cell_len
from rich.style import Style
from textual import events, on, work
from textual.binding import Binding
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.worker import get_current_worker

from pi_subagents.supervisor.text import printable
from pi_subagents.widgets.layout import Drawn, framed, restyled, text_of
from pi_subagents.widgets.pager import HEADING, Document, Listed, PageLine, Pager, Position, seek
from pi_subagents.widgets.palette import INKS, Palette, refresh_changed
from pi_subagents.widgets.selection import Point, Selection

_REVERSE = Style(reverse=True)


class BlockView(Widget, can_focus=True):
    ALLOW_SELECT = False  # Textual's own selection cannot reach past the visible page.
    COMPONENT_CLASSES = INKS
    BINDINGS = [
        Binding("down,j", "move(1)", "Scroll down", show=False),
        Binding("up,k", "move(-1)", "Scroll up", show=False),
        Binding("pagedown,ctrl+d", "page(1)", "Page down", show=False),
        Binding("pageup,ctrl+u", "page(-1)", "Page up", show=False),
        Binding("home,g", "top", "Go to the start", show=False),
        Binding("end,G", "tail", "Follow the end", show=False),
        Binding("right,l", "step(1)", "Mark the next block", show=False),
        Binding("left,h", "step(-1)", "Mark the previous block", show=False),
        Binding("enter,space", "fold", "Fold or unfold the marked block", show=False),
        Binding("e", "unfold_all", "Unfold", tooltip="Unfold or fold everything"),
        Binding("ctrl+c", "copy", "Copy the selection or the marked block", show=False),
    ]

    class Searched(Message):
        def __init__(self, *, found: bool) -> None:
            super().__init__()
            self.found = found

    def __init__(self) -> None:
        super().__init__()
        self.following = True
        self.needle = ""
        self._document: Document = Listed()
        self._pager: Pager | None = None
        self._top = Position(0)
        self._page: list[PageLine] | None = None
        self._page_size = Size()
        self._strips: list[Strip] = []
        self._marked: int | None = None
        self._hit: Position | None = None
        self._selection: Selection | None = None
        self._pressed: Point | None = None
        self._on_bar = False

    def show(self, document: Document, *, at_end: bool = True) -> None:
        self.workers.cancel_group(self, "search")
        self._document, self._pager, self.following = document, None, at_end
        self._top = Position(document.span.start)
        self._marked = self._hit = self._selection = None
        self.redraw()

    def swap(self, document: Document) -> None:
        """A newer form of the same document: the reader keeps their place."""
        self._document = document
        self._marked = self._marked if self._marked in document.span else None
        self._hit = self._hit if self._hit and self._hit.block in document.span else None
        self.redraw()

    def redraw(self) -> None:
        self._page, before, self._strips = None, self._strips, []
        if self.is_attached and self.screen.is_current:  # Otherwise, when it is next painted.
            self._draw()
        refresh_changed(self, before, self._strips)

    @property
    def pager(self) -> Pager:
        self._pager = self._pager or Pager(self._document, Palette.of(self), 0)
        self._pager.document, self._pager.width = self._document, max(4, self.size.width - 3)
        return self._pager

    @property
    def page(self) -> list[PageLine]:
        if self._page is None or self._page_size != self.size:
            _, height = self._page_size = self.size
            page = [] if self.following else list(islice(self.pager.forward(self._top), height))
            if len(page) < height:
                page = list(islice(self.pager.backward(), height))[::-1]
            self._page, self._top = page, page[0][0] if page else self._top
        return self._page

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._page, self._strips = None, []
        if self._pager:
            self._pager.palette = Palette.of(self)

    @on(events.Resize)
    @on(events.Focus)
    @on(events.Blur)
    def _look_again(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        if not self._strips or self._page_size != self.size:
            self._draw()
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def _draw(self) -> None:
        pager, base, thumb = self.pager, self.rich_style, self._thumb()
        marked = self._marked if self.has_focus else None
        self._strips = [Strip.blank(self.size.width, base)] * self.size.height
        for y, (position, line) in enumerate(self.page):
            line = self._highlighted(position, line)
            if position.block == marked and line:
                cells = pager.width if position.piece == HEADING else 1
                line = restyled(line, 0, cells, pager.palette.cursor)
            self._strips[y] = framed(line, pager.width, base, pager.palette.muted, thumb=y == thumb)

    def _thumb(self) -> int | None:
        page, pager, height = self.page, self.pager, self.size.height
        if not page or len(page) < height:
            return None
        return (
            height - 1
            if self.following
            else min(height - 1, int(pager.fraction(self._top) * height))
        )

    def _highlighted(self, position: Position, line: Drawn) -> Drawn:
        text = text_of(line) if self.needle else ""
        for match in re.finditer(re.escape(self.needle), text, re.I) if text else ():
            ink = self.pager.palette.match + (_REVERSE if position == self._hit else None)
            line = restyled(
                line, cell_len(text[: match.start()]), cell_len(text[: match.end()]), ink
            )
        if self._selection and (cells := self._selection.cells(position, line)):
            line = restyled(line, *cells, _REVERSE)
        return line

    def action_move(self, lines: int) -> None:
        if self.page:
            self._go(self.pager.moved(self._top, lines))

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 2))

    def action_top(self) -> None:
        self._go(Position(self._document.span.start))

    def action_tail(self) -> None:
        self.following = True
        self.redraw()

    def _go(self, top: Position) -> None:
        """Reaching the end follows it again."""
        height = self.size.height
        self._top, self.following = (
            top,
            len(list(islice(self.pager.forward(top), height + 1))) <= height,
        )
        self.redraw()

    def _reveal(self, position: Position) -> None:
        self._page = None
        if not any(shown == position for shown, _ in self.page):
            self._top = self.pager.moved(position, -(self.size.height // 3))
        self.following = False
        self.redraw()

    def action_step(self, step: int) -> None:
        if shown := [position.block for position, _ in self.page]:
            start = shown[0] if step > 0 else shown[-1]
            marked = self._marked + step if self._marked in shown else start
            if marked in self._document.span:
                self._marked = marked
                self._reveal(
                    next((at for at, _ in self.pager.forward(Position(marked))), self._top)
                )

    def action_fold(self) -> None:
        if self._marked is None:
            self.action_step(-1)
        elif self._marked in self._document.span and self._document.block(self._marked).title:
            self.pager.folds[self._marked] = not self.pager.is_folded(self._marked)
            self._go(min(self._top, Position(self._marked)))

    def action_unfold_all(self) -> None:
        self.pager.unfold_all, self.pager.folds = not self.pager.unfold_all, {}
        self.redraw()

    def action_copy(self) -> None:
        if self._selection:
            text = self._selection.text(self.pager)
        elif self._marked is not None and self._marked in self._document.span:
            block = self._document.block(self._marked)
            text = printable(block.body or block.argument)
        else:
            return
        self.app.copy_to_clipboard(text)

    def _point(self, event: events.MouseEvent) -> Point | None:
        x, y = event.screen_offset - self.content_region.offset
        return (
            (self.page[max(0, min(y, len(self.page) - 1))][0], max(0, x - 1)) if self.page else None
        )

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._pressed, self._selection = self._point(event), None
        self._on_bar = self._pressed is not None and self._pressed[1] >= self.pager.width
        self.capture_mouse()
        self._drag(event)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        self._drag(event)

    def _drag(self, event: events.MouseEvent) -> None:
        if self._pressed is None:
            return
        y, height = event.screen_y - self.content_region.y, self.size.height
        if self._on_bar:
            self._go(self.pager.at_fraction(y / max(1, height - 1)))
            self.following = self.following or y >= height - 1
        elif (point := self._point(event)) and (point != self._pressed or self._selection):
            self._selection, self.following = Selection(self._pressed, point), False
            if not 0 <= y < height:
                self.action_move(-1 if y < 0 else 1)
        self.redraw()

    def on_mouse_up(self) -> None:
        self.release_mouse()
        pressed, self._pressed = self._pressed, None
        if self._selection:
            self.action_copy()
        elif pressed and not self._on_bar:
            self._marked = pressed[0].block
            if pressed[0].piece == HEADING:
                self.action_fold()
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def set_needle(self, needle: str) -> None:
        self.needle, self._hit = needle.lower(), None
        self.redraw()

    def find(self, step: int) -> None:
        """Go to the next match below (1) or above (-1), wrapping round. Folded text counts."""
        self._find_in_a_thread(step)

    @work(exclusive=True, group="search")
    async def _find_in_a_thread(self, step: int) -> None:
        needle, hit, document = self.needle, self._hit, self._document
        if not needle.strip() or not self.page:
            return
        found = next(self.pager.matches(hit.block, needle, hit, step), None) if hit else None
        if found is None:
            worker = get_current_worker()
            start = hit.block + step if hit else self.page[-1 if step < 0 else 0][0].block
            index = await asyncio.to_thread(
                seek, document, needle, start, step, lambda: worker.is_cancelled
            )
            if index is not None and index in self._document.span:
                found = self._first_match_in(index, step)
        self._show_match(found)

    def _first_match_in(self, index: int, step: int) -> Position:
        self.pager.folds[index] = False
        return next(self.pager.matches(index, self.needle, None, step), Position(index))

    def _show_match(self, found: Position | None) -> None:
        self._hit = found
        if found:
            self._reveal(found)
        self.post_message(self.Searched(found=found is not None))
