"""No key that was meant for something else answers a question, and none meant for it is lost."""

import asyncio
from contextlib import suppress

import pytest

from pi_subagents.app.console import input_queue
from pi_subagents.app.console.screens import questions
from pi_subagents.supervisor.runner import jobs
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
        child.reads_prompts = False  # As Pi does not, while its question is open.
        await ui.press("enter")
        await ui.shows("1 message queued", "not read yet: [From the user] yes, and the docs")
        await assert_unanswered(rig)


@pytest.mark.stand_ins
async def test_words_that_come_with_the_key_for_a_comment_are_no_commands(world):
    world.repository()
    with suppress(OSError):  # A Mac's disk takes no name that is not UTF-8.
        (world.project / "caf\udce9.txt").touch()
    await world.api.wait((await world.launch(bash("echo '[/api]' > a"), worktree=True)).id)
    terminal = world.terminal(*COMMAND)
    await terminal.shows("to review")
    for path in world.project.glob("caf*.txt"):
        path.unlink()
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


@pytest.mark.parametrize("bursts", [["M", "\t\tls dud\r"], ["M\t\tls dud\r"]])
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
        await ui.shows("The check failed", "dud")
    assert not (rig.project / "made").exists()


async def test_a_launch_that_is_typed_in_one_burst_has_each_field_in_its_place(rig):
    rig.repository()
    async with console(rig) as ui:
        await ui.shows("worker")
        await ui.type("rjj\rEdit\tmy-edit\tsmall\tls\texplore\t \x1b[Z\r")
        child = await rig.at_work("my-edit")
    row = await rig.api.find("my-edit")
    assert (row.agent, row.model) == ("worker", "scripted/small")
    assert row.worktree
    assert child.prompts[0].startswith("Edit\n")
    assert child.assignment["check"]["command"] == "ls"
    assert child.assignment["isReviewed"]


async def test_a_click_does_not_overtake_the_words_before_it(rig):
    first, second = await rig.launch("first-one"), await rig.launch("second-one")
    async with console(rig) as ui:
        await ui.shows("2 live", "second-one")
        x, y = (each + 1 for each in ui.place_of("second-one"))
        await ui.type(f"suse as few\r\x1b[<0;{x};{y}M\x1b[<0;{x};{y}m")
        await ui.shows("╭─ second-one")
        await until(lambda: first.prompts[1:])
    assert first.prompts[1:] == ["[From the user] use as few"]
    assert second.prompts[1:] == []


async def test_keys_that_were_typed_ahead_never_answer_the_next_question(rig):
    first, second = await rig.launch("other-one"), await rig.launch("asking-one")
    for child in (first, second):
        await child.asks(**FORCE_PUSH)
    async with console(rig) as ui:
        await ui.shows("other-one asks", "1 more waiting")
        await ui.type("2\r1\r")
        await ui.shows("asking-one asks")
        assert first.answers == ["The user answered: no"]
        await assert_unanswered(rig)


@pytest.mark.parametrize(
    ("keys", "shown", "merged"),
    [("ccRename\r", "1 comment gathered", []), ("c\tj m", "Merged 1 file", ["?? a"])],
    ids=["a comment", "an unticked file"],
)
async def test_keys_for_the_review_wait_until_it_has_its_files(rig, keys, shown, merged):
    rig.repository()
    await rig.delegate(command="echo 1 > a; echo 2 > b", worktree=True)
    async with console(rig) as ui:
        await ui.shows("1 to review")
        asyncio.get_running_loop().call_later(0.3, rig.hold(jobs.ListChanges).set)
        await ui.type(keys)
        await ui.shows(shown)
    assert rig.git("status", "--porcelain").splitlines() == merged


async def test_nothing_is_merged_from_a_review_that_is_too_slow_to_load(rig, monkeypatch):
    monkeypatch.setattr(input_queue, "WAIT_SECONDS", 0.1)
    rig.repository()
    await rig.delegate(command="touch a", worktree=True)
    async with console(rig) as ui:
        await ui.shows("1 to review")
        loading = rig.hold(jobs.ListChanges)
        await ui.type("ccRename\r")
        loading.set()
        await ui.shows("1 file")
    assert rig.git("status", "--porcelain") == ""


async def test_words_after_a_launch_wait_for_its_row(rig):
    async with console(rig) as ui:
        await ui.shows("worker")
        asyncio.get_running_loop().call_later(0.5, rig.hold(jobs.OpenSessions).set)
        await ui.type("r\rWork\tmy-work\rsfollow up\r")
        child = await rig.at_work("my-work")
        assert await until(lambda: child.prompts[1:]) == ["[From the user] follow up"]


async def test_keys_that_were_meant_for_the_editor_are_no_commands(rig):
    rig.env["VISUAL"] = str(rig.script("editor", 'echo ran >> "$HOME/edits"'))
    async with console(rig) as ui:
        await ui.shows("worker")
        await ui.type("rehello\r")
        assert not ui.app.screen.is_modal
    assert (rig.root / "edits").read_text() == "ran\n"


async def test_it_quits_behind_any_keys_while_the_supervisor_does_not_answer(rig, monkeypatch):
    monkeypatch.setattr(input_queue, "WAIT_SECONDS", 600)
    await (await rig.launch()).asks(**FORCE_PUSH)
    async with console(rig) as ui:
        await ui.shows("Your answer")
        monkeypatch.setattr(ui.app.client, "answer", lambda *_: asyncio.Event().wait())
        ui.send("yes\r\r\r\x11")
        await until(lambda: ui.app.return_code == 0)
