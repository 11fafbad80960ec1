"""Each action of the console, against the real supervisor and fake children."""

import asyncio
import json
import shlex
from pathlib import Path

from pi_subagents.app import installing
from pi_subagents.app.console.screens import questions
from pi_subagents.supervisor.data import State
from tests.support.driving import console
from tests.support.world import until

DIALOGS = {
    "select": {"title": "Pick", "options": ["a", "b"]},
    "confirm": {"title": "Sure", "message": "Really?"},
    "input": {"title": "Name"},
    "editor": {"title": "Edit", "prefill": "draft"},
}


async def test_the_empty_screen_offers_to_install(rig):
    installing.uninstall(rig.home)
    async with console(rig, (80, 24)) as ui:
        await ui.click("click here")
        await ui.shows("No children yet", "explore", "worker")
    assert installing.state(rig.home) == "current"


async def test_stopping_takes_two_presses_and_stopping_all_a_confirmation(rig):
    for name in ("first-one", "second-one", "third-one"):
        await rig.launch(name)
    async with console(rig) as ui:
        await ui.shows("3 live")
        await ui.press("j", "ctrl+x")
        await ui.shows("again to stop second-one")
        assert len(await rig.api.status()) == 3
        await ui.press("ctrl+x")
        await ui.shows("□ second-one", "2 live")
        assert ui.app.main.selected.name == "second-one"
        await ui.press("X", "enter")
        await ui.hides("Stop all 2")
        assert all(row.state is not State.STOPPING for row in await rig.api.status())
        await ui.press("X", "y")
        await ui.shows("0 live · 3 ended")


async def test_a_question_never_takes_the_focus_from_a_draft_and_drafts_outlive_the_console(rig):
    await rig.launch("first-one")
    second = await rig.launch("second-one")
    async with console(rig) as ui:
        await ui.shows("2 live")
        await ui.type("sHalf a")
        await second.asks()
        await ui.shows("Press a: second-one asks")
        await ui.type(" thought")
        assert "Half a thought" in ui.text
        assert ui.place_of("? second-one")[1] < ui.place_of("● first-one")[1]
        await ui.press("escape", "a")
        await ui.shows("Your answer")
        await ui.type("Maybe")
        await ui.press("escape")
    async with console(rig) as ui:
        await ui.shows("second-one asks", "Maybe")
        await ui.press("escape")
        await ui.click("first-one")
        await ui.shows("Half a thought")


async def test_questions_queue_and_a_late_answer_keeps_its_draft(rig):
    parent = await rig.pi()
    async with console(rig) as ui:
        await ui.shows("Pi is connected")
        first = await parent.start("first-one")
        await (await rig.at_work("first-one")).asks("First?")
        await ui.shows("first-one asks")
        await parent.start("second-one")
        second = await rig.at_work("second-one")
        await second.asks("Second?", options=["Left", "Right"])
        await ui.shows("1 more waiting")
        await ui.type("Mine")
        await ui.press("ctrl+g")
        await ui.shows("second-one asks", "› Right")
        await ui.press("down", "down", "enter")
        assert await until(lambda: second.answers) == ["The user answered: Right"]
        await ui.press("a")
        await ui.shows("the parent is asked too", "Mine")
        await parent.tool("send", id=first["id"], message="Theirs")
        await ui.shows('The parent has already answered: "Theirs"')
        await ui.press("enter", "escape")
        await ui.shows("The parent answered: Theirs", "Mine")


async def test_another_extensions_dialogs_are_answered_here(rig, monkeypatch):
    monkeypatch.setattr(questions, "IDLE_SECONDS", 0)
    child = await rig.launch()

    async def opens_dialogs():
        await child.says("", ("dialogs", {}))
        await child.opens_dialog("setStatus", statusKey="gate", statusText="\x1b[31mgate on\x1b[0m")
        for count, (method, fields) in enumerate(DIALOGS.items(), 1):
            await child.opens_dialog(method, **fields)
            await until(lambda count=count: len(child.answers) == count)

    async with console(rig) as ui:
        opening = asyncio.create_task(opens_dialogs())
        await ui.shows("An extension in")
        await ui.press("escape")
        await ui.shows("gate on")
        await ui.click("Press a")
        await ui.click("› b")
        await ui.shows("› Yes")
        await ui.press("enter")  # Nothing is chosen yet, so this allows nothing.
        await ui.click("› No")
        await ui.shows("Your answer")
        await ui.press("ctrl+r")
        await ui.shows(" draft")
        await ui.press("!", "enter")
        await opening
    assert child.answers == ["b", False, None, "draft!"]


