"""Keeps the board in step with the supervisor, through any number of reconnections."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress

from pi_subagents.app.console.board import Board
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row, Update
from pi_subagents.supervisor.errors import Refusal

FIRST_PAGE = 50
PAGE = 200
OVERLAP = FIRST_PAGE
"""Rows move between pages meanwhile."""
OVERVIEW_SECONDS = 0.5
RETRY_SECONDS = (0.05, 0.5, 2)


class Feed:
    def __init__(self, client: Client, board: Board, changed: Callable[[Update], None]) -> None:
        self.everywhere = False
        self.trouble: str | None = None
        self.loaded = False
        """The newest history is on the board, so an empty one means no children."""
        self._client, self._board, self._changed = client, board, changed
        self._offset: int | None = None
        """Where the next page begins, if there is one."""
        self._paging = asyncio.Lock()
        self._generation = 0
        """Counts fresh starts, so that a page of an earlier one can be dropped."""
        self._whole_batches: set[str] = set()
        self._news = asyncio.Event()

    async def run(self) -> None:
        failures = 0
        while True:
            following = asyncio.create_task(self._follow_up())
            try:
                async with aclosing(
                    self._client.updates(everywhere=self.everywhere, answers=True)
                ) as updates:
                    async for update in updates:
                        if update.complete:
                            await self._start_over()
                            failures = 0
                        self._board.take(update.rows)
                        self._changed(update)
                        if update.rows or update.complete:
                            self._news.set()
            except Refusal as refusal:
                self.trouble = f"{refusal} Reconnecting…"
                self._changed(Update())
            finally:
                following.cancel()
            await asyncio.sleep(RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)])
            failures += 1

    async def read_older(self) -> None:
        if self._offset is None or self._paging.locked():
            return
        async with self._paging:
            offset, generation = self._offset, self._generation
            with suppress(Refusal):
                page = await self._client.history(
                    PAGE + OVERLAP, offset - OVERLAP, everywhere=self.everywhere
                )
                if generation == self._generation:
                    self._offset = offset + PAGE if len(page) == PAGE + OVERLAP else None
                    self._add(page)

    async def read_matching(self, words: str) -> None:
        """A filter reaches what has not been paged in."""
        if words.strip() and self._offset is not None:
            with suppress(Refusal):
                self._add(await self._client.history(PAGE, everywhere=self.everywhere, words=words))

    def _add(self, rows: Iterable[Row]) -> None:
        self._board.take([row for row in rows if row.session_file not in self._board.rows])
        self._changed(Update())
        self._news.set()

    async def _start_over(self) -> None:
        newest = await self._client.history(FIRST_PAGE, everywhere=self.everywhere)
        self._generation += 1
        self._board.clear()
        self._board.take(newest)
        self._whole_batches.clear()
        self._offset = FIRST_PAGE if len(newest) == FIRST_PAGE else None
        self.trouble, self.loaded = None, True

    async def _follow_up(self) -> None:
        """Fetches what the rows do not say: the totals, all that needs a look, whole batches."""
        board, client = self._board, self._client
        fetched_for: object = None
        while await self._news.wait():
            self._news.clear()
            with suppress(Refusal):
                board.overview = await client.overview(everywhere=self.everywhere)
                missing = []
                is_new = (self._generation, board.overview.needs) != fetched_for
                if self._offset is not None and is_new and board.lacks_some_needs():
                    fetched_for = self._generation, board.overview.needs
                    missing += await client.history(
                        PAGE, everywhere=self.everywhere, only="needing"
                    )
                for batch in {
                    row.batch for row in board.rows.values() if row.batch
                } - self._whole_batches:
                    self._whole_batches.add(batch)
                    missing += await client.members(batch) if self._offset is not None else []
                board.take([row for row in missing if row.session_file not in board.rows])
                self._changed(Update())
            await asyncio.sleep(OVERVIEW_SECONDS)
