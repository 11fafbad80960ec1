"""Has each key and click take effect before the next is read, however fast they come.

Textual sends a key to the widget that has the focus as it arrives, and acts on its binding only
after it has bubbled up. In a burst, as over a slow connection, later keys would overtake a Tab.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.worker import Worker

ACT = "act"
"""The group of workers that the next input waits for, unless they have opened a dialog."""
WAIT_SECONDS = 5
"""For one input. The supervisor may not answer."""
POLL_SECONDS = 0.005
_MOVES = ("j", "k", "up", "down", "pageup", "pagedown")


class InputQueue:
    def __init__(self, app: App[None], deliver: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app, self._deliver = app, deliver
        self._inputs: asyncio.Queue[events.Event] = asyncio.Queue()
        self._overdue: set[Worker[object]] = set()
        self._dropped_until = 0.0

    def put(self, event: events.Event) -> None:
        self._inputs.put_nowait(event)

    def drop_earlier(self) -> None:
        """What has been typed so far was meant for something else."""
        self._dropped_until = time.monotonic()

    async def join(self) -> None:
        await self._inputs.join()

    async def run(self) -> None:
        flow = None
        while True:
            event = await self._inputs.get()
            if event.time > self._dropped_until:
                if flow and self._flow_of(event) != flow:
                    await self._until_handled(self._focus_path())
                flow, path = self._flow_of(event), self._focus_path()
                await self._deliver(event)
                if flow is None:
                    await self._until_handled(path)
            self._inputs.task_done()

    def _flow_of(self, event: events.Event) -> Literal["text", "moves", "mouse"] | None:
        """Inputs of one flow leave the focus alone and keep their order, so they need no wait."""
        if isinstance(event, events.MouseDown | events.MouseUp | events.Paste):
            return None
        if not isinstance(event, events.Key):
            return "mouse"
        if (focused := self._app.focused) and focused.check_consume_key(event.key, event.character):
            return "text"
        return "moves" if event.key in _MOVES else None

    async def _until_handled(self, path: list[DOMNode]) -> None:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while True:
                    # Once behind the input, and once behind the messages that it caused.
                    for node in (*path, *path):
                        await _caught_up(node)
                    if path == self._focus_path() and not self._acts():
                        return
                    while self._acts():
                        await asyncio.sleep(POLL_SECONDS)
                    path = self._focus_path()
        except TimeoutError:
            self._overdue = {each for each in self._app.workers if each.group == ACT}

    def _focus_path(self) -> list[DOMNode]:
        return (self._app.focused or self._app.screen).ancestors_with_self

    def _acts(self) -> list[Worker[object]]:
        acts = (each for each in self._app.workers if each.group == ACT and not each.is_finished)
        on_top = (each for each in acts if self._app.screen in each.node.ancestors_with_self)
        return [each for each in on_top if each not in self._overdue]


async def _caught_up(node: DOMNode) -> None:
    """Returns when it has handled all that was sent to it so far, or has been removed."""
    done = asyncio.Event()
    if node.call_later(done.set):
        await done.wait()
