"""Whatever befalls children and their reviewers, each ends, and none completes unapproved."""

import asyncio
import os
import random
from contextlib import suppress

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry

VERDICTS = ({"approved": True}, {"approved": False, "findings": ["No."]}, "nonsense")


async def goes_on(child, verdict):
    if not child.is_at_work or child._calls:
        return
    await (child.gives(verdict) if "-review" in child.name else child.finishes())


async def befall(rig, shell, draw):
    child = draw.choice([each for each in rig.children if each.alive] or rig.children)
    is_free = child.is_at_work and not child._calls
    match draw.choice(["work"] * 8 + ["kill", "outage", "ask", "send", "stop", "crash", "resume"]):
        case "work":
            await goes_on(child, draw.choice(VERDICTS))
        case "kill":
            await child.crashes()
        case "outage" if is_free:
            await child.finishes("", stop="error", error="429 Slow down")
        case "ask" if is_free:
            await child.asks(forUser=True)
        case "send":
            await shell.request(requests.Send(child.name, "Hm.", interrupt=draw.random() < 0.5))
        case "stop":
            await shell.request(requests.Stop(child.name))
        case "crash":
            await rig.restart()
        case "resume":
            ended = [row for row in await shell.history() if not row.reviews]
            if ended:
                await shell.launch(sessionFile=draw.choice(ended).session_file, task="Go on.")


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAOS_SEEDS", "8"))))
async def test_every_child_ends_and_only_an_approved_one_completes(rig, shell, seed):
    draw = random.Random(seed)
    rig.settings(maxConcurrent=draw.choice([1, 2]))
    call = entry("many", agent="explore", each=["a", "b", "c"], review="reviewer")
    await shell.request(requests.Start(call))
    for _step in range(50):
        with suppress(Refusal):
            await befall(rig, shell, draw)
        await asyncio.sleep(draw.choice([0, 0, 0.1, 1, 12]))
    for _step in range(200):
        if not (live := await shell.request(requests.Status(None))):
            break
        for ask in (ask for row in live for ask in row.asks):
            await shell.request(requests.Answer(ask.id, "Yes."))
        for child in list(rig.children):
            await goes_on(child, VERDICTS[0])
        await asyncio.sleep(3)
    assert await shell.states() == {}
    rows = await shell.history()
    approved = {row.reviews for row in rows if row.latest.startswith("Approved")}
    for row in (row for row in rows if row.state == "completed" and not row.reviews):
        assert (row.review.approved, row.session_file in approved) == (True, True)
        assert row.review.rounds <= 3
