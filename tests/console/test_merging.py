"""A merge's dialogs: where the work goes, its progress, and the ways on."""

from tests.support.driving import console
from tests.support.folders import entry
from tests.support.worktrees import replacing, worktrees_of
from tests.support.world import until


async def batch(rig, **commands):
    await rig.api.start_batch([entry(name, isolation="worktree") for name in commands], name="job")
    for name, command in commands.items():
        await (await rig.at_work(name)).runs(command)
    await rig.api.wait_all("job")


async def review(ui, file):
    await ui.shows("to review")
    await ui.press("g", "c")
    await ui.shows(file)


async def test_the_dialog_takes_a_batch_to_a_branch_that_is_named_after_its_title(rig):
    rig.repository()
    await batch(rig, one="touch a.txt", two="touch b.txt")
    async with console(rig, (80, 24)) as ui:
        await review(ui, "b.txt")
        await ui.press("M")
        await ui.shows("●▌ Into your files")
        await ui.press("tab", "down", "down", "tab")
        await ui.type("Add [two] files")
        await ui.shows("●▌ On a new branch", "Branch: add-two-files")
        await ui.press("enter")
        await ui.shows("Made the branch add-two-files")
    assert rig.git("log", "--format=%s", "add-two-files") == "Add [two] files\nStart"
    assert rig.git("status", "--porcelain") == ""


async def test_a_conflict_can_be_skipped_and_then_settled_for_what_is_there(rig):
    rig.repository()
    await batch(rig, one=replacing("one", "1"), two=f"{replacing('one', 'ONE')}; touch b.txt")
    async with console(rig) as ui:
        await review(ui, "b.txt")
        await ui.press("m")
        await ui.click("Skip what conflicts")
        await ui.shows("Skipped two")
        assert rig.git("status", "--porcelain") == " M base.txt"
        await ui.press("m")
        await ui.click("Keep mine")
        await ui.shows("kept what was there")
    assert rig.git("status", "--porcelain") == " M base.txt\n?? b.txt"
    assert (rig.project / "base.txt").read_text() == "1\ntwo\nthree\n"


async def test_a_hook_that_refuses_is_shown_and_can_be_passed_over(rig):
    rig.repository()
    await batch(rig, one="touch a.txt", two="touch b.txt")
    rig.script("project/.git/hooks/pre-commit", "echo [b]Not today.; exit 1")
    async with console(rig) as ui:
        await review(ui, "b.txt")
        await ui.press("M", "tab", "down", "enter")
        await ui.shows("The commit failed", "[b]Not today.")
        await ui.click("Commit without your hooks")
        await ui.shows("with 2 commits")


async def test_merging_a_rival_offers_to_discard_the_rest(rig):
    rig.repository()
    rivals = [entry(name, isolation="worktree") for name in ("one", "two")]
    await rig.api.start_batch([*rivals, entry("judge", agent="explore", after=["one", "two"])])
    for name in ("one", "two", "judge"):
        await (await rig.at_work(name)).runs("true" if name == "judge" else f"echo {name} > a.txt")
    await rig.api.wait("judge")
    async with console(rig) as ui:
        await review(ui, "+one")
        await ui.click("+one")
        await ui.press("m")
        await ui.shows("Delete the worktree of two?")
        await ui.press("y")
        await until(lambda: len(worktrees_of(rig)) == 1)
    assert (rig.project / "a.txt").read_text() == "one\n"


async def test_a_batch_that_was_tried_in_the_checkout_can_still_go_to_a_branch(rig):
    rig.repository()
    await batch(rig, one="touch a.txt", two="touch b.txt")
    async with console(rig) as ui:
        await review(ui, "b.txt")
        await ui.press("m")
        await ui.shows("all 2 merged")
        await ui.press("M", "tab", "down", "down", "enter")
        await ui.shows("Made the branch job with 2 commits")
        await ui.press("u")
        await ui.shows("It brought the work of one, two to a.txt, b.txt.")


async def test_a_pull_request_without_a_child_that_is_at_work_is_asked_about(rig):
    rig.repository()
    await batch(rig, one="touch a.txt", two="touch b.txt")
    await rig.api.start(None, "Fix it", resume=(await rig.api.find("two")).session_file)
    async with console(rig) as ui:
        await review(ui, "b.txt")
        await ui.type("PTidy\r")
        await ui.shows("Still at work, and so left out: two.")
