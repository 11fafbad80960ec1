"""`modelSlots`: who holds a model's slots, who waits, and that nothing deadlocks."""

import asyncio

import pytest

from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.drivers.pi.session import SLOT_KEY
from pi_subagents.supervisor.protocol import requests
from tests.service.test_budgets import as_a_parent
from tests.support.folders import entry

ONE = {"scripted/*": 1}
WAITS = ("a slot on scripted/*",)


async def asks_to_send(rig, name):
    """Returns a function that tells whether it has been let go."""
    child = rig.child(name)
    child.has_sent = False
    await child.opens_dialog("setStatus", statusKey=SLOT_KEY, statusText="wanted")
    await asyncio.sleep(1)
    return lambda: child.has_sent


async def ends(rig, name):
    await rig.child(name).finishes()
    await asyncio.sleep(1)


@pytest.mark.parametrize("pattern", ["scripted/large", "Scripted/L*", "large", "*arg*"])
async def test_the_slots_are_shared_by_all_parents_and_hold_up_no_other_model(rig, shell, pattern):
    rig.settings(modelSlots={pattern: 1})
    await (await rig.pi()).start("first")
    second = await (await rig.pi()).tool("start", children=[entry("b"), entry("c", model="small")])
    assert f"b waits for a slot on {pattern}." in second["text"]
    await shell.launch("last")
    assert rig.running() == ["first", "c"]
    await ends(rig, "first")
    assert rig.running() == ["c", "b"]


async def test_every_pattern_that_matches_must_have_room(rig, shell):
    rig.settings(modelSlots={"scripted": 2, "large": 1})
    for name, model in (("a", "large"), ("b", "large"), ("c", "small"), ("d", "small")):
        await shell.launch(name, model=model)
    assert rig.running() == ["a", "c"]
    waits = [(await shell.row(name)).waiting_on for name in "bd"]
    assert waits == [("a slot on scripted",)] * 2


async def test_a_child_keeps_its_slot_through_its_tool_calls(rig, shell):
    rig.settings(modelSlots=ONE)
    await shell.launch("a")
    await shell.launch("b")
    await rig.child("a").says("", ("bash", {"command": "make"}))
    await asyncio.sleep(60)
    assert rig.running() == ["a"]


async def test_a_child_under_review_waits_for_a_slot_before_it_reads_the_findings(rig, shell):
    rig.settings(modelSlots=ONE)
    await shell.launch("a", review="reviewer")
    await shell.launch("b")
    await ends(rig, "a")
    assert rig.running() == ["a", "a-review"]
    await rig.child("a-review").gives({"approved": False, "findings": [{"text": "No."}]})
    await asyncio.sleep(1)
    may_send = await asks_to_send(rig, "a")
    row = await shell.row("a")
    assert (may_send(), row.state, row.waiting_on) == (False, State.WAITING, WAITS)
    await shell.launch("c")
    await ends(rig, "b")
    assert (may_send(), rig.running()) == (True, ["a"])


@pytest.mark.parametrize("how", ["settles", "tool", "command"])
async def test_a_child_that_waits_for_its_own_child_holds_no_slot(rig, shell, how):
    rig.settings(modelSlots=ONE, maxDepth=2)
    top = await shell.launch("top")
    await shell.launch("other")
    if how == "command":
        await (await rig.shell(PI_SESSION_ID="s", PI_SUBAGENT_LAUNCH=top.id)).launch("below")
    else:
        await (await as_a_parent(rig, "top")).start("below")
    assert rig.running() == ["top"]
    if how == "settles":
        await rig.child("top").finishes()
    else:
        await rig.child("top").says("", ("bash" if how == "command" else "subagent", {}))
    await asyncio.sleep(1)
    if how == "command":  # It is no deeper than the other, so it waits its turn.
        await ends(rig, "other")
    assert rig.running() == ["top", "below"]


async def test_a_wait_for_a_child_on_another_model_frees_the_slot_too(rig, shell):
    rig.settings(modelSlots={"large": 1}, maxDepth=2)
    await shell.launch("top")
    await shell.launch("other")
    own = await as_a_parent(rig, "top")
    await rig.child("top").says("", ("subagent", {}))
    await own.start("below", model="small")
    await asyncio.sleep(1)
    assert rig.running() == ["top", "below"]
    waiting = rig.go_on_with(own.tool("status", wait=True))
    await asyncio.sleep(1)
    assert rig.running() == ["top", "below", "other"]
    await ends(rig, "below")
    await waiting


