"""What delegating costs, beside the competitors. Times are off the scripted model's clock."""

import asyncio
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

from benchmarks.contenders import BARE, OURS, competitors
from benchmarks.measuring import all_processes, fresh_world, medians, megabytes, ms, table
from pi_subagents.app.demo.model import Reply
from tests.support.packages import popular
from tests.support.world import until

CALL_RATE = 300
TASK_CHARACTERS = 600
PARENT_TURN_SECONDS = 0.3
SETTLE_SECONDS = 1.5
_WORDS = "Read the module and its tests, then report what they leave untested. "


@dataclass(frozen=True)
class Case:
    label: str
    count: int = 1
    characters: int = TASK_CHARACTERS
    streams: bool = True
    has_packages: bool = True
    is_first: bool = True
    """Whether nothing has been delegated in the project before."""

    @property
    def is_usual(self):
        return self.streams and self.characters == TASK_CHARACTERS


CASES = (
    Case("1 child"),
    Case("4 children", count=4),
    Case("1 child, a 100-character task, after an earlier call", characters=100, is_first=False),
    Case("1 child, a call that arrives whole, after one like it", streams=False, is_first=False),
    Case(
        "4 children, a call that arrives whole, after one like it",
        count=4,
        streams=False,
        is_first=False,
    ),
    Case("A project's first call, of 100 characters", characters=100),
    Case("A project's first call, arriving whole", streams=False),
    Case("A project's first call, of 4 children, arriving whole", count=4, streams=False),
    Case("No packages, 1 child", has_packages=False),
    Case("No packages, 4 children", count=4, has_packages=False),
)


async def delegate(contender, case):
    async with fresh_world() as world:
        await contender.set_up(world, popular() if case.has_packages else ())
        parent = await world.pi()
        for round_name in ("JOB",) if case.is_first else ("EARLIER", "JOB"):
            await asyncio.sleep(SETTLE_SECONDS)
            figures = await one_call(world, parent, contender, case, round_name)
        await parent.close()
        await world.end_supervisor()
        for process in all_processes(world):  # Competitors leave some.
            with suppress(psutil.Error):
                process.kill()
        return figures


async def one_call(world, parent, contender, case, name):
    count = case.count
    calls = contender.calls([f"{name}-{n}: {_WORDS * 10}"[: case.characters] for n in range(count)])
    writing = len(json.dumps([arguments for _, arguments in calls])) / CALL_RATE
    first = (
        Reply(calls=calls, rate=CALL_RATE) if case.streams else Reply(calls=calls, delay=writing)
    )
    answer, own, children = world.gate(), [], {}

    def script(request):
        if "Please delegate" not in request.text:
            children.setdefault(job := re.search(rf"{name}-(\d+)", request.text)[1], request)
            return answer.wait() and f"{name}-REPORT-{job} is here."
        own.append(request)
        return Reply("Noted.", delay=PARENT_TURN_SECONDS) if own[1:] else first

    def has_all(request):
        return all(f"{name}-REPORT-{n}" in request.text for n in range(count))

    world.model.otherwise = script
    await parent.prompt("Please delegate.")
    await until(lambda: len(children) == count)
    await asyncio.sleep(SETTLE_SECONDS)
    memory, before = megabytes(all_processes(world)), len(own)
    answer.set()
    await asyncio.sleep(0.25)  # Our own polling must not compete with what is measured.
    complete = await until(lambda: next(filter(has_all, own), None))
    await parent.idle()
    launch = max(each.at for each in children.values()) - own[0].answered_at
    report = complete.at - max(each.answered_at for each in children.values())
    figures = {"launch": launch, "report": report, "overhead": launch + report}
    return figures | {"turns": len(own) - before, "memory": memory}


async def start(contender, warm=True, settings=None):
    """From starting Pi to its first request."""
    async with fresh_world() as world:
        await contender.set_up(world)
        world.settings(**settings or {})
        if warm and contender is OURS:
            await world.api.status()
        began = time.monotonic()
        parent = await world.pi()
        await parent.prompt("Hello.")
        (request,) = await until(lambda: world.model.requests[:1])
        return {"start": request.at - began, "size": request.size}


async def run(runs):
    everyone = [*competitors(), OURS]
    fastest = [each for each in everyone if each.name in ("tintinweb", "ours")]
    trials = {
        (each.name, case): partial(delegate, each, case)
        for case in CASES
        for each in (everyone if case.is_usual else fastest)
    }
    found = await medians(runs, trials)
    starts = {(each.name, "start"): partial(start, each) for each in (BARE, *everyone)}
    starts["ours", "cold"] = partial(start, OURS, warm=False)
    starts["ours", "on demand"] = partial(start, OURS, settings={"activation": "on-demand"})
    found |= await medians(3 * runs, starts)  # Short, and noisy beside what it measures.
    bare = {figure: found[(BARE.name, "start"), figure] for figure in ("start", "size")}

    def row(label, case, figure, shown=ms):
        values = (found.get(((each.name, case), figure)) for each in everyone)
        return [label, *("" if v is None else shown(v - bare.get(figure, 0)) for v in values)]

    number = "{:,.0f}".format
    table(
        ["", *(each.name for each in everyone)],
        [
            *(row(case.label, case, "overhead") for case in CASES),
            row("The launch alone, 1 child", CASES[0], "launch"),
            row("Parent turns for 4 simultaneous results", CASES[1], "turns", number),
            row(f"Added to Pi's start ({ms(bare['start'])})", "start", "start"),
            row("… with no supervisor running yet", "cold", "start"),
            row("Characters added to the first request", "start", "size", number),
            row("… on demand", "on demand", "size", number),
            row("Memory of all processes, 4 children", CASES[1], "memory", "{:,.0f} MB".format),
        ],
    )
