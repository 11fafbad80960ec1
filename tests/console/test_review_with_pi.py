"""The review screen in a real terminal, on the work of real children."""

from pathlib import Path

from tests.support.folders import entry
from tests.support.world import COMMAND, bash, until


async def test_a_batch_is_commented_on_fixed_looked_at_again_and_merged(world):
    world.repository()
    world.model.on("Write a", bash("echo first > a.txt"), "Written.")
    world.model.on("Write b", bash("echo second > b.txt"), "Written.")
    world.model.on("On b.txt:1", bash("echo last > b.txt"), "Mended.")
    parent = await world.pi()
    children = [entry(f"{e}-writer", f"Write {e}", isolation="worktree") for e in "ab"]
    await parent.tool("start", name="letters", children=children)
    terminal = world.terminal(*COMMAND, size=(80, 24))
    await terminal.shows("2 to review")
    terminal.type("gc")
    await terminal.shows("+second")
    terminal.type("J]jcSay last\rf\r")
    await terminal.shows("Press i")
    terminal.type("i")
    await terminal.shows("-second")
    assert "+first" not in terminal.text
    terminal.type("m")
    await terminal.shows("Merged 2 files")
    assert [(world.project / f"{e}.txt").read_text() for e in "ab"] == ["first\n", "last\n"]


async def test_a_shell_in_the_worktree_gives_the_terminal_back_even_if_it_is_killed(world):
    world.repository()
    result = await world.api.wait((await world.launch(bash("touch made"), worktree=True)).id)
    terminal = world.terminal(*COMMAND, SHELL="/bin/sh")
    await terminal.shows("to review")
    terminal.type("c")
    await terminal.shows("new file")
    terminal.type("!")
    await terminal.shows("A shell in")
    terminal.type("echo mine > by-hand; kill -9 $$\r")
    await until(Path(result.worktree.path, "by-hand").exists)
    await terminal.shows("+mine")
    terminal.type("q")
    await terminal.shows("Children")
