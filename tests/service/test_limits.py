"""Money, time and parents that go away."""

import asyncio
import signal

import pytest

from pi_subagents.supervisor.errors import Refusal
from tests.support.folders import entry

WORK = ("bash", {"command": "make"})
HOUR = 3600


async def test_the_cost_limit_stops_running_and_queued_children_and_refuses_more(rig):
    rig.settings(maxCostUsd=1, maxConcurrent=2)
    parent = await rig.pi()
    assert "has no price" in await parent.refusal(**entry(model="unpriced"))
    await parent.tool("start", children=[entry(f"worker-{n}") for n in range(3)])
    await rig.child("worker-0").says("A finding.", WORK, cost=0.6)
    assert len(rig.running()) == 2
    await rig.child("worker-1").says("Another.", WORK, cost=0.6)
    await asyncio.sleep(1)
    assert [result["error"] for result in parent.results().values()] == ["cost-limit"] * 3
    assert parent.results()["worker-0"]["report"] == "A finding."
    await rig.restart()
    await asyncio.sleep(24 * HOUR)
    assert "$1.20, which reaches maxCostUsd" in await parent.refusal(**entry())


@pytest.mark.parametrize("meanwhile", ["another shell", "its file is deleted", "a new supervisor"])
async def test_each_launch_keeps_its_callers_limits(rig, meanwhile):
    config = rig.write("project/capped.json", {"maxCostUsd": 1})
    capped, plain = await rig.shell(PI_SUBAGENT_CONFIG="capped.json"), await rig.shell()
    rig.children_read_prompts = meanwhile != "a new supervisor"
    await capped.launch("capped-one")
    rig.children_read_prompts = True
    if meanwhile == "its file is deleted":
        config.unlink()
    elif meanwhile == "a new supervisor":
        await rig.restart()
    await plain.launch("plain-one")
    await rig.child("capped-one").says("", WORK, cost=1.5)
    assert (await plain.result("capped-one")).error == "cost-limit"
    assert rig.running() == ["plain-one"]


async def test_with_no_pi_the_cost_limit_counts_a_day(rig):
    rig.settings(maxCostUsd=1)
    shell = await rig.shell()
    await shell.launch()
    await rig.child().finishes(cost=1.5)
    await asyncio.sleep(11 * HOUR)
    with pytest.raises(Refusal, match=r"\$1.50 today"):
        await shell.launch()
    await asyncio.sleep(2 * HOUR)
    await shell.launch()
    await rig.child().says("", WORK, cost=0.5)
    assert rig.running() == ["test-worker"]


@pytest.mark.parametrize(
    "broken",
    ['{"maxCostUsd": 1', '{"maxCostUsd": "5 €"}', '{"maxCostUS": 5}', '{"maxCostUsd": -1}'],
)
async def test_a_broken_file_or_value_keeps_the_last_good_limit_across_supervisors(rig, broken):
    rig.settings(maxCostUsd=1)
    await rig.pi()
    rig.write("agent/pi-subagents-tui.json", broken)
    await rig.restart()
    parent = await rig.pi()
    await parent.start()
    await rig.child().says("", WORK, cost=1.5)
    assert parent.results()["test-worker"]["error"] == "cost-limit"


@pytest.mark.parametrize("before", [None, {"deliver": "steer"}])
@pytest.mark.parametrize(
    "broken", ['{"maxCostUsd": 1', '{"maxCostUsd": "5 €"}', '{"maxCostUS": 5}']
)
async def test_with_no_last_good_limit_launches_are_refused(rig, before, broken):
    if before:
        rig.settings(**before)
    parent = await rig.pi()
    rig.write("agent/pi-subagents-tui.json", broken)
    assert "Nothing is launched until the file is corrected" in await parent.refusal(**entry())
    rig.write("agent/pi-subagents-tui.json", '{\n  // Enough for today.\n  "maxCostUsd": 1,\n}')
    await parent.start()
    await rig.child().says("", WORK, cost=1.5)
    assert parent.results()["test-worker"]["error"] == "cost-limit"


