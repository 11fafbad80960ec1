"""The limits of a call: what they cover, how they are echoed, and that a model only narrows."""

import asyncio
import json

import pytest

from pi_subagents.supervisor.data import Unattended
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.store.database import Database
from tests.support.folders import entry


async def spends(rig, name, cost):
    await rig.child(name).says("Working.", ("read", {"path": str(next(rig.numbers))}), cost=cost)
    await asyncio.sleep(1)


async def as_a_parent(rig, name):
    """The Pi of this child, as it delegates."""
    child = rig.child(name)
    pi = await rig.pi(env={"PI_SUBAGENT_LAUNCH": child.env["PI_SUBAGENT_LAUNCH"]})
    pi.session = child.job.session_file
    await pi.request(pi._describe())
    return pi


async def by_the_user(shell, parent, fields, max_cost=None):
    start = requests.Start(fields, parent.session, unattended=Unattended(max_cost=max_cost))
    return await shell.request(start)


def errors(parent):
    return {name: result.get("error") for name, result in parent.results().items()}


# Reading and echoing.


@pytest.mark.parametrize(
    ("fields", "echo"),
    [
        ({"maxCostUsd": 0.5, "timeoutMs": 300_000}, "$0.50; 5 minutes"),
        ({"maxCostUsd": "$0.50", "timeoutMs": "300000"}, "$0.50; 5 minutes"),
        ({"max_cost": "50 cents", "timeoutMs": "5 min"}, "$0.50; 5 minutes"),
        ({"max_budget_usd": "0,50 USD", "timeoutMs": 300}, "$0.50; 5 minutes"),
        ({"maxCostUsd": 0.005, "timeoutMs": "1m30s", "maxTurns": 1}, "$0.005; 90 seconds; 1 turn"),
        ({"maxCostUsd": "$1,000", "timeoutMs": 0}, "$1000.00"),
    ],
)
async def test_a_launch_echoes_its_limits_however_they_are_written(rig, fields, echo):
    started = await (await rig.pi()).start(**fields)
    assert f"test-worker: Limits: {echo}.\n" in started["text"]


@pytest.mark.parametrize("blank", [0, 0.0, -1, "", "0", "0.00", None, "null", "none", False, []])
async def test_a_blank_limit_is_none_also_on_a_model_with_no_price(rig, blank):
    parent, blanks = await rig.pi(), {"maxCostUsd": blank, "timeoutMs": blank}
    assert "Limits" not in (await parent.start(model="unpriced", **blanks))["text"]
    assert (await parent.tool("send", id="test-worker", message="Go", **blanks))["status"] == "sent"


async def test_a_persons_half_second_is_not_taken_for_seconds(rig, shell):
    started = await shell.request(requests.Start(entry(timeoutMs=500)))
    assert started.notes == ("Limits: 0.5 seconds.",)


async def test_another_currency_is_refused(rig):
    refusal = await (await rig.pi()).refusal(task="A", maxCostUsd="0,50 €")
    assert "maxCostUsd must be a number of US dollars" in refusal


@pytest.mark.parametrize("call", [{"task": "A"}, {"children": ["A", "B"]}])
async def test_a_cap_on_a_model_with_no_price_is_refused_with_a_call_that_has_none(rig, call):
    parent = await rig.pi()
    refusal = await parent.refusal(model="unpriced", maxCostUsd=1, **call)
    assert "scripted/unpriced has no price" in refusal
    assert "leaves out maxCostUsd 1." in refusal
    await parent.tool("start", **json.loads(refusal.rpartition("would work: ")[2]))


async def test_the_call_that_a_refusal_shows_keeps_each_cap_in_its_place(rig):
    children = [{"task": "A", "agent": "explor", "maxCostUsd": 0.25}, {"task": "B"}]
    refusal = await (await rig.pi()).refusal(children=children, maxCostUsd=1)
    shown = json.loads(refusal.rpartition("would work: ")[2])
    assert [e.get("maxCostUsd") for e in (shown, *shown["children"])] == [1, 0.25, None]
    assert "maxCostUsd" not in refusal.rpartition("would work: ")[0]


