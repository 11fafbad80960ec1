"""The review screen: one child, a batch and rivals; comments, fixes and the keys that move."""

import random
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support import github
from tests.support.driving import console
from tests.support.folders import entry
from tests.support.worktrees import replacing
from tests.support.world import until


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


async def batch(rig, commands, *more, name="job", **options):
    """Worktree children that have each run a command, or have crashed after one that ends in !."""
    children = [entry(each, isolation="worktree", **options) for each in commands]
    await rig.api.start_batch([*children, *more], name=name)
    for each, command in commands.items():
        child = await rig.at_work(each)
        if command.endswith("!"):
            subprocess.run(["sh", "-c", command[:-1]], cwd=child.job.cwd, check=True)
            await child.crashes()
        else:
            await child.runs(command)
        await rig.api.wait(each)


@asynccontextmanager
async def reviewing(rig, words, size=(80, 24), row="job"):
    async with console(rig, size) as ui:
        await ui.shows(row)
        await ui.press("g") if row == "job" else await ui.click(row)
        await ui.press("c")
        await ui.shows(words)
        yield ui


def changed(rig):
    return sorted(line[3:] for line in rig.git("status", "--porcelain").splitlines())


THREE = {"one": "echo 1 > a.txt", "two": "echo 2 > b.txt", "bad": "echo 3 > c.txt!"}
LONG = "".join(f"line_{n} = {n}\n" for n in range(1, 121))


async def test_a_batchs_heading_shows_each_file_with_its_child(rig):
    rig.repository()
    await batch(rig, THREE)
    async with reviewing(rig, "2 of 3 worktrees ready") as ui:
        await ui.shows("+1 −0 one", "+1 −0 two", "+1 −0 bad", "1/3 one")
        await ui.press("J")
        await ui.shows("2/3 two", "Discard two")


async def test_m_on_a_batch_merges_only_its_ready_worktrees(rig):
    rig.repository()
    await rig.delegate("outsider", "touch other", worktree=True)
    await batch(rig, THREE)
    async with reviewing(rig, "Merge 2 ready") as ui:
        await ui.press("m")
        await ui.shows("Merged 2 files")
    assert changed(rig) == ["a.txt", "b.txt"]


async def test_a_child_that_is_unticked_is_left_out_of_its_batchs_merge(rig):
    rig.repository()
    await batch(rig, THREE)
    async with reviewing(rig, "c.txt") as ui:
        await ui.press("tab", "space", "tab")
        await ui.shows("Merge 1 ready")
        await ui.press("m")
        await ui.shows("Merged 1 file")
    assert changed(rig) == ["b.txt"]


async def test_a_file_that_is_ticked_for_only_one_of_two_children_stops_the_merge(rig):
    rig.repository()
    await batch(rig, {"one": "touch a same", "two": "touch b same"})
    async with reviewing(rig, "4 files") as ui:
        await ui.hides("to come")
        await ui.press("tab", "j", "j", "space", "m")
        await ui.shows("same is ticked for one child and not for another")
    assert not changed(rig)


async def test_d_on_a_batch_discards_only_the_child_at_the_cursor(rig):
    rig.repository()
    await batch(rig, THREE)
    async with reviewing(rig, "c.txt") as ui:
        await ui.type("JJdy")
        await ui.shows("discarded")
    assert {row.name for row in await rig.api.unmerged()} == {"one", "two"}


async def test_o_narrows_a_batch_to_the_child_at_the_cursor(rig):
    rig.repository()
    await batch(rig, THREE)
    async with reviewing(rig, "c.txt") as ui:
        await ui.type("Jom")
        await ui.shows("Merged 1 file")
    assert changed(rig) == ["b.txt"]


