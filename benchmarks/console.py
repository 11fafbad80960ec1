"""The console in a real terminal: under load, on huge input, with a long history, and idle."""

import asyncio
import gc
import json
import random
import re
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pyte
from msgspec.structs import replace

from benchmarks.measuring import allow_fakes, fresh_world, medians, megabytes, ms, percentile, table
from benchmarks.viewer import LAST_WORDS, painted, write_session
from pi_subagents.app.demo.model import Reply
from pi_subagents.supervisor.store.store import Store
from tests.support.world import COMMAND, bash, is_alive, until

SIZE = (160, 45)
CHILDREN = 64
_REPLAYED = ("message_", "tool_execution_", "turn_")


async def record_stream(world):
    """What real Pi writes while it thinks, speaks and runs a command."""
    prose = "The **loader** reads `config.toml` twice.\n\n```python\nload(path)\n```\n\n" * 25
    noisy = ("bash", {"command": "for i in $(seq 20); do seq $i 300; sleep 0.05; done"})
    pi = await world.pi("--no-extensions")
    await pi.run(
        Reply(prose, [noisy], thinking="Let me see. " * 60, rate=1e5), Reply(prose, rate=1e5)
    )
    await pi.close()
    kept = [json.dumps(event) for event in pi.events if event["type"].startswith(_REPLAYED)]
    return world.write("stream.jsonl", "\n".join(kept))


def delays(terminal, probes, columns, rows):
    """For each (time, words): how long until a part of the screen showed them. Read afterwards,
    since emulating a terminal is too slow to do while measuring."""
    screen, waiting, found = pyte.Screen(*SIZE), list(probes), []
    stream = pyte.ByteStream(screen)
    for at, data in terminal.chunks:
        stream.feed(data)
        lines = ("".join(screen.buffer[y][x].data for x in columns) for y in rows)
        shown = "\n".join(lines)
        # One paint may answer several keys.
        while any(sent < at and words in shown for sent, words in waiting[:4]):
            found.append(at - waiting.pop(0)[0])
    assert not waiting, f"Never painted: {waiting[0]}"
    return found


async def under_load(presses=300):
    async with fresh_world() as world:
        stream = await record_stream(world)
        allow_fakes(world)
        world.settings(maxConcurrent=CHILDREN)
        terminal, chance = world.terminal(*COMMAND, size=SIZE), random.Random(1)
        await painted(terminal, "No children yet")
        children = [{"name": f"load-{n:02}", "task": f"replay {stream}"} for n in range(CHILDREN)]
        await world.api.start_batch(children, agent="fake")
        await asyncio.sleep(3)
        gc.disable()  # A pause of ours would be taken for the console's.
        probes, at = [], 0
        for press in range(presses):
            step = 1 if press // 50 % 2 == 0 else -1
            at += step
            probes.append((time.monotonic(), f"load-{at:02}"))
            terminal.type("j" if step > 0 else "k")
            await asyncio.sleep(chance.uniform(0.15, 0.25))
        shown, asks, bars = len(terminal.chunks), [], []
        for n in range(20):
            sent = time.monotonic()
            await world.api.send(f"load-{n:02}", "ask")
            noticed = await painted(terminal, "Press a:", sent)
            asked = re.search(r"At (\S+)", (await world.api.find(f"load-{n:02}")).asks[0].question)
            bars.append(noticed - float(asked[1]))
            pressed = time.monotonic()
            terminal.type("a")
            asks.append(await painted(terminal, "our answer", pressed) - pressed)
            terminal.type("x\r")
            await world.row({"id": f"load-{n:02}"}, lambda row: not row.asks)
            await asyncio.sleep(0.8)
        gc.enable()
    del terminal.chunks[shown:]
    keys = delays(
        terminal, [(at, f"▌└ ● {name}") for at, name in probes], range(14), range(SIZE[1])
    )
    panes = delays(terminal, probes, range(80, 100), [1])
    load = f"{CHILDREN} children at 100 events a second"
    return [
        [
            f"{load}: key to paint, median and 99th percentile",
            f"{ms(percentile(keys, 0.5))}, {ms(percentile(keys, 0.99))}",
        ],
        [
            "… key to the next child's transcript",
            f"{ms(percentile(panes, 0.5))}, {ms(percentile(panes, 0.99))}",
        ],
        [
            "… a question to the top bar, median and worst of 20",
            f"{ms(percentile(bars, 0.5))}, {ms(max(bars))}",
        ],
        [
            "… the key `a` to its dialog",
            f"{ms(percentile(asks, 0.5))}, {ms(max(asks))}",
        ],
    ]