async def test_the_echo_gives_the_users_limit_where_that_is_lower(rig):
    rig.settings(maxCostUsd=1, maxMinutes=2, maxTurns=9)
    parent = await rig.pi()
    await parent.start("first")
    await spends(rig, "first", 0.75)
    started = await parent.start(maxCostUsd=5, timeoutMs=600_000, maxTurns=50)
    assert started["notes"] == [
        "Limits: $0.25 left of $1.00 for all children together (the user's limit);"
        " 2 minutes (the user's limit); 9 turns (the user's limit)."
    ]


async def test_a_running_childs_cap_cannot_change(rig):
    parent = await rig.pi()
    await parent.start()
    assert "cannot change" in await parent.refusal(
        "send", id="test-worker", message="Go", maxCostUsd=9
    )


# What a cap covers.


async def test_a_calls_cap_is_for_its_whole_batch_and_for_no_other_call(rig):
    rig.settings(maxConcurrent=3)
    parent = await rig.pi()
    await parent.start("other")
    started = await parent.tool("start", children=list(map(entry, "abc")), maxCostUsd=1)
    assert "a, b, c: Limits: $1.00 for the batch together." in started["text"]
    await spends(rig, "other", 5)
    await spends(rig, "a", 0.6)
    await spends(rig, "b", 0.4)
    await parent.tool("status")
    assert errors(parent) == dict.fromkeys("abc", "cost-limit")
    assert rig.running() == ["other"]


async def test_an_entrys_cap_stops_only_it_and_counts_towards_the_calls(rig):
    parent = await rig.pi()
    await parent.tool("start", children=[entry("a", maxCostUsd=0.5), entry("b")], maxCostUsd=1)
    await spends(rig, "a", 0.6)
    assert rig.running() == ["b"]
    await rig.restart()
    await parent.tool("status")
    await asyncio.sleep(30)
    assert "$0.40 left of $1.00" in (await parent.tool("send", id="b", message="Go"))["text"]


async def test_a_childs_own_cap_is_within_the_one_above_it(rig):
    rig.settings(maxDepth=2)
    parent = await rig.pi()
    await parent.start("top", maxCostUsd=1)
    await spends(rig, "top", 0.5)
    started = await (await as_a_parent(rig, "top")).start("below", maxCostUsd=100)
    assert "$0.50 left of $1.00, shared with" in started["text"]
    await spends(rig, "below", 0.5)
    assert rig.running() == []


@pytest.mark.parametrize("max_cost", [None, 100])
async def test_what_a_childs_command_starts_is_within_that_childs_cap(rig, max_cost):
    await (await rig.pi()).start("top", maxCostUsd=1)
    launch = rig.child("top").env["PI_SUBAGENT_LAUNCH"]
    command = await rig.shell(PI_SESSION_ID="s", PI_SUBAGENT_LAUNCH=launch)
    start = requests.Start(entry("below"), unattended=Unattended(max_cost=max_cost))
    await command.request(start)
    await spends(rig, "below", 1)
    assert rig.running() == []
    with pytest.raises(Refusal, match="you and your children may cost is used up"):
        await command.request(start)


@pytest.mark.parametrize("run_by", ["the parent", "a child"])
async def test_a_models_command_counts_against_its_parents_total(rig, shell, run_by):
    rig.settings(maxCostUsd=1)
    parent = await rig.pi()
    started = await parent.start("top")
    own = {"PI_SUBAGENT_LAUNCH": started["id"]} if run_by == "a child" else {}
    command = await rig.shell(PI_SESSION_ID="s", PI_SESSION_FILE=parent.session, **own)
    await command.launch("below")
    await spends(rig, "top", 0.5)
    await spends(rig, "below", 0.5)
    assert rig.running() == []
    with pytest.raises(Refusal, match="reaches maxCostUsd"):
        await command.launch("more")
    assert (await shell.launch("the-users")).live


async def test_what_is_within_a_cap_cannot_use_a_model_with_no_price(rig):
    rig.settings(maxDepth=2)
    await (await rig.pi()).start("top", maxCostUsd=1)
    refusal = await (await as_a_parent(rig, "top")).refusal(task="A", model="unpriced")
    assert "has no price" in refusal
    assert "would work" not in refusal


