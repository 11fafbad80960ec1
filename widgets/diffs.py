"""Draws a piece of a diff: line numbers, the language's colours, and the words that changed."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound
from rich.cells import chop_cells
from rich.console import Console
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from pi_subagents.widgets.line_numbers import HUNK, Numbers
from pi_subagents.widgets.palette import Palette

_WORDS = re.compile(r"\w+|\s+|.")
_REPLACED = re.compile(r"(-+)(\++)")
_LONGEST_COMPARED = 300


def lines_of(
    text: str, numbers: Numbers | None, path: str, console: Console, palette: Palette
) -> list[list[Segment]]:
    lines = text.split("\n")
    marks = "".join(line[0] if line[:1] in tuple("+-@\\ ") else "?" for line in lines)
    codes = _coloured(
        [line if mark in "@\\?" else line[1:] for line, mark in zip(lines, marks, strict=True)],
        path,
        palette,
    )
    for run in _REPLACED.finditer(marks):
        for old, new in zip(range(*run.span(1)), range(*run.span(2)), strict=False):
            _mark_words(codes[old], codes[new], palette)
    drawn: list[list[Segment]] = []
    for line, mark, code in zip(lines, marks, codes, strict=True):
        gutter = ""
        if hunk := HUNK.match(line):
            numbers = Numbers(int(hunk[1]), int(hunk[2]))
        elif numbers and mark in "+- ":
            gutter = f"{numbers.old if mark == '-' else numbers.new:>4} "
            numbers = Numbers(numbers.old + (mark != "+"), numbers.new + (mark != "-"))
        if mark in "+- ":
            drawn += _wrapped(gutter, mark, code, console, palette)
        else:
            ink = palette.primary if mark == "@" else palette.muted
            drawn += [[Segment(part, ink)] for part in chop_cells(line, console.width) or [""]]
    return drawn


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


def _mark_words(old: Text, new: Text, palette: Palette) -> None:
    """Only between lines that are mostly alike, or all of each would be marked."""
    if max(len(old), len(new)) > _LONGEST_COMPARED:
        return
    words = _WORDS.findall(old.plain), _WORDS.findall(new.plain)
    matcher = SequenceMatcher(None, *words, autojunk=False)
    if matcher.ratio() < 0.5:
        return
    at_old, at_new = ([0, *accumulate(map(len, each))] for each in words)
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            old.stylize(palette.removed_word, at_old[old_start], at_old[old_end])
            new.stylize(palette.added_word, at_new[new_start], at_new[new_end])
