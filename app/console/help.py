"""Every key of a screen, taken from the bindings themselves."""

from collections.abc import Iterator

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.plain import MUTED, plain

_SECTIONS = {
    "ChildList": "In the list",
    "BlockView": "In a transcript",
    "DiffView": "In the diff",
    "InspectionView": "In an inspection",
    "Reader": "Searching",
    "FileList": "In the list of files",
    "RosterPane": "In the roster",
    "Draft": "While typing",
    "ChildPane": "While typing",
}


class HelpDialog(Dialog[None]):
    BINDINGS = [
        Binding("question_mark,q", "close", "Close", show=False),
        Binding("j", "scroll(1)", "Down", show=False),
        Binding("k", "scroll(-1)", "Up", show=False),
    ]

    def __init__(self, about: Screen[object]) -> None:
        super().__init__("Keys")
        self._about = about

    def contents(self) -> ComposeResult:
        yield VerticalScroll(Static(Content("\n").join(self._lines())))

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def _lines(self) -> Iterator[Content]:
        sections: dict[str, dict[str, str]] = {"Anywhere": {}}
        taken = {key for each in self._about.BINDINGS for key in _keys_of(each)}
        for node in (self._about, self.app, *self._about.walk_children()):
            for kind in type(node).__mro__:
                section = (
                    "Anywhere" if node in (self._about, self.app) else _SECTIONS.get(kind.__name__)
                )
                if section and kind.__module__.startswith("pi_subagents"):
                    for binding in vars(kind).get("BINDINGS", ()):
                        if node is self.app and taken.issuperset(_keys_of(binding)):
                            continue
                        keys = (
                            self.app.get_key_display(Binding(k, "")) for k in binding.key.split(",")
                        )
                        words = binding.tooltip or binding.description
                        sections.setdefault(section, {})[" ".join(keys)] = words
                if not getattr(kind, "_inherit_bindings", True):
                    break
        sections["Anywhere"].setdefault("tab", "Go to the next pane")
        sections["Anywhere"]["^p"] = "Open the command palette"
        for section, entries in sections.items():
            yield plain(section, "bold")
            for keys_shown, words in entries.items():
                yield Content.assemble(plain(f" {keys_shown:<9} ", "$text-primary"), plain(words))
            yield plain("")
        yield plain("Mouse: click a row or a heading, drag over text to copy it.", MUTED)


def _keys_of(binding: BindingType) -> list[str]:
    return (binding.key if isinstance(binding, Binding) else binding[0]).split(",")
