"""The review screen in a real terminal, on the work of real children."""

from pathlib import Path

from tests.support.driving import console
from tests.support.folders import entry
from tests.support.world import COMMAND, bash, is_alive, until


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


async def test_a_check_shows_its_output_can_be_left_running_and_is_stopped(world):
    world.repository()
    await world.api.wait((await world.launch(bash("touch a.txt"), worktree=True)).id)
    async with console(world) as ui:
        await ui.shows("1 to review")
        await ui.press("c")
        await ui.shows("a.txt")
        await ui.press("M", "tab", "tab")
        await ui.type('echo $((6 * 7)) passed; echo $$ > "$HOME/check"; sleep 600\r')
        await ui.shows("Running the check", "42 passed")
        await ui.press("escape")
        await ui.hides("42 passed")
        await ui.press("m")
        await ui.shows("42 passed")
        await ui.press("escape", "escape", "q")
        await ui.shows("A merge is running.", "42 passed")
        check = await world.pid_in("../check")
        await ui.press("ctrl+x")
        await ui.shows("The merge was stopped.")
        await until(lambda: not is_alive(check))
    assert world.git("status", "--porcelain") == ""
