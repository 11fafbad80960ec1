"""The `agents` setting: what it fixes for a definition, and who may change that."""

import asyncio
import json
import re

import pytest

from pi_subagents.supervisor.data import Unattended
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.service.test_budgets import by_the_user, errors, spends
from tests.support.folders import entry


async def test_a_model_cannot_move_a_pinned_agent_and_is_told_so(rig):
    rig.settings(agents={"Explore": {"model": "small", "thinking": "off"}})
    started = await (await rig.pi()).start(agent="explore", model="large:high", thinking="high")
    assert (started["model"], started["thinking"]) == ("scripted/small", "off")
    assert (
        'It has the model scripted/small, not "large:high": the user has fixed' in started["text"]
    )
    assert 'It has thinking off, not "high"' in started["text"]


@pytest.mark.parametrize("model", ["", "default", "small", "scripted/small"])
async def test_a_call_that_agrees_with_a_pin_is_told_nothing(rig, model):
    rig.settings(agents={"worker": "small"})
    started = await (await rig.pi()).start(agent="general-purpose", model=model)
    assert (started["model"], started["notes"]) == ("scripted/small", [])


async def test_a_level_after_a_pinned_model_is_pinned_too(rig):
    rig.settings(agents={"worker": "large:low"})
    assert (await (await rig.pi()).start(thinking="high"))["thinking"] == "low"


async def test_a_pin_holds_for_the_resume_of_a_child_that_began_without_it(rig):
    parent = await rig.pi()
    await parent.delegate()
    rig.settings(agents={"worker": "small"})
    resumed = await parent.tool("send", id="test-worker", message="More", model="large")
    assert resumed["model"] == "scripted/small"


async def test_a_models_command_obeys_a_pin(rig):
    rig.settings(agents={"worker": {"model": "small", "maxTurns": 3, "maxCostUsd": 1}})
    command = await rig.shell(PI_SESSION_ID="s")
    start = requests.Start(entry(model="large", maxTurns=9), unattended=Unattended(max_cost=9))
    assert (await command.request(start)).row.model == "scripted/small"
    assert rig.child().max_turns == 3
    await spends(rig, "test-worker", 1)
    assert rig.running() == []


async def test_a_person_overrides_each_pin_and_a_models_resume_keeps_that(rig, shell):
    rig.settings(agents={"worker": {"model": "small:off", "maxTurns": 3, "maxCostUsd": 1}})
    parent, fields = await rig.pi(), entry(model="large", thinking="high", maxTurns=9)
    started = await by_the_user(shell, parent, fields, max_cost=5)
    assert started.notes == ("Limits: $5.00; 9 turns.",)
    await rig.child().finishes(cost=2)
    await asyncio.sleep(1)
    resumed = await parent.tool("send", id="test-worker", message="More")
    assert (resumed["model"], resumed["thinking"]) == ("scripted/large", "high")
    assert resumed["notes"] == ["Limits: $3.00 left of $5.00; 9 turns."]


async def test_a_persons_cap_for_a_batch_leaves_each_childs_in_place(rig, shell):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    start = requests.Start(entry("many", each=["a", "b"]), unattended=Unattended(max_cost=5))
    assert (await shell.request(start)).notes == (
        "Limits: $5.00 for the batch together; $1.00 each (the user's limit for worker).",
    )


@pytest.mark.parametrize("items", [["a", "b", "c"], ["@find"]])
async def test_each_member_of_a_group_has_the_agents_cap_to_itself(rig, items):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    parent = await rig.pi()
    children = [entry("find", agent="explore"), entry("fix", each=items, after=["find"])]
    await parent.tool("start", children=children)
    await (rig.child("find").finishes() if items[1:] else rig.child("find").gives(list("abc")))
    await asyncio.sleep(1)
    for name, cost in (("fix-b", 0.9), ("fix-c", 0.9), ("fix-a", 1)):
        await spends(rig, name, cost)
    assert rig.running() == ["fix-b", "fix-c"]


