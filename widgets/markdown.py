"""Markdown that loses no text: tags, entities and images stay as typed, and links show whole."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from pi_subagents.supervisor.text import printable
from pi_subagents.widgets.palette import BOLD, Palette

_COLUMN_CELLS = 13
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["entity", "image", "reference"])
)
_PARSER.normalizeLink = printable  # type: ignore[assignment]
_PARSER.normalizeLinkText = printable  # type: ignore[assignment]


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.lexer_name != "text":
            yield Text(self.lexer_name, "markdown.hr")
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 0, 0, 2))


class _Markdown(markdown.Markdown):
    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
    }


def lines_of(source: str, console: Console, palette: Palette) -> list[list[Segment]] | None:
    """A table that is too wide becomes records. None if a letter would still be dropped."""
    return _whole(
        _tables_as_records(source, console.width // _COLUMN_CELLS), console, palette
    ) or _whole(_tables_as_records(source, 0), console, palette)


def _tables_as_records(source: str, most_columns: int) -> str:
    lines, tokens = source.split("\n"), _PARSER.parse(source) if "|" in source else []
    starts = [n for n, token in enumerate(tokens) if token.type == "table_open"]
    for start in reversed(starts):
        rows: list[list[str]] = []
        for token in takewhile(lambda each: each.type != "table_close", tokens[start:]):
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline":
                rows[-1].append(token.content)
        if len(rows[0]) > most_columns and rows[1:] and (span := tokens[start].map):
            records = (
                "\n".join(
                    f"**{name or '·'}:** {cell}" for name, cell in zip(rows[0], row, strict=False)
                )
                for row in rows[1:]
            )
            lines[span[0] : span[1]] = ["", "\n\n".join(records), ""]
    return "\n".join(lines)


def _whole(source: str, console: Console, palette: Palette) -> list[list[Segment]] | None:
    document = _Markdown(
        "", hyperlinks=False, code_theme="ansi_dark" if palette.dark else "ansi_light"
    )
    document.parsed = _PARSER.parse(source)
    for token in _inline(document.parsed):
        if token.type == "softbreak":  # A report's lines mean something.
            token.type = "hardbreak"
    styles = {f"markdown.h{level}": BOLD + palette.primary for level in range(1, 7)}
    styles |= {f"markdown.{name}": palette.muted for name in ("hr", "block_quote", "table.border")}
    styles |= {
        f"markdown.{name}": palette.primary for name in ("code", "item.bullet", "item.number")
    }
    styles |= {"markdown.table.header": BOLD, "markdown.code_block": Style()}
    styles |= {"markdown.link": Style(underline=True), "markdown.link_url": palette.muted}
    with console.use_theme(Theme(styles)):
        lines = console.render_lines(document, pad=False)
    drawn = Counter("".join(segment.text for line in lines for segment in line))
    return None if any(char.isalnum() for char in Counter(source) - drawn) else lines


def _inline(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield from token.children or ()