async def test_each_comment_in_a_batch_goes_to_the_child_whose_line_it_is_on(rig):
    rig.repository()
    await batch(rig, THREE)
    async with reviewing(rig, "c.txt") as ui:
        await ui.type("]jcFirst\r]jcSecond\rfAnd test it\r")
        one, two = await rig.at_work("one"), await rig.at_work("two")
    assert "On a.txt:1\n> +1\nFirst" in one.prompts[0]
    assert "test it" not in one.prompts[0]
    assert "On b.txt:1\n> +2\nSecond\n\nAnd test it" in two.prompts[0]


async def pipeline(rig, report):
    rig.repository(**{"src/a.py": "x = 1\ny = 2\n"})
    rig.define("looker", "tools: read")
    steps = entry("look", agent="looker", after=["build"])
    await batch(rig, {"build": replacing("2", "3", "src/a.py")}, steps)
    await (await rig.at_work("look")).finishes(report)
    await rig.api.wait("look")


async def test_a_fix_from_a_read_only_steps_row_goes_to_the_writer(rig):
    await pipeline(rig, "- `a.py:2` should be four")
    async with reviewing(rig, "+y = 3", row="✓ look") as ui:
        await ui.type("f\t \r")
        assert "should be four" in (await rig.at_work("build")).prompts[0]


async def test_a_read_only_steps_findings_show_at_their_lines(rig):
    await pipeline(rig, "Two things.\n\n1. **src/a.py:1** is [b]odd\n2. a.py:90 is far away")
    async with reviewing(rig, "look: src/a.py:1 is [b]odd") as ui:
        assert ui.place_of("look: src")[1] == ui.place_of("x = 1")[1] + 1
        assert ui.place_of("look, on src/a.py:90")[1] < ui.place_of("@@")[1]


async def rivals(rig):
    rig.repository()
    commands = {"one": "echo slow > a.txt; touch same", "two": "echo fast > a.txt; touch same"}
    await batch(rig, commands, entry("judge", after=["one", "two"]))
    await (await rig.at_work("judge")).finishes("Take **two**, for speed.")
    await rig.api.wait("judge")


async def test_a_judges_row_compares_its_rivals_and_merges_none_unasked(rig):
    await rivals(rig)
    async with reviewing(rig, "Take two, for speed.", row="✓ judge") as ui:
        await ui.shows("2 rivals", "one  2 files +1 −0", "two  2 files +1 −0")
        await ui.press("m", "d")
        assert "Merge" not in ui.text
    assert not changed(rig)


async def test_a_rival_is_shown_against_another(rig):
    await rivals(rig)
    async with reviewing(rig, "Merge two", row="✓ two") as ui:
        await ui.press("v")
        await ui.shows("against one", "-slow", "+fast")
        assert "same" not in ui.text
        await ui.press("escape")
        await ui.shows("same", "Merge two")


async def test_m_among_rivals_merges_the_one_at_the_cursor(rig):
    await rivals(rig)
    async with reviewing(rig, "2 rivals") as ui:
        await ui.type("JJm")
        await until(lambda: (rig.project / "a.txt").exists())
    assert (rig.project / "a.txt").read_text() == "fast\n"


async def three_hunks(rig):
    rig.repository(**{"a.py": LONG, "b.py": LONG})
    edits = [replacing(f"{n}$", f"changed{n}", "a.py") for n in (23, 100)]
    edits.append(replacing("50$", "needle", "b.py"))
    await rig.delegate("job", "; ".join(edits), worktree=True)


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ("/needle\r", "b.py:50"),
        ("/changed\rn", "a.py:100"),
        ("z/needle\r", "b.py:50"),
        ("]]j", "a.py:97"),
        ("G[[j", "a.py:97"),
        ("}jj", "b.py:47"),
        ("G{{jj", "a.py:20"),
    ],
)
async def test_a_comment_is_on_the_line_that_the_keys_before_it_led_to(rig, keys, place):
    await three_hunks(rig)
    async with reviewing(rig, "2 files") as ui:
        await ui.type(f"{keys}c")
        await ui.shows(f"Comment on {place} ")


