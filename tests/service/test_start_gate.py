"""A child gets only what was allowed both at its launch and at its start."""

import asyncio

import pytest

from pi_subagents.supervisor.protocol import requests
from tests.support.fake_runner import FakeRunner

PLANNING = ("read", "bash", "grep")
USUAL = ("read", "bash", "edit", "write")


async def with_one_queued(rig, **profile):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi(**profile)
    for name in ("first", "queued"):
        await parent.request(requests.Call({"name": name, "task": "Work"}))
    return parent


async def test_a_child_that_lost_its_tools_to_plan_mode_waits_without_a_slot(rig):
    parent = await with_one_queued(rig)
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    await parent.start("reader")
    row = await parent.row("queued")
    assert (row.state, row.activity) == (
        "queued",
        "waits on its parent to get bash, edit, write back",
    )
    assert rig.running() == ["reader"]


@pytest.mark.parametrize("restarts", [False, True])
async def test_it_starts_whole_once_its_parent_has_left_plan_mode(rig, restarts):
    parent = await with_one_queued(rig)
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    if restarts:
        await rig.restart()
    await asyncio.sleep(60)
    assert rig.running() == []
    parent.profile["active_tools"] = USUAL
    await asyncio.sleep(3)
    assert (
        rig.child("queued").assignment["entry"]["tools"]
        == rig.child("first").assignment["entry"]["tools"]
    )


async def test_a_child_that_is_to_outlive_its_pi_waits_too(rig):
    parent = await with_one_queued(rig)
    await parent.request(requests.KeepAll())
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    await asyncio.sleep(10)
    assert rig.running() == []


async def test_a_parked_child_does_not_go_on_in_plan_mode(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().finishes("", stop="error", error="429 Slow down")
    parent.profile["active_tools"] = PLANNING
    await asyncio.sleep(60)
    assert rig.running() == []


async def test_under_a_one_shot_pi_it_fails(rig):
    parent = await with_one_queued(rig, mode="print")
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    result = await parent.result("queued")
    assert result.error_message == "Its parent lost bash, edit, write before it could start."


async def test_any_other_lost_tool_is_withheld_and_named(rig):
    parent = await with_one_queued(rig, tools={"deploy": "/x.ts"}, active_tools=(*USUAL, "deploy"))
    parent.profile["active_tools"] = USUAL
    await rig.child("first").finishes()
    await asyncio.sleep(0.1)
    assert "deploy" in rig.child("queued").option("--exclude-tools")
    await rig.child("queued").finishes()
    assert "It lacks deploy" in str((await parent.result("queued")).notes)


@pytest.mark.parametrize("by_a_pi", [True, False])
async def test_a_sandbox_that_is_saved_meanwhile_binds_it(rig, by_a_pi):
    rig.settings(maxConcurrent=1)
    client = await (rig.pi() if by_a_pi else rig.shell())
    for name in ("first", "queued"):
        await (client.start(name) if by_a_pi else client.launch(name))
    rig.settings(maxConcurrent=1, sandbox="read-only")
    await rig.child("first").finishes()
    await asyncio.sleep(0.1)
    child = rig.child("queued")
    assert child.assignment["confinement"]["mode"] == "read-only"
    assert "write" not in child.option("--tools")


async def test_a_sandbox_that_is_lifted_meanwhile_still_binds_it(rig):
    rig.settings(maxConcurrent=1, sandbox="read-only")
    parent = await rig.pi()
    for name in ("first", "queued"):
        await parent.start(name)
    rig.settings(maxConcurrent=1)
    await rig.child("first").finishes()
    await asyncio.sleep(0.1)
    assert rig.child("queued").assignment["readOnly"]


async def test_a_child_that_is_kept_while_its_hook_runs_stays_kept(rig):
    parent = await rig.pi()
    hear, parent.on_event = parent.on_event, (unheard := []).append
    parent.offer(FakeRunner(rig, parent))
    await parent.start()
    rig.settings(sandbox="workspace")
    await parent.request(requests.KeepAll())
    for event in unheard:
        hear(event)
    await asyncio.sleep(0.1)
    row = await parent.row("test-worker")
    assert (row.kept, row.sandbox) == (True, "workspace")
