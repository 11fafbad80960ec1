"""How long one large request keeps the supervisor from answering anybody else."""

import asyncio
import time
from functools import partial
from pathlib import Path

from benchmarks.measuring import allow_fakes, fresh_world, medians, ms, table
from tests.support.folders import entry
from tests.support.world import until

DEFINITIONS = 1_000
ENTRIES = 200
ITEMS = list(map(str, range(2_000)))


async def timed(world, work):
    """How long the work takes, and the longest that a trivial request waits meanwhile."""
    async with world.client() as other:
        began, longest = time.monotonic(), 0
        working = asyncio.ensure_future(work())
        while not working.done():
            asked = time.monotonic()
            await other.follow(None)
            longest = max(longest, time.monotonic() - asked)
            await asyncio.sleep(0.002)
        await working
    return time.monotonic() - began, longest


async def trial():
    async with fresh_world() as world:
        allow_fakes(world)
        for n in range(DEFINITIONS):
            world.define(f"agent-{n}", "tools: read, grep", "Review the change. " * 100)
        parent = await world.pi()
        await parent.run("Ready.")
        children = [entry(f"child-{n}", "hang", "fake") for n in range(ENTRIES)]

        async def stop_all():
            await world.api.stop_all()
            await until(
                lambda: Path(parent.file).read_bytes().count(b'"subagent_result"') == ENTRIES
            )

        async def stop_group():
            await world.api.stop("many")
            await world.api.wait_all("many")

        group = partial(parent.tool, "start", **entry("many", "hang", "fake", each=ITEMS))
        figures = {}
        for name, work in (
            (f"One call with {ENTRIES} entries", partial(parent.tool, "start", children=children)),
            ("Listing the definitions", world.api.agents),
            ("Listing the children", world.api.status),
            ("Stopping all, until the parent has every result", stop_all),
            (f"One call with {len(ITEMS):,} items", group),
            ("Stopping those, until each has its result", stop_group),
        ):
            figures[name, "took"], figures[name, "longest"] = await timed(world, work)
        return figures


async def run(runs):
    found = await medians(runs, {"ours": trial})
    names = dict.fromkeys(name for _, (name, _) in found)
    table(
        [f"With {DEFINITIONS:,} definitions", "Takes", "Longest wait of another client"],
        [[n, ms(found["ours", (n, "took")]), ms(found["ours", (n, "longest")])] for n in names],
    )