async def reaction(terminal, act, times=20, words=" "):
    """The worst time from an act to the paint that follows it."""
    worst = 0
    for number in range(times):
        began = time.monotonic()
        act(number)
        worst = max(worst, await painted(terminal, words, began) - began)
        await asyncio.sleep(0.15)
    return worst


async def on_huge_input():
    async with fresh_world() as world:
        world.repository()
        lines = "seq -f 'x = \"line %g of a long generated file\"' 50000 > long.py"
        await world.api.wait((await world.launch(bash(lines), worktree=True)).id)
        result = await world.api.wait((await world.launch("Done.")).id)
        await world.end_supervisor()
        write_session(Path(result.session_file), 100, world.project)
        terminal = world.terminal(*COMMAND, size=SIZE)
        await painted(terminal, "Side chat")
        await asyncio.sleep(1)

        def scroll(_):
            terminal.type("\x1b[5~")

        found = {"switching child": await reaction(terminal, lambda n: terminal.type("jk"[n % 2]))}
        terminal.type("j\r")
        await painted(terminal, LAST_WORDS, time.monotonic())
        found["scrolling while it is read"] = await reaction(terminal, scroll, words="Step")
        await asyncio.sleep(3)
        terminal.type("/absent words\r")
        await asyncio.sleep(0.3)
        found["scrolling while it is searched"] = await reaction(terminal, scroll, 8, "Step")
        await painted(terminal, "No match.")
        await asyncio.sleep(3)
        resize = terminal.process.setwinsize
        found["resizing"] = await reaction(terminal, lambda n: resize(45, 130 + n), words="Step")
        rows = [
            [f"A 100 MB transcript, worst wait: {name}", ms(took)] for name, took in found.items()
        ]
        for key in ("\x1b", "\x1b", "g", "c"):
            terminal.type(key)
            await asyncio.sleep(0.5)
        await terminal.shows("+50,000", 5)
        took = await reaction(terminal, lambda _: terminal.type("\x1b[6~"), 40, "generated")
        return [*rows, ["A 50,000-line diff, worst wait: scrolling", ms(took)]]


async def with_history(world, count):
    result = await world.api.wait((await world.launch("Done.", name="past-child")).id)
    await world.end_supervisor()
    store = Store(world.home.database)
    launch = store.launch(result.id)
    with store.database.one_commit():
        for n in range(count - 1):
            session = replace(launch.session, path=f"{result.session_file}.{n}")
            ending = replace(launch.ending, at=n + 1)
            store.add(replace(launch, id=f"{n:012x}", session=session, ending=ending))
    store.database.close()


async def starting(world, words):
    began = time.monotonic()
    terminal = world.terminal(*COMMAND, size=SIZE)
    took = await painted(terminal, words) - began
    host = await world.supervisor_pid()
    await asyncio.sleep(1)
    memory = megabytes([psutil.Process(host)])
    await terminal.close()
    await until(lambda: not is_alive(host))
    return {"time": took, "memory": memory}


async def at_rest(runs):
    async with fresh_world() as empty, fresh_world() as full:
        await with_history(full, 50_000)
        trials = {
            "none": partial(starting, empty, "No children yet"),
            "many": partial(starting, full, "past-child"),
        }
        start = await medians(2 * runs, trials)
        terminal = full.terminal(*COMMAND, size=SIZE)
        await painted(terminal, "50,000 ended")
        await full.pi()
        await asyncio.sleep(3)
        host = psutil.Process(await full.supervisor_pid())
        host.cpu_percent()
        await asyncio.sleep(30)
        idle = host.cpu_percent()

        async def status():
            began = time.monotonic()
            await full.run(Path(sys.executable).with_name("pi-subagents-tui"), "status")
            return {"time": time.monotonic() - began}

        async def api():
            began = time.monotonic()
            await full.api.status()
            return {"time": time.monotonic() - began}

        calls = await medians(4 * runs, {"command": status, "api": api})
    return [
        [
            "Start, with no and with 50,000 finished children",
            f"{ms(start['none', 'time'])}, {ms(start['many', 'time'])}",
        ],
        [
            "… and its memory, with the supervisor's",
            f"{start['none', 'memory']:.0f} MB, {start['many', 'memory']:.0f} MB",
        ],
        ["Idle, console and supervisor together", f"{idle:.1f}% of a core"],
        ["`status` on the command line", ms(calls["command", "time"])],
        ["`status` from Python, once connected", f"{calls['api', 'time'] * 1000:.1f} ms"],
    ]


async def run(runs):
    table(["", "Measured"], [*await under_load(), *await on_huge_input(), *await at_rest(runs)])
