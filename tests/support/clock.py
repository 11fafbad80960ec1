"""A fake clock: time stands still while anything can run, and then jumps to the next timer."""

import asyncio
import time
from unittest import mock

NOON = time.mktime((2030, 6, 1, 12, 0, 0, 0, 0, -1))


def fake_the_clock(monkeypatch, now=0.0):
    """For the running loop. Work meant for a thread is done at once, so every run is the same."""
    loop = asyncio.get_running_loop()
    select = loop._selector.select

    def jump(timeout):
        nonlocal now
        if timeout is None:
            return select(None)  # No timer is left, so the test hangs until its time is up.
        now += timeout
        return select(0)

    def run_inline(_executor, work, *arguments):
        future = loop.create_future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    monkeypatch.setattr(loop._selector, "select", jump)
    monkeypatch.setattr(loop, "time", lambda: now)
    monkeypatch.setattr(loop, "run_in_executor", run_inline)
    monkeypatch.setattr(time, "time", lambda: NOON + now)


async def rest():
    """Returns once everything that can happen without time passing has happened."""
    await asyncio.sleep(0.001)


def rare_reviews():
    """Around a wait of hours, whose cost is otherwise two reviews of the queue a second."""
    return mock.patch("pi_subagents.supervisor.launches.service.REVIEW_SECONDS", 10)