async def test_a_model_cannot_renew_an_agents_cap_by_resuming_but_the_user_can_raise_it(rig):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    parent, again = await rig.pi(), {"id": "test-worker", "message": "Go on", "maxCostUsd": 9}
    await parent.start()
    await spends(rig, "test-worker", 1)
    assert errors(parent) == {"test-worker": "cost-limit"}
    assert "that the user allowed test-worker is used up" in await parent.refusal("send", **again)
    rig.settings(agents={"worker": {"maxCostUsd": 3}})
    assert "$2.00 left of $3.00" in (await parent.tool("send", **again))["text"]


@pytest.mark.parametrize(("pinned", "holds"), [(20, 20), (0, 30), (99, 30)])
async def test_pinned_turns_replace_the_definitions_within_the_settings_own(rig, pinned, holds):
    rig.settings(maxTurns=30, agents={"critic": {"maxTurns": pinned}})
    rig.define("critic", "maxTurns: 5")
    await (await rig.pi()).start(agent="critic")
    assert rig.child().max_turns == holds


async def test_a_reviewer_has_its_pins(rig):
    rig.settings(agents={"reviewer": {"model": "small", "maxTurns": 4, "maxCostUsd": 0.5}})
    parent = await rig.pi()
    await parent.start(review="reviewer", maxCostUsd=9)
    await rig.child().finishes(cost=2)
    await asyncio.sleep(1)
    reviewer = rig.child("test-worker-review")
    assert (reviewer.option("--model"), reviewer.max_turns) == ("scripted/small", 4)
    await spends(rig, "test-worker-review", 0.5)
    await asyncio.sleep(1)
    assert errors(parent) == {"test-worker": "review-failed"}


async def test_a_disabled_agent_is_hidden_from_a_model_and_a_person_can_start_it(rig, shell):
    rig.settings(agents={"reviewer": {"enabled": False}})
    parent = await rig.pi()
    assert "reviewer" not in (await parent.request(requests.Brief())).roster
    for call in ({"agent": "reviewer"}, {"review": "reviewer"}):
        assert "The user has disabled" in await parent.refusal(task="A", **call)
    assert (await shell.launch(agent="reviewer")).live


async def test_it_enables_what_a_definition_disables(rig):
    rig.define("critic", "enabled: false")
    rig.settings(agents={"critic": True})
    assert (await (await rig.pi()).start(agent="critic"))["status"] == "started"


async def test_the_refusal_of_a_missing_model_gives_the_setting_that_rescues_it(rig):
    rig.define("critic", "model: claude-opus-4-1")
    parent = await rig.pi()
    refusal = await parent.refusal(agent="critic", task="A")
    rig.settings(**json.loads("{" + re.search(r'"agents": \{.*?\}\}', refusal)[0] + "}"))
    assert (await parent.start(agent="critic"))["model"] == "scripted/large"


async def test_nothing_stands_in_for_a_pinned_model_that_is_missing(rig):
    rig.settings(agents={"worker": "haiku"})
    refusal = await (await rig.pi()).refusal(task="A", model="large")
    assert 'No model "haiku"' in refusal
    assert "The agents setting in" in refusal


async def test_an_agents_cap_refuses_a_model_with_no_price(rig, shell):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    with pytest.raises(Refusal, match="has no price"):
        await shell.launch(model="unpriced")


async def test_a_project_cannot_loosen_a_pin(rig):
    rig.settings(agents={"explore": {"model": "small", "maxTurns": 3}, "worker": False})
    loose = {"agents": {"explore": {"model": "large", "maxTurns": 0}, "worker": True}}
    for name in ("pi-subagents-tui.json", "settings.json"):
        rig.write(f"project/.pi/{name}", loose)
    rig.define("explore", "model: large\nmaxTurns: 99\ntools: read", folder="project/.pi/agents")
    rig.define("worker", "enabled: true", folder="project/.pi/agents")
    parent = await rig.pi(trust="granted")
    assert (await parent.start(agent="explore"))["model"] == "scripted/small"
    assert rig.child().max_turns == 3
    assert "has disabled" in await parent.refusal(agent="worker", task="A")


