"""The review screen: its file list, its comments, and merging only some files."""

from pathlib import Path

from tests.support.driving import console
from tests.support.worktrees import replacing


async def test_comments_gather_into_one_fix_and_unticked_files_are_left_out(rig):
    rig.repository(**{"a.py": "x = 1\ny = 2\n", "old.txt": "kept as it is\n" * 9})
    edit = f"{replacing('2', '3', 'a.py')}; mv old.txt new.txt; echo junk > z.log"
    await rig.delegate(command=edit, worktree=True)
    async with console(rig) as ui:
        await ui.shows("1 to review")
        await ui.press("c")
        await ui.shows("old.txt → new.txt", "2 -y = 2", "2 +y = 3")
        for line, words in (("x = 1", "Rename"), ("+y = 3", "Why")):
            await ui.click(line)
            await ui.press("c")
            await ui.shows("Comment on a.py:")
            await ui.type(f"{words}\r")
        await ui.shows("2 comments gathered")
        await ui.press("f")
        await ui.shows("for a fix")
        await ui.press("enter")
        fixer = await rig.at_work()
        assert "On a.py:1\n>  x = 1\nRename\n\nOn a.py:2\n> +y = 3\nWhy" in fixer.prompts[0]
        await fixer.finishes("Fixed.")
        await ui.click("z.log +1")
        await ui.press("escape", "c")
        await ui.shows("z.log +1")
        await ui.press("m")
        await ui.shows("Merged")
    assert rig.git("status", "--porcelain").split("\n") == [" M a.py", " D old.txt", "?? new.txt"]


async def test_discarding_merged_work_says_that_it_is_merged(rig):
    rig.repository()
    await rig.api.merge((await rig.delegate(command="touch made", worktree=True)).id)
    async with console(rig) as ui:
        await ui.shows("merged")
        await ui.press("c")
        await ui.shows("1 file")
        await ui.press("d")
        await ui.shows("Its work is merged.")


async def test_work_that_is_not_ready_is_marked_and_merged_only_after_a_question(rig):
    rig.repository()
    await rig.api.start("worker", "Work", name="broken", worktree=True)
    child = await rig.at_work("broken")
    Path(child.job.cwd, "made").touch()
    await child.crashes()
    await rig.api.wait("broken")
    async with console(rig) as ui:
        await ui.shows("worktree not ready")
        await ui.press("c")
        await ui.shows("not ready", "made")
        for answer in "ny":
            assert not (rig.project / "made").exists()
            await ui.press("m")
            await ui.shows("That work is not ready")
            await ui.press(answer)
        await ui.shows("Merged 1 file")
