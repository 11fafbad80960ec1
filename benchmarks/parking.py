"""A storm of 429s on real Pi with its own retries, and what parked children cost at rest."""

import asyncio
import time

import psutil

from benchmarks.measuring import allow_fakes, fresh_world, table
from pi_subagents.app.demo.model import Reply, call
from tests.support.world import until

CHILDREN, STORM_SECONDS, PARKED, REST_SECONDS = 24, 45, 100, 30


async def storm():
    async with fresh_world() as world:
        world.pi_settings(retry={})
        parent, ends = await world.pi(), time.monotonic() + STORM_SECONDS
        refused = []

        def child(request):
            if time.monotonic() > ends:
                return "Done."
            refused.append(request)
            return Reply("Rate limit exceeded.", status=429)

        world.model.on("Work", child)
        cue = await parent.begin(
            call("subagent", task="Work on {item}.", each=list(map(str, range(CHILDREN))))
        )
        await until(lambda: len(parent.mail()) == CHILDREN, 300)
        after = time.monotonic() - ends
        await parent.idle()
        completed = sum(each["details"]["status"] == "completed" for each in parent.mail())
        return [
            [f"Completed, of {CHILDREN} in a storm of {STORM_SECONDS} s", str(completed)],
            ["Times that the parent was woken", str(len(world.model.asked(cue)) - 2)],
            [
                "Requests refused; seconds from its end to the last result",
                f"{len(refused)}; {after:.0f}",
            ],
        ]


async def at_rest():
    async with fresh_world() as world:
        allow_fakes(world)
        world.settings(maxConcurrent=PARKED)
        await world.api.start("fake", "outage 3600 {item}", each=list(map(str, range(PARKED))))

        async def are_parked():
            return [row.state for row in await world.api.status()] == ["parked"] * PARKED

        await until(are_parked)
        await until(lambda: not world.processes())
        await asyncio.sleep(3)
        supervisor = psutil.Process(await world.supervisor_pid())
        supervisor.cpu_percent()
        await asyncio.sleep(REST_SECONDS)
        return [
            [
                f"The supervisor with {PARKED} parked children",
                f"{supervisor.cpu_percent():.1f}% of a core",
            ]
        ]


async def run(_runs):
    table(["", "Measured"], await storm() + await at_rest())
