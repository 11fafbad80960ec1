"""What the console tells someone who has been away, and what they can then do."""

from pathlib import Path

import pytest
import watchfiles.main

from benchmarks.console import with_history
from pi_subagents.app.demo.model import Reply
from tests.support.driving import console
from tests.support.world import bash, until

pytestmark = pytest.mark.usefixtures("hosted")


async def test_the_bar_counts_what_needs_a_look_and_keys_go_to_it_and_retry_it(world):
    world.model.on("Break", Reply("No!", status=401))
    steps = [{"name": "broken", "task": "Break"}, {"name": "fine", "task": "Answer"}]
    await world.api.wait_all((await world.api.start_batch(steps, name="job")).batch)
    async with console(world) as ui:
        await ui.shows("1 failed", "today", "▾ job")
        await ui.press("n")
        await ui.shows("╭─ broken")
        await until(lambda: not ui.app.main.board.needs())
        world.model.on("", "Mended.")
        await ui.press("t")
        await ui.shows("✓ broken", "2 completed", "1 unread")
        await ui.press("R")
        await ui.hides("unread")
    assert len(await world.api.history()) == 2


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


async def test_a_key_prunes_after_saying_what_will_go(world):
    result = await world.api.wait((await world.launch("Done.")).id)
    async with console(world) as ui:
        await ui.shows("1 ended")
        await ui.press("D")
        await ui.shows("Older than what")
        await ui.press("0", "enter")
        await ui.shows("Delete 1 child")
        assert Path(result.session_file).exists()
        await ui.press("y")
        await ui.shows("No children yet")
    assert not Path(result.session_file).exists()


async def test_a_small_terminal_has_one_line_rows_a_zoom_and_counts_what_is_out_of_sight(world):
    world.settings(maxConcurrent=1)
    await world.launch(bash(f"cat {world.project}/notes; sleep 600"), name="first-one")
    async with console(world, (80, 24)) as ui:
        await ui.shows("first-one bash cat notes")
        await world.api.start("worker", "Wait", each=list("abcdefghijklmnop"), name="many")
        await ui.shows("↓ ", " new")
        await ui.press("z")
        await ui.hides("Children")
        await ui.press("z")
        await ui.shows("Children")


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
        await ui.press(*"Edit", "tab", *"my-edit", "tab", *"small", "tab", *"ls made", "tab")
        await ui.press("space", "shift+tab", "enter")
        await ui.shows("✓ my-edit scripted/small", "check passed, to review")


async def test_the_roster_carries_on_when_the_system_has_no_watches_left(world, monkeypatch):
    real = watchfiles.main.RustNotify

    def exhausted(paths, debug, force_polling, *more):
        if not force_polling:
            raise OSError("OS file watch limit reached.")
        return real(paths, debug, force_polling, *more)

    monkeypatch.setattr(watchfiles.main, "RustNotify", exhausted)
    world.define("early-one")
    async with console(world) as ui:
        await ui.shows("early-one")

        def is_listed():  # A poll notices only what changes after its first look.
            world.define("late-one")
            return "late-one" in ui.text

        await until(is_listed)
