"""What the console and the file viewer share: theme, help, the command palette and the terminal."""

import asyncio
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.text import Text
from textual import events, work
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.notifications import SeverityLevel
from textual.screen import Screen

import pi_subagents.styles
from pi_subagents.app.console import clipboard
from pi_subagents.app.console.garbage_collection import IdleGarbageCollection
from pi_subagents.app.console.input_queue import InputQueue
from pi_subagents.app.console.preferences import Preferences, Progress
from pi_subagents.supervisor.locations import NAME, Home
from pi_subagents.supervisor.text import one_line, printable
from pi_subagents.widgets.plain import say
from pi_subagents.widgets.status_line import StatusLine

STYLES = Path(pi_subagents.styles.__file__).parent
SAVE_SECONDS = 0.5
COLLECT_SECONDS = 15
QUIT_SECONDS = 1
"""The longest that Ctrl+Q waits for the keys before it."""


class BaseApp(App[None]):
    TITLE = NAME
    BINDINGS = [
        Binding("question_mark", "help", "Help", tooltip="Show every key"),
        Binding("q", "quit", "Quit", tooltip="Quit; children keep running"),
    ]

    def __init__(self, home: Home, *sheets: str) -> None:
        super().__init__(css_path=[STYLES / f"{name}.tcss" for name in ("base", *sheets)])
        self.animation_level = "none"
        self.preferences = Preferences(home.preferences)
        if self.preferences.theme in self.available_themes:
            self.theme = self.preferences.theme
        self._hung_up = self._save_due = False
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._window_title = ""
        self.last_input_at: float | None = None
        self.holds_back: Callable[[float], bool] | None = None
        """Whether an input of this time was meant for the screen before the one that is new."""
        self.inputs = InputQueue(self, self._deliver)
        self._garbage = IdleGarbageCollection()

    def on_mount(self) -> None:
        self._own_loop = asyncio.get_running_loop()
        self.run_worker(self.inputs.run(), group="inputs")
        self.theme_changed_signal.subscribe(self, lambda theme: self._remember(theme.name))
        self.tell_terminal("\x1b[22;2t")  # Save the window's title.
        if not self.is_headless:
            self._garbage.start()
            self.set_interval(COLLECT_SECONDS, self._garbage.collect_in_a_pause)
        if self._hung_up:
            self.exit()

    def on_unmount(self) -> None:
        self._garbage.stop()
        self.preferences.save()
        self.tell_terminal("\x1b[23;2t")

    async def on_event(self, event: events.Event) -> None:
        if event.is_forwarded or not isinstance(event, events.InputEvent | events.Paste):
            await super().on_event(event)
            return
        self._garbage.touch()
        self.inputs.put(event)
        if isinstance(event, events.Key) and event.key == "ctrl+q":
            self.set_timer(QUIT_SECONDS, self.exit)

    async def _deliver(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown | events.Paste):
            self.last_input_at = time.monotonic()
            if self.holds_back and self.holds_back(event.time):
                return
        await super().on_event(event)

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = True,
    ) -> None:
        """A screen with a status line gets no toast, unless a dialog has dimmed it."""
        lines = [each for screen in self.screen_stack for each in screen.query(StatusLine)]
        for line in lines:
            line.tell(message, severity, timeout or self.NOTIFICATION_TIMEOUT)
        if not lines or lines[-1].screen is not self.screen:
            super().notify(message, title=title, severity=severity, timeout=timeout, markup=markup)

    def hang_up(self) -> None:
        """End the app from a signal handler or another thread."""
        self._hung_up = True
        if self._own_loop:
            with suppress(RuntimeError):  # It has already ended.
                self._own_loop.call_soon_threadsafe(self.exit)

    def keep_draft(self, key: str, text: str) -> None:
        self.preferences.keep(key, text)
        self._save_soon()

    def keep_progress(self, path: str, progress: Progress) -> None:
        self.preferences.keep_progress(path, progress)
        self._save_soon()

    def _save_soon(self) -> None:
        if not self._save_due:
            self._save_due = True
            self.set_timer(SAVE_SECONDS, self._save)

    def _remember(self, theme: str) -> None:
        self.preferences.theme = theme
        self._save()

    def _save(self) -> None:
        self._save_due = False
        self.preferences.save()

    def tell_terminal(self, sequence: str) -> None:
        if self._driver:
            self._driver.write(sequence)

    def set_window_title(self, title: str) -> None:
        if title != self._window_title:
            self._window_title = title
            self.tell_terminal(f"\x1b]2;{one_line(title)}\x07")

    def alert(self, words: str) -> None:
        """A bell, and a desktop notification in terminals that have them."""
        self.bell()
        self.tell_terminal(f"\x1b]9;{NAME}: {one_line(words)}\x07")

    def copy_to_clipboard(self, text: str, what: str = "the text") -> None:
        """The terminal is asked too: a tmux that began here may now be watched from elsewhere."""
        super().copy_to_clipboard(text)
        self._copy_to_system(text, what)

    @work(group="clipboard", exclusive=True)
    async def _copy_to_system(self, text: str, what: str) -> None:
        if await clipboard.put(text):
            say(self, f"Copied {what}.")
        else:
            say(self, f"Asked the terminal to copy {what}. Some terminals ignore that.")

    def action_help_quit(self) -> None:
        self.notify("Press q to quit, or Ctrl+Q while typing. Children keep running.")

    def action_help(self) -> None:
        from pi_subagents.app.console.help import HelpDialog

        if not isinstance(self.screen, HelpDialog):
            self.push_screen(HelpDialog(self.screen))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        yield SystemCommand("Theme", "Choose a theme, light or dark", self.action_change_theme)
        found = {
            (node, each.action): each for node, each, on, _ in screen.active_bindings.values() if on
        }
        for (node, action), binding in found.items():
            if binding.tooltip and action != "command_palette":
                run = partial(self.run_action, action, node)
                yield SystemCommand(
                    binding.tooltip, f"Key: {self.get_key_display(binding)}".replace("[", ""), run
                )

    def _fatal_error(self) -> None:
        """Textual's own report prints local variables, and those can hold keys."""
        self._exit_renderables.append(Text(printable(traceback.format_exc())))
        self._close_messages_no_wait()
