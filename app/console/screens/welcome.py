"""What the console shows before there is any child: the next thing to do."""

from textual.content import Content
from textual.widgets import Static

from pi_subagents.app import installing
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home
from pi_subagents.widgets.plain import say

_INSTALL = (
    "[b]Pi does not have the extension yet.[/]\n\n"
    "Press [b $text-primary]i[/] or [@click=screen.install]click here[/] to install it."
    " Your Pi settings stay as they are."
)
_OPEN_PI = (
    "Open [b]pi[/] in this project, in another pane (or [b]/reload[/] one that is open). Ask it:"
)
_ASK_PI = "Pi is connected. Ask it:"
_EXAMPLE = (
    '  [i]"Use two subagents to find how this project is built and tested."[/]\n\n'
    "Or press [b $text-primary]r[/] to launch an agent from the roster yourself."
)


class WelcomePane(Static):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home = home
        self.installed = True

    def show(self, *, pi_is_open: bool) -> None:
        try:
            self.installed = pi_is_open or installing.state(self._home) == "current"
        except Refusal:
            self.installed = False
        advice = f"[b]No children yet.[/]\n\n{_ASK_PI if pi_is_open else _OPEN_PI}\n\n{_EXAMPLE}"
        self.update(Content.from_markup(advice if self.installed else _INSTALL))

    def install(self) -> None:
        installing.install(self._home)
        say(self, "Installed. Start Pi, or /reload one that is open.")
        self.show(pi_is_open=False)
