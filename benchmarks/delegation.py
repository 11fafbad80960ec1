"""What delegating costs, beside the competitors. Times are off the scripted model's clock."""

import asyncio
import re
import time
from functools import partial

from benchmarks.contenders import BARE, OURS, competitors
from benchmarks.measuring import all_processes, fresh_world, medians, megabytes, ms, table
from pi_subagents.app.demo.model import Reply
from tests.support.world import until

CALL_RATE = 300
TASK_CHARACTERS = 600
PARENT_TURN_SECONDS = 0.3
SETTLE_SECONDS = 1.5
_WORDS = "Read the module and its tests, then report what they leave untested. "


async def delegate(contender, count, rate=CALL_RATE, resumes=False, extension=False):
    async with fresh_world() as world:
        if extension:
            world.extension("")
        await contender.set_up(world)
        parent = await world.pi()
        tasks = [f"JOB-{n}: {_WORDS * 10}"[:TASK_CHARACTERS] for n in range(count)]
        calls = contender.calls(tasks)
        if resumes:
            name = (await parent.delegate("Earlier."))["name"]
            calls = [("subagent", {"action": "send", "id": name, "message": tasks[0]})]
        await asyncio.sleep(SETTLE_SECONDS)
        answer, own, children = world.gate(), [], {}

        def script(request):
            if "Please delegate" not in request.text:
                children.setdefault(job := re.search(r"JOB-(\d+)", request.text)[1], request)
                return answer.wait() and f"REPORT-{job} is here."
            own.append(request)
            return (
                Reply("Noted.", delay=PARENT_TURN_SECONDS)
                if own[1:]
                else Reply(calls=calls, rate=rate)
            )

        def has_all(request):
            return all(f"REPORT-{n}" in request.text for n in range(count))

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
        await parent.close()
        await world.end_supervisor()
        for process in all_processes(world):  # Competitors leave some.
            process.kill()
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
    trials = {}
    for each in everyone:
        trials |= {(each.name, count): partial(delegate, each, count) for count in (1, 4)}
        trials[each.name, "whole"] = partial(delegate, each, 1, rate=None)
    trials["ours", "resume"] = partial(delegate, OURS, 1, resumes=True)
    trials["ours", "extension"] = partial(delegate, OURS, 1, extension=True)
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
            row("Overhead, 1 child", 1, "overhead"),
            row("… of which the launch", 1, "launch"),
            row("Overhead, 4 children", 4, "overhead"),
            row("… of which the launch", 4, "launch"),
            row("Overhead, 1 child, a call that arrives whole", "whole", "overhead"),
            row("Overhead, 1 resume", "resume", "overhead"),
            row("Overhead, 1 child that loads another extension", "extension", "overhead"),
            row("Parent turns for 4 simultaneous results", 4, "turns", number),
            row(f"Added to Pi's start ({ms(bare['start'])})", "start", "start"),
            row("… with no supervisor running yet", "cold", "start"),
            row("Characters added to the first request", "start", "size", number),
            row("… on demand", "on demand", "size", number),
            row("Memory of all processes, 4 children", 4, "memory", "{:,.0f} MB".format),
        ],
    )
