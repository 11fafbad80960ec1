"""Which model a real child runs on, and the limits on how many, how long and how much."""

import json

import pytest

from pi_subagents.app.demo.model import Reply
from pi_subagents.supervisor.data import State
from tests.support.world import entries, entry, until


def used(result):
    body = result["requests"][0].body
    return body["model"], body.get("reasoning_effort")


async def test_the_call_outranks_the_definition_the_pool_and_the_parent(world):
    world.define("cheap", "model: small")
    world.define("same", "model: inherit\nthinking: low")
    parent = await world.pi()
    await parent.command("set_thinking_level", level="high")
    assert used(await parent.delegate("Done.")) == ("large", "high")
    world.settings(modelPool=["gone/model", "unpriced"], modelClasses={"Deep": ["small", "large"]})
    assert used(await parent.delegate("Done.")) == ("unpriced", None)
    assert used(await parent.delegate("Done.", agent="same")) == ("large", "low")
    assert used(await parent.delegate("Done.", agent="cheap")) == ("small", None)
    deep = await parent.delegate("Done.", agent="cheap", model="deep", thinking="medium")
    assert used(deep) == ("large", "medium")
    shown = {(row.label, row.cost is None) for row in await world.api.history()}
    assert ("test-worker scripted/unpriced (off)", True) in shown


async def test_a_started_child_is_never_switched_to_the_next_model(world):
    world.settings(modelClasses={"fast": ["small", "large"]})
    result = await (await world.pi()).delegate(Reply("Down", status=500), model="fast")
    assert result["status"] == "failed"
    assert {request.body["model"] for request in result["requests"]} == {"small"}


async def test_an_extensions_own_default_model_does_not_displace_the_chosen_one(world):
    world.extension(
        """pi.on("session_start", (_, ctx) =>
          inChild && pi.setModel(ctx.modelRegistry.find("scripted", "small")));"""
    )
    assert used(await (await world.pi()).delegate("Done.", thinking="high")) == ("large", "high")


@pytest.mark.parametrize("source", ["flag", "project"])
async def test_a_provider_from_an_extension_works_in_children(world, source):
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
    name = "provider.ts" if source == "flag" else "project/.pi/extensions/provider.ts"
    path = world.extension(f'pi.registerProvider("extra", {json.dumps(config)});', name)
    parent = await world.pi(
        "--model", "extra/own", *(("-e", path) if source == "flag" else ("--approve",))
    )
    assert used(await parent.delegate("Done.")) == ("own", None)


@pytest.mark.parametrize("by", ["setting", "variable", "flag"])
async def test_the_queue_keeps_its_order_and_a_queued_child_can_be_sent_to_or_stopped(world, by):
    world.settings(maxConcurrent=1 if by == "setting" else 5)
    env = {"PI_SUBAGENT_MAX_SUBAGENTS": "1"} if by == "variable" else {}
    gate, parent = (
        world.gate(),
        await world.pi(*("--subagent-concurrency", "1") * (by == "flag"), **env),
    )
    names = ["first-one", "second-one", "third-one", "fourth-one"]
    for name in names:
        world.model.on(name, gate.before("Done."))
    batch = await parent.tool("start", children=[entry(name, name) for name in names])
    assert [job["status"] for job in (await parent.tool("status"))["jobs"]] == ["active"] + [
        "queued"
    ] * 3
    await parent.tool("send", id="second-one", message="Sent while queued.")
    await parent.tool("stop", id="third-one")
    gate.set()
    results = [await parent.result(child) for child in batch["children"]]
    assert [each["status"] for each in results] == [
        "completed",
        "completed",
        "cancelled",
        "completed",
    ]
    cues = [request.cue for request in world.model.requests if request.cue in names]
    assert list(dict.fromkeys(cues)) == ["first-one", "second-one", "fourth-one"]
    assert world.model.asked("second-one")[-1].last == "Sent while queued."


async def test_a_saved_setting_applies_at_once_and_a_bad_one_is_named(world):
    world.settings(maxConcurrent=1, deliver="soon")
    parent = await world.pi()
    await parent.start(world.hang(), name="first-one")
    queued = await parent.start("Done.", name="second-one")
    assert queued["queued"]
    (notice,) = parent.notices()
    assert 'deliver cannot be "soon"' in notice
    world.settings(maxConcurrent=2)
    assert (await parent.result(queued))["status"] == "completed"


@pytest.mark.parametrize("by", ["timeoutMs", "maxMinutes"])
async def test_a_time_limit_keeps_the_findings(world, by):
    world.settings(**({by: 0.1} if by == "maxMinutes" else {}))
    result = await (await world.pi()).delegate(
        world.hang(), **({by: 6000} if by == "timeoutMs" else {})
    )
    assert (result["status"], result["error"], result["report"]) == (
        "timed-out",
        "timeout",
        "Partial finding.",
    )


async def test_the_cost_limit_stops_running_children_and_refuses_more(world):
    world.settings(maxCostUsd=0.25)
    parent = await world.pi()
    assert "has no price" in await parent.refusal(**entry(model="unpriced"))
    world.settings(maxCostUsd=0.25, freeModels=["scripted/unpriced"])
    bystander = await parent.start(world.hang(), name="free-worker", model="unpriced")
    await world.row(bystander, lambda row: row.latest)
    costly = Reply("Costly finding.", [("bash", {"command": "sleep 300"})], tokens=100_000)
    for result in (await parent.delegate(costly), await parent.result(bystander)):
        assert (result["status"], result["error"]) == (State.CANCELLED, "cost-limit")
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
