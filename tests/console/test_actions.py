"""Each action of the console, against the real supervisor and real children."""

import json
import shlex
from pathlib import Path

import pytest

from pi_subagents.app import installing
from pi_subagents.app.console.screens import questions
from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from tests.pi.test_asks import DIALOGS, ask, echo
from tests.support.driving import console
from tests.support.world import bash, until

pytestmark = pytest.mark.usefixtures("hosted")

WAIT = "echo early output; until [ -e go ]; do sleep 0.05; done"


async def test_the_empty_screen_offers_to_install(world):
    installing.uninstall(world.home)
    async with console(world, (80, 24)) as ui:
        await ui.click("click here")
        await ui.shows("No children yet", "explore", "worker")
    assert installing.state(world.home) == "current"


async def test_a_steer_shows_as_queued_then_delivered_and_the_parent_is_told(world):
    parent = await world.pi()
    started = await parent.start(bash(WAIT), world.hang())
    async with console(world) as ui:
        await ui.shows("bash echo early output", "│ early output", " MB")
        await ui.type("s[/x] go on")
        await ui.press("enter")
        await ui.shows("1 message queued", "· not read yet: [From the user] [/x] go on")
        (world.project / "go").touch()
        await ui.hides("not read yet")
        await ui.shows("  [From the user] [/x] go on")
    assert "[/x] go on" in (await until(lambda: parent.mail("subagent_note")))[0]["content"]
    assert world.model.asked(started["cue"])[1].last == "[From the user] [/x] go on"


async def test_stopping_takes_two_presses_and_stopping_all_a_confirmation(world):
    for name in ("first-one", "second-one", "third-one"):
        await world.launch(world.hang(), name=name)
    async with console(world) as ui:
        await ui.shows("3 live")
        await ui.press("j", "ctrl+x")
        await ui.shows("again to stop second-one")
        assert len(await world.api.status()) == 3
        await ui.press("ctrl+x")
        await ui.shows("□ second-one", "2 live")
        assert ui.app.main.selected.name == "second-one"
        await ui.press("X", "enter")
        await ui.hides("Stop all 2")
        assert all(row.state is not State.STOPPING for row in await world.api.status())
        await ui.press("X", "y")
        await ui.shows("0 live · 3 ended")


async def test_a_side_chat_is_private_and_continue_reports_to_the_parent(world):
    world.model.on("Why", ask("Between us?"), "Private words.")
    world.model.on("Go on", "Public words.")
    parent = await world.pi()
    await parent.delegate("The **report**.")
    async with console(world) as ui:
        await ui.shows("completed", "Side chat")
        await ui.press("y")
        await until(lambda: ui.app.clipboard == "The **report**.")
        await ui.type("sWhy")
        await ui.press("enter")
        await ui.shows("Press a: test-worker asks")
        assert (await parent.tool("status"))["jobs"] == []
        await ui.press("escape", "a")
        await ui.shows("Your answer")
        assert "goes to the parent" not in ui.text
        await ui.press("y", "enter")
        await ui.shows("  Private words.", "0 live · 1 ended", "· The **report**.")
        assert (await world.api.wait("test-worker")).report == "The **report**."
        await ui.type("s/continue Go on")
        await ui.press("enter")
        await until(lambda: len(parent.mail()) == 2)
    assert parent.mail()[1]["details"]["report"] == "Public words."
    assert not any(
        words in Path(parent.file).read_text() for words in ("Private words", "Between us")
    )


async def test_a_question_never_takes_the_focus_from_a_draft_and_drafts_outlive_the_console(world):
    gate = world.gate()
    await world.launch(world.hang(), name="first-one")
    await world.launch(gate.before(ask()), name="second-one")
    async with console(world) as ui:
        await ui.shows("2 live")
        await ui.type("sHalf a")
        gate.set()
        await ui.shows("Press a: second-one asks")
        await ui.type(" thought")
        assert "Half a thought" in ui.text
        assert ui.place_of("? second-one")[1] < ui.place_of("● first-one")[1]
        await ui.press("escape", "a")
        await ui.shows("Your answer")
        await ui.type("Maybe")
        await ui.press("escape")
    async with console(world) as ui:
        await ui.shows("second-one asks", "Maybe")
        await ui.press("escape")
        await ui.click("first-one")
        await ui.shows("Half a thought")


