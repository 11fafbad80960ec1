"""Keeps the board in step with the supervisor, through any number of reconnections."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

from pi_subagents.app.console.board import Board
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Update
from pi_subagents.supervisor.errors import Refusal

FIRST_PAGE = 50
PAGE = 250
RETRY_SECONDS = (0.05, 0.5, 2)


class Feed:
    def __init__(self, client: Client, board: Board, changed: Callable[[Update], None]) -> None:
        self.everywhere = False
        self.trouble: str | None = None
        self.loaded = False
        """The newest history is on the board, so an empty one means no children."""
        self._client, self._board, self._changed = client, board, changed

    async def run(self) -> None:
        failures = 0
        while True:
            history: asyncio.Task[None] | None = None
            try:
                async with aclosing(
                    self._client.updates(everywhere=self.everywhere, answers=True)
                ) as updates:
                    async for update in updates:
                        if update.complete:
                            await self._start_over()
                            history = history or asyncio.create_task(self._read_older())
                            failures = 0
                        self._board.take(update.rows)
                        self._changed(update)
            except Refusal as refusal:
                self.trouble = f"{refusal} Reconnecting…"
                self._changed(Update())
            finally:
                if history:
                    history.cancel()
            await asyncio.sleep(RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)])
            failures += 1

    async def _start_over(self) -> None:
        newest = await self._client.history(FIRST_PAGE, everywhere=self.everywhere)
        self._board.keep_only(None if self.everywhere else self._client.project)
        self._board.take(newest)
        self.trouble, self.loaded = None, True

    async def _read_older(self) -> None:
        """After the first paint, a page at a time. Pages overlap, since rows move meanwhile."""
        await asyncio.sleep(0.2)
        offset = 0
        with suppress(Refusal):
            while page := await self._client.history(PAGE + 20, offset, everywhere=self.everywhere):
                self._board.take(row for row in page if row.session_file not in self._board.rows)
                offset += PAGE
                if offset % (4 * PAGE) == 0:
                    self._changed(Update())
            self._changed(Update())