async def test_a_comment_stays_at_its_line_when_the_console_is_opened_again(rig):
    await three_hunks(rig)
    async with reviewing(rig, "2 files") as ui:
        await ui.type("/needle\rcWhy [/x]?\r")
    async with reviewing(rig, "Fix (1)") as ui:
        await ui.press(".")
        assert ui.place_of("You: Why [/x]?")[1] == ui.place_of("= needle")[1] + 1


async def test_a_comment_can_be_reworded_and_deleted(rig):
    await three_hunks(rig)
    async with reviewing(rig, "2 files") as ui:
        await ui.type("jjcOne\rc more\r")
        await ui.shows("You: One more", "Fix (1)")
        await ui.press("x")
        await ui.hides("You: One")


async def test_one_key_shows_what_a_fix_changed_also_in_a_new_console(rig):
    await three_hunks(rig)
    async with reviewing(rig, "2 files") as ui:
        await ui.press("i")
        await ui.shows("Nothing has changed since your last look.")
        await ui.type("fMend it\r")
        fixer = await rig.at_work("job")
    await fixer.runs(replacing("needle", "mended", "b.py"))
    await rig.api.wait("job")
    async with reviewing(rig, "Press i") as ui:
        await ui.press("i")
        await ui.shows("-line_50 = needle", "+line_50 = mended")
        assert "a.py" not in ui.text


async def test_the_editor_gets_the_line_and_a_name_that_is_no_option(rig):
    rig.repository()
    script = rig.write("bin/vim", '#!/bin/sh\nprintf "%s\\n" "$@" > args\n')
    script.chmod(0o755)
    rig.env["VISUAL"] = f"{script} -n"
    result = await rig.delegate("job", "seq 3 > './-c $(x) {y}'", worktree=True)
    async with reviewing(rig, "1 file") as ui:
        await ui.type("jjje")
        await ui.shows("2 files")
    given = Path(result.worktree.path, "args").read_text().splitlines()
    assert given == ["-n", "+2", f"{result.worktree.path}/-c $(x) {{y}}"]


async def test_at_80_columns_nothing_stands_beside_the_diff_or_over_it(rig):
    await three_hunks(rig)
    async with reviewing(rig, "2 files") as ui:
        await ui.type("/absent\r")
        await ui.shows("No match.")
        assert ui.app.screen.query_one("DiffView").size.width == 80
        assert not ui.app.screen.query("Toast")


async def test_the_history_says_what_became_of_each_worktree(rig):
    rig.repository()
    await batch(rig, {"one": "touch a", "two": "touch b", "idle": "true"})
    await rig.api.merge("one", remove=True)
    await rig.api.discard("two")
    async with console(rig) as ui:
        await ui.shows(f"merged into {rig.git('branch', '--show-current').strip()}", "discarded")
        assert ui.place_of("discarded")[1] - ui.place_of("✓ two")[1] in range(3)


async def test_a_step_that_changed_nothing_shows_its_batch_so_a_fix_reaches_a_writer(rig):
    rig.repository()
    steps = [entry("fix", each=["a"], isolation="worktree"), entry("look", after=["fix"])]
    steps[0]["each"].append("b")
    await rig.api.start_batch(steps, name="job")
    for row in (await rig.api.members("fix"))[:2]:
        await (await rig.at_work(row.name)).runs(f"echo x > {row.name}.txt")
    await (await rig.at_work("look")).finishes("Fine.")
    await rig.api.wait("look")
    async with reviewing(rig, "2 of 2 worktrees ready", row="✓ look") as ui:
        await ui.press("f")
        await ui.shows("Ask fix")


async def test_the_cursor_stays_on_its_line_while_a_live_child_adds_files_above(rig):
    rig.repository()
    child = await rig.launch("job", worktree=True)
    Path(child.job.cwd, "z.txt").write_text("one\ntwo\n")
    async with reviewing(rig, "+two") as ui:
        await ui.type("jjj")
        Path(child.job.cwd, "a.txt").write_text(LONG)
        await ui.shows("2 files")
        await ui.press("c")
        await ui.shows("Comment on z.txt:2 ")


