"""A child that booted for a call which never came leaves no trace."""

import asyncio
from pathlib import Path

import pytest

from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry


@pytest.mark.parametrize(
    "how", ["no call", "expired", "supervisor killed", "parent killed", "reload"]
)
@pytest.mark.parametrize("resumes", [False, True], ids=["launch", "resume"])
async def test_an_unwanted_standby_leaves_no_file_changed(rig, how, resumes):
    parent = await rig.pi()
    earlier = Path((await parent.delegate())["sessionFile"])

    def files():
        return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in earlier.parent.iterdir()}

    before = files()
    fields = {"action": "send", "id": "test-worker", "message": "Wo"} if resumes else entry()
    await parent.request(requests.Standby({"action": "start", **fields}))
    rig.child()._entry("booted", {})
    assert files() != before
    if how == "no call":
        await parent.request(requests.Standby(None))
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
async def test_a_standby_serves_only_the_very_call_that_it_was_booted_for(rig, change, booted):
    parent = await rig.pi()
    await parent.request(requests.Standby({"action": "start", **entry(task="Wo")}))
    await parent.start(**change)
    await parent.request(requests.Standby(None))
    assert len(rig.children) == booted
    assert rig.running() == ["test-worker"]
    assert rig.child().prompts[0].startswith("Work")


async def test_no_more_standbys_boot_than_there_are_free_slots(rig):
    rig.settings(maxConcurrent=2)
    parent = await rig.pi()
    await parent.start("first-one")
    children = [entry("second-one"), entry("third-one")]
    await parent.request(requests.Standby({"action": "start", "children": children}))
    assert rig.running() == ["first-one", "second-one"]
