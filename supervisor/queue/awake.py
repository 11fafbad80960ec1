"""Counts only the time for which this supervisor has run and its machine has been awake."""

import asyncio
import time

_SHORTEST_SLEEP_SECONDS = 5


class AwakeTime:
    """The loop's clock stands still during sleep, and the wall clock does not."""

    def __init__(self) -> None:
        self._began, self._lead = time.time(), _lead()
        self._sleeps: list[tuple[float, float]] = []
        """When each was noticed, and how long it was."""

    def look(self) -> None:
        before, self._lead = self._lead, _lead()
        if self._lead - before >= _SHORTEST_SLEEP_SECONDS:
            self._sleeps.append((time.time(), self._lead - before))

    def after(self, since: float, seconds: float) -> float:
        """When this many seconds will have passed, by the wall clock and with no further sleep."""
        self.look()
        since = max(since, self._began)
        return since + seconds + sum(length for at, length in self._sleeps if at > since)


def _lead() -> float:
    return time.time() - asyncio.get_running_loop().time()
