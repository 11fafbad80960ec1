"""No key that was meant for something else answers a question, and none meant for it is lost."""

import asyncio

import pytest

from pi_subagents.app.console.screens import questions
from tests.support.driving import console
from tests.support.world import COMMAND, bash, until

FORCE_PUSH = {"question": "Force-push to main?", "options": ["yes", "no"]}


async def assert_unanswered(rig):
    assert len((await rig.api.find("asking-one")).asks) == 1


async def test_a_question_does_not_open_under_the_hands_of_someone_who_browses(rig):
    await rig.launch("other-one")
    child = await rig.launch("asking-one")
    async with console(rig) as ui:
        await ui.shows("2 live")
        await ui.press("j", "k")
        await child.asks(**FORCE_PUSH)
        await ui.shows("Press a: asking-one asks")
        await ui.press("down", "enter", "j", "j", "enter")
        assert "Your answer" not in ui.text
        await assert_unanswered(rig)


@pytest.mark.parametrize("earlier_keys", ["", "j"])
async def test_a_key_that_meets_a_dialog_as_it_opens_puts_it_off(rig, monkeypatch, earlier_keys):
    monkeypatch.setattr(questions, "IDLE_SECONDS", 0.1)
    monkeypatch.setattr(questions, "NOTICE_SECONDS", 600)
    child = await rig.launch("asking-one")
    async with console(rig) as ui:
        await ui.shows("1 live")
        await ui.press(*earlier_keys)
        await child.asks(**FORCE_PUSH)
        await ui.shows("Your answer")
        monkeypatch.setattr(questions, "IDLE_SECONDS", 600)
        await ui.press("down")
        await ui.hides("Your answer")
        await assert_unanswered(rig)


@pytest.mark.parametrize(
    ("keys", "answer"),
    [("\x1b[B\r", "yes"), ("2\r", "no"), ("\x1b[Blater\r", "later"), ("20 files\r", "20 files")],
)
async def test_keys_that_come_in_one_burst_all_count(rig, keys, answer):
    child = await rig.launch()
    await child.asks(**FORCE_PUSH)
    async with console(rig) as ui:
        await ui.shows("Your answer")
        await ui.type(keys)
        assert await until(lambda: child.answers) == [f"The user answered: {answer}"]


async def test_putting_one_question_off_does_not_open_the_next(rig):
    for name in ("other-one", "asking-one"):
        await (await rig.launch(name)).asks(**FORCE_PUSH)
    async with console(rig) as ui:
        await ui.shows("1 more waiting")
        await ui.press("escape")
        await ui.pilot.pause(0.2)
        assert "Your answer" not in ui.text


async def test_a_steer_that_was_begun_before_a_question_stays_a_steer(rig):
    child = await rig.launch("asking-one")
    async with console(rig) as ui:
        await ui.shows("1 live")
        await ui.type("syes, and the docs")
        await child.asks(**FORCE_PUSH)
        await ui.shows("Press a")
        await ui.press("enter")
        await until(lambda: child.prompts[1:] == ["[From the user] yes, and the docs"])
        await assert_unanswered(rig)


@pytest.mark.stand_ins
async def test_words_that_come_with_the_key_for_a_comment_are_no_commands(world):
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


async def test_words_that_come_with_a_move_go_to_the_child_that_was_moved_to(rig):
    first, second = await rig.launch("first-one"), await rig.launch("second-one")
    async with console(rig) as ui:
        await ui.shows("2 live")
        await ui.type("jsHelo\x1b[Dl\r")
        await until(lambda: first.prompts[1:] or second.prompts[1:])
    assert second.prompts[1:] == ["[From the user] Hello"]


@pytest.mark.parametrize("bursts", [["M", "\tfalse dud\r"], ["M\tfalse dud\r"]])
async def test_enter_does_not_overtake_the_check_that_was_typed_before_it(rig, bursts):
    rig.repository()
    await rig.delegate(command="touch made", worktree=True)
    async with console(rig) as ui:
        await ui.shows("1 to review")
        await ui.press("c")
        await ui.shows("1 file")
        for keys in bursts:
            await ui.type(keys)
            await until(lambda: ui.app.screen.is_modal)
        await ui.shows("The check failed", "false dud")
    assert not (rig.project / "made").exists()


async def test_a_launch_that_is_typed_in_one_burst_has_each_field_in_its_place(rig):
    rig.repository()
    async with console(rig) as ui:
        await ui.shows("worker")
        await ui.type("rjj\rEdit\tmy-edit\tsmall\tls\t \x1b[Z\r")
        child = await rig.at_work("my-edit")
    row = await rig.api.find("my-edit")
    assert (row.agent, row.model) == ("worker", "scripted/small")
    assert row.worktree
    assert child.prompts[0].startswith("Edit\n")
    assert child.assignment["check"]["command"] == "ls"
