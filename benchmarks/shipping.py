"""From finished children to a patch and to a branch, in a small and a large repository."""

import asyncio
import os

from benchmarks.measuring import fresh_world, ms, table
from benchmarks.worktrees import SIZES, seconds
from tests.support.world import bash

CHILDREN = 8


async def to_a_branch(world, names):
    """With a commit for each."""
    taken = await seconds(world.api.merge(*names, branch="shipped"))
    world.git("branch", "--delete", "--force", "shipped")
    return taken


async def trial(world, size):
    world.repository(
        **{f"src/{n // 100}/{n}.js": f"export const n = {n};\n" * 50 for n in range(size)}
    )
    await asyncio.sleep(2)  # A newer file than that is read whatever its time says.
    world.model.on("Edit", bash("echo x > $PI_SUBAGENT_NAME.txt"), "Done.")
    names = [f"editor-{n}" for n in range(CHILDREN)]
    children = [{"name": name, "task": "Edit."} for name in names]
    await world.api.start_batch(children, name="all", agent="worker", isolation="worktree")
    await world.api.wait_all("all")
    os.sync()
    figures = {}
    for some in (names[:1], names):
        figures[f"The patch of {len(some)}"] = await seconds(world.api.patch(*some))
        figures[f"A branch of {len(some)}"] = await to_a_branch(world, some)
    world.script("project/.git/hooks/pre-commit", "true")
    figures[f"A branch of {CHILDREN}, with a hook"] = await to_a_branch(world, names)
    return figures


async def run(_runs):
    """One run, since making the worktrees takes far longer than what is timed."""
    found = {}
    for size in SIZES:
        async with fresh_world() as world:
            found[size] = await trial(world, size)
    table(
        ["", *(f"{size:,} files" for size in SIZES)],
        [[name, *(ms(found[size][name]) for size in SIZES)] for name in found[SIZES[0]]],
    )
