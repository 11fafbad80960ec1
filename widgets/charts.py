"""Bars, sparklines and timelines in a line of text. Each reads without its colour."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

from rich.cells import cell_len, set_cell_size

from pi_subagents.supervisor.data import FAILURES, Member, Span, State, Stretch

Ink = Literal["", "bold", "muted", "primary", "good", "bad"]
Piece = tuple[str, Ink]

_LEVELS = "▁▂▃▄▅▆▇█"
_STRETCHES: dict[Stretch, Piece] = {
    "waited": ("·", "muted"),
    "prepared": ("░", "muted"),
    "ran": ("▆", "primary"),
    "held": ("─", "muted"),
    "checked": ("c", "good"),
    "reviewed": ("r", "good"),
}


def fitted(text: str, cells: int, *, keeps_end: bool = False) -> str:
    """In exactly so many cells. The members of a group differ at the end of their names."""
    if cell_len(text) <= cells or cells < 1:
        return set_cell_size(text, max(0, cells))
    end = set_cell_size(text[::-1], cells // 2)[::-1].lstrip() if keeps_end else ""
    return set_cell_size(text, max(0, cells - 1 - cell_len(end))) + "…" + end


def bar(share: float, cells: int) -> str:
    return "▆" * round(min(1, max(0, share)) * cells)


def sparkline(values: Sequence[float], cells: int) -> str:
    """From zero. Where several values share a cell, it shows the highest."""
    count, highest = min(len(values), cells), max(values) or 1
    parts = (
        values[len(values) * i // count : len(values) * (i + 1) // count] for i in range(count)
    )
    levels = (math.ceil(max(part) / highest * len(_LEVELS)) for part in parts)
    return "".join(f" {_LEVELS}"[max(0, level)] for level in levels)


def legend(members: Sequence[Member], width: int) -> Iterator[list[Piece]]:
    """The lines that explain the marks in use."""
    in_use = {e.kind for member in members for e in member.spans if e.end - e.start >= 0.05}
    line: list[Piece] = []
    for kind in (each for each in _STRETCHES if each in in_use):
        if sum(len(text) for text, _ in line) + len(kind) + 2 > width:
            yield line
            line = []
        line += [_STRETCHES[kind], (f" {kind}  ", "muted")]
    yield line


class Axis:
    """The time in which any of these spans lasted, so a resume a day later leaves no gap."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._starts: list[float] = []
        self._skipped: list[float] = []
        """All that was left out before each start, from the beginning of time."""
        self.seconds = reached = 0.0
        for start, end in sorted((each.start, each.end) for each in spans):
            if start > reached:
                self._starts.append(start)
                self._skipped.append(start - self.seconds)
            self.seconds += max(0, end - max(start, reached))
            reached = max(reached, end)
        self.idle = self._skipped[-1] - self._skipped[0] if self._skipped else 0

    def lane(self, spans: Sequence[Span], cells: int) -> list[Piece]:
        """A cell shows what took most of it, so even the shortest launch has one."""
        shares: list[dict[Stretch, float]] = [defaultdict(float) for _ in range(cells)]
        for span in spans:
            for cell, share in self._cover(span, cells):
                # Work that is brief beside a long wait would otherwise never show.
                shares[cell][span.kind] += share * (1e-6 if span.kind == "waited" else 1)
        kinds = (max(each, key=each.__getitem__) if each else None for each in shares)
        pieces: list[Piece] = []
        for kind, run in groupby(kinds):
            mark, ink = _STRETCHES[kind] if kind else (" ", "")
            pieces.append((mark * len(list(run)), ink))
        return pieces

    def at_once(self, members: Sequence[Member], cells: int) -> list[float]:
        """For each cell, the most that were past their wait at one moment."""
        spans = [span for each in members for span in each.spans if span.kind != "waited"]
        changes = sorted([*((e.start, 1) for e in spans), *((e.end, -1) for e in spans)])
        counts, count, last = [0.0] * cells, 0, 0
        for at, change in changes:
            cell = min(cells - 1, int(self._place(at, cells)))
            for each in range(last, cell + 1):
                counts[each] = max(counts[each], count)
            count, last = count + change, cell
        return counts

    def _place(self, at: float, cells: int) -> float:
        skipped = self._skipped[max(0, bisect_right(self._starts, at) - 1)]
        return max(0, at - skipped) / self.seconds * cells

    def _cover(self, span: Span, cells: int) -> Iterator[tuple[int, float]]:
        start, end = self._place(span.start, cells), self._place(span.end, cells)
        for cell in range(min(cells - 1, int(start)), min(cells, math.ceil(end - 1e-3))):
            yield cell, min(end, cell + 1) - max(start, cell)


def mark_of(state: State) -> Piece:
    if state is State.COMPLETED:
        return "✓", "good"
    if state in FAILURES:
        return "✗", "bad"
    return {State.CANCELLED: "□", State.QUEUED: "○", State.PARKED: "‖"}.get(state, "●"), "muted"
