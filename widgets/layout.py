"""Turns blocks into lines. A body is cut into pieces, so only what is on screen is ever wrapped."""

import re
from functools import lru_cache
from typing import NamedTuple

from rich.cells import chop_cells
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from pi_subagents.supervisor.pi.blocks import Block
from pi_subagents.supervisor.text import one_line, printable
from pi_subagents.widgets.palette import BOLD, Palette, Span, spread

PIECE_CHARACTERS = 3_000
_FENCE = re.compile(r"^ *(`{3,}|~{3,})(.*)$", re.MULTILINE)
_MARKS = {"user": "›", "ask": "?", "notice": "·", "error": "✗"}


class Piece(NamedTuple):
    text: str
    fence: str = ""
    """The line that opened the code block in which this piece starts."""


@lru_cache(maxsize=128)
def pieces(body: str, markdown: bool) -> tuple[Piece, ...]:
    """Cut between paragraphs if possible, else between lines, else anywhere."""
    found, start, fence = [], 0, ""
    while start < len(body):
        end = limit = start + PIECE_CHARACTERS
        if limit < len(body):
            paragraph = body.rfind("\n\n", start, limit) if markdown else -1
            end = (
                paragraph + 2 if paragraph > start else body.rfind("\n", start, limit) + 1 or limit
            )
        found.append(Piece(body[start:end], fence))
        for mark in _FENCE.finditer(found[-1].text) if markdown else ():
            if not fence:
                fence = mark[0].strip()[:40]
            elif not mark[2].strip() and mark[1].startswith(
                fence[: len(fence) - len(fence.lstrip("`~"))]
            ):
                fence = ""
        start = end
    return tuple(found)


def heading(block: Block, folded: bool, width: int, palette: Palette) -> Strip:
    ink = {"user": palette.primary, "ask": palette.attention, "error": palette.bad}.get(block.kind)
    if block.kind in ("thinking", "notice"):
        title = palette.muted
    else:
        title = BOLD + (palette.bad if block.failed else ink)
    foldable = block.folded or block.kind in ("tool", "file")
    mark = ("▸" if folded else "▾") if foldable or folded else _MARKS.get(block.kind, " ")
    left: list[Span] = [(f"{mark} ", ink or palette.muted), (one_line(block.title, 500), title)]
    left.append((f" {one_line(block.argument)}", palette.muted if title is palette.muted else None))
    summary = one_line(block.summary, max(8, width // 2))
    return spread(left, [(summary, palette.bad if block.failed else palette.muted)], width)


@lru_cache(maxsize=256)
def lines(piece: Piece, kind: str, syntax: str, width: int, palette: Palette) -> tuple[Strip, ...]:
    text = printable(piece.text).expandtabs(4).removesuffix("\n")
    margin = Segment("│ " if kind in ("tool", "thinking") else "  ", palette.muted)
    width = max(2, width - 2)
    console = Console(width=width, color_system="truecolor", force_terminal=True, markup=False)
    drawn = None
    if syntax == "markdown":
        from pi_subagents.widgets import markdown  # Slow to import; a roster needs none.

        source = f"{printable(piece.fence)}\n{text}" if piece.fence else text
        if (drawn := markdown.lines_of(source, console, palette)) and text.endswith("\n"):
            drawn.append([])
    if drawn is None and kind in ("tool", "file"):
        drawn = [
            [Segment(part, _diff_style(line, palette) if syntax == "diff" else palette.muted)]
            for line in text.split("\n")
            for part in chop_cells(line, width) or [""]
        ]
    elif drawn is None:
        ink = {"thinking": palette.muted, "error": palette.bad}.get(kind, Style())
        drawn = console.render_lines(Text(text, ink), pad=False)
    return tuple(Strip([margin, *line]) for line in drawn or [[]])


def _diff_style(line: str, palette: Palette) -> Style | None:
    return {"+": palette.good, "-": palette.bad, "@": palette.primary}.get(line[:1])


def restyled(strip: Strip, start: int, end: int, style: Style) -> Strip:
    """The line with the cells from `start` to `end` in another style."""
    middle = Strip(Segment.apply_style(strip.crop(start, end), post_style=style))
    return Strip.join([strip.crop(0, start), middle, strip.crop(end)])
