"""A fork starts from its parent's conversation, in a request that a cache can serve."""

import json
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.transcripts.transcript import Transcript
from tests.support import anthropic
from tests.support.world import bash

CHANGES_THE_PROMPT = """
    pi.on("before_agent_start", (event) => ({ systemPrompt: event.systemPrompt + "\\nBe kind." }));
"""
CHANGES_THE_LIST = """
    pi.on("context", ({ messages }) => ({ messages: messages.filter((m) => m.role !== "custom") }));
"""


def unmarked(value):
    """Anthropic's mark of where to cache moves on with each request."""
    if isinstance(value, dict):
        return {key: unmarked(each) for key, each in value.items() if key != "cache_control"}
    return list(map(unmarked, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("wire", "history"),
    [
        ("openai", "plain"),
        ("openai", "compacted"),
        ("openai", CHANGES_THE_PROMPT),
        ("openai", CHANGES_THE_LIST),
        ("anthropic", "plain"),
        ("anthropic", "compacted"),
    ],
    ids=[
        "openai",
        "openai compacted",
        "a forced prompt",
        "a filter",
        "anthropic",
        "anthropic compacted",
    ],
)
async def test_its_first_request_begins_with_its_parents_last(world, wire, history):
    models = json.loads((world.home.agent_dir / "models.json").read_text())
    if wire == "anthropic":
        anthropic.serve(world.model)
        models["providers"]["scripted"] |= {
            "api": "anthropic-messages",
            "baseUrl": world.model.url[:-3],
        }
    else:
        models["providers"]["scripted"]["compat"] = {"promptCacheKeyMode": "enabled"}
    world.write("agent/models.json", models)
    world.pi_settings(defaultThinkingLevel="low", compaction={"keepRecentTokens": 1})
    world.settings(modelPool=["small"])
    if "pi.on" in history:
        world.extension(history)
    parent = await world.pi()
    await parent.run(
        Reply("", [("bash", {"command": "echo é"})], thinking="Let me think."), "Seen."
    )
    if history == "compacted":
        assert (await parent.command("compact"))["success"]
    if history != CHANGES_THE_PROMPT:
        world.write("project/AGENTS.md", "Written since the parent started.")
    world.model.on("Go on alone", call("subagent", task="More"), "Found it.")
    forks = Reply(
        "", [("subagent", {"task": "Go on alone.", "context": "fork"})], thinking="A fork."
    )
    last = (await parent.run(forks))[0].body
    result = await world.api.wait("go-alone")
    first, second = world.model.asked("Go on alone")
    begins = first.body | {"messages": first.body["messages"][: len(last["messages"])]}
    assert json.dumps(unmarked(begins)) == json.dumps(unmarked(last))
    assert "prompt_cache_key" in last or "signed: A fork." in json.dumps(first.body)
    assert "You are the fork" in json.dumps(first.body["messages"][len(last["messages"]) :])
    assert "not found" in json.dumps(second.body["messages"][-1])
    assert (result.report, result.notes) == ("Found it.", ())
    assert (await world.api.find("go-alone")).cached == (0.75 if wire == "anthropic" else 0)


async def test_a_narrowed_fork_gets_the_child_tools_and_resumes_like_any_child(world):
    world.settings(maxDepth=2)
    parent = await world.pi()
    await parent.run("The password is swordfish.")
    result = await parent.delegate(bash("touch ran"), "Done.", context="fork", tools=["read"])
    assert "swordfish" in result["requests"][0].text
    assert set(result["requests"][0].tools) == {
        "read",
        "subagent_done",
        "caller_ping",
        "caller_ask",
    }
    assert not (world.project / "ran").exists()
    first = (transcript := Transcript(Path(result["sessionFile"]))).block(transcript.span[0])
    assert (first.title, first.folded) == ("forked", True)
    assert "swordfish" in first.body

    forked = await world.api.wait((await world.launch("Done.", fork=parent.file)).id)
    assert "swordfish" in world.model.requests[-1].text
    await world.api.wait((await world.launch("Again.", resume=forked.session_file)).id)
    assert "subagent_done" in world.model.requests[-1].tools
    assert "subagent" not in world.model.requests[-1].tools