# Resumes.


async def test_a_models_resume_needs_a_new_cap_once_its_own_is_used_up(rig):
    parent = await rig.pi()
    await parent.start(maxCostUsd=0.5)
    await spends(rig, "test-worker", 0.5)
    again = {"id": "test-worker", "message": "Go on"}
    assert "only if the user allows more" in await parent.refusal("send", **again)
    assert "Limits: $2.00." in (await parent.tool("send", maxCostUsd=2, **again))["text"]


async def test_a_models_resume_cannot_lift_what_a_person_set(rig, shell):
    parent = await rig.pi()
    await by_the_user(shell, parent, entry(timeoutMs=60_000, maxTurns=5), max_cost=1)
    more = {"id": "test-worker", "message": "Go", "maxCostUsd": 9, "timeoutMs": 9e6, "maxTurns": 99}
    for left in ("0.75", "0.50"):
        await rig.child().finishes(cost=0.25)
        await asyncio.sleep(1)
        assert (await parent.tool("send", **more))["notes"] == [
            f"Limits: ${left} left of $1.00; 1 minute (the user's limit);"
            " 5 turns (the user's limit)."
        ]
    await spends(rig, "test-worker", 0.5)
    assert "Only they can resume it" in await parent.refusal("send", **more)


async def test_a_models_rerun_stays_within_a_persons_cap(rig, shell):
    parent = await rig.pi()
    await by_the_user(shell, parent, entry("many", each=["a", "b"]), max_cost=1)
    await spends(rig, "many-a", 0.75)
    await parent.tool("stop", id="many")
    await asyncio.sleep(1)
    rerun = await parent.tool("send", id="many", message="Go on", maxCostUsd=9)
    assert "$0.25 left of $1.00 for the batch together" in rerun["text"]
    await spends(rig, "many-b", 0.25)
    assert rig.running() == []


async def test_a_persons_resume_starts_with_no_cap(rig, shell):
    parent = await rig.pi()
    started = await parent.start(maxCostUsd=0.5)
    await spends(rig, "test-worker", 0.5)
    resumed = await by_the_user(
        shell, parent, {"sessionFile": started["sessionFile"], "task": "Go"}
    )
    assert resumed.notes == ()


@pytest.mark.parametrize(("max_cost", "echo"), [(None, "$1.00"), (3, "$3.00")])
async def test_a_persons_rerun_has_its_cap_anew(rig, shell, max_cost, echo):
    await shell.request(requests.Start(entry("many", each=["a", "b"], maxCostUsd=1)))
    await spends(rig, "many-a", 1)
    rerun = await shell.request(
        requests.Rerun("many", "", unattended=Unattended(max_cost=max_cost))
    )
    assert rerun.notes[0].startswith(f"Limits: {echo} for the batch together")
    await spends(rig, "many-a", 0.5)
    await spends(rig, "many-b", (max_cost or 1) - 0.5)
    assert rig.running() == []


async def test_a_pi_that_a_child_runs_counts_against_its_parents_total(rig):
    rig.settings(maxCostUsd=1)
    top = await (await rig.pi()).start("top")
    command = await rig.pi(env={"PI_SUBAGENT_LAUNCH": top["id"]})
    await command.start("below")
    await spends(rig, "top", 0.5)
    await spends(rig, "below", 0.5)
    assert rig.running() == []
    assert "reaches maxCostUsd" in await command.refusal(task="More")


async def test_the_ledger_is_not_read_anew_for_each_childs_cap(rig, shell, monkeypatch):
    rig.settings(agents={"worker": {"maxCostUsd": 1}})
    queries, read = [], Database.read

    def noting(self, query, *values):
        queries.append(query)
        return read(self, query, *values)

    monkeypatch.setattr(Database, "read", noting)
    await shell.request(requests.Start(entry("many", each=list("abcd"), maxCostUsd=9)))
    for item in "abcd":
        await spends(rig, f"many-{item}", 0.5)
    assert sum("FROM ledger" in each and "budget" in each for each in queries) <= 1
