"""Typed events from the one object that owns some state to whoever follows it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class Publisher(Generic[T]):
    def __init__(self) -> None:
        self._subscribers: list[Callable[[T], None]] = []
        self._unheard: deque[T] = deque()
        self._published = asyncio.Event()

    def subscribe(self, subscriber: Callable[[T], None]) -> None:
        self._subscribers.append(subscriber)

    def publish(self, event: T) -> None:
        """An event that a subscriber causes waits its turn, so that all hear the same order."""
        self._unheard.append(event)
        if len(self._unheard) > 1:
            return
        while self._unheard:
            for subscriber in self._subscribers:
                try:
                    subscriber(self._unheard[0])
                except Exception:
                    log.exception("A subscriber failed")
            self._unheard.popleft()
        self._published.set()
        self._published.clear()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Wait for a condition on the publisher's own state, or for the time to be up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._published.wait()


class Tasks:
    """Work in the background. asyncio itself would let a task be collected, or fail unseen."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._done)

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def finish(self, seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    def _done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A task failed", exc_info=error)
