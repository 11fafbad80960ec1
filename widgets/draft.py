"""A box for words that will be sent: Enter sends, and the text may have several lines."""

from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.widgets import TextArea

from pi_subagents.supervisor.text import printable
from pi_subagents.widgets.plain import plain

_NEW_LINE_KEYS = ("ctrl+j", "shift+enter", "alt+enter")


class Draft(TextArea):
    BINDINGS = [
        Binding("enter", "send", "Send"),
        Binding(",".join(_NEW_LINE_KEYS), "new_line", "New line", key_display="^j"),
    ]

    class Sent(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=plain(placeholder))
        self.cursor_blink = False  # An idle console draws nothing.
        self.put(text)

    def put(self, text: str) -> None:
        self.load_text(printable(text))
        self.move_cursor(self.document.end)

    def on_key(self, event: events.Key) -> None:
        # A text area takes Enter for itself before any binding is tried.
        if event.key == "enter" or event.key in _NEW_LINE_KEYS:
            event.stop().prevent_default()
            if event.key == "enter":
                self.action_send()
            else:
                self.action_new_line()

    def on_paste(self, event: events.Paste) -> None:
        event.text = printable(event.text)

    def action_send(self) -> None:
        self.post_message(self.Sent(self.text))

    def action_new_line(self) -> None:
        self.insert("\n")
