"""Moves through a document of blocks line by line, without ever laying out the whole of it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Protocol

from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets import layout
from pi_subagents.widgets.palette import Palette

HEADING = -1


class Document(Protocol):
    @property
    def span(self) -> range: ...
    def block(self, index: int) -> Block: ...
    def scan(self, indexes: Iterable[int]) -> Iterator[tuple[int, Block]]: ...
    def read_all(self) -> None: ...


@dataclass(frozen=True)
class Listed:
    """A document that is all in memory."""

    blocks: Sequence[Block] = ()

    @property
    def span(self) -> range:
        return range(len(self.blocks))

    def block(self, index: int) -> Block:
        return self.blocks[index]

    def scan(self, indexes: Iterable[int]) -> Iterator[tuple[int, Block]]:
        return ((index, self.blocks[index]) for index in indexes)

    def read_all(self) -> None:
        pass


class Position(NamedTuple):
    block: int
    piece: int = HEADING
    line: int = 0


PageLine = tuple[Position, layout.Drawn]


@dataclass
class Pager:
    document: Document
    palette: Palette
    width: int
    unfold_all: bool = False
    folds: dict[int, bool] = field(default_factory=dict)
    """Blocks that the reader has folded or unfolded."""

    def is_folded(self, index: int) -> bool:
        return self.folds.get(index, self.document.block(index).folded and not self.unfold_all)

    def pieces(self, index: int) -> Sequence[layout.Piece]:
        block = self.document.block(index)
        return layout.pieces(block.preview if self.is_folded(index) else block.body, block.syntax)

    def lines(self, index: int, piece: int) -> Sequence[layout.Drawn]:
        block = self.document.block(index)
        if piece != HEADING:
            found = self.pieces(index)[piece]
            return layout.lines(
                found, block.kind, block.syntax, self.width, self.palette, block.path
            )
        # A run of one-line blocks stays tight; prose gets air around it.
        airy = ("user", "assistant", "ask", "file")
        before = self.document.block(index - 1) if index - 1 in self.document.span else None
        gap: list[layout.Drawn] = (
            [()] if before and (block.kind in airy or before.kind in airy) else []
        )
        if not block.title:
            return gap
        return [*gap, layout.heading(block, self.width, self.palette, folded=self.is_folded(index))]

    def forward(self, start: Position) -> Iterator[PageLine]:
        span = self.document.span
        for index in range(max(start.block, span.start), span.stop):
            count = len(self.pieces(index))
            first = min(start.piece, count - 1) if index == start.block else HEADING
            for piece in range(first, count):
                drawn = self.lines(index, piece)
                skip = start.line if (index, piece) == start[:2] else 0
                for line in range(max(0, min(skip, len(drawn) - 1)), len(drawn)):
                    yield Position(index, piece, line), drawn[line]

    def backward(self, before: Position | None = None) -> Iterator[PageLine]:
        span = self.document.span
        before = before or Position(span.stop)
        for index in range(min(before.block, span.stop - 1), span.start - 1, -1):
            for piece in range(len(self.pieces(index)) - 1, HEADING - 1, -1):
                if (index, piece) <= before[:2]:
                    for line, each in reversed(list(enumerate(self.lines(index, piece)))):
                        if (position := Position(index, piece, line)) < before:
                            yield position, each

    def moved(self, start: Position, lines: int) -> Position:
        walk = (
            islice(self.forward(start), lines + 1)
            if lines > 0
            else islice(self.backward(start), -lines)
        )
        return [start, *(position for position, _ in walk)][-1]

    def fraction(self, at: Position) -> float:
        """Roughly how far down a position is; each block counts the same."""
        span = self.document.span
        within = (at.piece + 1) / (len(self.pieces(at.block)) + 1)
        return (at.block - span.start + within) / len(span)

    def at_fraction(self, fraction: float) -> Position:
        span = self.document.span
        whole, within = divmod(min(max(fraction, 0), 0.999_999) * len(span), 1)
        index = span.start + int(whole)
        return Position(index, int(within * (len(self.pieces(index)) + 1)) - 1)

    def matches(
        self, index: int, needle: str, after: Position | None, step: int
    ) -> Iterator[Position]:
        """The lines of an unfolded block on which a match starts, past `after`."""
        pieces, squeezed = self.pieces(index), "".join(needle.split())
        for piece in range(HEADING, len(pieces))[::step]:
            passed = after is not None and (piece - after.piece) * step < 0
            if passed or (piece != HEADING and needle not in pieces[piece].text.lower()):
                continue
            # A match may be wrapped over lines, so it is sought with the spaces taken out.
            texts = [
                "".join(layout.text_of(s)[2:].lower().split()) for s in self.lines(index, piece)
            ]
            owners = [line for line, text in enumerate(texts) for _ in text]
            starts = re.finditer(re.escape(squeezed), "".join(texts)) if squeezed else ()
            found = sorted({owners[start.start()] for start in starts})
            if not found and piece != HEADING:
                found = [0]
            for position in [Position(index, piece, line) for line in found][::step]:
                if after is None or (position > after if step > 0 else position < after):
                    yield position


def seek(
    document: Document, needle: str, start: int, step: int, cancelled: Callable[[], bool]
) -> int | None:
    """The nearest block that holds a match, wrapping round. It may read the whole file."""

    def order() -> Iterator[int]:
        known = document.span
        yield from range(start, known.stop if step > 0 else known.start - 1, step)
        document.read_all()
        span = document.span
        if step < 0:
            yield from range(known.start - 1, span.start - 1, -1)
        yield from range(span.start, start) if step > 0 else range(span.stop - 1, start, -1)

    found = (i for i, block in document.scan(order()) if cancelled() or block.holds(needle))
    return next(found, None)
