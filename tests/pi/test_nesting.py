"""Real grandchildren."""

import os
import signal

import pytest

from pi_subagents.app.demo.model import call
from pi_subagents.supervisor.data import State
from tests.support.folders import custom, entries, entry
from tests.support.world import until

DELEGATE = call("subagent", action="start", **entry("grand-child", "Dig"))


async def test_a_child_waits_for_its_own_child_and_reports_with_its_result(world):
    world.settings(maxDepth=2, maxConcurrent=1)
    gate, parent = world.gate(), await world.pi()
    world.model.on("Dig", gate.before("Deep finding."))
    started = await parent.start(DELEGATE, "Delegated.", lambda r: f"Relayed: {r.last}")
    row = await world.row(started, lambda row: row.state is State.WAITING)
    assert row.waiting_on == ("1 of its own subagents",)
    assert (await world.api.find("grand-child")).parent == started["sessionFile"]
    assert [job["name"] for job in (await parent.tool("status"))["jobs"]] == ["test-worker"]
    gate.set()
    result = await parent.result(started)
    assert "Deep finding." in result["report"]
    assert "subagent" not in world.model.asked("Dig")[0].tools
    assert len(parent.mail()) == len(custom(started["sessionFile"], "subagent_result")) == 1
    (usage,) = (each for each in entries(parent.file) if each["type"] == "usage")
    both = sum(row.cost for row in await world.api.history())
    assert usage["usage"]["cost"]["total"] == pytest.approx(both)


async def test_a_grandchild_ends_with_its_killed_parent_which_learns_of_it(world):
    world.model.on("Dig", world.hang())
    parent = await world.pi(PI_SUBAGENT_ALLOW_NESTING="1")
    started = await parent.start(DELEGATE, "Delegated.")
    row = await world.row(started, lambda row: row.state is State.WAITING)
    await until(lambda: world.model.asked("Dig"))
    os.kill(row.pid, signal.SIGKILL)
    assert (await world.api.wait("grand-child")).status is State.CANCELLED
    await parent.result(started)
    await until(lambda: not world.processes(), 20)
    resumed = await parent.delegate("Back.", "Read it.", sessionFile=row.session_file)
    assert resumed["status"] == "completed"
    assert len(custom(row.session_file, "subagent_result")) == 1


async def test_a_restricted_child_cannot_widen_its_tools_through_a_child(world):
    world.settings(maxDepth=2)
    world.define("lead", "tools: read, Task")
    world.model.on("Dig", "Dug.")
    parent = await world.pi()
    await parent.delegate(DELEGATE, agent="lead")
    own = {"subagent_done", "caller_ping", "caller_ask"}
    assert set(world.model.asked("Dig")[0].tools) == {"read"} | own
    assert "subagent" not in (await parent.delegate("No.", agent="explore"))["requests"][0].tools