async def test_questions_queue_and_a_late_answer_keeps_its_draft(world):
    parent = await world.pi()
    async with console(world) as ui:
        await ui.shows("Pi is connected")
        first = await parent.start(ask("First?"), world.hang(), name="first-one")
        await ui.shows("first-one asks")
        second = await parent.start(
            ask("Second?", options=["Left", "Right"]), echo, name="second-one"
        )
        await ui.shows("1 more waiting")
        await ui.type("Mine")
        await ui.press("ctrl+g")
        await ui.shows("second-one asks", "› Right")
        await ui.press("down", "down", "enter")
        assert (await parent.result(second))["report"] == "The user answered: Right"
        await ui.press("a")
        await ui.shows("the parent is asked too", "Mine")
        await parent.tool("send", id=first["id"], message="Theirs")
        await ui.shows('The parent has already answered: "Theirs"')
        await ui.press("enter", "escape")
        await ui.shows("The parent answered: Theirs", "Mine")


async def test_another_extensions_dialogs_are_answered_here(world, monkeypatch):
    monkeypatch.setattr(questions, "IDLE_SECONDS", 0)
    world.extension(DIALOGS)
    async with console(world) as ui:
        started = await world.launch(call("dialogs"), echo)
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
        assert (await world.api.wait(started.id)).report == '["b",false,null,"draft!"]'


async def test_filter_projects_and_search_across_children(world):
    await world.api.wait(
        (await world.launch(bash("echo bur${x}ied treasure"), name="old-digger")).id
    )
    await world.launch(world.hang(), name="new-painter")
    (elsewhere := world.root / "elsewhere").mkdir()
    await world.cli("start", "worker", "Task", "--name", "far-away", "--wait", cwd=elsewhere)
    await world.end_supervisor()
    async with console(world) as ui:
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


async def test_the_roster_follows_the_files_and_launches_with_or_without_a_pi(world):
    world.model.on("Look", "Looked.")
    async with console(world) as ui:
        await ui.shows("worker")
        world.define(
            "a-scout",
            "tools: Read, Nope\nmodel: small\nmood: calm",
            folder="project/.pi/agents/deep",
        )
        world.settings(maxDepth="deep")
        await ui.shows("a-scout", "1 problem")
        await ui.click("a-scout")
        await ui.shows(
            "tools: read", "model: small", "ignored keys: mood", "Unknown tools: Nope", "1 problem"
        )
        await ui.press("enter", *"Look", "enter")
        await ui.shows("✓ a-scout-")
        parent = await world.pi()
        await until(lambda: ui.app.main.roster.pis)
        await ui.press("r", "enter", *"Look", "enter")
        assert (await until(parent.mail))[0]["details"]["report"] == "Looked."


async def test_a_definition_is_created_and_a_built_in_edited_as_a_copy(world):
    editor = world.write(
        "my editor",
        '#!/bin/sh\nsed "s/^description.*/description: Edited./" "$1" > "$1~"; mv "$1~" "$1"\n',
    )
    editor.chmod(0o755)
    world.env["VISUAL"] = shlex.quote(str(editor))
    async with console(world) as ui:
        await ui.shows("explore")
        await ui.press("r", "e")
        await ui.shows("explore  Edited.", "source: user")
        await ui.press("n", *"../mine", "enter")
        await ui.shows("mine  Edited.")
    assert {path.name for path in world.home.definitions.iterdir()} == {"explore.md", "mine.md"}


async def test_the_roster_offers_another_products_folder(world):
    world.define("auditor", folder="project/.claude/agents")
    async with console(world) as ui:
        await ui.click("+ .claude/agents")
        await ui.shows("Enter adds .claude/agents.")
        await ui.press("enter")
        await ui.shows("◆ auditor")


async def test_the_pool_is_edited_and_the_other_settings_stay(world):
    world.settings(maxDepth=2)
    async with console(world) as ui:
        await ui.press("m")
        await ui.shows("scripted/unpriced")
        await ui.press("space", "j", "space", "K", "s")
        await ui.shows("Saved")
    saved = json.loads(world.home.settings({}).read_text())
    assert saved == {"maxDepth": 2, "modelPool": ["scripted/small", "scripted/large"]}


async def test_changes_are_shown_live_then_fixed_merged_and_discarded(world):
    world.repository()
    gate = world.gate()
    world.model.on("Fix", bash("echo fixed > new.txt"), "Fixed.")
    await world.launch(
        bash("echo first > new.txt"), gate.before(bash("echo 2 >> base.txt")), worktree=True
    )
    async with console(world) as ui:
        await ui.shows("1 live", "pi-subagent/subagent-")
        await ui.press("c")
        await ui.shows("+first")
        gate.set()
        await ui.shows("completed · 2 files · +2 −0")
        await ui.press("f", *"Fix", "enter")
        await ui.shows("+fixed", "completed")
        await ui.press("m")
        await ui.shows("Merged 2 files")
        await ui.press("d", "y")
        await ui.shows("has been removed")
    assert (world.project / "new.txt").read_text() == "fixed\n"


