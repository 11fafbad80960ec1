"""The main job on the oldest Pi that the README claims."""

import os
from pathlib import Path

from pi_subagents.app.demo import toolchain
from pi_subagents.app.demo.model import call
from tests.pi.test_spares import with_a_spare
from tests.support.folders import entry
from tests.support.world import World, bash, until

OLDEST_TESTED = "1.9.1"


async def test_children_are_started_answered_reported_and_merged(tmp_path_factory):
    assert f"Pi {OLDEST_TESTED} or later" in (Path(__file__).parents[2] / "README.md").read_text()
    fetched = toolchain.packages(f"pi-{OLDEST_TESTED}", f"{toolchain.PI_PACKAGE}@{OLDEST_TESTED}")
    path = os.pathsep.join((str(fetched / ".bin"), toolchain.path_with_node()))
    async with World(tmp_path_factory.mktemp("old"), path) as world:
        assert (await world.run("pi", "--version")).stdout.strip() == OLDEST_TESTED
        world.repository()
        world.model.on("Ask", call("caller_ask", question="Red or blue?"), lambda r: r.last)
        world.model.on("Edit", bash("touch made"), "Edited.")
        parent, gate, _ = await with_a_spare(world)
        gate.set()
        await until(parent.mail)
        assert (world.root / "loads").read_text() == "x"
        children = [entry("asker", "Ask"), entry("editor", "Edit", isolation="worktree")]
        started = await parent.tool("start", children=children)
        await world.row(started["children"][0], lambda row: row.asks)
        await world.api.send("asker", "Blue")
        await until(lambda: len(parent.mail()) == 3)
        reports = {each["details"]["report"] for each in parent.mail()[1:]}
        assert reports == {"The user answered: Blue", "Edited."}
        await world.api.merge("editor")
        assert (world.project / "made").exists()
