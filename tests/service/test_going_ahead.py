"""Of siblings with a cold prefix, one goes ahead and the others wait for its reply to begin."""

import asyncio
import time

import pytest

from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol import requests
from tests.service.test_model_slots import asks_to_send
from tests.support.clock import rest
from tests.support.rig import MODELS

HAIKU = Model("scripted", "claude-haiku-4-5")


@pytest.fixture
async def parent(rig):
    return await rig.pi(models=(*MODELS, HAIKU))


@pytest.fixture
def sending(rig, parent):
    async def sending(name, prefix=None, **fields):
        await parent.start(name, **fields)
        await rig.child(name).is_about_to_send(**prefix or {})
        return rig.child(name)

    return sending


async def test_the_others_send_when_the_first_ones_model_begins_to_write(sending):
    first, *others = [await sending(name) for name in ("one", "two", "three")]
    await first.streams("")
    assert first.has_sent
    assert not any(each.has_sent for each in others)
    await first.streams("I")
    assert all(each.has_sent for each in others)


@pytest.mark.parametrize("fate", ["error", "crash", "stop", "lost keeper"])
async def test_the_others_send_at_once_when_the_first_comes_to_nothing(sending, parent, fate):
    first, second = await sending("one"), await sending("two")
    first.frozen = True
    match fate:
        case "error":
            await first.says("", stop="error", error="429 Not now.")
        case "crash":
            await first.crashes()
        case "stop":
            parent.rig.tasks.add(asyncio.create_task(parent.tool("stop", id="one")))
            await rest()
        case "lost keeper":
            await first.loses_its_keeper()
    assert second.has_sent
    first.frozen = False
    await asyncio.sleep(30)


async def test_after_a_failure_the_prefix_is_still_cold(sending):
    await (await sending("one")).says("", stop="error", error="429 Not now.")
    assert (await sending("two")).has_sent
    assert not (await sending("three")).has_sent


async def test_nobody_waits_past_ten_seconds_from_the_first_ones_request(sending):
    await sending("one")
    await asyncio.sleep(6)
    second = await sending("two")
    await asyncio.sleep(3.5)
    assert not second.has_sent
    await asyncio.sleep(0.5)
    assert second.has_sent
    assert (await sending("three")).has_sent


async def test_nobody_waits_for_a_prefix_that_a_finished_child_left_warm(sending):
    await (await sending("one")).finishes()
    await asyncio.sleep(290)
    assert all([(await sending(name)).has_sent for name in ("two", "three")])


async def test_a_child_at_work_keeps_its_prefix_warm(sending):
    first = await sending("one")
    for _ in range(3):
        await first.uses("read")
        await asyncio.sleep(200)
    assert all([(await sending(name)).has_sent for name in ("two", "three")])


async def test_a_prefix_grows_cold_while_the_laptop_sleeps(sending, monkeypatch):
    await (await sending("one")).finishes()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 301)
    assert [(await sending(name)).has_sent for name in ("two", "three")] == [True, False]


@pytest.mark.parametrize(
    ("both", "second"),
    [
        ({"prefix": {"size": 4_000}}, {}),
        ({"prefix": {"size": 16_000}, "model": HAIKU.reference}, {}),
        ({}, {"prefix": {"digest": "another"}}),
        ({}, {"model": "small"}),
    ],
    ids=["too short", "too short for its model", "another prefix", "another model"],
)
async def test_nobody_waits_for_what_the_cache_could_not_serve(sending, both, second):
    await sending("one", **both)
    assert (await sending("two", **both | second)).has_sent


async def test_the_wait_uses_up_no_time_limit(sending, parent):
    await sending("one")
    second = await sending("two", timeoutMs=5_000)
    await asyncio.sleep(14)
    assert second.has_sent
    assert (await parent.row("two")).state is State.RUNNING
    await asyncio.sleep(2)
    assert (await parent.result("two")).error == "timeout"


async def test_a_row_says_what_its_child_waits_for_until_it_sends(sending, parent):
    first, _ = await sending("one"), await sending("two")
    assert (await parent.row("two")).latest == "Waits for a sibling to fill the prompt cache"
    await first.streams("I")
    assert (await parent.row("two")).latest == ""


async def test_stopping_a_child_that_waits_frees_nobody_else(sending, parent):
    _, second, third = [await sending(name) for name in ("one", "two", "three")]
    await parent.tool("stop", id="two")
    assert (await parent.result("two")).error == "stopped"
    assert not second.has_sent
    assert not third.has_sent


async def test_an_interruption_ends_the_wait(sending, parent):
    _, second = await sending("one"), await sending("two")
    await parent.request(requests.Send("two", "Do this instead.", interrupt=True))
    assert second.prompts[-1].endswith("Do this instead.")
    assert (await parent.row("two")).latest == ""


async def test_a_wait_that_was_interrupted_does_not_end_a_later_wait_for_a_slot(sending, parent):
    first, _ = await sending("one"), await sending("two")
    await parent.request(requests.Send("two", "Do this instead.", interrupt=True))
    parent.rig.settings(modelSlots={"scripted/*": 1})
    await parent.start("three")
    may_send = await asks_to_send(parent.rig, "two")
    assert not may_send()
    await first.streams("I")
    assert not may_send()
