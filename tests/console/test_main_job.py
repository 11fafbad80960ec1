"""From call to click to answer to report: a real Pi parent, real children and the real console."""

import pytest

from pi_subagents.app.demo import run as demo
from pi_subagents.app.demo import story
from pi_subagents.app.demo.model import Reply, call
from tests.support.driving import console, driving
from tests.support.folders import entry
from tests.support.world import until, with_stand_ins

pytestmark = pytest.mark.own_supervisor


@pytest.mark.parametrize("first", ["pi", *with_stand_ins("console")])
async def test_three_children_are_watched_one_is_answered_and_each_reports_once(world, first):
    reading, asking, ending = world.gate(), world.gate(), world.gate()
    world.model.on(
        "Read", reading.before(Reply("Streaming words. " * 30, rate=600, gate=ending.wait))
    )
    world.model.on(
        "Ask", asking.before(call("caller_ask", question="Red or blue?")), lambda r: r.last
    )
    world.model.on("Test", ending.before("All green."))
    children = [
        entry("test-runner", "Test"),
        entry("code-reader", "Read"),
        entry("paint-picker", "Ask"),
    ]
    parent = await world.pi() if first == "pi" else None
    async with console(world) as ui:
        await ui.shows("Pi is connected" if parent else "Open pi in this project")
        parent = parent or await world.pi()
        await parent.tool("start", children=children)
        await ui.shows(*(f"{child['name']} scripted/large (medium)" for child in children))

        await ui.click("code-reader")
        await until(lambda: world.model.asked("Read"))
        await ui.shows("╭─ code-reader", "› prompt")
        before = ui.app.main.selected.context_tokens
        reading.set()
        await ui.shows("  Streaming words. Streaming words.")
        await until(lambda: ui.app.main.selected.context_tokens > before + 100)

        asking.set()
        await ui.shows("paint-picker asks", "goes to the parent in")
        await ui.type("Blue\nplease")
        await ui.press("enter")
        assert (await world.api.wait("paint-picker")).report == "The user answered: Blue\nplease"
        assert ui.app.main.selected.name == "code-reader"

        ending.set()
        await ui.shows("0 live · 3 ended")
    await until(lambda: len(parent.mail()) == 3)
    await parent.idle()
    last = world.model.requests[-1].text
    assert [last.count(f"Subagent {child['name']}: ") for child in children] == [1, 1, 1]
    assert not parent.mail("subagent_ping")


async def test_the_demo_runs_to_a_merge_and_leaves_nothing_behind(tmp_path, monkeypatch, pi_path):
    monkeypatch.setenv("PATH", pi_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    async with demo.staged(pace=30) as (app, parent), driving(app) as ui:
        await ui.shows("scripted model")
        await parent.prompt(story.REQUEST)
        await ui.shows("rounding-fixer asks")
        await ui.click("Half even")
        await ui.shows("0 live · 4 ended", "▾ rounding")
        await ui.click("rounding-fixer")
        await ui.press("c")
        await ui.shows("invoice.py", "ROUND_HALF_EVEN")
        await ui.press("m")
        await ui.shows("Merged 1 file")
    assert not list(tmp_path.iterdir())
