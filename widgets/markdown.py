"""Markdown that loses no text. Tags, entities, links and images stay as they were typed."""

from collections import Counter
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from pi_subagents.widgets.palette import BOLD, Palette

_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["entity", "link", "image", "reference", "autolink"])
)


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
    """None if the rendering would drop a letter, as a table in a narrow pane does."""
    document = _Markdown("", code_theme="ansi_dark" if palette.dark else "ansi_light")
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
    with console.use_theme(Theme(styles)):
        lines = console.render_lines(document, pad=False)
    drawn = Counter("".join(segment.text for line in lines for segment in line))
    return None if any(char.isalnum() for char in Counter(source) - drawn) else lines


def _inline(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield from token.children or ()
