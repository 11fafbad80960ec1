"""A call's limits, the roster's models, pinned agents and `modelSlots`, with real Pi throughout."""

import itertools
import json
import re
from dataclasses import replace

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from tests.support.folders import entries, entry
from tests.support.world import COMMAND, bash, until

REJECTION = call("subagent_done", data={"approved": False, "findings": [{"text": "No."}]})


def looks(count):
    return [bash(f"sleep 0.1; echo {number}") for number in range(count)]


def turns_at_the_server(world):
    """Whose requests `small` had, one name for each unbroken run. No two may overlap."""
    heard = [each for each in world.model.requests if each.body["model"] == "small"]
    assert all(one.answered_at <= next_one.at for one, next_one in itertools.pairwise(heard))
    return [cue for cue, _ in itertools.groupby(each.cue for each in heard)]


async def test_a_model_can_cap_a_childs_cost_and_time(world):
    parent = await world.pi()
    dear = [replace(each, tokens=50_000) for each in looks(40)]
    started = await parent.start(*dear, maxCostUsd="$0.50", timeoutMs=300_000)
    assert "Limits: $0.50; 5 minutes." in started["text"]
    result = await parent.result(started)
    assert (result["error"], 0.5 <= result["cost"] < 1) == ("cost-limit", True)
    (tool,) = (
        e for e in world.model.requests[0].body["tools"] if e["function"]["name"] == "subagent"
    )
    assert {"maxCostUsd", "timeoutMs"} <= tool["function"]["parameters"]["properties"].keys()
    assert len(json.dumps(tool, separators=(",", ":"))) <= 2_900


async def test_the_rosters_models_are_said_once_and_work_as_written(world):
    world.settings(agents={"explore": "large"})
    parent = await world.pi()
    await parent.run("Hello.")
    cheapest = re.search(r"relative price: .*?(\S+) \(1x\)", world.model.requests[0].text)[1]
    assert (await parent.delegate("Done.", model=cheapest))["model"] == "scripted/small"
    pinned = await parent.delegate("Done.", agent="explore", model=cheapest)
    assert pinned["requests"][0].body["model"] == "large"
    assert len(parent.mail("subagent_roster")) == 1


async def test_children_on_a_one_slot_server_do_not_interleave(world):
    world.settings(modelSlots={"scripted/small": 1})
    parents, names = [await world.pi(), await world.pi()], ["A1", "A2", "B1", "B2"]
    for name in names:
        world.model.on(name, *looks(3), "Done.")
    for parent, own in zip(parents, (names[:2], names[2:]), strict=True):
        await parent.tool("start", children=[entry(e, e, model="small") for e in own])
    await until(lambda: all(len(parent.mail()) == 2 for parent in parents))
    assert turns_at_the_server(world) == names


async def test_children_that_wait_for_others_share_one_slot(world):
    world.settings(modelSlots={"small": 1}, maxDepth=2, modelPool=["small"])
    command = " ".join((*COMMAND, "start worker Run --wait"))
    world.model.on("Top", call("subagent", **entry("below", "Below"), wait=True), "Done.")
    world.model.on("Later", call("subagent", **entry("behind", "Behind")), "Waiting.", "Done.")
    world.model.on("Shell", bash(command), "Done.")
    for cue in ("Below", "Behind", "Run"):
        world.model.on(cue, *looks(2), "Done.")
    parent = await world.pi()
    await parent.tool("start", children=[entry(e, e) for e in ("Top", "Later", "Shell")])
    await until(lambda: len(parent.mail()) == 3, 120)
    assert {each["details"]["status"] for each in parent.mail()} == {"completed"}
    turns = turns_at_the_server(world)
    assert [turns.count(each) for each in ("Below", "Behind", "Run")] == [1, 1, 1]


async def test_a_reviewed_child_waits_for_its_slot_and_can_be_stopped_meanwhile(world):
    world.settings(modelSlots={"small": 1}, modelPool=["small"])
    world.model.otherwise = REJECTION
    reviewed = await world.launch("Done.", "Fixed.", review="reviewer")
    await world.launch(world.hang())
    row = await world.row(reviewed, lambda row: row.waiting_on == ("a slot on small",))
    assert row.state is State.WAITING
    assert len(world.model.requests) <= 3  # Its own, its reviewer's and the other's.
    await world.api.stop(reviewed.id)
    assert (await world.api.wait(reviewed.id)).error == "stopped"


async def test_a_setting_that_is_saved_meanwhile_holds_a_running_child(world):
    gate = world.gate()
    first = await world.launch(gate.before(bash("true")), "Done.", model="small")
    last = world.gate()
    await world.launch(Reply("Done.", gate=last.wait), model="small")
    await until(lambda: len(world.model.requests) == 2)
    world.settings(modelSlots={"small": 1})
    await world.row(await world.launch("Done.", model="small"), lambda row: row.waiting_on)
    gate.set()
    await world.row(first, lambda row: row.waiting_on == ("a slot on small",))
    assert len(world.model.requests) == 2
    last.set()
    assert (await world.api.wait(first.id)).status is State.COMPLETED


async def test_a_compaction_waits_for_the_slot_too(world):
    world.pi_settings(compaction={"keepRecentTokens": 1})
    gate, last = world.gate(), world.gate()
    full = replace(bash("true"), tokens=10_000_000, gate=gate.wait)
    first = await world.launch(bash("true"), full, "Done.", model="small")
    await world.launch(Reply("Done.", gate=last.wait), model="small")
    await until(lambda: len(world.model.requests) == 3)
    world.settings(modelSlots={"small": 1})
    await world.row(await world.launch("Done.", model="small"), lambda row: row.waiting_on)
    gate.set()
    row = await world.row(first, lambda row: row.waiting_on == ("a slot on small",))
    assert len(world.model.requests) == 3
    last.set()
    await world.api.wait(first.id)
    assert "compaction" in [each["type"] for each in entries(row.session_file)]


async def test_agents_and_doctor_show_what_holds(world):
    pins = {"explore": {"model": "small", "maxCostUsd": 0.5}, "reviwer": "small", "worker": False}
    world.settings(agents=pins, modelSlots={"small": 1, "olama/*": 1})
    world.write("project/.pi/pi-subagents-tui.json", {})
    listed, doctor = await world.cli("agents"), (await world.cli("doctor")).stdout
    assert re.search(r"explore .* small \(pinned\) +\$0.50", listed.stdout)
    assert 'Did you mean "reviewer"?' in listed.stderr
    for words in (
        "explore: small, $0.50; worker: disabled",
        'names "reviwer"',
        "small: 1 at once, on scripted/small",
        '"olama/*" in modelSlots matches no model',
        "pi-subagents-tui.json is not read",
    ):
        assert words in " ".join(doctor.split())
