"""Which model a real child runs on, and the limits on how many, how long and how much."""

import json

import pytest

from pi_subagents.app.demo.model import Reply
from pi_subagents.supervisor.data import State
from tests.support.folders import entries, entry
from tests.support.world import until


def used(result):
    body = result["requests"][0].body
    return body["model"], body.get("reasoning_effort")


async def test_a_child_has_its_parents_model_and_thinking_unless_the_call_names_others(world):
    world.settings(modelClasses={"Cheap": ["gone/model", "unpriced"]})
    parent = await world.pi()
    await parent.command("set_thinking_level", level="high")
    assert used(await parent.delegate("Done.")) == ("large", "high")
    assert used(await parent.delegate("Done.", model="cheap")) == ("unpriced", None)
    shown = {(row.label, row.cost is None) for row in await world.api.history()}
    assert ("test-worker scripted/unpriced (off)", True) in shown


async def test_an_extensions_own_default_model_does_not_displace_the_chosen_one(world):
    world.extension(
        """pi.on("session_start", (_, ctx) =>
          inChild && pi.setModel(ctx.modelRegistry.find("scripted", "small")));"""
    )
    assert used(await (await world.pi()).delegate("Done.", thinking="high")) == ("large", "high")


async def test_a_provider_from_an_extension_works_in_children(world):
    model = {"id": "own", "name": "own", "reasoning": False, "input": ["text"], "maxTokens": 999}
    model |= {
        "contextWindow": 99_000,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
    }
    config = {
        "baseUrl": world.model.url,
        "api": "openai-completions",
        "apiKey": "k",
        "models": [model],
    }
    path = world.extension(f'pi.registerProvider("extra", {json.dumps(config)});', "provider.js")
    parent = await world.pi("--model", "extra/own", "-e", path)
    assert used(await parent.delegate("Done.")) == ("own", None)


async def test_pis_flag_sets_the_queue_and_a_message_waits_with_its_child(world):
    world.settings(maxConcurrent=5, deliver="soon")
    gate, parent = world.gate(), await world.pi("--subagent-concurrency", "1")
    await parent.start(gate.before("Done."), name="first-one")
    queued = await parent.start("Done.", name="second-one")
    assert queued["queued"]
    await parent.tool("send", id="second-one", message="Sent while queued.")
    gate.set()
    await parent.result(queued)
    assert world.model.asked(queued["cue"])[0].last.endswith("\n\nSent while queued.")
    (notice,) = parent.notices()
    assert 'deliver cannot be "soon"' in notice


async def test_the_cost_limit_stops_running_children_and_refuses_more(world):
    world.settings(maxCostUsd=0.25)
    parent = await world.pi()
    assert "has no price" in await parent.refusal(**entry(model="unpriced"))
    world.settings(maxCostUsd=0.25, freeModels=["scripted/unpriced"])
    bystander = await parent.start(world.hang(), name="free-worker", model="unpriced")
    await world.row(bystander, lambda row: row.latest)
    costly = Reply("Costly finding.", [("bash", {"command": "sleep 300"})], tokens=100_000)
    for result in (await parent.delegate(costly), await parent.result(bystander)):
        assert result["status"] == State.CANCELLED
        assert result["error"] == "cost-limit"
        assert result["report"].endswith(" finding.")
    await world.end_supervisor()
    assert "reaches maxCostUsd" in await parent.refusal(**entry())


async def test_a_childs_cost_is_in_pis_own_total_once(world):
    parent = await world.pi()
    result = await parent.delegate(Reply("Done.", tokens=100_000))
    await parent.idle()
    await parent.close()
    reopened = await world.pi("--session", parent.file)
    await reopened.run("Again.")
    await until(lambda: reopened.of_type("agent_settled"))
    own = [
        e["message"]["usage"]["cost"]["total"]
        for e in entries(parent.file)
        if "usage" in e.get("message", {})
    ]
    total = (await reopened.command("get_session_stats"))["data"]["cost"]
    assert total == pytest.approx(sum(own) + result["cost"])
    assert result["cost"] > 0.3
