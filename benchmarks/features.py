"""What each kind of launch costs, through each interface, with five packages loaded."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.contenders import OURS
from benchmarks.delegation import CALL_RATE, SETTLE_SECONDS
from benchmarks.measuring import fresh_world, medians, ms, table
from benchmarks.viewer import write_session
from pi_subagents.app.demo.model import Reply, call
from tests.pi.test_restrictions import MCP_SERVER
from tests.support.packages import popular
from tests.support.world import until

TASK = "JOB: " + "Check how the cache is invalidated, and where it is not. " * 10
WORK_SECONDS = 3
PROGRAM = Path(sys.executable).with_name("pi-subagents-tui")


@asynccontextmanager
async def world_with_packages(packages=True):
    async with fresh_world() as world:
        await OURS.set_up(world, popular() if packages else ())
        world.model.on("JOB", "Done.")
        yield world


async def first_request(world, cue):
    await asyncio.sleep(0.3)
    return (await until(lambda: world.model.asked(cue), 120))[0]


async def through_the_tool(prepare):
    """From the end of the parent's streamed call to the child's first request."""
    async with world_with_packages(packages=prepare is not slow_server) as world:
        parent, arguments = await prepare(world)
        await asyncio.sleep(SETTLE_SECONDS)
        cue = await parent.begin(Reply(calls=[("subagent", arguments)], rate=CALL_RATE))
        asked = await until(lambda: [r for r in world.model.requests if is_childs(r)], 120)
        return {"time": asked[0].at - world.model.asked(cue)[0].answered_at}


def is_childs(request):
    role, words = request.messages[-1]
    return role in ("user", "tool") and TASK.strip() in words


async def resume(world):
    parent = await world.pi()
    return parent, {
        "action": "send",
        "id": (await parent.delegate("Done."))["name"],
        "message": TASK,
    }


async def fork(world):
    write_session(path := world.root / "long.jsonl", 5, world.project)
    world.pi_settings(packages=popular(), compaction={"enabled": False})
    return await world.pi("--session", path), {"task": TASK, "context": "fork"}


async def worktree(world):
    world.repository(**{f"src/{n // 50}/{n}.py": f"x = {n}\n" for n in range(1_000)})
    return await world.pi(), {"agent": "scout", "task": TASK, "isolation": "worktree"}


async def task_first(world):
    return await world.pi(), {"task": TASK, "agent": "scout"}


async def slow_server(world):
    script = world.write("server.py", f"import time; time.sleep(5)\n{MCP_SERVER}")
    server = {"command": sys.executable, "args": [str(script)]}
    world.write("agent/mcp.json", {"mcpServers": {"slow": server}})
    return await world.pi(), {"agent": "scout", "task": TASK}


async def between_steps():
    async with world_with_packages() as world:
        world.model.on("FIRST", Reply("Done.", delay=WORK_SECONDS))
        await world.api.start_batch([{"name": "a", "task": "FIRST"}, {"task": TASK, "after": "a"}])
        second = await until(lambda: [r for r in world.model.requests if TASK.strip() in r.text])
        return {"time": second[0].at - world.model.asked("FIRST")[0].answered_at}


async def check():
    async with world_with_packages() as world:
        world.model.on("JOB", call("subagent_done", report="Done."))
        await world.api.wait((await world.api.start("scout", TASK, check="true")).id)
        return {"time": time.monotonic() - world.model.asked("JOB")[0].answered_at}


async def with_no_pi(interface):
    async with world_with_packages() as world:
        await world.api.status()
        began = time.monotonic()
        if interface == "python":
            await world.api.start("scout", TASK)
        else:
            await world.run(PROGRAM, "start", "scout", TASK)
        return {"time": (await first_request(world, "JOB")).at - began}


async def crowd(packages):
    """Gives the seconds for all, and those that the cores were busy."""
    async with world_with_packages(packages) as world:
        world.settings(maxConcurrent=8)
        began, before = time.monotonic(), psutil.cpu_times()
        started = await world.api.start("scout", "JOB {item}", each=list(map(str, range(200))))
        results = await world.api.wait_all(started.batch)
        assert {result.status for result in results} == {"completed"}
        took, idle = time.monotonic() - began, psutil.cpu_times().idle - before.idle
        return f"{took:.0f} s, cores {1 - idle / took / psutil.cpu_count():.0%} busy"


async def run(runs):
    trials = {
        "A resume": partial(through_the_tool, resume),
        "A call whose task comes before its agent": partial(through_the_tool, task_first),
        "A fork of a 5 MB conversation": partial(through_the_tool, fork),
        "A worktree of 1,000 files": partial(through_the_tool, worktree),
        "A child whose MCP server takes 5 s to start, with no packages": partial(
            through_the_tool, slow_server
        ),
        "From one step's answer to the next step's request": between_steps,
        "From an answer, through its check, to the result in Python": check,
        "A first launch from Python": partial(with_no_pi, "python"),
        "A first launch from the command line": partial(with_no_pi, "command"),
    }
    found = await medians(runs, trials)
    rows = [[label, ms(found[label, "time"])] for label in trials]
    rows.append(["200 short children through 8 slots", await crowd(packages=True)])
    rows.append(["… with no packages", await crowd(packages=False)])
    table(["", "Measured"], rows)
