"""Draws a piece of a diff: line numbers, the language's colours, and the words that changed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound
from rich.cells import chop_cells, set_cell_size
from rich.console import Console
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from pi_subagents.widgets import words
from pi_subagents.widgets.line_numbers import COMMENT, NOTE_MARKS, Line, Numbers, numbered
from pi_subagents.widgets.palette import Palette

_REPLACED = re.compile(r"(-+)(\++)")


def lines_of(
    text: str, numbers: Numbers | None, path: str, console: Console, palette: Palette
) -> Iterator[list[list[Segment]]]:
    """Each line, as the parts that it wraps into."""
    lines = list(numbered(text, numbers))
    codes = _coloured([line.text[1:] if line.is_code else "" for line in lines], path, palette)
    compared = [i for i, line in enumerate(lines) if line.mark not in ("", "\\", *NOTE_MARKS)]
    for run in _REPLACED.finditer("".join(lines[i].mark for i in compared)):
        old, new = ([codes[i] for i in compared[slice(*run.span(side))]] for side in (1, 2))
        words.mark(old, new, palette)
    for line, code in zip(lines, codes, strict=True):
        if line.is_code:
            gutter = "" if line.number is None else f"{line.number:>4} "
            yield list(_wrapped(gutter, line.mark, code, console, palette))
        elif line.mark in NOTE_MARKS:
            yield list(_note(line, console, palette))
        else:
            ink = palette.primary if line.mark == "@" else palette.muted
            parts = Text(line.text).wrap(console, console.width)
            yield [[Segment(part.plain, ink)] for part in parts]


def _note(line: Line, console: Console, palette: Palette) -> Iterator[list[Segment]]:
    ink = palette.primary if line.mark == COMMENT else palette.attention
    edge, room = Segment("     ┃ ", ink), max(2, console.width - 7)
    for part in Text(line.text[1:]).wrap(console, room):
        yield [edge, Segment(set_cell_size(part.plain, room), palette.cursor)]


def _wrapped(
    gutter: str, mark: str, code: Text, console: Console, palette: Palette
) -> Iterator[list[Segment]]:
    ground = {"+": palette.added, "-": palette.removed}.get(mark)
    ink = {"+": palette.good, "-": palette.bad}.get(mark)
    room = max(2, console.width - len(gutter) - 1)
    lengths = accumulate(map(len, chop_cells(code.plain, room)[:-1]))
    for index, part in enumerate(code.divide(list(lengths))):
        part.pad_right(room - part.cell_len if ground else 0)
        body = Segment.apply_style(
            [Segment(" " if index else mark, ink), *part.render(console)], ground
        )
        yield [Segment(" " * len(gutter) if index else gutter, palette.muted), *body]


def _coloured(codes: list[str], path: str, palette: Palette) -> list[Text]:
    if lexer := _lexer_for(path.rpartition("/")[2]):
        source = "\n".join(codes) + "\n"
        whole = Syntax(
            source, lexer, theme="ansi_dark" if palette.dark else "ansi_light"
        ).highlight(source)
        lines = list(whole.split("\n"))
        if [each.plain for each in lines] == codes:
            return lines
    return list(map(Text, codes))


@lru_cache(maxsize=256)
def _lexer_for(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name, stripnl=False) if name else None
    except ClassNotFound:
        return None
