"""From a call to a worktree child's first request, and a merge, in small and large repositories."""

import asyncio
import os
import shutil
import tempfile
import time
from functools import partial

from benchmarks.measuring import fresh_world, medians, ms, table
from pi_subagents.app.demo import toolchain
from pi_subagents.app.demo.model import call
from tests.support.folders import entry
from tests.support.world import bash, until

SIZES = (1_000, 50_000)


async def seconds(work):
    began = time.monotonic()
    await work
    return time.monotonic() - began


async def first_requests(world, parent, count, isolation="worktree"):
    """How long after the call the first child, and the last, reach the model."""
    cue = f"Task {len(world.model.requests)}."
    edit, gate = bash("echo x > $PI_SUBAGENT_NAME.txt" if isolation else "true"), world.gate()
    world.model.on(cue, gate.before(edit), "Done.")  # No child ends before the last has begun.
    children = [entry(f"editor-{n}", cue, isolation=isolation) for n in range(count)]
    asked = len(world.model.requests)
    await parent.begin(call("subagent", children=children))
    await until(lambda: len(world.model.asked(cue)) == count, 600)
    gate.set()
    await until(lambda: len(world.model.asked(cue)) == 2 * count, 600)
    await parent.idle()
    called = world.model.requests[asked].answered_at
    firsts = [r.at - called for r in world.model.asked(cue) if r.messages[-1][0] == "user"]
    return min(firsts), max(firsts), [each["name"] for each in children]


async def plain_copies(world, count):
    """The limit to approach: side by side, and without git's own folder."""
    names = [each for each in world.project.iterdir() if each.name != ".git"]
    with tempfile.TemporaryDirectory(dir=world.root) as folder:
        targets = [tempfile.mkdtemp(dir=folder) for _ in range(count)]
        return await seconds(asyncio.gather(*(world.run("cp", "-a", *names, e) for e in targets)))


async def trial(world, parent):
    figures = {}
    for count in (1, 8):
        os.sync()  # Or each would pay for writing out what the one before has made.
        figures[f"{count} at once: cp -a"] = await plain_copies(world, count)
        os.sync()
        first, last, names = await first_requests(world, parent, count)
        for name in names:
            await world.api.wait(name)
        figures[f"{count} at once: the first request"] = first
        if count > 1:
            figures["… the last child's"] = last
        figures[f"Merging {count}"] = await seconds(world.api.merge(*names))
        await world.api.undo_merge()
        for name in names:
            await world.api.discard(name)
    _, figures["8 with no worktree: the last child's"], names = await first_requests(
        world, parent, 8, None
    )
    for name in names:
        await world.api.wait(name)
    return figures


async def run(runs):
    found = {}
    for size in SIZES:
        async with fresh_world() as world:
            files = {f"src/{n // 100}/{n}.js": f"export const n = {n};\n" * 50 for n in range(size)}
            world.repository(**files, **{".gitignore": "node_modules\n"})
            shutil.copytree(toolchain.pinned_pi(), world.project / "node_modules", symlinks=True)
            found |= await medians(runs, {size: partial(trial, world, await world.pi())})
            copied = [
                p.stat().st_size for p in world.project.glob("node_modules/**/*") if p.is_file()
            ]
    names = dict.fromkeys(name for _, name in found)
    table(
        [
            f"With {len(copied):,} files ({sum(copied) / 1e6:.0f} MB) of node_modules",
            *(f"{size:,} files" for size in SIZES),
        ],
        [[name, *(ms(found[size, name]) for size in SIZES)] for name in names],
    )
