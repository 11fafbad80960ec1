"""The console's actions that reach into Pi, over the real socket and runner."""

from pathlib import Path

import pytest

from benchmarks.console import with_history
from pi_subagents.app.demo.model import Reply, call
from tests.pi.test_asks import ask
from tests.support.driving import console
from tests.support.world import bash, until

WAIT = "echo early output; until [ -e go ]; do sleep 0.05; done"


async def test_a_steer_shows_as_queued_then_delivered_and_the_parent_is_told(world):
    parent = await world.pi()
    started = await parent.start(bash(WAIT), world.hang())
    runs = len(parent.of_type("agent_start"))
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
    assert len(parent.of_type("agent_start")) == runs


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
        await ui.shows("1 edit +1 −0 · no worktree", "+by first-one")


@pytest.mark.own_supervisor
async def test_a_lost_supervisor_shows_and_the_console_reconnects(world):
    started = await world.launch(Reply("Kept.", [("bash", {"command": WAIT})]))
    async with console(world) as ui:
        await ui.shows("early output", "running")
        await world.row(started, lambda row: row.tool)
        await world.kill_supervisor()
        await ui.shows("Reconnecting")
        await ui.shows("failed", "The supervisor died")
        assert "Reconnecting" not in ui.text


@pytest.mark.stand_ins
async def test_rows_stand_under_their_session_and_a_resume_adds_to_the_cost(world):
    parent = await world.pi()
    await parent.command("set_session_name", name="lunch work")
    first = await parent.delegate("One.")
    await world.api.wait((await world.launch("Two.", name="from-shell")).id)
    again = await parent.delegate("Three.", sessionFile=first["sessionFile"])
    rows = await world.api.history()
    assert rows[0].total_cost == pytest.approx(first["cost"] + again["cost"])
    total = (await world.api.overview()).cost
    assert sum(row.total_cost for row in rows) == pytest.approx(total)
    async with console(world) as ui:
        await ui.shows("▾ Pi: lunch work", "▾ Without Pi")
        assert ui.place_of("lunch work")[1] < ui.place_of("✓ test-worker")[1]
    assert "# Pi: lunch work" in (await world.cli("status", "--history", "2")).stdout


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_history_is_read_a_page_at_a_time_and_a_filter_reaches_all_of_it(world):
    await with_history(world, 2_000)
    async with console(world) as ui:
        await ui.shows("2,000 ended")
        board = ui.app.main.board
        before = len(board.rows)
        assert before < 500
        await ui.press("G")
        await until(lambda: len(board.rows) > before)
        await ui.type("/000000000003")
        await until(lambda: any(row.id == "000000000003" for row in board.rows.values()))


async def test_an_interruption_ends_the_command_and_is_read_at_once(world):
    world.model.on("Enough", "Stopped early.")
    started = await world.launch(bash("echo $$ > pid; sleep 400"))
    await world.pid_in("pid")
    async with console(world) as ui:
        await ui.shows("1 live")
        await ui.type("sEnough")
        await ui.press("ctrl+s")
        result = await world.api.wait(started.id)
    assert (result.status, result.report) == ("completed", "Stopped early.")


async def test_the_launch_dialog_takes_a_name_a_model_a_check_and_a_worktree(world):
    world.repository()
    world.model.on("Edit", bash("touch made"), "Edited.")
    async with console(world) as ui:
        await ui.click("worker")
        await ui.press("enter")
        await ui.shows("Launch worker")
        await ui.press(*"Edit", "tab", *"my-edit", "tab", *"small", "tab", *"ls made", "tab", "tab")
        await ui.press("space", "shift+tab", "enter")
        await ui.shows("✓ my-edit scripted/small", "check passed, to review")
