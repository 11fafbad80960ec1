"""Everything dies at random. Here a seed replays to the last event, so a failure can be studied."""

import asyncio
import random
from contextlib import nullcontext, suppress

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.clock import fake_the_clock, rare_reviews
from tests.support.folders import entry
from tests.support.rig import Rig

WEIGHTS = {
    "call": 6,
    "early": 2,
    "finish": 8,
    "work": 3,
    "ask": 3,
    "answer": 3,
    "steer": 2,
    "stop": 2,
    "kill child": 2,
    "kill keeper": 1,
    "kill runner": 2,
    "kill supervisor": 2,
    "kill parent": 1,
    "kill all": 0.5,
    "reload": 1,
    "resume": 2,
    "rerun": 3,
    "outage": 3,
    "ask the user": 1,
    "wait": 3,
}


async def storm(rig, seed, steps=150):
    """Returns each parent's results, in order, and checks that each launch has exactly one."""
    chance, started = random.Random(seed), []
    rig.settings(maxConcurrent=3)
    rig.allow_spares()
    console = await rig.shell()
    parents = [await rig.pi(f"parent-{n}") for n in range(2)]
    for step in range(steps):
        (act,) = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        index = chance.randrange(2)
        parent, alive = parents[index], [c for c in rig.children if c.alive and c.prompts]
        child = chance.choice(alive) if alive else None
        batch = [entry(f"child-{step}-{n}") for n in range(chance.randint(1, 4))]
        if len(batch) > 2:
            batch[1]["each"], batch[2]["after"] = ["a", "b"], [batch[1]["name"]]
        with suppress(Refusal):
            match act:
                case "call" | "early":
                    await parent.request(
                        requests.Preview("call", {"action": "start", "children": batch[:2]})
                    )
                    if act == "call":
                        started += (await parent.tool("start", children=batch))["children"]
                case "resume" if started:
                    started.append(
                        await parent.start(sessionFile=chance.choice(started)["sessionFile"])
                    )
                case "rerun" if batches := [
                    e for e in parent.placed if e.custom_type == "subagent_batch"
                ]:
                    reply = await parent.tool(
                        "send", id=chance.choice(batches).details["id"], message="Again."
                    )
                    started += reply.get("children", [])
                case "finish" if child:
                    await child.finishes()
                case "outage" if child:
                    await child.finishes("", stop="error", error="429 Too many requests")
                case "ask the user" if child:
                    await child.asks(forUser=True)
                case "work" if child:
                    await child.says("Finding.", ("bash", {}), cost=0.01)
                case "ask" if child:
                    await child.asks(wait=chance.random() < 0.5)
                case "answer" | "steer" if child:
                    await console.request(requests.Send(child.job.launch, "Words."))
                case "stop" if started:
                    await console.request(requests.Stop(chance.choice(started)["id"]))
                case "kill child" if child:
                    await child.crashes()
                case "kill keeper" if child:
                    await child.loses_its_keeper()
                case "kill runner" if runners := [c for c in rig.clients if c.runner]:
                    await chance.choice(runners).kill_runner()
                case "kill supervisor":
                    await rig.restart()
                case "kill parent" | "kill all":
                    await parent.disconnect()
                    if act == "kill all":
                        await rig.restart(without=[parent])
                        parent.runner = None
                    parents[index] = await rig.pi(f"parent-{index}")
                case "reload":
                    await parent.reload()
                    await parent.connect()
                case "wait":
                    seconds = chance.choice([0.1, 6, 40, 40, 700])
                    with rare_reviews() if seconds == 700 else nullcontext():
                        await asyncio.sleep(seconds)
    await console.request(requests.StopAll(None))
    await asyncio.sleep(60)
    results = [mail.details for parent in parents for mail in parent.mail()]
    assert sorted(each["id"] for each in results) == sorted(each["id"] for each in started)
    return [(each["name"], each["status"], each.get("error"), each["elapsed"]) for each in results]


@pytest.mark.parametrize("seed", range(8))
async def test_each_launch_has_one_result_and_nothing_is_left(rig, seed):
    assert len(await storm(rig, seed)) > 30


def test_a_seed_replays(tmp_path):
    async def run(folder):
        with pytest.MonkeyPatch.context() as patch:
            fake_the_clock(patch)
            async with Rig(tmp_path.resolve() / folder) as rig:
                return await storm(rig, seed=99)

    assert asyncio.run(run("first")) == asyncio.run(run("second"))