async def test_a_grandchilds_cost_counts_for_the_top_parent_and_is_billed_once(rig):
    rig.settings(maxDepth=2, maxCostUsd=1)
    parent = await rig.pi()
    started = await parent.start("middle-one")
    env = rig.child("middle-one").job.env
    middle = await rig.pi(started["sessionFile"].removesuffix(".jsonl"), env=env)
    await middle.start("bottom-one")
    assert "PI_SUBAGENT_DELEGATES" not in rig.child("bottom-one").job.env
    await rig.child("bottom-one").finishes(cost=0.75)
    await rig.child("middle-one").says("", WORK, cost=0.5)
    (mail,) = parent.mail()
    assert mail.details["error"] == "cost-limit"
    assert mail.usage.usage.cost.total == 1.25


@pytest.mark.parametrize("by", ["timeoutMs", "maxMinutes"])
async def test_a_time_limit_keeps_the_findings(rig, by):
    rig.settings(**({by: 1} if by == "maxMinutes" else {}))
    parent = await rig.pi()
    await parent.start(**({by: 60_000} if by == "timeoutMs" else {}))
    await rig.child().says("A finding.", WORK)
    await asyncio.sleep(59)
    assert parent.placed == []
    await asyncio.sleep(2)
    expected = {"status": "timed-out", "error": "timeout", "report": "A finding.", "timedOut": True}
    assert parent.results()["test-worker"].items() >= expected.items()


async def test_the_idle_budget_ends_a_waiting_child_and_waiting_is_not_active_time(rig):
    rig.settings(idleMinutes=1)
    parent = await rig.pi()
    await parent.start()
    await asyncio.sleep(10)
    await rig.child().says("Waiting.")
    await rig.child().settles("waiting", "the build")
    await asyncio.sleep(61)
    result = parent.results()["test-worker"]
    assert result["error"] == "idle-timeout"
    assert "which was stopped: the build" in result["notes"][0]
    assert [round(result[figure] / 1000) for figure in ("elapsed", "active")] == [70, 10]


async def test_a_frozen_child_is_killed_after_a_stop(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().says("A finding.", WORK)
    rig.child().frozen = True
    await parent.tool("stop", id="test-worker")
    await asyncio.sleep(8)
    assert rig.child().signals == [signal.SIGTERM, signal.SIGKILL]
    assert parent.results()["test-worker"]["report"] == "A finding."


async def test_a_report_does_not_wait_for_a_child_that_will_not_exit_but_its_resume_does(rig):
    parent = await rig.pi()
    started = await parent.start()
    first = rig.child()
    first.frozen = True
    await first.finishes()
    assert parent.mail()
    assert first.alive
    await parent.start(sessionFile=started["sessionFile"])
    assert not first.alive
    assert rig.running() == ["test-worker"]


async def test_a_child_that_never_takes_its_task_fails_after_a_minute(rig):
    rig.children_read_prompts = False
    parent = await rig.pi()
    await parent.start()
    await asyncio.sleep(61)
    assert parent.results()["test-worker"]["error"] == "start-timeout"


async def test_a_child_that_never_reports_ends_as_it_stood(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().says("Answer.")
    rig.child()._emit("agent_settled")
    await asyncio.sleep(31)
    assert parent.results()["test-worker"]["status"] == "completed"
    assert "It went silent after its last run" in parent.mail()[0].content


async def test_an_orphan_has_two_minutes_unless_its_session_is_reopened(rig):
    parent = await rig.pi("shared")
    await parent.start()
    await parent.disconnect()
    await asyncio.sleep(119)
    reopened = await rig.pi("shared")
    await asyncio.sleep(600)
    await reopened.disconnect()
    await asyncio.sleep(119)
    assert rig.running() == ["test-worker"]
    await asyncio.sleep(2)
    assert (await rig.pi("shared")).results()["test-worker"]["error"] == "interrupted"


async def test_the_children_of_a_one_shot_pi_stop_as_soon_as_it_is_gone(rig):
    rig.settings(maxConcurrent=1)
    await rig.pi("shared")
    parent = await rig.pi("shared", mode="print")
    await parent.tool("start", children=[entry("first-one"), entry("second-one")], waitMs=1)
    await parent.disconnect()
    assert await (await rig.shell()).states() == {}
    assert [child.name for child in rig.children] == ["first-one"]
