"""The screen that says where the time and the money of a child or a batch went."""

import asyncio
import time

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Footer

from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import one_line
from pi_subagents.widgets.inspection_view import InspectionView
from pi_subagents.widgets.plain import Caption, plain
from pi_subagents.widgets.reader import Reader

REFRESH_SECONDS = 1
_REST = 10
"""It rests so many times as long as a reading took, so that a huge one slows nothing else."""


class InspectionScreen(Screen[None]):
    AUTO_FOCUS = "InspectionView"
    BINDINGS = [
        Binding("escape,q,i", "dismiss", "Back", tooltip="Go back"),
        Binding("b", "batch", "Batch", tooltip="Inspect this child's batch"),
    ]

    def __init__(self, client: Client, name: str) -> None:
        """`name` is the id of a launch or a batch."""
        super().__init__()
        self._client, self._subject, self._batch = client, name, ""
        self._bar, self._view = Caption(classes="bar"), InspectionView()

    def compose(self) -> ComposeResult:
        yield self._bar
        yield Reader(1, self._view)
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._bar.set(plain("Reading…"))
        self.run_worker(self._follow())

    async def _follow(self) -> None:
        while True:
            began = time.monotonic()
            if self.is_active or self._view.page_shown is None:
                try:
                    if not await self._read():
                        return
                except Refusal as refusal:  # The next supervisor may answer.
                    self._bar.set(plain(one_line(str(refusal)), "$text-error"))
            await asyncio.sleep(max(REFRESH_SECONDS, _REST * (time.monotonic() - began)))

    async def _read(self) -> bool:
        """Whether it is still live."""
        inspection = await self._client.inspect(self._subject)
        self._view.take(inspection)
        if page := self._view.page_shown:
            self._bar.set(plain(page.title, "bold"))
        if not inspection.is_batch and self._batch != inspection.members[0].batch:
            self._batch = inspection.members[0].batch
            self.refresh_bindings()
        return inspection.live

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "batch" or bool(self._batch)

    def action_batch(self) -> None:
        self._open(self._batch)

    def on_inspection_view_chosen(self, event: InspectionView.Chosen) -> None:
        page = self._view.page_shown
        if page and (page.inspection.is_batch or event.member != page.inspection.members[0].id):
            self._open(event.member)

    def _open(self, name: str) -> None:
        below = self.app.screen_stack[-2]
        if isinstance(below, InspectionScreen) and below._subject == name:
            self.dismiss()
        else:
            self.app.push_screen(InspectionScreen(self._client, name))
