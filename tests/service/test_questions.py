"""Who is asked when, and which question an answer goes to."""

import asyncio

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests


@pytest.mark.parametrize("how", ["time", "key", "quit"])
async def test_the_head_start_ends_and_the_human_may_still_answer(rig, how):
    parent, console = await rig.pi(), await (await rig.shell()).watch()
    await parent.start()
    ask = await rig.child().asks()
    await asyncio.sleep(19)
    assert parent.placed == []
    if how == "time":
        await asyncio.sleep(1.1)
    elif how == "key":
        await console.request(requests.Pass(ask))
    else:
        await console.disconnect()
    assert len(parent.mail("subagent_ping")) == 1
    await (await rig.shell()).request(requests.Answer(ask, "Still mine"))
    assert rig.child().answers == ["The user answered: Still mine"]


async def test_a_late_human_is_told_who_answered(rig):
    parent, console = await rig.pi(), await rig.shell()
    await parent.start()
    ask = await rig.child().asks()
    await parent.tool("send", id="test-worker", message="First")
    with pytest.raises(Refusal, match='The parent has already answered: "First"'):
        await console.request(requests.Answer(ask, "Second"))


async def test_a_late_parent_is_refused_once_and_never_answers_the_next_question(rig):
    parent, console = await rig.pi(), await rig.shell()
    await parent.start()
    first = await rig.child().asks()
    parent.busy = True
    await console.request(requests.Answer(first, "Mine"))
    await rig.child().asks("And now?")
    refusal = await parent.refusal("send", id="test-worker", message="For the first")
    assert 'The user has already answered: "Mine"' in refusal
    parent.place()
    await parent.tool("send", id="test-worker", message="For the second")
    assert rig.child().answers == ["The user answered: Mine", "The parent answered: For the second"]


async def test_send_answers_a_question_only_once_the_model_has_seen_it(rig):
    parent = await rig.pi()
    parent.busy = True
    await parent.start()
    await rig.child().asks()
    steer = await parent.tool("send", id="test-worker", message="Also this.")
    assert steer["delivery"] == "steer"
    assert "once its open question is answered" in steer["text"]
    assert "It asks: Which one?" in (await parent.tool("status"))["text"]
    assert (await parent.tool("send", id="test-worker", message="B"))["delivery"] == "ask"


async def test_a_question_that_closes_before_it_is_placed_is_withdrawn(rig):
    parent, console = await rig.pi(), await rig.shell()
    parent.busy = True
    await parent.start()
    await console.request(requests.Answer(await rig.child().asks(), "Mine"))
    parent.place()
    assert [mail.custom_type for mail in parent.placed] == ["subagent_note"]


async def test_a_question_outlasts_a_reload_and_ends_a_wait(rig):
    parent = await rig.pi()
    await parent.start()
    await parent.reload()
    await rig.child().asks()
    await parent.connect()
    assert len(parent.mail("subagent_ping")) == 1
    assert (await parent.tool("status", wait=True))["jobs"][0]["ask"] == "Which one?"


async def test_an_unanswered_question_times_out_and_is_named_in_the_result(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().asks()
    await asyncio.sleep(601)
    assert rig.child().answers[0].startswith("No answer arrived")
    assert "It closed with no answer." in parent.mail("subagent_note")[0].content
    await rig.child().finishes()
    assert 'Nobody answered its question: "Which one?"' in parent.mail()[0].details["notes"]


async def test_a_dialog_is_shown_in_pi_waits_as_a_question_does_and_is_noted_if_unanswered(rig):
    parent = await rig.pi(mode="tui")
    await parent.start()
    await rig.child().says("", ("bash", {"command": "rm -r build"}))
    await rig.child().opens_dialog("confirm", title="Allow rm?")
    assert parent.notices == ["test-worker needs you: Allow rm? Answer with /agents."]
    await asyncio.sleep(599)
    (item,) = await parent.request(requests.Menu())
    assert item.ask.choices == ("Yes", "No")
    await asyncio.sleep(2)
    assert rig.child().answers == [None]
    await rig.child().finishes()
    assert parent.mail("subagent_ping") == []
    assert 'Nobody answered its question: "Allow rm?"' in parent.results()["test-worker"]["notes"]


async def test_what_only_a_person_may_answer_is_declined_once_none_can_be_reached(rig):
    parent, console = await rig.pi(mode="print"), await (await rig.shell()).watch()
    await parent.request(requests.Call({"name": "test-worker", "task": "Work"}))
    await rig.child().opens_dialog("confirm", title="Allow this?")
    assert rig.child().answers == []
    await console.disconnect()
    await rig.child().opens_dialog("confirm", title="And that?")
    assert rig.child().answers == [None, None]


async def test_a_dialog_that_the_user_declines_or_that_follows_the_answer_leaves_no_note(rig):
    parent, console = await rig.pi(), await rig.shell()
    await parent.start()
    await console.request(requests.Answer(await rig.child().opens_dialog("input", title="A"), None))
    await rig.child().says("The plan.")
    await rig.child().opens_dialog("select", title="Execute it?", options=["Yes", "No"])
    assert rig.child().answers == [None, None]
    await rig.child().settles()
    assert "notes" not in parent.results()["test-worker"]


async def test_the_human_has_a_head_start_and_the_parent_is_told_without_a_wake(rig):
    parent, console = await rig.pi(), await (await rig.shell()).watch()
    await parent.start()
    ask = await rig.child().asks()
    assert (await console.row("test-worker")).asks[0].parent_at
    await console.request(requests.Answer(ask, "Mine"))
    await asyncio.sleep(60)
    (note,) = parent.placed
    assert note.custom_type == "subagent_note"
    assert "The user answered: Mine" in note.content
    assert rig.child().answers == ["The user answered: Mine"]
    assert parent.wakes == 0
