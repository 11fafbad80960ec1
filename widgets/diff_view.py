"""A block view with a cursor on one line, which moves by hunk, file, child and note."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.message import Message

from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets.block_view import BlockView
from pi_subagents.widgets.layout import WRAPPED, Drawn, restyled
from pi_subagents.widgets.line_numbers import NOTE_MARKS
from pi_subagents.widgets.pager import HEADING, Listed, Position, seek

_GUTTER_CELLS = 7
_LINES_ABOVE_A_NOTE = 4


class Section(NamedTuple):
    owner: str
    """The session file of the child whose work it is about, if it is about one."""
    name: str
    """Unique for its owner, and the same in a later form of the document."""
    block: Block


class DiffView(BlockView, inherit_bindings=False):
    BINDINGS = [
        Binding("down,j", "move(1)", "Next line", show=False),
        Binding("up,k", "move(-1)", "Previous line", show=False),
        Binding("pagedown,ctrl+d", "page(1)", "Page down", show=False),
        Binding("pageup,ctrl+u", "page(-1)", "Page up", show=False),
        Binding("home,g", "top", "Go to the start", show=False),
        Binding("end,G", "tail", "Go to the end", show=False),
        Binding("right_square_bracket", "hunk(1)", "Next hunk", show=False),
        Binding("left_square_bracket", "hunk(-1)", "Previous hunk", show=False),
        Binding("right,l,right_curly_bracket", "step(1)", "Next file", show=False),
        Binding("left,h,left_curly_bracket", "step(-1)", "Previous file", show=False),
        Binding("J", "child(1)", "Next child", show=False),
        Binding("K", "child(-1)", "Previous child", show=False),
        Binding("full_stop", "note(1)", "Next comment or finding", show=False),
        Binding("comma", "note(-1)", "Previous comment or finding", show=False),
        Binding("enter,space", "fold", "Fold or unfold this file", show=False),
        Binding("z", "unfold_all", "Fold or unfold every file", show=False),
        Binding("ctrl+c", "copy", "Copy the selection or this file's diff", show=False),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.following = False
        self.sections: Sequence[Section] = ()
        self._cursor = Position(0)
        self._announced: object = None

    def present(self, sections: Sequence[Section]) -> None:
        """The page, the cursor and the folds stay with their sections, wherever those now are."""
        if sections == self.sections:
            return
        indexes = {each[:2]: index for index, each in enumerate(sections)}
        now = {i: indexes[e[:2]] for i, e in enumerate(self.sections) if e[:2] in indexes}
        starts = {each.owner: index for index, each in reversed(list(enumerate(sections)))}

        def followed(at: Position) -> Position:
            if at.block in now:
                return at._replace(block=now[at.block])
            return Position(starts.get(self.sections[at.block].owner, 0) if self.sections else 0)

        self._cursor = followed(self.cursor)
        self._top, self._hit, self._selection = followed(self._top), None, None
        self.pager.folds = {now[i]: fold for i, fold in self.pager.folds.items() if i in now}
        self.sections, self._document = sections, Listed([each.block for each in sections])
        self._put(self._cursor)

    @property
    def cursor(self) -> Position:
        """It stays on the page when that scrolls."""
        page = self.page
        return max(page[0][0], min(self._cursor, page[-1][0])) if page else self._cursor

    @property
    def section(self) -> Section | None:
        return self.sections[self.cursor.block] if self.sections else None

    @property
    def owners_in_sight(self) -> set[str]:
        return {self.sections[at.block].owner for at, _ in self.page}

    @property
    def line(self) -> int:
        """Which line of its diff the cursor is on, or `HEADING`."""
        block, piece, row = self.cursor
        if piece == HEADING or self.sections[block].block.syntax != "diff":
            return HEADING
        above = bisect_right(self._line_starts(block, piece), row) - 1
        return self.pager.pieces(block)[piece].first_line + above

    def go_to(self, owner: str, name: str | None = None) -> None:
        for index, each in enumerate(self.sections):
            if each.owner == owner and name in (None, each.name):
                self._jump(Position(index))
                return

    def _line_starts(self, block: int, piece: int) -> list[int]:
        rows = self.pager.lines(block, piece)
        return [index for index, row in enumerate(rows) if WRAPPED not in row[1:2] or not index]

    def _position_of(self, block: int, line: int) -> Position:
        self.pager.folds[block] = False
        pieces = self.pager.pieces(block)
        piece = bisect_right(pieces, line, key=lambda each: each.first_line) - 1
        starts = self._line_starts(block, piece)
        return Position(block, piece, starts[min(line - pieces[piece].first_line, len(starts) - 1)])

    def _settled(self, at: Position) -> Position:
        """On a line that exists, and never on the gap above a heading."""
        return next((there for there, line in islice(self.pager.forward(at), 2) if line), at)

    def _put(self, at: Position) -> None:
        self._cursor = self._settled(at)
        super()._reveal(self._cursor)

    def _jump(self, at: Position, lines_above: int = 0) -> None:
        self._cursor = self._settled(at)
        self._go(self.pager.moved(self._cursor, -lines_above))

    def _go(self, top: Position) -> None:
        """The end is never followed, since more may be added there while it is read."""
        self._top = top
        self.redraw()

    def _reveal(self, position: Position) -> None:
        self._put(position)

    def _draw(self) -> None:
        self.following, self._marked = False, self.cursor.block
        super()._draw()
        if (place := (self.cursor, self._top, self.size)) != self._announced:
            self._announced = place
            self.post_message(self.Moved())

    def _highlighted(self, position: Position, line: Drawn) -> Drawn:
        line = super()._highlighted(position, line)
        if position != self.cursor:
            return line
        has_gutter = position.piece != HEADING and self.sections[position.block].block.path
        ink = self.pager.palette.muted + Style(reverse=True)
        return restyled(line, 0, _GUTTER_CELLS if has_gutter else 1, ink)

    def on_click(self, event: events.Click) -> None:
        if point := self._point(event):
            self._put(point[0])

    def action_move(self, lines: int) -> None:
        if not self.page:
            return
        cursor = self.cursor
        wanted = self.pager.moved(cursor, lines)
        if lines < 0 and self._settled(wanted) == cursor:
            lines -= 1
            wanted = self.pager.moved(cursor, lines)
        self._cursor = self._settled(wanted)
        if abs(lines) > 2 or self._cursor != self.cursor:
            is_past_a_gap = self._cursor != wanted and lines == 1
            self._top = self.pager.moved(self._top, lines + is_past_a_gap)
        self.redraw()

    def action_top(self) -> None:
        self._jump(Position(0))

    def action_tail(self) -> None:
        if last := next(self.pager.backward(), None):
            self._jump(last[0])

    def action_fold(self) -> None:
        if self._marked in self._document.span and self._marked is not None:
            self.pager.folds[self._marked] = not self.pager.is_folded(self._marked)
            self._top = min(self._top, Position(self._marked))
            self._put(Position(self._marked))

    def action_unfold_all(self) -> None:
        files = [index for index, each in enumerate(self.sections) if each.block.path]
        at, folds = Position(self.cursor.block), not all(map(self.pager.is_folded, files))
        self.pager.folds |= dict.fromkeys(files, folds)
        self._jump(at)

    def action_step(self, step: int) -> None:
        self._to_heading([i for i, each in enumerate(self.sections) if each.block.path], step)

    def action_child(self, step: int) -> None:
        owners = ["", *(each.owner for each in self.sections)]
        self._to_heading([i for i, e in enumerate(owners[1:]) if e and e != owners[i]], step)

    def _to_heading(self, blocks: list[int], step: int) -> None:
        here = self.cursor[:2]
        for block in blocks[::step]:
            if (block, HEADING) > here if step > 0 else (block, HEADING) < here:
                self._jump(Position(block))
                return

    def action_hunk(self, step: int) -> None:
        self._to_line(lambda line, _: line.startswith("@@"), step, lines_above=1)

    def action_note(self, step: int) -> None:
        def starts_a_note(line: str, above: str) -> bool:
            return line[:1] in NOTE_MARKS and line[:1] != above[:1]

        self._to_line(starts_a_note, step, lines_above=_LINES_ABOVE_A_NOTE)

    def _to_line(self, is_wanted: Callable[[str, str], bool], step: int, lines_above: int) -> None:
        start, here = self.cursor.block, self.line
        for block in range(start, len(self.sections) if step > 0 else -1, step):
            if not self.sections or self.sections[block].block.syntax != "diff":
                continue
            lines = self.sections[block].block.body.split("\n")
            for index in range(len(lines))[::step]:
                is_ahead = block != start or (index - here) * step > 0
                if is_ahead and is_wanted(lines[index], lines[index - 1] if index else ""):
                    self._jump(self._position_of(block, index), lines_above)
                    return

    def find(self, step: int) -> None:
        """From the cursor, and at once: the next key may be about the line that is found."""
        needle, at = self.needle, self.cursor
        if not needle.strip() or not self.page:
            return
        found = next(self.pager.matches(at.block, needle, at, step), None)
        if found is None:
            index = seek(self._document, needle, at.block + step, step, lambda: False)
            found = None if index is None else self._first_match_in(index, step)
        self._show_match(found)