async def test_filter_projects_and_search_across_children(rig):
    digger = await rig.launch("old-digger")
    await digger.uses("bash", "buried treasure", command="dig")
    await digger.finishes()
    await rig.api.stop((await rig.launch("new-painter")).name)
    (elsewhere := rig.root / "elsewhere").mkdir()
    await rig.client(elsewhere).start("worker", "Work", name="far-away")
    await (await rig.at_work("far-away")).finishes()
    async with console(rig) as ui:
        await ui.shows("✓ old-digger", "□ new-painter")
        assert "far-away" not in ui.text
        await ui.type("/dig compl")
        await ui.hides("new-painter")
        await ui.press("escape", "p")
        await ui.shows("all projects", "far-away", "new-painter")
        await ui.press("g", "ctrl+f")
        await ui.type("BURIED")
        await ui.press("enter")
        await ui.shows("1 of 3 match")
        await ui.press("enter")
        await ui.shows("╭─ old-digger", "│ buried treasure")


async def test_a_definition_is_created_and_a_built_in_edited_as_a_copy(rig):
    editor = rig.write(
        "my editor",
        '#!/bin/sh\nsed "s/^description.*/description: Edited./" "$1" > "$1~"; mv "$1~" "$1"\n',
    )
    editor.chmod(0o755)
    rig.env["VISUAL"] = shlex.quote(str(editor))
    async with console(rig) as ui:
        await ui.shows("explore")
        await ui.press("r", "e")
        await ui.shows("explore  Edited.", "source: user")
        await ui.type("n../mine\r")
        await ui.shows("mine  Edited.")
    assert {path.name for path in rig.home.definitions.iterdir()} == {"explore.md", "mine.md"}


async def test_the_roster_offers_another_products_folder(rig):
    rig.define("auditor", folder="project/.claude/agents")
    async with console(rig) as ui:
        await ui.click("+ .claude/agents")
        await ui.shows("Enter adds .claude/agents.")
        await ui.press("enter")
        await ui.shows("◆ auditor")


async def test_the_pool_is_edited_and_the_other_settings_stay(rig):
    rig.settings(maxDepth=2)
    async with console(rig) as ui:
        await ui.press("m")
        await ui.shows("scripted/unpriced")
        await ui.press("space", "j", "space", "K", "s")
        await ui.shows("Saved")
    saved = json.loads(rig.home.settings({}).read_text())
    assert saved == {"maxDepth": 2, "modelPool": ["scripted/small", "scripted/large"]}


async def test_changes_are_shown_live_then_fixed_merged_and_discarded(rig):
    rig.repository()
    child = await rig.launch(worktree=True)
    Path(child.job.cwd, "new.txt").write_text("first\n")
    async with console(rig) as ui:
        await ui.shows("1 live", "pi-subagent/subagent-")
        await ui.press("c")
        await ui.shows("+first")
        await child.runs("echo 2 >> base.txt")
        await ui.shows("completed · 2 files +2 −0")
        await ui.press("f", *"Fix", "enter")
        fixer = await rig.at_work()
        assert "Fix" in fixer.prompts[0]
        await fixer.runs("echo fixed > new.txt")
        await ui.shows("+fixed", "completed")
        await ui.press("m")
        await ui.shows("Merged 2 files")
        await ui.press("d", "y")
        await ui.shows("has been removed")
    assert (rig.project / "new.txt").read_text() == "fixed\n"


