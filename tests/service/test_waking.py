"""A parent's wait ends as soon as its reason does, whatever brings that about."""

import asyncio
import cProfile

import pytest

from pi_subagents.supervisor.protocol import events, requests
from tests.support.folders import entry


async def holding_exit(parent):
    parent.busy = True
    holding = asyncio.create_task(parent.request(requests.HoldExit(wakeable=True)))
    await asyncio.sleep(1)
    assert not holding.done()
    return holding


async def test_a_parent_that_may_not_exit_is_woken_when_the_join_time_is_up(rig):
    parent = await rig.pi()
    await parent.tool("start", children=[entry("quick"), entry("slow")])
    await rig.child("quick").finishes()
    holding = await holding_exit(parent)
    await asyncio.sleep(301)
    assert holding.done()


async def test_a_parent_that_may_not_exit_is_woken_by_mail_that_another_pi_has_left(rig):
    leaver, stayer = await rig.pi("shared"), await rig.pi("shared")
    leaver.busy = True
    await leaver.start("ended")
    await stayer.start("running")
    await rig.child("ended").finishes()
    holding = await holding_exit(stayer)
    await leaver.disconnect()
    await asyncio.sleep(1)
    assert holding.done()


async def test_a_parent_may_exit_once_its_children_have_gone_back_to_their_launcher(rig):
    launcher, other = await rig.pi("shared"), await rig.pi("shared")
    await launcher.start()
    await launcher.disconnect()
    holding = await holding_exit(other)
    await launcher.connect()
    await asyncio.sleep(1)
    assert holding.done()


async def test_a_wait_ends_at_a_question_that_another_pi_has_left(rig):
    leaver, stayer = await rig.pi("shared"), await rig.pi("shared")
    await leaver.start("asker")
    await rig.child("asker").asks()
    waiting = asyncio.create_task(stayer.start("running", wait=True))
    await asyncio.sleep(1)
    assert not waiting.done()
    await leaver.disconnect()
    await asyncio.sleep(1)
    assert waiting.done()


async def test_results_stop_waiting_for_a_sibling_that_another_parents_outage_holds_up(rig):
    rig.settings(maxConcurrent=1)
    parent, other = await rig.pi(), await rig.pi()
    await other.start("stranger")
    await parent.tool("start", children=[entry("quick"), entry("parked")])
    await rig.child("quick").finishes()
    await rig.child("parked").finishes("", stop="error", error="429 Too many requests")
    await asyncio.sleep(1)
    assert parent.wakes == 0
    await rig.child("stranger").finishes("", stop="error", error="429 Try again in 2 hours")
    await asyncio.sleep(1)
    assert list(parent.results()) == ["quick"]


@pytest.mark.parametrize("meanwhile", ["nothing", "a wait", "a held exit"])
async def test_the_work_of_stopping_children_grows_only_with_their_number(rig, meanwhile):
    rig.settings(maxConcurrent=1)

    async def calls_to_stop(count):
        parent = await rig.pi()
        await parent.start("running")
        await parent.start("many", each=list(map(str, range(count))))
        if meanwhile == "a wait":
            rig.go_on_with(parent.tool("status", id="many", wait=True))
        elif meanwhile == "a held exit":
            await holding_exit(parent)
        await asyncio.sleep(1)
        with cProfile.Profile() as profile:
            await parent.tool("stop", id="many")
            await asyncio.sleep(1)
        await parent.close()
        ours = (each for each in profile.getstats() if "/supervisor/" in str(each.code))
        return sum(each.callcount for each in ours)

    assert await calls_to_stop(160) < 4.4 * await calls_to_stop(40)


async def test_a_widget_that_a_full_connection_held_back_comes_once_that_has_drained(rig):
    parent, heard = await rig.pi(mode="tui"), []
    parent.peer.congested = True
    await parent.start()
    await asyncio.sleep(60)
    parent.on_event, parent.peer.congested = heard.append, False
    await asyncio.sleep(2)
    assert any(isinstance(each, events.WidgetChanged) and each.lines for each in heard)
