"""A block view with a cursor on one line, which a comment can be about."""

import re
from itertools import chain, islice

from rich.style import Style
from textual import events

from pi_subagents.widgets.block_view import BlockView
from pi_subagents.widgets.layout import Drawn, restyled, text_of
from pi_subagents.widgets.pager import Position

_NUMBERED = re.compile(r" *(\d+) ([-+ ].*)")
_LONGEST_WRAP = 50


class DiffView(BlockView):
    _cursor = Position(0)

    @property
    def cursor(self) -> Position:
        """It stays on the page when that scrolls."""
        page = self.page
        return max(page[0][0], min(self._cursor, page[-1][0])) if page else Position(0)

    def numbered_line(self) -> tuple[int, str] | None:
        """The number and the start of the line at the cursor, with its plus or minus."""
        cursor = self.cursor
        upwards = chain(islice(self.pager.forward(cursor), 1), self.pager.backward(cursor))
        for position, line in islice(upwards, _LONGEST_WRAP):
            if position.piece != cursor.piece or len(line) < 3:
                break
            if line[1].text.strip() and (found := _NUMBERED.match(text_of(line))):
                return int(found[1]), found[2].rstrip()
        return None

    def go_to(self, block: int) -> None:
        self.pager.folds[block] = False
        self._cursor = Position(block)
        self._go(self._cursor)

    def action_move(self, lines: int) -> None:
        if abs(lines) > 1 or not self.page:
            super().action_move(lines)
            return
        self._cursor = self.pager.moved(self.cursor, lines)
        if self._cursor != self.cursor:
            super().action_move(lines)
        self._marked = self._cursor.block
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        if point := self._point(event):
            self._cursor = point[0]
            self.redraw()

    def _highlighted(self, position: Position, line: Drawn) -> Drawn:
        line = super()._highlighted(position, line)
        if self.has_focus and position == self.cursor:
            return restyled(line, 0, 7, Style(reverse=True))
        return line
