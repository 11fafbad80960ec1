"""Text from a user, a model or a file reaches Textual only through here, and so is never markup."""

from textual.content import Content
from textual.dom import DOMNode
from textual.notifications import SeverityLevel
from textual.widgets import Static

from pi_subagents.supervisor.text import printable

MUTED = "$foreground 65%"
TOAST_CHARACTERS = 1_000


def plain(text: str, style: str = "") -> Content:
    content = Content(printable(text).expandtabs(4))
    return content.stylize(style) if style else content


def say(node: DOMNode, text: str, severity: SeverityLevel = "information") -> None:
    words = printable(text[:TOAST_CHARACTERS])
    node.app.notify(
        words, severity=severity, markup=False, timeout=4 if severity == "information" else 12
    )


class Caption(Static):
    """One line that is redrawn only when it changes, and never causes a layout."""

    _shown: Content | None = None

    def set(self, content: Content) -> None:
        if self._shown is None or not self._shown.is_same(content):
            self._shown = content
            self.update(content, layout=False)
