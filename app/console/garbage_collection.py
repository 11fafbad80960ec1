"""Moves Python's full garbage collections, 50 ms each, to moments when nobody is typing."""

import gc
import time

PAUSE_SECONDS = 2
_WORTH_IT = 20
_OVERDUE = 5_000
"""Both count the middle generation's collections since the last full one."""


class IdleGarbageCollection:
    def __init__(self) -> None:
        self._thresholds = gc.get_threshold()
        self._touched = 0.0

    def start(self) -> None:
        gc.freeze()  # What is imported by now never becomes garbage.
        gc.set_threshold(*self._thresholds[:2], _OVERDUE)

    def stop(self) -> None:
        gc.set_threshold(*self._thresholds)

    def touch(self) -> None:
        self._touched = time.monotonic()

    def collect_in_a_pause(self) -> None:
        if gc.get_count()[2] > _WORTH_IT and time.monotonic() - self._touched > PAUSE_SECONDS:
            gc.collect()
