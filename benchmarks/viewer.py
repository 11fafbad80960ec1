"""Opening a session at its last message, from the shell: Pi itself beside `view`."""

import asyncio
import importlib
import inspect
import random
import time
from functools import partial

import psutil

from benchmarks.measuring import fresh_world, medians, ms, table
from pi_subagents.app import installing
from tests.support import sessions
from tests.support.world import COMMAND, until

LAST_WORDS = "THELASTMESSAGE"
_SOURCES = ("asyncio.base_events", "argparse", "logging", "tarfile")


def write_session(path, megabytes, cwd):
    """Turns of prose, thinking and tool calls, with Python's own library as their text."""
    chance = random.Random(megabytes)
    code = "".join(inspect.getsource(importlib.import_module(name)) for name in _SOURCES)

    def some(low, high):
        start = chance.randrange(len(code) - high)
        return code[start : start + chance.randint(low, high)]

    def spoken(*parts, reason="stop"):
        zero = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
        usage = zero | {"totalTokens": 0, "cost": zero | {"total": 0}}
        model = {"api": "openai-completions", "provider": "scripted", "model": "large"}
        return sessions.message("assistant", list(parts), usage=usage, stopReason=reason, **model)

    def turn(number):
        call = {
            "type": "toolCall",
            "id": f"c{number}",
            "name": "bash",
            "arguments": {"command": f"make step-{number}"},
        }
        snippet = f"```python\n{some(100, 600)}\n```"
        prose = f"## Step {number}\n\nThe **cause** is in `this` part:\n\n{snippet}"
        yield sessions.message("user", f"Go on with step {number}.")
        yield spoken({"type": "thinking", "thinking": some(200, 900)}, call, reason="toolUse")
        output = [{"type": "text", "text": some(500, 12_000)}]
        yield sessions.message(
            "toolResult", output, toolCallId=call["id"], toolName="bash", isError=False
        )
        yield spoken({"type": "text", "text": prose})

    stamp = {"timestamp": "2027-01-01T00:00:00.000Z"}
    with path.open("w") as file:
        file.write(sessions.lines([sessions.HEADER | stamp | {"cwd": str(cwd)}]))
        number = 0
        while file.tell() < megabytes * 1e6:
            file.write(
                sessions.lines(sessions.chained((e | stamp for e in turn(number)), 4 * number))
            )
            number += 1
        last = spoken({"type": "text", "text": LAST_WORDS}) | stamp
        file.write(sessions.lines(sessions.chained([last], 4 * number)))
    return path


async def painted(terminal, words, after=0):
    """When the terminal was first sent these words."""
    checked = 0

    def arrived():
        nonlocal checked
        new, checked = terminal.chunks[max(0, checked - 1) :], len(terminal.chunks)
        pairs = zip([(0, b""), *new], new, strict=False)
        return next(
            (
                at
                for (_, before), (at, data) in pairs
                if at > after and words.encode() in before[-len(words) + 1 :] + data
            ),
            None,
        )

    try:
        return await until(arrived, 30)
    except AssertionError:
        raise AssertionError(f"{words!r} was never painted:\n{terminal.text}") from None


async def opening(world, *command):
    began = time.monotonic()
    terminal = world.terminal(*command)
    took = await painted(terminal, LAST_WORDS) - began
    process = psutil.Process(terminal.process.pid)
    while await asyncio.to_thread(process.cpu_percent, 0.3) > 5:
        pass  # Memory counts once the whole file has been read.
    memory = process.memory_info().rss / 1e6
    await terminal.close()
    return {"time": took, "memory": memory}


async def run(runs):
    rows = []
    for megabytes in (1, 10, 100):
        async with fresh_world() as world:
            installing.uninstall(world.home)
            path = write_session(world.root / "session.jsonl", megabytes, world.project)
            commands = {"ours": (*COMMAND, "view", path), "pi": ("pi", "--session", path)}
            found = await medians(
                runs, {name: partial(opening, world, *c) for name, c in commands.items()}
            )
        cells = [
            f"{ms(found[name, 'time'])}, {found[name, 'memory']:,.0f} MB" for name in ("pi", "ours")
        ]
        rows.append(
            [f"{megabytes} MB", *cells, f"{found['ours', 'time'] / found['pi', 'time']:.2f}"]
        )
    table(["Session", "`pi --session`", "`view`", "Time, ours to Pi's"], rows)
