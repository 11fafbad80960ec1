"""What all parents of one supervisor have in common."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.children.seat import Seat
from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.parents.audience import Audience
from pi_subagents.supervisor.parents.probes import Probes
from pi_subagents.supervisor.store import Store

log = logging.getLogger(__name__)


class Shared:
    def __init__(self, home: Home, store: Store, timings: Timings) -> None:
        self.home, self.store, self.timings = home, store, timings
        self.audience = Audience()
        self.probes = Probes(home)
        self.children: dict[str, Child] = {}
        """Live ones, by launch id."""
        self.seats: dict[Path, Seat] = {}
        """A seat outlasts its child's result, until the cleanup is done."""
        self.open_sessions: Callable[[], set[str]] = set
        """The session files of connected Pis."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._news = asyncio.Event()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._done)

    def _done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A task failed", exc_info=error)
        self.announce()

    def vacate(self, seat: Seat) -> None:
        if self.seats.get(seat.path) is seat:
            del self.seats[seat.path]
        self.announce()

    def announce(self) -> None:
        """Something that a waiter may care about has happened."""
        self._news.set()
        self._news = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._news.wait()
