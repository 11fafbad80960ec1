"""The roster, kept in step with the files, and what can be done from it: launch, edit, create."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.message import Message

from pi_subagents.app.console import programs
from pi_subagents.app.console.input_queue import ACT
from pi_subagents.app.console.screens.dialogs import (
    Prompt,
    app_of,
    launch,
    showing_refusal,
)
from pi_subagents.app.console.screens.launching import LaunchDialog
from pi_subagents.app.folders import add_agent_folders
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import OpenPi
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.widgets.file_watch import changes_in
from pi_subagents.widgets.plain import say
from pi_subagents.widgets.roster_list import RosterList

MAX_WATCHED_FOLDERS = 500
_TEMPLATE = """\
---
description: Say here when the parent should choose this agent.
tools: read, grep, find, ls
---
Say here how it should work, and what its report should hold.
"""


class RosterPane(Vertical):
    BINDINGS = [
        Binding("enter", "launch", "Launch", tooltip="Launch this agent", priority=True),
        Binding("e", "edit", "Edit", tooltip="Edit this definition in $EDITOR"),
        Binding("n", "create", "New", tooltip="Create a definition"),
    ]

    class Changed(Message):
        pass

    class Launched(Message):
        def __init__(self, session_file: str) -> None:
            super().__init__()
            self.session_file = session_file

    def __init__(self, client: Client) -> None:
        super().__init__(classes="pane")
        self.border_title = "Roster"
        self.list = RosterList()
        self.pis: Sequence[OpenPi] = ()
        self._client = client
        self._models: list[str] = []

    def compose(self) -> ComposeResult:
        yield self.list

    @work(exclusive=True, group="roster")
    async def keep_fresh(self) -> None:
        settings = self._client.home.settings(self._client.env)
        with suppress(Refusal, OSError):  # The next connection starts this again.
            while True:
                before, roster = self.list.roster, await self._client.agents()
                self.list.show(roster)
                if any(pi.project == self._client.project for pi in self.pis):
                    self._models = await self._client.models()
                self.post_message(self.Changed())
                new = [each for each in roster.problems if each not in before.problems]
                for problem in new[:3]:
                    say(self, problem, "warning")
                folders = [*map(Path, roster.folders), settings.parent]
                folders += [Path(agent.path).resolve().parent for agent in roster.agents]
                change = asyncio.create_task(_change_in(folders, settings))
                try:  # A file may have been saved before the watch began.
                    if await self._client.agents() == roster:
                        await change
                finally:
                    change.cancel()

    def on_option_list_option_highlighted(self) -> None:
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        if event.chain > 1:
            self.action_launch()

    @work(group=ACT)
    async def action_launch(self) -> None:
        if self.list.is_on_offer:
            with showing_refusal(self):
                client = self._client
                add_agent_folders(client.home, client.env, self.list.roster.offered_folders)
        if (agent := self.list.agent) is None:
            return
        pis = [pi for pi in self.pis if pi.project == self._client.project]
        choices = [*(f"Report to {pi.label}" for pi in pis), "Keep the result here, with no Pi"]
        key = f"launch:{agent.name}"
        prompt = LaunchDialog(agent.name, key, choices if pis else (), self._models)
        if (given := await self.app.push_screen_wait(prompt)) is None:
            return
        task, parent = given[0], [*(pi.parent for pi in pis), None][given[1]]
        if started := await launch(
            self, partial(self._client.start, agent.name, task, parent=parent, **prompt.options)
        ):
            app_of(self).keep_draft(key, "")
            self.post_message(self.Launched(started.row.session_file))

    def action_edit(self) -> None:
        """A built-in is copied to the user's own folder, where it takes the original's place."""
        if agent := self.list.agent:
            path = Path(agent.path)
            own = self._client.home.definitions / path.name if agent.scope == "built-in" else path
            self._edit(own, path.read_text("utf-8") if own != path else _TEMPLATE)

    @work(group=ACT)
    async def action_create(self) -> None:
        folders = self.list.roster.folders
        prompt = Prompt(
            "New definition", "create", "Its name", ["For all projects", "For this project"]
        )
        if folders and (given := await self.app.push_screen_wait(prompt)):
            name = re.sub(r"[^\w-]+", "-", given[0].strip().removesuffix(".md"))[:60].strip("-")
            app_of(self).keep_draft("create", "")
            self._edit(Path(folders[given[1]], f"{name or 'agent'}.md"), _TEMPLATE)

    def _edit(self, path: Path, if_new: str) -> None:
        with showing_refusal(self):
            try:
                if new := not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(if_new, "utf-8")
                programs.edit(app_of(self), self._client.env, path)
                if new and path.read_bytes() == if_new.encode():
                    path.unlink()  # The editor was abandoned.
            except OSError as error:
                raise Refusal(f"Cannot edit {path}: {error}") from error
        self.keep_fresh()


async def _change_in(folders: list[Path], settings: Path) -> None:
    """Returns when a definition or the settings may have changed."""

    def matters(path: Path) -> bool:
        return (
            path == settings
            or path.suffix.lower() == ".md"
            or any(
                path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders[:2]
            )
        )

    # A folder that is not there yet is watched from above; a project is never watched whole.
    watched = {next(f for f in (folder, *folder.parents) if f.is_dir()) for folder in folders}
    for top in folders[:2]:
        watched.update(Path(sub) for sub, _, _ in islice(os.walk(top), MAX_WATCHED_FOLDERS))
    async with aclosing(changes_in(*watched)) as changes:
        async for changed in changes:
            if any(map(matters, changed)):
                return
