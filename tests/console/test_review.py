"""The review screen: its file list, its comments, and merging only some files."""

from tests.support.driving import console
from tests.support.world import bash, until


async def test_comments_gather_into_one_fix_and_unticked_files_are_left_out(world, hosted):
    world.repository(**{"a.py": "x = 1\ny = 2\n", "old.txt": "kept as it is\n" * 9})
    world.model.on("On a.py", "Fixed.")
    edit = bash("sed -i s/2/3/ a.py; mv old.txt new.txt; echo junk > z.log")
    await world.api.wait((await world.launch(edit, worktree=True)).id)
    async with console(world) as ui:
        await ui.shows("1 to review")
        await ui.press("c")
        await ui.shows("old.txt → new.txt", "2 -y = 2", "2 +y = 3")
        for line, words in (("x = 1", "Rename"), ("+y = 3", "Why")):
            await ui.click(line)
            await ui.press("c")
            await ui.shows("Comment on a.py:")
            await ui.press(*words, "enter")
        await ui.shows("2 comments gathered")
        await ui.press("f")
        await ui.shows("for a fix")
        await ui.press("enter")
        (request,) = await until(lambda: world.model.asked("On a.py"))
        assert "On a.py:1\n>  x = 1\nRename\n\nOn a.py:2\n> +y = 3\nWhy" in request.last
        await ui.click("z.log +1")
        await ui.press("escape", "c")
        await ui.shows("z.log +1")
        await ui.press("m")
        await ui.shows("Merged")
    assert world.git("status", "--porcelain").split("\n") == [" M a.py", " D old.txt", "?? new.txt"]


async def test_discarding_merged_work_says_that_it_is_merged(world, hosted):
    world.repository()
    await world.api.merge((await world.launch(bash("touch made"), worktree=True)).id)
    async with console(world) as ui:
        await ui.shows("merged")
        await ui.press("c")
        await ui.shows("1 file")
        await ui.press("d")
        await ui.shows("Its work is merged.")
