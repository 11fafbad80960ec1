"""Has each key take effect before the next is read, however fast they come.

Textual sends a key to the widget that has the focus as it arrives, and acts on its binding only
after it has bubbled up. In a burst, as over a slow connection, later keys would overtake a Tab.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from textual import events
from textual.app import App
from textual.dom import DOMNode

WAIT_SECONDS = 2
"""For one key. Its handler may be waiting for a supervisor that does not answer."""


class KeyQueue:
    def __init__(self, app: App[None], deliver: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app, self._deliver = app, deliver
        self._keys: asyncio.Queue[events.Key | events.Paste] = asyncio.Queue()

    def put(self, key: events.Key | events.Paste) -> None:
        self._keys.put_nowait(key)

    async def join(self) -> None:
        await self._keys.join()

    async def run(self) -> None:
        is_typing = False
        while True:
            key = await self._keys.get()
            path = (self._app.focused or self._app.screen).ancestors_with_self
            was_typing, is_typing = is_typing, self._is_text(key)
            if was_typing and not is_typing:
                await self._until_handled(path)
            await self._deliver(key)
            if not is_typing:  # Letters for one box keep their order without a wait.
                await self._until_handled(path)
            self._keys.task_done()

    def _is_text(self, key: events.Key | events.Paste) -> bool:
        focused = self._app.focused
        if focused is None or isinstance(key, events.Paste):
            return False
        return focused.check_consume_key(key.key, key.character)

    async def _until_handled(self, path: Sequence[DOMNode]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                # Once behind the key, and once behind the messages that it caused.
                for node in (*path, *path):
                    await _caught_up(node)
                await _caught_up(self._app.screen)  # A new one has then chosen its focus.


async def _caught_up(node: DOMNode) -> None:
    """Returns when it has handled all that was sent to it so far, or has been removed."""
    done = asyncio.Event()
    if node.call_later(done.set):
        await done.wait()
