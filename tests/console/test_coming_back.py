"""What the console tells someone who has been away, and what they can then do."""

from pathlib import Path

import watchfiles.main

from tests.support.driving import console
from tests.support.world import until


async def test_the_bar_counts_what_needs_a_look_and_keys_go_to_it_and_retry_it(rig):
    steps = [{"name": "broken", "task": "Break"}, {"name": "fine", "task": "Answer"}]
    started = await rig.api.start_batch(steps, name="job")
    await (await rig.at_work("broken")).finishes("", stop="error", error="401 No!")
    await (await rig.at_work("fine")).finishes()
    await rig.api.wait_all(started.batch)
    async with console(rig) as ui:
        await ui.shows("1 failed", "today", "▾ job")
        await ui.press("n")
        await ui.shows("╭─ broken")
        await until(lambda: not ui.app.main.board.needs())
        await ui.press("t")
        await (await rig.at_work("broken")).finishes("Mended.")
        await ui.shows("✓ broken", "2 completed", "1 unread")
        await ui.press("R")
        await ui.hides("unread")
    assert len(await rig.api.history()) == 2


async def test_a_key_prunes_after_saying_what_will_go(rig):
    result = await rig.delegate()
    async with console(rig) as ui:
        await ui.shows("1 ended")
        await ui.press("D")
        await ui.shows("Older than what")
        await ui.press("0", "enter")
        await ui.shows("Delete 1 child")
        assert Path(result.session_file).exists()
        await ui.press("y")
        await ui.shows("No children yet")
    assert not Path(result.session_file).exists()


async def test_a_small_terminal_has_one_line_rows_a_zoom_and_counts_what_is_out_of_sight(rig):
    rig.settings(maxConcurrent=1)
    child = await rig.launch("first-one")
    await child.says("", ("bash", {"command": f"cat {rig.project}/notes; sleep 600"}))
    async with console(rig, (80, 24)) as ui:
        await ui.shows("first-one bash cat notes")
        await rig.api.start("worker", "Wait", each=list("abcdefghijklmnop"), name="many")
        await ui.shows("↓ ", " new")
        await ui.press("z")
        await ui.hides("Children")
        await ui.press("z")
        await ui.shows("Children")


async def test_the_roster_carries_on_when_the_system_has_no_watches_left(rig, monkeypatch):
    real = watchfiles.main.RustNotify

    def exhausted(paths, debug, force_polling, *more):
        if not force_polling:
            raise OSError("OS file watch limit reached.")
        return real(paths, debug, force_polling, *more)

    monkeypatch.setattr(watchfiles.main, "RustNotify", exhausted)
    rig.define("early-one")
    async with console(rig) as ui:
        await ui.shows("early-one")

        def is_listed():  # A poll notices only what changes after its first look.
            rig.define("late-one")
            return "late-one" in ui.text

        await until(is_listed)
