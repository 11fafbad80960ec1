"""`inspect` on a small and a large child and batch, through Python, the command and the console.

The records and session files are made up, in the shape that real Pi gave one child. The supervisor
is a process of its own, and the files are in the system's cache.
"""

import asyncio
import json
import random
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measuring import fresh_world, medians, ms, table
from benchmarks.viewer import painted
from pi_subagents.app.demo.model import call
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.pi.session_file import parse
from pi_subagents.supervisor.store.records import Stage, Step
from pi_subagents.supervisor.store.store import Store
from tests.support import sessions
from tests.support.stamping import stamp
from tests.support.world import COMMAND

CASES = {
    "A child of 10 turns": (1, 10),
    "A child of 100 MB": (1, 15_000),
    "A batch of 12, of 10 turns each": (12, 10),
    "A batch of 2,000, of 10 turns each": (2_000, 10),
}
SLOTS = 8


async def real_launch(world):
    started = await world.launch(call("bash", command="true"), "Done.")
    await world.api.wait(started.id)
    await world.end_supervisor()
    store = Store(world.home.database)
    return store, store.launch(started.id)


def write_session(path, entries, turns, at, chance):
    """The real launch's entries, with its first turn repeated. Returns its usage and its end."""
    first = next(i for i, e in enumerate(entries) if e.get("message", {}).get("usage"))
    opening, (reply, result), whole = entries[:first], entries[first : first + 2], Usage()
    with path.open("w") as file:
        file.write(sessions.lines(each | {"timestamp": stamp(at)} for each in opening))
        for number in range(turns):
            counts = {"input": 1_500, "cacheRead": number % 120 * 1_500, "output": 200}
            cost = {"input": 0.0045, "cacheRead": counts["cacheRead"] * 3e-7, "output": 0.003}
            usage = counts | {"totalTokens": sum(counts.values())}
            usage["cost"] = cost | {"total": sum(cost.values())}
            asked = reply["message"] | {"timestamp": at * 1000, "usage": usage}
            at += chance.uniform(1, 5)
            line = sessions.lines([reply | {"timestamp": stamp(at), "message": asked}])
            whole += parse(line.encode()).message.usage
            took, text = chance.expovariate(1), 'A "line" of output.\n' * chance.randint(1, 490)
            at += took
            answer = {"content": [{"type": "text", "text": text}], "durationMs": took * 1000}
            answered = result | {"timestamp": stamp(at), "message": result["message"] | answer}
            file.write(line + sessions.lines([answered]))
    return whole, at


async def stage(world, members, turns):
    """Stores them under the name `subject`. Returns the size of their files."""
    store, real = await real_launch(world)
    entries = list(map(json.loads, Path(real.session.path).read_text().splitlines()))
    chance, size, began = random.Random(members), 0, time.time() - 100_000
    free = [began] * SLOTS
    with store.database.one_commit():
        store.database.write("DELETE FROM launches")
        for number in range(members):
            name = f"subject-{number}" if members > 1 else "subject"
            path, admitted = world.root / f"{name}.jsonl", min(free)
            usage, end = write_session(path, entries, turns, admitted + 1, chance)
            free[free.index(admitted)], size = end, size + path.stat().st_size
            step = Step("b", "subject", "step:b:0", "subject") if members > 1 else Step()
            moves = (Stage.QUEUED, began), (Stage.PREPARING, admitted), (Stage.RUNNING, admitted)
            launch = replace(
                real,
                id=f"{number:012}",
                spec=replace(real.spec, process=replace(real.spec.process, name=name), step=step),
                session=replace(real.session, path=str(path), size=0),
                started_at=admitted,
                stages=tuple((*each, False) for each in moves),
                ending=replace(real.ending, at=end, stats=replace(real.ending.stats, usage=usage)),
            )
            store.add(launch)
    store.database.close()
    return size


async def timed(work):
    began = time.monotonic()
    await work()
    return {"time": time.monotonic() - began}


async def with_stalls(world):
    """Meanwhile another client asks for the status, again and again."""
    async with world.client() as other:
        inspecting, waits = asyncio.create_task(world.api.inspect("subject")), []
        while not inspecting.done():
            waits.append((await timed(other.status))["time"])
            await asyncio.sleep(0.005)
    return {"time": max(waits)}


async def command(world, *options):
    done = await world.cli("inspect", "subject", *options)
    assert done.returncode == 0, done.stderr


async def in_the_console(world):
    terminal = world.terminal(*COMMAND)
    await terminal.shows("subject")
    await asyncio.sleep(1)
    terminal.type("g")
    await asyncio.sleep(0.5)
    began = time.monotonic()
    terminal.type("i")
    took = await painted(terminal, "in the model", began) - began
    await terminal.close()
    return {"time": took}


async def run(runs):
    rows = []
    for case, (members, turns) in CASES.items():
        async with fresh_world() as world:
            size = await stage(world, members, turns)
            await world.api.link.close()
            world.api = world.client()
            trials = {
                "`Client.inspect`": partial(timed, partial(world.api.inspect, "subject")),
                "`inspect --json`": partial(timed, partial(command, world, "--json")),
                "`inspect`": partial(timed, partial(command, world)),
                "`i`": partial(in_the_console, world),
                "Another client's longest wait": partial(with_stalls, world),
            }
            found = await medians(runs, trials)
        rows.append([case, f"{size / 1e6:,.1f} MB", *(ms(found[e, "time"]) for e in trials)])
    table(["Subject", "Files", *trials], rows)
