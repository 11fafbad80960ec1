"""Shows an inspection's page in the viewer, which scrolls, folds, selects and searches it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from rich.segment import Segment
from textual import events, on
from textual.binding import Binding
from textual.message import Message
from textual.strip import Strip

from pi_subagents.supervisor.data import Inspection
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets.block_view import BlockView
from pi_subagents.widgets.inspection_page import Line, Page
from pi_subagents.widgets.layout import Drawn
from pi_subagents.widgets.pager import HEADING, Pager, Position
from pi_subagents.widgets.palette import BOLD, Palette

_INHERITED = ("page", "top", "tail", "unfold_all", "copy")
_MARGINS = 5
"""The viewer's own, and the mark of a fold."""


class _Document:
    def __init__(self, page: Page) -> None:
        self.page, self.span = page, range(len(page))
        self.line = lru_cache(maxsize=256)(page.__getitem__)

    def block(self, index: int) -> Block:
        return _block(self.line(index))

    def scan(self, indexes: Iterable[int]) -> Iterator[tuple[int, Block]]:
        return ((index, _block(self.page[index])) for index in indexes)

    def read_all(self) -> None:
        pass


def _block(line: Line) -> Block:
    return Block("tool", line.text if line.detail else "", line.text, body=line.detail, folded=True)


class _Pager(Pager):
    """A block's heading is the page's line, with its columns as they are."""

    def lines(self, index: int, piece: int) -> Sequence[Drawn]:
        if piece != HEADING or not isinstance(self.document, _Document):
            return super().lines(index, piece)
        line = self.document.line(index)
        mark = ("▸ " if self.is_folded(index) else "▾ ") if line.detail else "  "
        segments = [
            Segment(text, BOLD if ink == "bold" else getattr(self.palette, ink, None))
            for text, ink in ((mark, "muted"), *line.pieces)
        ]
        return [tuple(Strip(segments).crop(0, self.width))]


class InspectionView(BlockView, inherit_bindings=False):
    BINDINGS = [
        Binding("down,j", "step(1)", "Go down", show=False),
        Binding("up,k", "step(-1)", "Go up", show=False),
        Binding("enter,space", "fold", "Open", tooltip="Unfold this line, or inspect its child"),
        *(
            e
            for e in BlockView.BINDINGS
            if isinstance(e, Binding) and e.action.startswith(_INHERITED)
        ),
    ]

    class Chosen(Message):
        def __init__(self, member: str) -> None:
            super().__init__()
            self.member = member

    def __init__(self) -> None:
        super().__init__()
        self.page_shown: Page | None = None

    def take(self, inspection: Inspection) -> None:
        """The reader keeps their place in a newer one."""
        is_first, self.page_shown = not self.page_shown, self._laid_out(inspection)
        if is_first:
            self.show(_Document(self.page_shown), at_end=False)
        else:
            self.swap(_Document(self.page_shown))

    def _laid_out(self, inspection: Inspection) -> Page:
        return Page(inspection, (self.size.width or self.app.size.width) - _MARGINS)

    @on(events.Resize)
    def _fit(self) -> None:
        if self.page_shown and self.page_shown.width != self.size.width - _MARGINS:
            self.take(self.page_shown.inspection)

    @property
    def pager(self) -> Pager:
        self._pager = self._pager or _Pager(self._document, Palette.of(self), 0)
        return super().pager

    def action_step(self, step: int) -> None:
        """To the next line that opens. If none is in sight, it scrolls by a line."""
        if self._next_in_sight(step) is None:
            self.action_move(step)
        if (block := self._next_in_sight(step)) is not None:
            self._marked = block
            self.redraw()

    def _next_in_sight(self, step: int) -> int | None:
        if not isinstance(document := self._document, _Document):
            return None
        shown = [position.block for position, _ in self.page][::step]
        if self._marked in shown:
            shown = [each for each in shown if (each - self._marked) * step > 0]
        return next((e for e in shown if document.line(e).detail or document.line(e).member), None)

    def action_fold(self) -> None:
        if self._marked is None or self.page_shown is None:
            self.action_step(1)
        elif member := self.page_shown[self._marked].member:
            self.post_message(self.Chosen(member))
        else:
            super().action_fold()

    def _show_match(self, found: Position | None) -> None:
        self._marked = found.block if found else self._marked
        super()._show_match(found)
