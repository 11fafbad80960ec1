"""A stretch of selected text, which may reach far beyond the visible page."""

from itertools import takewhile
from typing import NamedTuple

from textual.strip import Strip

from pi_subagents.widgets.layout import Drawn
from pi_subagents.widgets.pager import Pager, Position

MARGIN_CELLS = 2

Point = tuple[Position, int]
"""A line, and a cell in it."""


class Selection(NamedTuple):
    pressed: Point
    released: Point

    def cells(self, position: Position, line: Drawn) -> tuple[int, int] | None:
        (first, left), (last, right) = sorted(self)
        if not first <= position <= last:
            return None
        start, length = max(MARGIN_CELLS, left if position == first else 0), Strip(line).cell_length
        end = min(right + 1, length) if position == last else length
        return (start, end) if start < end else None

    def text(self, pager: Pager) -> str:
        (first, _), (last, _) = sorted(self)
        lines = takewhile(lambda line: line[0] <= last, pager.forward(first))
        cropped = (Strip(line).crop(*(self.cells(at, line) or (0, 0))) for at, line in lines)
        return "\n".join(strip.text.rstrip() for strip in cropped)
