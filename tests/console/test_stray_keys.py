"""No key that was meant for something else answers a question, and none meant for it is lost."""

import asyncio

import pytest

from pi_subagents.app.console.screens import questions
from tests.pi.test_asks import ask, echo
from tests.support.driving import console
from tests.support.world import COMMAND, bash

FORCE_PUSH = ask("Force-push to main?", options=["yes", "no"])


async def assert_unanswered(world):
    assert len((await world.api.find("asking-one")).asks) == 1


async def test_a_question_does_not_open_under_the_hands_of_someone_who_browses(world, hosted):
    gate = world.gate()
    await world.launch(world.hang(), name="other-one")
    await world.launch(gate.before(FORCE_PUSH), echo, name="asking-one")
    async with console(world) as ui:
        await ui.shows("2 live")
        await ui.press("j", "k")
        gate.set()
        await ui.shows("Press a: asking-one asks")
        await ui.press("down", "enter", "j", "j", "enter")
        assert "Your answer" not in ui.text
        await assert_unanswered(world)


@pytest.mark.parametrize("earlier_keys", ["", "j"])
async def test_a_key_that_meets_a_dialog_as_it_opens_puts_it_off(
    world, hosted, monkeypatch, earlier_keys
):
    monkeypatch.setattr(questions, "IDLE_SECONDS", 0.1)
    monkeypatch.setattr(questions, "NOTICE_SECONDS", 600)
    gate = world.gate()
    await world.launch(gate.before(FORCE_PUSH), echo, name="asking-one")
    async with console(world) as ui:
        await ui.shows("1 live")
        await ui.press(*earlier_keys)
        gate.set()
        await ui.shows("Your answer")
        monkeypatch.setattr(questions, "IDLE_SECONDS", 600)
        await ui.press("down")
        await ui.hides("Your answer")
        await assert_unanswered(world)


@pytest.mark.parametrize(
    ("keys", "answer"),
    [("\x1b[B\r", "yes"), ("2\r", "no"), ("\x1b[Blater\r", "later"), ("20 files\r", "20 files")],
)
async def test_keys_that_come_in_one_burst_all_count(world, hosted, keys, answer):
    started = await world.launch(FORCE_PUSH, echo)
    terminal = world.terminal(*COMMAND)
    await terminal.shows("Your answer")
    await asyncio.sleep(1)  # The time that a person takes to notice it.
    terminal.type(keys)
    result = await asyncio.wait_for(world.api.wait(started.id), 60)
    assert result.report == f"The user answered: {answer}"


async def test_putting_one_question_off_does_not_open_the_next(world, hosted):
    for name in ("other-one", "asking-one"):
        await world.row(await world.launch(FORCE_PUSH, echo, name=name), lambda row: row.asks)
    async with console(world) as ui:
        await ui.shows("1 more waiting")
        await ui.press("escape")
        await ui.pilot.pause(0.2)
        assert "Your answer" not in ui.text


async def test_a_steer_that_was_begun_before_a_question_stays_a_steer(world, hosted):
    gate = world.gate()
    await world.launch(gate.before(FORCE_PUSH), echo, name="asking-one")
    async with console(world) as ui:
        await ui.shows("1 live")
        await ui.type("syes, and the docs")
        gate.set()
        await ui.shows("Press a")
        await ui.press("enter")
        await ui.shows("1 message queued")
        await assert_unanswered(world)


async def test_words_that_come_with_the_key_for_a_comment_are_no_commands(world, hosted):
    world.repository()
    (world.project / "caf\udce9.txt").touch()
    await world.api.wait((await world.launch(bash("echo '[/api]' > a"), worktree=True)).id)
    terminal = world.terminal(*COMMAND)
    await terminal.shows("to review")
    (world.project / "caf\udce9.txt").unlink()
    terminal.type("c")
    await terminal.shows("+[/api]")
    terminal.type("jjj")
    await asyncio.sleep(0.3)
    terminal.type("cmake it so")
    await terminal.shows("make it so")
    assert not (world.project / "a").exists()