async def test_a_child_that_asks_its_parent_leaves_it_the_slot_to_answer(rig, shell):
    rig.settings(modelSlots=ONE, maxDepth=2)
    await shell.launch("top")
    await (await as_a_parent(rig, "top")).start("below")
    await ends(rig, "top")
    await rig.child("top").streams("")
    may_send = await asks_to_send(rig, "top")
    assert not may_send()
    await rig.child("below").asks()
    await asyncio.sleep(1)
    assert may_send()


async def test_a_saved_change_applies_from_each_childs_next_request(rig, shell):
    await shell.launch("a", timeoutMs=60_000)
    await shell.launch("b")
    rig.settings(modelSlots=ONE)
    await asyncio.sleep(1)
    first, second = await asks_to_send(rig, "a"), await asks_to_send(rig, "b")
    await shell.launch("c")
    await asyncio.sleep(600)  # The wait is no part of its time.
    assert (first(), second(), rig.running()) == (False, True, ["a", "b"])
    rig.settings()
    await asyncio.sleep(1)
    assert (first(), rig.running()) == (True, ["a", "b", "c"])


async def test_a_child_that_is_stopped_as_it_waits_takes_no_slot(rig, shell):
    await shell.launch("a")
    await shell.launch("b")
    rig.settings(modelSlots=ONE)
    await shell.launch("c")
    await asks_to_send(rig, "a")
    await shell.request(requests.Stop("a"))
    await ends(rig, "b")
    assert rig.running() == ["c"]


async def test_a_parked_child_holds_no_slot_and_queues_for_that_of_its_new_model(rig, shell):
    rig.settings(modelSlots={"large": 1, "small": 1}, fallbackModel="small")
    await shell.launch("a")
    await shell.launch("b", model="small")
    await rig.child("a").finishes("", stop="error", error="429 Too many requests")
    await asyncio.sleep(1)
    await shell.launch("c")
    assert (await shell.row("a")).waiting_on == ("a slot on small",)
    assert rig.running() == ["b", "c"]
    await ends(rig, "b")
    assert rig.running() == ["c", "a"]


async def test_the_bound_holds_across_a_crash_with_a_broken_file(rig, shell):
    rig.settings(modelSlots=ONE)
    for name in "abc":
        await shell.launch(name)
    rig.write("agent/pi-subagents-tui.json", '{"modelSlots": {"scripted/*": 0}}')
    await rig.restart()
    await asyncio.sleep(30)
    assert rig.running() == ["b"]


async def test_a_console_hears_when_a_row_comes_to_wait_for_a_slot(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.launch("a")
    await shell.launch("b")
    await shell.watch()
    rig.settings(maxConcurrent=1, modelSlots=ONE)
    await asyncio.sleep(2)
    assert [row.waiting_on for row in shell.updates[-1].rows] == [WAITS]


@pytest.mark.parametrize("waits_for", ["its reviewer", "its child"])
async def test_a_childs_clock_stands_while_all_that_it_waits_for_waits_for_a_slot(
    rig, shell, waits_for
):
    rig.settings(modelSlots={"small": 1}, maxDepth=2, agents={"reviewer": "small"})
    await shell.launch("other", model="small")
    review = "reviewer" if waits_for == "its reviewer" else ""
    await shell.launch("top", timeoutMs=60_000, review=review)
    if not review:
        await (await as_a_parent(rig, "top")).start("below", model="small")
    await ends(rig, "top")
    await asyncio.sleep(600)
    assert rig.running() == ["other", "top"]
    await ends(rig, "other")
    assert rig.running() == ["top", "top-review" if review else "below"]
    await asyncio.sleep(90)
    assert rig.running() == []


@pytest.mark.parametrize("at_work", ["itself", "another child"])
async def test_a_queue_below_a_child_gives_it_no_more_time_for_work(rig, shell, at_work):
    rig.settings(modelSlots={"small": 1}, maxDepth=2)
    await shell.launch("other", model="small")
    await shell.launch("top", timeoutMs=60_000)
    own = await as_a_parent(rig, "top")
    await own.start("queued", model="small")
    if at_work == "another child":
        await own.start("working")
        await ends(rig, "top")
    await asyncio.sleep(90)
    assert rig.running() == ["other"]


async def test_an_interrupted_child_still_waits_for_its_slot(rig, shell):
    await shell.launch("a", timeoutMs=60_000)
    await shell.launch("b")
    rig.settings(modelSlots=ONE)
    await asyncio.sleep(1)
    await asks_to_send(rig, "a")
    await rig.child("a").says("", stop="aborted")
    may_send = await asks_to_send(rig, "a")
    await asyncio.sleep(600)
    assert not may_send()
    await ends(rig, "b")
    assert may_send()
