"""The console: wiring, and nothing else."""

from pi_subagents.app.console.base import BaseApp
from pi_subagents.app.console.screens import merging
from pi_subagents.app.console.screens.main import MainScreen
from pi_subagents.supervisor.client import Client
from pi_subagents.widgets.plain import say


class ConsoleApp(BaseApp):
    def __init__(self, client: Client, caption: str = "") -> None:
        super().__init__(client.home, "main", "review", "dialogs")
        self.client = client
        self.main = MainScreen(client, caption)

    def get_default_screen(self) -> MainScreen:
        return self.main

    async def action_quit(self) -> None:
        """A merge ends with its client."""
        if merging.shows_running(self):
            say(self, "A merge is running. Wait for it, or stop it, and then quit.", "warning")
        else:
            self.exit()

    async def on_unmount(self) -> None:  # type: ignore[override]
        await self.client.link.close()
