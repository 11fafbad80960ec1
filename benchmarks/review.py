"""Opening the combined review of a batch of 40 worktree children, in a real terminal."""

import asyncio
import time
from functools import partial

from benchmarks.console import SIZE, reaction
from benchmarks.measuring import fresh_world, medians, ms, table
from benchmarks.viewer import painted
from tests.support.world import COMMAND, bash, until

CHILDREN = 40
SIZES = (200, 10_000)
EDIT = "for n in 1 2 3; do seq -f 'export const made%g = 1;' 30 >> src/0/$n.js; done"


async def finished_batch(world, size):
    world.repository(
        **{f"src/{n // 100}/{n}.js": f"export const n = {n};\n" * 50 for n in range(size)}
    )
    await asyncio.sleep(2)  # A newer file than that is read whatever its time says.
    world.model.on("Edit", bash(EDIT), "Done.")
    children = [{"name": f"editor-{n:02}", "task": "Edit."} for n in range(CHILDREN)]
    await world.api.start_batch(children, name="forty", agent="worker", isolation="worktree")
    await world.api.wait_all("forty")


async def trial(world, terminal):
    began = time.monotonic()
    await world.api.diffs("forty")
    figures = {"All 40 diffs in one request, from Python": time.monotonic() - began}
    began = time.monotonic()
    terminal.type("c")
    figures["`c` to the first diff"] = await painted(terminal, "made1", began) - began
    figures["`J` to the next child's heading meanwhile, worst of 5"] = await reaction(
        terminal, lambda _: terminal.type("J"), 5, "/40"
    )
    await until(lambda: "to come" not in terminal.text, 600)
    figures["`c` until all 40 are read"] = time.monotonic() - began
    terminal.type("q")
    await terminal.shows("Children")
    return figures


async def run(runs):
    found = {}
    for size in SIZES:
        async with fresh_world() as world:
            await finished_batch(world, size)
            terminal = world.terminal(*COMMAND, size=SIZE)
            await terminal.shows("▸ forty")
            found |= await medians(runs, {size: partial(trial, world, terminal)})
    table(
        [f"{CHILDREN} children, 3 files each", *(f"{size:,} files" for size in SIZES)],
        [
            [name, *(ms(found[size, name]) for size in SIZES)]
            for name in dict.fromkeys(name for _, name in found)
        ],
    )