async def test_a_long_line_and_a_stray_return_do_not_shift_the_lines_below(rig):
    rig.repository()
    child = await rig.launch("job", worktree=True)
    Path(child.job.cwd, "a.txt").write_bytes(b"+-" * 4_000 + b"\na\r+b\r\nlast\n")
    async with reviewing(rig, "+3 −0") as ui:
        await ui.type("/last\r")
        await ui.shows("3 +last")
        await ui.press("c")
        await ui.shows("Comment on a.txt:3 ")


async def test_help_names_the_keys_of_the_review_and_none_that_it_has_taken_over(rig):
    await three_hunks(rig)
    async with reviewing(rig, "2 files", size=(100, 70)) as ui:
        await ui.press("?")
        await ui.shows("Next hunk", "Next child", "$EDITOR", "Open a pull request")
        assert "Quit" not in ui.text
        assert "Follow the end" not in ui.text


async def test_words_after_c_on_a_childs_heading_are_a_comment_and_no_commands(rig):
    rig.repository()
    await batch(rig, THREE)
    async with reviewing(rig, "c.txt") as ui:
        await ui.type("cmake it so\r")
        await ui.shows("You: make it so")
    assert not changed(rig)


async def test_no_order_of_the_keys_for_looking_loses_the_cursor(rig):
    await rivals(rig)
    chance = random.Random(1)
    keys = [*"jjjjkk][}{JK.,zgGivxnN \t", "\x04", "\x15", "cWhy\r", "/a\r"]
    async with reviewing(rig, "2 rivals", size=(50, 12)) as ui:
        for _ in range(8):
            await ui.type("".join(chance.choices(keys, k=15)))
            await ui.pilot.resize_terminal(chance.choice((50, 130)), chance.randrange(8, 30))
            assert ui.app.screen.query_one("DiffView").section
    assert not changed(rig)


async def test_a_batch_becomes_a_pull_request_in_four_keys_and_a_title(rig):
    rig.repository()
    remote = github.publish(rig)
    rig.env |= github.with_gh(rig)
    await batch(rig, THREE)
    async with reviewing(rig, "c.txt") as ui:
        await ui.type("PNumbers\r")
        await ui.shows(github.ADDRESS)
        assert not ui.app.screen.query("Toast")
        await ui.press("escape")
        await ui.shows("pull request #7")
    (branch,) = set(rig.git("branch", "--format=%(refname)", cwd=remote).split()) - {
        "refs/heads/main"
    }
    assert rig.git("diff", "--name-only", "main", branch, cwd=remote).split() == ["a.txt", "b.txt"]


async def test_merging_a_rival_offers_to_discard_the_other(rig):
    await rivals(rig)
    async with reviewing(rig, "Merge two", row="✓ two") as ui:
        await ui.press("m")
        await ui.shows("had rivals")
        await ui.press("y")
        await ui.shows("discarded", "merged into main")
    assert not await rig.api.unmerged()


async def test_a_reviewers_row_shows_the_work_that_it_judged_with_its_findings(rig):
    rig.repository()
    await (await rig.launch("job", worktree=True, review="reviewer")).runs("seq 3 > a.txt")
    reviewer = await until(
        lambda: next((e for e in rig.children if "-review" in e.name and e.is_at_work), None)
    )
    finding = {"file": "a.txt", "line": 2, "text": "Too even"}
    await reviewer.gives({"approved": False, "findings": [finding]})
    async with reviewing(rig, "Reviewer: Too even", row=f"✓ {reviewer.name}") as ui:
        assert ui.place_of("Too even")[1] == ui.place_of("2 +2")[1] + 1
        await ui.shows("review 1: 1 finding")
        await ui.press("f")
        await ui.shows("Ask job for a fix")
