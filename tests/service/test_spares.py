"""When spares start and go, and that one opened for a call which never came leaves no trace."""

import asyncio
from pathlib import Path

import pytest

from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from tests.support.folders import entry


@pytest.mark.parametrize(
    "how", ["no call", "expired", "supervisor killed", "parent killed", "reload"]
)
@pytest.mark.parametrize("resumes", [False, True], ids=["launch", "resume"])
async def test_an_unwanted_early_session_leaves_no_file_changed(rig, parent, how, resumes):
    earlier = Path((await parent.delegate())["sessionFile"])

    def files():
        return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in earlier.parent.iterdir()}

    before = files()
    fields = {"action": "send", "id": "test-worker", "message": "Wo"} if resumes else entry()
    await parent.request(requests.Preview("call", {"action": "start", **fields}))
    rig.child()._entry("booted", {})
    assert files() != before
    if how == "no call":
        await parent.request(requests.Preview("end"))
    elif how == "expired":
        await asyncio.sleep(301)
    elif how == "supervisor killed":
        await rig.restart()
    else:
        await (parent.reload() if how == "reload" else parent.disconnect())
    assert files() == before
    assert rig.running() == []
    assert len(await (await rig.shell()).history()) == 1


@pytest.mark.parametrize(("change", "booted"), [({}, 1), ({"tools": ["read"]}, 2)])
async def test_an_early_session_serves_only_the_call_that_it_was_opened_for(
    rig, parent, change, booted
):
    await parent.request(requests.Preview("call", {"action": "start", **entry(task="Wo")}))
    await parent.start(**change)
    await parent.request(requests.Preview("end"))
    assert len(rig.children) == booted
    assert rig.running() == ["test-worker"]
    assert rig.child().prompts[0].startswith("Work")


async def test_no_more_sessions_open_early_than_there_are_free_slots(rig, parent):
    rig.settings(maxConcurrent=2)
    await parent.start("first-one")
    children = [entry("second-one"), entry("third-one")]
    await parent.request(requests.Preview("call", {"action": "start", "children": children}))
    assert rig.running() == ["first-one", "second-one"]


def spares(rig):
    return rig.running().count("a spare")


@pytest.fixture
async def parent(rig):
    rig.allow_spares()
    return await rig.pi()


async def test_each_entry_gets_a_spare_as_it_appears_whatever_its_fields(rig, parent):
    for count in (1, 2, 3):
        await parent.request(requests.Preview("call", {"children": [{"task": "Wo"}] * count}))
        assert len(rig.running()) == count
    await parent.tool("start", children=[{"task": "Wo"}, {"task": "Wo"}, entry(tools=["read"])])
    assert [child.was_spare for child in rig.children] == [True] * 3


async def test_a_turn_gets_spares_only_where_there_was_delegation_lately(rig, parent):
    await parent.request(requests.Preview("turn"))
    await parent.request(requests.Preview("call", {"action": "status"}))
    await parent.request(requests.Preview("end"))
    assert rig.children == []
    await parent.tool("start", children=[entry("first"), entry("second")])
    await rig.child("first").finishes()
    await parent.request(requests.Preview("turn"))
    assert spares(rig) == 0  # Not while a child runs.
    await rig.child("second").finishes()
    await parent.request(requests.Preview("turn"))
    assert spares(rig) == 2  # As many as came with no warning.
    await asyncio.sleep(301)
    assert spares(rig) == 0
    await asyncio.sleep(3_600)
    await parent.request(requests.Preview("turn"))
    assert spares(rig) == 0


@pytest.mark.parametrize("more", [{}, {"after": ["first"]}], ids=["queued", "waiting"])
async def test_one_is_kept_for_the_next_in_line_and_goes_with_it(rig, parent, more):
    rig.settings(maxConcurrent=1)
    await parent.tool(
        "start", children=[entry("first"), entry("second", **more), entry("third", **more)]
    )
    await asyncio.sleep(600)
    assert len(rig.children) == 2
    await rig.child("first").finishes()
    await asyncio.sleep(1)
    assert rig.child("second").was_spare
    await parent.tool("stop", id="third")
    await asyncio.sleep(2)
    assert rig.running() == ["second"]


async def test_one_waits_for_a_worktree_with_no_extension_loaded(rig, parent):
    rig.repository()
    preparing = rig.hold(jobs.PrepareWorktree)
    await parent.start(isolation="worktree")
    assert "-e" not in rig.child("a spare").job.argv
    preparing.set()
    await asyncio.sleep(1)
    assert rig.child().was_spare


async def test_one_that_loaded_other_extensions_or_has_died_is_not_used(rig, parent):
    rig.define("fitted", f"extensions: [{rig.write('own.js', '')}]")
    await parent.request(requests.Preview("call", {"task": "Wo"}))
    await parent.start("fitted-one", agent="fitted")
    await rig.child("a spare").crashes()
    await parent.start("plain-one")
    assert not rig.child("fitted-one").was_spare
    assert not rig.child("plain-one").was_spare


async def test_they_go_with_their_pi(rig, parent):
    await parent.request(requests.Preview("call", {"task": "Wo"}))
    await parent.disconnect()
    await asyncio.sleep(0.1)
    assert rig.running() == []


async def test_a_spare_does_not_keep_a_runners_failure_alive(rig, parent):
    await parent.request(requests.Preview("call", {"task": "Wo"}))
    parent.offer = lambda _: rig.supervisor.runners.runner_failed(parent.id, "No memory.")
    await parent.kill_runner()
    assert "No memory." in await parent.refusal(task="Work")
    del parent.offer
    assert (await parent.start())["status"] == "started"


async def test_spares_load_the_extensions_of_the_agent_that_is_named(rig, parent):
    rig.define("fitted", f"extensions: [{rig.write('own.js', '')}]")
    call = {"agent": "fitted", "each": ["a", "b"], "task": "Work"}
    await parent.request(requests.Preview("call", call))
    await parent.tool("start", **call)
    assert [child.was_spare for child in rig.children] == [True, True]


async def test_after_a_crash_none_starts_before_its_clients_environment_is_back(rig, parent):
    rig.repository()
    preparing = rig.hold(jobs.PrepareWorktree)
    parent.profile["command"] = (
        str(rig.root / "pi/node"),
        parent.env.pop("PI_SUBAGENT_PI_COMMAND"),
    )
    await parent.start(isolation="worktree")
    await rig.restart(without=[parent])
    await asyncio.sleep(1)
    await parent.connect()
    await asyncio.sleep(1)
    preparing.set()
    await asyncio.sleep(1)
    assert rig.child().was_spare
    assert [child.first_env.get("HOME") for child in rig.children] == [str(rig.root)] * 2
