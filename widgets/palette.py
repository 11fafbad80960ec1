"""The few styles that our Line API widgets draw with. The stylesheet gives them their colours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


@dataclass(frozen=True)
class Palette:
    muted: Style
    primary: Style
    good: Style
    bad: Style
    attention: Style
    """Only for what needs the human."""
    cursor: Style
    match: Style
    added: Style
    removed: Style
    added_word: Style
    removed_word: Style
    dark: bool

    @classmethod
    def of(cls, widget: Widget) -> "Palette":
        styles = [widget.get_component_rich_style(f"ink--{name}") for name in _NAMES]
        muted, primary, good, bad, attention = (Style(color=ink.color) for ink in styles[:5])
        cursor, dark = Style(bgcolor=styles[5].bgcolor), widget.app.current_theme.dark
        added, removed, added_word, removed_word = (
            Style(bgcolor=ink.bgcolor) for ink in styles[7:]
        )
        return cls(
            muted,
            primary,
            good,
            bad,
            attention,
            cursor,
            styles[6],
            added,
            removed,
            added_word,
            removed_word,
            dark,
        )


_NAMES = [field.name for field in fields(Palette) if field.name != "dark"]
INKS = {f"ink--{name}" for name in _NAMES}

Span = tuple[str, Style | None]
BOLD = Style(bold=True)


def refresh_changed(widget: Widget, old: Sequence[Strip], new: Sequence[Strip]) -> None:
    """Repaint only the lines that differ, which under load is most of the work saved."""
    if not new or len(old) != len(new):
        widget.refresh()
    elif changed := [
        y
        for y, (before, now) in enumerate(zip(old, new, strict=True))
        if before is not now and before != now
    ]:
        widget.refresh(*(Region(0, y, widget.size.width, 1) for y in changed))


def spread(left: Iterable[Span], right: Iterable[Span], width: int) -> Strip:
    """One line with `right` at its edge. `left` gives way, and ends in an ellipsis."""
    tail = Strip([Segment(*span) for span in right])
    room = max(0, width - tail.cell_length - bool(tail.cell_length))
    segments = []
    for text, style in left:
        if cell_len(text) > room:
            text = set_cell_size(text, room - 1) + "…" if room else ""
        segments.append(Segment(text, style))
        room -= cell_len(text)
    head = Strip(segments).adjust_cell_length(max(0, width - tail.cell_length))
    return Strip.join([head, tail]).crop(0, width)
