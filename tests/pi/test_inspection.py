"""`inspect` and `usage` on what real Pi writes."""

import json

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import dumps
from tests.support.caches import AnthropicCache, OpenAiCache
from tests.support.folders import entry
from tests.support.world import bash


async def test_a_childs_time_and_cost_add_up_to_its_row_in_every_interface(world):
    world.repository()
    world.settings(maxDepth=2)
    world.write("project/big.txt", "A line of text.\n" * 500)
    world.model.on("Dig", "Deep finding.")
    world.model.on("Review another", call("subagent_done", data={"approved": True, "findings": []}))
    together = Reply(calls=[("read", {"path": "big.txt"}), ("bash", {"command": "true"})])
    delegate = call("subagent", action="start", **entry("grand-child", "Dig"))
    parent = await world.pi()
    options = {"review": "reviewer", "check": "true", "isolation": "worktree"}
    result = await parent.delegate(together, delegate, "Delegated.", "Done.", **options)
    found, row = await world.api.inspect("test-worker"), await world.api.find("test-worker")
    assert {"preparing", "starting", "model", "tools", "children", "check", "review"} <= set(
        found.seconds
    )
    before_its_start = found.seconds.get("queue", 0) + found.seconds["preparing"]
    in_the_row = sum(found.seconds.values()) - before_its_start
    assert in_the_row == pytest.approx(row.elapsed(0), abs=0.05)
    assert sum(each.cost for each in found.turns) == pytest.approx(row.cost)
    assert found.total.cost == pytest.approx(sum(e.cost for e in await world.api.history()))
    assert set(found.costs) >= {"reviewers", "children"}
    assert [each.is_largest for each in found.turns[0].calls] == [True, False]
    request = result["requests"][0]
    assert set(found.told.tools) == set(request.tools)
    assert all(
        each in request.text for each in (*found.told.system_prompt.values(), *found.told.tasks)
    )
    printed = await world.cli("inspect", "test-worker", "--json")
    assert json.loads(printed.stdout) == json.loads(dumps(found))
    assert "◆ read big.txt" in (await world.cli("inspect", "test-worker", "--full")).stdout
    spent = json.loads((await world.cli("usage", "--by", "day", "--json")).stdout)["day"]
    assert sum(each["inputTokens"] for each in spent) == found.total.input_tokens
    assert "NEW INPUT" in (await world.cli("usage")).stdout


async def test_a_fork_pays_for_its_compaction_and_not_for_what_it_inherited(world):
    world.pi_settings(compaction={"keepRecentTokens": 10})
    parent = await world.pi()
    full = Reply(calls=[("write", {"path": "a", "content": "b" * 900})], tokens=199_000)
    result = await parent.delegate(full, "Done.", context="fork")
    found = await world.api.inspect("test-worker")
    assert [each.kind for each in found.turns] == ["reply", "compaction", "reply"]
    assert sum(each.cost for each in found.turns) == pytest.approx(result["cost"])
    assert found.seconds["compaction"] > 0
    assert found.told.system_prompt
    assert "1 request" in found.notes[0]
    assert "inherited" in found.notes[0]


async def test_a_retry_is_the_providers_time_and_its_words_are_left_out(world):
    failures = [Reply("Bad key: hunter2", status=503)]
    started = await world.launch(lambda _: failures.pop() if failures else bash("true"), "Done.")
    await world.api.wait(started.id)
    found = await world.api.inspect(started.id)
    assert [each.error for each in found.turns] == ["failed with status 503", "", ""]
    assert found.seconds["provider"] > 0
    assert "hunter2" not in dumps(found)


async def test_a_fork_that_keeps_its_parents_cache_was_told_what_its_parent_was(world):
    result = await (await world.pi()).delegate("Done.", context="fork")
    told, (request,) = (await world.api.inspect("test-worker")).told, result["requests"]
    assert set(told.tools) == set(request.tools)
    assert all(each in request.text for each in told.system_prompt.values())


@pytest.mark.parametrize("cache", [AnthropicCache, OpenAiCache])
async def test_the_caches_share_is_what_the_provider_served(world, cache):
    cache().join(world)
    started = await world.launch(bash("true"), bash("true"), "Done.")
    result = await world.api.wait(started.id)
    found, charges = await world.api.inspect(started.id), [e.charge for e in world.model.requests]
    assert [each.cache_read_tokens for each in found.turns] == [each.read for each in charges]
    served = sum(e.read for e in charges) / sum(e.new + e.read + e.written for e in charges)
    assert found.used.cached == pytest.approx(served)
    assert served > 0.5
    assert sum(found.costs.values()) == pytest.approx(result.cost)
    assert found.costs["cacheRead"] > 0
    assert "unexplained" not in found.costs
    (spent,) = await world.api.usage("day", 1)
    assert spent.cache_read_tokens == found.used.cache_read_tokens