async def test_several_children_are_merged_with_a_check_whose_failure_is_sent_back(rig):
    rig.repository()
    for name in ("first", "second"):
        await rig.delegate(name, f"touch {name}", worktree=True)
    async with console(rig) as ui:
        await ui.shows("2 ended")
        await ui.press("c")
        await ui.shows("1 file")
        await ui.press("a")
        await ui.shows("2 of 2 worktrees ready")
        await ui.press("M")
        await ui.shows("Committed on your branch")
        await ui.type("\t\tls fixed\r")
        await ui.shows("The check failed", "No such file")
        await ui.click("Send it to first")
        await ui.shows("first is at work")
        fixer = await rig.at_work("first")
        assert fixer.prompts[0].removeprefix("[From the user] ").startswith("Your worktree now")
        await fixer.runs("touch fixed")
        await ui.shows("2 of 2 worktrees ready · 3 files")
        await ui.press("M")
        await ui.shows("Committed on your branch", "ls fixed")
        await ui.press("enter")
        await ui.shows("Merged 3 files")
        await ui.press("u", "y")
        await ui.shows("Took back")
    assert rig.git("status", "--porcelain") == ""


async def test_a_batch_is_one_group_that_folds_and_stops_together(rig):
    steps = [
        {"name": "quick", "task": "Answer"},
        {"name": "slow", "task": "Hang"},
        {"name": "last", "task": "Sum", "after": "slow"},
    ]
    await rig.api.start_batch(steps, name="job")
    await (await rig.at_work("quick")).finishes()
    async with console(rig) as ui:
        await ui.shows("▾ job", "1/3", "1 running, 1 waiting, 1 completed", "waits on slow")
        await ui.press("space")
        await ui.shows("▸ job")
        assert "waits on slow" not in ui.text
        await ui.press("ctrl+x", "y")
        await ui.shows("3/3", "2 cancelled, 1 completed")


async def test_a_parked_child_is_kept_and_moved_to_another_model(rig):
    await (await rig.pi()).start()
    await (await rig.at_work()).finishes("", stop="error", error="429 Try again in 2h.")
    async with console(rig) as ui:
        await ui.shows("‖ test-worker", "retries at")
        await ui.press("K")
        await ui.shows("outlives Pi")
        await ui.press("t")
        await ui.click("Move to scripted/small")
        await (await rig.at_work()).finishes("Back again.")
        await ui.shows("✓ test-worker scripted/small", "Back again.")


async def test_help_the_palette_and_a_remembered_theme(rig):
    async with console(rig, (100, 60)) as ui:
        await ui.press("question_mark")
        await ui.shows("Stop all children", "In the roster")
        await ui.press("escape", "ctrl+p", *"theme")
        await ui.click("Choose a theme")
        await ui.shows("Search for themes")
        await ui.type("nord")
        await ui.hides("dracula")
        await ui.press("enter")
        await until(lambda: ui.app.theme == "nord")
        await ui.click("0 live")
        await ui.type("every project")
        await ui.click("Show every project")
        await ui.shows("all projects")
    async with console(rig) as ui:
        assert ui.app.theme == "nord"


async def test_hostile_text_and_a_tiny_terminal_change_nothing(rig):
    nasty = "[/x] [@click=app.quit]q[/] \x1b]0;t\x07 \x9b2J \u202e 長 \ud83d"
    rig.define("odd", "displayName: '[/x][b]'\ncolor: '[/]'\ntools: x", folder="agent/agents")
    child = await rig.launch(title=nasty)
    await child.says(nasty, ("ls", {}))
    await child.asks(nasty, options=[nasty])
    async with console(rig) as ui:
        await ui.shows("› [/x] [@click=app.quit]q[/] ␛]0;t␇")
        for size in ((1, 1), (7, 3), (20, 6), (160, 45)):
            await ui.pilot.resize_terminal(*size)
            await ui.press("escape", "enter", "tab", "pageup", "escape", "c", "escape", "a")
        await ui.shows("asks")
        assert not any(char in ui.text for char in "\x1b\x9b\u202e\ud83d")
    assert (await rig.api.status())[0].state is State.ASKING


async def test_output_that_arrives_just_as_its_row_is_selected_is_shown(rig):
    child = await rig.launch()
    (call,) = await child.says("", ("bash", {"command": "make"}))
    async with console(rig) as ui:
        await ui.shows("▸ bash make")
        ui.app.main._switching = True  # As it is until the cursor has been painted.
        await child.prints(call, "its only output")
        await ui.shows("│ its only output")
