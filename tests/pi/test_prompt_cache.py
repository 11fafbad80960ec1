"""Siblings share a provider's prompt cache, on real Pi."""

import json
import re
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from tests.support import providers
from tests.support.caches import AnthropicCache, OpenAiCache
from tests.support.folders import entries
from tests.support.world import bash, until

SKILL = "---\nname: tidy\ndescription: Tidies up.\n---\nSweep the floor."


@pytest.fixture(autouse=True)
async def patient(world):
    await world.host(ahead=600)


def is_held(row):
    return "Waits for a sibling" in row.latest


async def one_ahead_and_one_held(world, first, *second, **options):
    ahead = await world.launch(first, **options)
    await until(lambda: world.model.requests)
    held = await world.launch(*second, **options)
    await world.row(held, is_held)
    return ahead, held


@pytest.mark.parametrize("cache", [AnthropicCache, OpenAiCache])
async def test_a_sibling_in_another_worktree_reads_what_the_first_has_cached(world, cache):
    world.repository(**{"AGENTS.md": "Mind the gap. " * 500, ".pi/skills/tidy/SKILL.md": SKILL})
    world.write("agent/trust.json", {str(world.project): True})
    cache().join(world)
    gate = world.gate()
    both = await one_ahead_and_one_held(world, gate.before("One."), "Two.", worktree=True)
    assert len(world.model.requests) == 1
    gate.set()
    assert [(await world.api.wait(each.id)).report for each in both] == ["One.", "Two."]
    first, second = world.model.requests
    assert first.charge.read == 0
    assert second.charge.full_price_tokens < first.charge.full_price_tokens / 4
    assert "./.pi/skills/tidy/SKILL.md" in json.dumps(second.body)


async def test_a_child_in_a_subfolder_of_a_worktree_knows_where_it_and_its_files_are(world):
    world.repository(**{"AGENTS.md": "Mind the gap.", "sub/AGENTS.md": "Mind the step."})
    started = await world.launch(bash("pwd"), "Done.", worktree=True, cwd="sub")
    await world.api.wait(started.id)
    first, second = world.model.requests
    prompt = first.messages[0][1]
    assert re.findall('instructions path="(.*)"', prompt) == ["../AGENTS.md", "./AGENTS.md"]
    assert str(world.root) not in prompt
    assert f"Your working directory is {second.last.strip()}." in first.last


async def test_the_reviewers_of_two_worktrees_share_a_prefix_and_know_their_own(world):
    world.repository(**{"AGENTS.md": "Mind the gap."})
    world.model.on("Review another", call("subagent_done", data={"approved": True, "findings": []}))
    folders = []
    for _ in range(2):
        started = await world.launch("Done.", worktree=True, review="reviewer")
        result = await world.api.wait(started.id)
        folders.append(entries(result.session_file)[0]["cwd"])
    one, other = world.model.asked("Review another")
    assert (one.messages[0], one.body["tools"]) == (other.messages[0], other.body["tools"])
    assert f"You work in a git worktree, {folders[1]}," in other.last


async def test_a_held_child_that_is_stopped_sends_nothing(world):
    OpenAiCache().join(world)
    _, held = await one_ahead_and_one_held(world, world.gate().before("One."), "Two.")
    await world.cli("stop", held.id)
    result = await world.api.wait(held.id)
    assert result.error == "stopped"
    assert '"stopReason":"aborted"' in Path(result.session_file).read_text()
    assert len(world.model.requests) == 1


async def test_an_interruption_reaches_a_held_child_and_no_extension_sees_a_dialog(world):
    world.extension('pi.on("ui_prompt_start", () => fs.writeFileSync(`${root}/announced`, ""));')
    OpenAiCache().join(world)
    world.model.on("Do this instead.", "Done instead.")
    _, held = await one_ahead_and_one_held(world, world.gate().before("One."), "Two.")
    await world.api.send(held.id, "Do this instead.", interrupt=True)
    assert (await world.api.wait(held.id)).report == "Done instead."
    assert not (world.root / "announced").exists()


async def test_a_websocket_that_fails_lets_the_siblings_send(world):
    provider, gate = providers.FailingProvider(), world.gate()
    error = {"type": "error", "status_code": 400, "error": {"message": "No."}}
    provider.join(world, "openai-codex-responses", (101, {}, error))
    models = json.loads((world.home.agent_dir / "models.json").read_text())
    prices = {"input": 1, "output": 1, "cacheRead": 0.1, "cacheWrite": 0}
    models["providers"]["failing"]["models"][0]["cost"] = prices
    world.write("agent/models.json", models)
    answer, asked = provider.next_answer, []
    provider.next_answer = lambda: asked.append(1) or (gate.wait() and answer())
    try:
        await world.launch(model=providers.MODEL)
        await until(lambda: asked)
        held = await world.launch(model=providers.MODEL)
        await world.row(held, is_held)
        gate.set()
        assert (await world.api.wait(held.id)).error == "provider-error"
    finally:
        provider.shutdown()
        provider.server_close()


async def test_a_child_that_keeps_missing_takes_its_own_key_and_keeps_that_for_a_resume(world):
    def missing(request):
        request.cached_tokens = 0
        return bash("true")

    OpenAiCache().join(world)
    started = await world.launch(*[missing] * 3, "Done.")
    path = (await world.api.wait(started.id)).session_file
    await world.cli("start", "--resume", path, "Go on.", "--wait")
    shared, *keys = (each.body["prompt_cache_key"] for each in world.model.requests)
    own = entries(path)[0]["id"]
    assert keys == [shared, shared, own, own]
    assert shared != own


async def test_a_fork_of_a_child_has_that_childs_key(world):
    world.settings(maxDepth=2)
    OpenAiCache().join(world)
    world.model.on("Look alone.", "Seen.")
    fork = call("subagent", agent="worker", task="Look alone.", context="fork", wait=True)
    result = await world.api.wait((await world.launch(fork, Reply("Done."))).id)
    assert result.status is State.COMPLETED
    (request,) = world.model.asked("Look alone.")
    assert request.body["prompt_cache_key"] == world.model.requests[0].body["prompt_cache_key"]
    assert request.charge.read
