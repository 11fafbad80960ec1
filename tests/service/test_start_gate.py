"""A child gets only what was allowed both at its launch and at its start."""

import asyncio
from pathlib import Path

import pytest

from pi_subagents.supervisor.pi.profile import Flags
from pi_subagents.supervisor.protocol import requests
from tests.support.fake_runner import FakeRunner
from tests.support.folders import entry

PLANNING = ("read", "bash", "grep")
USUAL = ("read", "bash", "edit", "write")


async def with_one_queued(rig, **profile):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi("parent", **profile)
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
        "waits on its parent, which cannot give it bash, edit, write now",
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
    assert result.error_message == "It never ran, since its parent no longer had bash, edit, write."


async def test_any_other_lost_tool_is_withheld_and_named(rig):
    parent = await with_one_queued(rig, tools={"deploy": "/x.ts"}, active_tools=(*USUAL, "deploy"))
    parent.profile["active_tools"] = USUAL
    await rig.child("first").finishes()
    await asyncio.sleep(0.1)
    assert "deploy" in rig.child("queued").option("--exclude-tools")
    await rig.child("queued").finishes()
    assert "had lost: deploy" in str((await parent.result("queued")).notes)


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


@pytest.mark.parametrize("how", ["reload", "close", "disconnect"])
async def test_a_kept_child_that_waits_for_plan_mode_does_not_start_when_its_pi_goes(rig, how):
    parent = await with_one_queued(rig)
    await parent.request(requests.KeepAll())
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    await asyncio.sleep(10)
    assert rig.running() == []
    await getattr(parent, how)()
    await asyncio.sleep(2)
    assert rig.running() == []


async def test_a_queued_child_is_bound_by_the_tools_flag_of_the_pi_that_takes_it_over(rig):
    parent = await with_one_queued(rig, tools={"deploy": "/x.ts"}, active_tools=(*USUAL, "deploy"))
    await parent.disconnect()
    await rig.pi("parent", active_tools=USUAL, flags=Flags(tools=USUAL))
    await rig.child("first").finishes()
    await asyncio.sleep(1)
    tools = rig.child("queued").assignment["entry"]["tools"]
    assert tools.get("allow") is not None or "deploy" in tools["deny"]


async def test_a_report_reaches_the_parent_if_its_reader_waited_for_plan_mode_and_never_ran(rig):
    parent = await rig.pi()
    await parent.tool("start", children=[entry("first"), entry("second", after=["first"])])
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes("Line one.\n" + "Padding. " * 100 + "\nTHE FINDING")
    await asyncio.sleep(5)
    assert (await parent.row("second")).state == "queued"
    await parent.tool("stop", id="second")
    await asyncio.sleep(5)
    assert any("never ran" in str(mail) for mail in parent.received)


async def test_stopping_a_step_that_waits_for_plan_mode_spares_a_worktree_in_use(rig, repo):
    parent = await rig.pi()
    steps = [entry("first", isolation="worktree"), entry("second", after=["first"])]
    await parent.tool("start", children=steps)
    await asyncio.sleep(1)
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    await asyncio.sleep(5)
    assert (await parent.row("second")).state == "queued"
    await parent.tool("send", id="first", message="One more question.")
    await asyncio.sleep(1)
    assert rig.running() == ["first"]
    assert Path(rig.child("first").cwd).exists()
    await parent.tool("stop", id="second")
    await asyncio.sleep(5)
    assert rig.running() == ["first"]
    assert Path(rig.child("first").cwd).exists()


async def test_a_child_that_waited_for_plan_mode_is_told_what_its_set_up_said(rig, repo):
    rig.write("project/package.json", {"name": "x", "dependencies": {"y": "file:../y"}})
    rig.write("project/inner/file", "")
    rig.git("init", "-q", cwd=repo / "inner")
    rig.settings(maxConcurrent=1)
    parent = await rig.pi()
    for name in ("first", "queued"):
        await parent.start(name, isolation="worktree")
    await asyncio.sleep(1)
    advice = rig.child("first").prompts[0].partition("/x.")[2]
    assert advice.strip()
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    await asyncio.sleep(5)
    parent.profile["active_tools"] = USUAL
    await asyncio.sleep(5)
    assert rig.child("queued").prompts[0].partition("/x.")[2] == advice


async def test_a_child_that_waited_for_plan_mode_copies_the_checkout_as_it_starts(rig, repo):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi()
    await parent.start("first")
    await parent.start("queued", isolation="worktree")
    parent.profile["active_tools"] = PLANNING
    await rig.child("first").finishes()
    await asyncio.sleep(5)
    rig.write("project/later.txt", "")
    parent.profile["active_tools"] = USUAL
    await asyncio.sleep(5)
    assert Path(rig.child("queued").cwd, "later.txt").exists()


async def test_a_child_that_a_sandbox_took_its_servers_from_does_not_miss_them(rig):
    tools = {"mcp__db__query": "builtin:mcp"}
    await with_one_queued(rig, tools=tools, active_tools=(*USUAL, *tools))
    rig.settings(maxConcurrent=1, sandbox="read-only")
    await rig.child("first").finishes()
    await asyncio.sleep(1)
    assert "--no-mcp" in rig.child("queued").argv
    assert not rig.child("queued").assignment.get("servers")


async def test_a_wait_for_children_that_wait_for_their_parent_returns_and_says_why(rig):
    parent = await rig.pi()
    steps = [entry("first"), entry("second", after=["first"]), entry("third", after=["second"])]
    await parent.tool("start", children=steps)
    parent.profile["active_tools"] = PLANNING
    waiting = asyncio.create_task(parent.tool("status", wait=True))
    await asyncio.sleep(5)
    assert not waiting.done()
    await rig.child("first").finishes()
    assert "which cannot give it bash" in (await waiting)["text"]


async def test_what_a_step_ran_without_reaches_the_next_step_and_the_parent(rig):
    parent = await rig.pi()
    await parent.tool("start", children=[entry("first"), entry("second", after=["first"])])
    rig.child("first")._entry("subagent_missing_servers", ["docs"])
    await rig.child("first").finishes()
    await rig.child("second").finishes()
    await asyncio.sleep(1)
    assert "did not start for it: docs" in rig.child("second").prompts[0]
    assert "did not start for it: docs" in parent.mail()[0].content
