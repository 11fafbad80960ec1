"""`i` in the console."""

import pytest

from pi_subagents.app import installing
from tests.support.driving import console
from tests.support.stamping import stamp_entries


@pytest.fixture(autouse=True)
def stamped(monkeypatch):
    stamp_entries(monkeypatch)


async def test_it_follows_a_live_child_and_unfolds_a_turn(rig):
    child = await rig.launch()
    async with console(rig, (80, 45)) as ui:
        await ui.shows("test-worker")
        await ui.press("i")
        await ui.shows("test-worker · running", "What it was told")
        await child.uses("bash", "x" * 5000, command="[/x] [@click=app.quit]")
        await child.finishes()
        await ui.shows("test-worker · completed", "Largest results", "[/x] [@click=app.quit]")
        await ui.press("G", "slash", *"5,000", "enter")
        await ui.shows("5,000 characters")
        await ui.press("escape", "escape")
        await ui.shows("Children")


async def test_a_batchs_timeline_leads_to_each_member_and_back(rig):
    await rig.api.start("worker", "Work on {item}", name="pair", each=["a", "b"])
    await rig.at_work("pair-b")
    async with console(rig, (80, 40)) as ui:
        await ui.shows("pair-b")
        await ui.press("g", "i")
        await ui.shows("pair · 0 of 2 completed", "Timeline")
        await ui.press("slash", *"pair-b", "enter", "enter")
        await ui.shows("pair-b · running")
        await ui.press("b")
        await ui.shows("pair · 0 of 2 completed")
        await ui.press("escape", "escape")
        await ui.shows("Children")


async def test_the_key_installs_nothing_while_a_child_is_selected(rig):
    await rig.delegate()
    installing.uninstall(rig.home)
    async with console(rig) as ui:
        await ui.shows("test-worker", "Install")
        await ui.press("i")
        await ui.shows("What it was told")
        assert not rig.home.loader.exists()
        await ui.press("i", "I")
        assert rig.home.loader.exists()