async def test_the_roster_shows_what_holds_and_names_a_pin_with_no_definition(rig, shell):
    pins = {"explore": {"model": "small", "maxCostUsd": 0.5}, "reviwer": "small", "far": "small"}
    rig.settings(agents=pins)
    briefing = await (await rig.pi()).request(requests.Brief())
    roster = await shell.request(requests.Agents(check=True))
    explore = next(each for each in roster.agents if each.name == "explore")
    assert (explore.what_is_pinned, explore.problems) == ("small, $0.50", ())
    assert roster.problems == (
        'The agents setting names "reviwer", which is no definition here. Did you mean "reviewer"?',
        'The agents setting names "far", which is no definition here.',
    )
    assert briefing.problems == roster.problems[:1]
    assert "\nexplore: (fixed model) " in briefing.roster


async def test_only_a_person_moves_a_parked_child_off_its_pinned_model(rig, shell):
    rig.settings(agents={"worker": "small"})
    await shell.launch()
    await rig.child().finishes("", stop="error", error="429 Too many requests")
    await asyncio.sleep(1)
    retry = requests.Retry("test-worker", "large")
    with pytest.raises(Refusal, match="has fixed the model of worker"):
        await (await rig.shell(PI_SESSION_ID="s")).request(retry)
    assert (await shell.request(retry))[0].model == "scripted/large"


async def test_a_persons_level_after_a_model_outranks_a_pinned_one(rig, shell):
    rig.settings(agents={"worker": "small:off"})
    assert (await shell.launch(model="large:high")).thinking == "high"


async def test_a_model_is_told_that_its_level_after_a_model_does_not_hold(rig):
    rig.settings(agents={"worker": {"thinking": "low"}})
    started = await (await rig.pi()).start(model="large:high")
    assert 'It has thinking low, not "high"' in started["text"]


async def test_what_a_person_chose_for_a_child_lifts_no_pin_of_its_reviewer(rig, shell):
    rig.settings(agents={"reviewer": {"model": "small", "maxTurns": 3, "maxCostUsd": 0.5}})
    parent = await rig.pi()
    await by_the_user(shell, parent, entry(model="large", maxTurns=9, review="reviewer"), 5)
    await rig.child().finishes()
    await asyncio.sleep(1)
    reviewer = rig.child("test-worker-review")
    await reviewer.gives({"approved": True, "findings": []})
    await asyncio.sleep(1)
    resumed = await parent.tool("start", sessionFile=reviewer.job.session_file, task="More")
    assert (resumed["model"], resumed["notes"]) == (
        "scripted/small",
        ["Limits: $0.50 (the user's limit for reviewer); 3 turns."],
    )


async def test_a_model_cannot_shed_an_agents_cap_by_resuming_as_another_agent(rig):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    parent = await rig.pi()
    again = {"sessionFile": (await parent.start())["sessionFile"], "task": "Go on"}
    await rig.child().finishes(cost=0.75)
    await asyncio.sleep(1)
    assert (await parent.tool("start", agent="explore", **again))["notes"] == [
        "Limits: $0.25 left of $1.00."
    ]
    await spends(rig, "test-worker", 0.25)
    assert "Only they can resume it" in await parent.refusal(agent="worker", **again)


@pytest.mark.parametrize(("pinned", "holds"), [(99, 5), (3, 3)])
async def test_a_persons_turns_only_narrow_a_models_resume_as_another_agent(
    rig, shell, pinned, holds
):
    rig.settings(agents={"explore": {"maxTurns": pinned}})
    parent = await rig.pi()
    session = (await by_the_user(shell, parent, entry(maxTurns=5))).row.session_file
    for _ in range(2):
        await rig.child().finishes()
        await asyncio.sleep(1)
        await parent.tool("start", sessionFile=session, agent="explore", task="Go on")
        assert rig.child().max_turns == holds


async def test_a_rerun_that_one_childs_cap_refuses_says_how_the_others_go_on(rig):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    parent = await rig.pi()
    await parent.start("many", each=["a", "b"])
    await spends(rig, "many-a", 1)
    await parent.tool("stop", id="many")
    await asyncio.sleep(1)
    refusal = await parent.refusal("send", id="many", message="Go on")
    assert refusal.endswith("Only they can resume it. You can resume the others one by one.")
    assert (await parent.tool("send", id="many-b", message="Go on"))["status"] == "started"