async def test_several_children_are_merged_with_a_check_whose_failure_is_sent_back(world):
    world.repository()
    world.model.on("Your worktree now", bash("touch fixed"), "Fixed.")
    for name in ("first", "second"):
        await world.api.wait(
            (await world.launch(bash(f"touch {name}"), name=name, worktree=True)).id
        )
    async with console(world) as ui:
        await ui.shows("2 ended")
        await ui.press("c")
        await ui.shows("1 file")
        await ui.press("M")
        await ui.shows("Keep their commits")
        await ui.press("tab", *"ls fixed", "enter")
        await ui.shows("The check failed", "No such file")
        await ui.click("Send it to first")
        await ui.shows("first is at work")
        await ui.press("M")
        await ui.shows("Keep their commits", "ls fixed")
        await ui.press("enter")
        await ui.shows("Merged 3 files")
        await ui.press("u", "y")
        await ui.shows("Took back")
    assert world.git("status", "--porcelain") == ""


async def test_a_batch_is_one_group_that_folds_and_stops_together(world):
    world.model.on("Hang", world.hang())
    steps = [
        {"name": "quick", "task": "Answer"},
        {"name": "slow", "task": "Hang"},
        {"name": "last", "task": "Sum", "after": "slow"},
    ]
    await world.api.start_batch(steps, name="job")
    async with console(world) as ui:
        await ui.shows("▾ job", "1/3", "1 running, 1 waiting, 1 completed", "waits on slow")
        await ui.press("space")
        await ui.shows("▸ job")
        assert "waits on slow" not in ui.text
        await ui.press("ctrl+x", "y")
        await ui.shows("3/3", "2 cancelled, 1 completed")


async def test_a_parked_child_is_kept_and_moved_to_another_model(world):
    world.model.on("You were paused", "Back again.")
    await (await world.pi()).start(Reply("Rate limit. Try again in 2h.", status=429))
    async with console(world) as ui:
        await ui.shows("‖ test-worker", "retries at")
        await ui.press("K")
        await ui.shows("outlives Pi")
        await ui.press("t")
        await ui.click("Move to scripted/small")
        await ui.shows("✓ test-worker scripted/small", "Back again.")


async def test_rows_warn_when_two_children_edit_one_file_and_their_edits_are_listed(world):
    for name in ("first-one", "second-one"):
        await world.launch(
            call("write", path="same.txt", content=f"by {name}"), world.hang(), name=name
        )
    async with console(world) as ui:
        await ui.shows(
            "same.txt is also edited by second-one", "same.txt is also edited by first-one"
        )
        await ui.press("c")
        await ui.shows("1 edit · no worktree", "+by first-one")


async def test_a_lost_supervisor_shows_and_the_console_reconnects(world):
    await world.end_supervisor()
    started = await world.launch(Reply("Kept.", [("bash", {"command": WAIT})]))
    async with console(world) as ui:
        await ui.shows("early output", "running")
        await world.row(started, lambda row: row.tool)
        await world.kill_supervisor()
        await ui.shows("Reconnecting")
        await ui.shows("failed", "The supervisor died")
        assert "Reconnecting" not in ui.text


async def test_help_the_palette_and_a_remembered_theme(world):
    async with console(world) as ui:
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
    async with console(world) as ui:
        assert ui.app.theme == "nord"


async def test_hostile_text_and_a_tiny_terminal_change_nothing(world):
    nasty = "[/x] [@click=app.quit]q[/] \x1b]0;t\x07 \x9b2J \u202e 長 \ud83d"
    world.define("odd", "displayName: '[/x][b]'\ncolor: '[/]'\ntools: x", folder="agent/agents")
    await world.launch(
        Reply(nasty, [("caller_ask", {"question": nasty, "options": [nasty]})]), title=nasty
    )
    async with console(world) as ui:
        await ui.shows("› [/x] [@click=app.quit]q[/] ␛]0;t␇")
        for size in ((1, 1), (7, 3), (20, 6), (160, 45)):
            await ui.pilot.resize_terminal(*size)
            await ui.press("escape", "enter", "tab", "pageup", "escape", "c", "escape", "a")
        await ui.shows("asks")
        assert not any(char in ui.text for char in "\x1b\x9b\u202e\ud83d")
    assert (await world.api.status())[0].state is State.ASKING
