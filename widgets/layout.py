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

from pi_subagents.supervisor.text import one_line, printable
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets import line_numbers
from pi_subagents.widgets.palette import BOLD, Palette, Span, spread

PIECE_CHARACTERS = 3_000
DIFF_CHARACTERS = 1_000
PARAGRAPH_CHARACTERS = 600
"""Markdown is cut sooner where it can be, so a streaming message redraws only its end."""
_FENCE = re.compile(r"^ *(`{3,}|~{3,})(.*)$", re.MULTILINE)
_PARAGRAPH = re.compile(r"\n\n(?=\S)")
_BETWEEN_CHANGES = re.compile(r"\n(?=[ @])")
"""A diff is cut here if it can be, since words are compared only within a piece."""
_MARKS = {"user": "›", "ask": "?", "notice": "·", "error": "✗"}

Drawn = tuple[Segment, ...]
"""One line. Strips are made only for the screen: thousands of them slow the garbage collector."""
WRAPPED = Segment("")
"""In a diff, it follows the margin of a line that continues the one above."""


class Piece(NamedTuple):
    text: str
    fence: str = ""
    """The line that opened the code block in which this piece starts."""
    numbers: line_numbers.Numbers | None = None
    first_line: int = 0
    """In a diff, the line of the body in which this piece starts."""


@lru_cache(maxsize=128)
def pieces(body: str, syntax: str) -> tuple[Piece, ...]:
    """Cut between paragraphs if possible, else between lines, else anywhere."""
    found, start, fence, numbers, markdown = [], 0, "", None, syntax == "markdown"
    first_line = 0
    while start < len(body):
        end = limit = start + PIECE_CHARACTERS
        gap = _PARAGRAPH.search(body, start + PARAGRAPH_CHARACTERS, limit) if markdown else None
        if syntax == "diff":
            gap = _BETWEEN_CHANGES.search(body, start + DIFF_CHARACTERS, limit)
        if gap:
            end = gap.end()
        elif limit < len(body):
            end = body.rfind("\n", start, limit) + 1 or limit
        found.append(Piece(body[start:end], fence, numbers, first_line))
        if syntax == "diff":
            numbers = line_numbers.after(found[-1].text, numbers)
            first_line += found[-1].text.count("\n")
        for mark in _FENCE.finditer(found[-1].text) if markdown else ():
            if not fence:
                fence = mark[0].strip()[:40]
            elif not mark[2].strip() and mark[1].startswith(_FENCE.findall(fence)[0][0]):
                fence = ""
        start = end
    return tuple(found)


def text_of(line: Drawn) -> str:
    return "".join(segment.text for segment in line)


def heading(block: Block, width: int, palette: Palette, *, folded: bool) -> Drawn:
    ink = {"user": palette.primary, "ask": palette.attention, "error": palette.bad}.get(block.kind)
    if block.kind in ("thinking", "notice"):
        title = palette.muted
    else:
        title = BOLD + (palette.bad if block.failed else ink)
    foldable = block.folded or block.kind in ("tool", "file")
    mark = ("▸" if folded else "▾") if foldable or folded else _MARKS.get(block.kind, " ")
    left: list[Span] = [(f"{mark} ", ink or palette.muted), (one_line(block.title, 500), title)]
    colon = ": " if title is palette.muted and block.argument else " "
    left.append(
        (colon + one_line(block.argument), palette.muted if title is palette.muted else None)
    )
    summary = one_line(block.summary, max(8, width // 2))
    return tuple(spread(left, [(summary, palette.bad if block.failed else palette.muted)], width))


@lru_cache(maxsize=96)
def lines(
    piece: Piece, kind: str, syntax: str, width: int, palette: Palette, path: str = ""
) -> tuple[Drawn, ...]:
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
    if syntax == "diff":
        from pi_subagents.widgets import diffs

        drawn = [
            [WRAPPED, *part] if index else part
            for parts in diffs.lines_of(text, piece.numbers, path, console, palette)
            for index, part in enumerate(parts)
        ]
    if drawn is None and kind in ("tool", "file"):
        drawn = [
            [Segment(part, palette.muted)]
            for line in text.split("\n")
            for part in chop_cells(line, width) or [""]
        ]
    elif drawn is None:
        ink = {"thinking": palette.muted, "error": palette.bad}.get(kind, Style())
        drawn = console.render_lines(Text(text, ink), pad=False)
    return tuple((margin, *line) for line in drawn or [[]])


def restyled(line: Drawn, start: int, end: int, style: Style) -> Drawn:
    """The line with the cells from `start` to `end` in another style."""
    strip = Strip(line).extend_cell_length(end)
    middle = Segment.apply_style(strip.crop(start, end), post_style=style)
    return (*strip.crop(0, start), *middle, *strip.crop(end))


@lru_cache(maxsize=128)
def framed(line: Drawn, width: int, base: Style, ink: Style, *, thumb: bool) -> Strip:
    """A line as it is painted: between a margin and the scroll bar."""
    edge = Segment(
        " " * (width - Segment.get_line_length(list(line))) + (" ┃" if thumb else "  "), ink
    )
    return Strip(Segment.apply_style([Segment(" "), *line, edge], base))
