"""A batch's way out: past conflicts, as a patch, to a pull request, or into the bin."""

import asyncio
import os
import subprocess

import pytest

from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.data import MergeOptions
from pi_subagents.supervisor.errors import NeedsConfirmation, NotMerged, Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support import github
from tests.support.folders import entry
from tests.support.worktrees import (
    COMMIT,
    add_submodule,
    everything_in,
    merge,
    replacing,
    work,
    worktrees_of,
)


async def batch(rig, *more, name="job", **commands):
    parent = await rig.pi()
    children = [entry(each, isolation="worktree") for each in commands]
    await parent.tool("start", name=name, children=[*children, *more])
    for each, command in commands.items():
        await rig.child(each).runs(command)
    await asyncio.sleep(1)
    return parent


async def apply(rig, shell, *names):
    patch = await shell.request(requests.MakePatch(names))
    stdin = os.fsencode(patch.text)
    subprocess.run(["git", "apply"], input=stdin, cwd=rig.project, env=rig.env, check=True)
    return patch


@pytest.fixture
async def publisher(rig, repo):
    github.publish(rig)
    return await rig.shell(**github.with_gh(rig))


@pytest.mark.parametrize("where", [{}, {"commit": True}, {"branch": "b"}], ids=str)
async def test_one_conflict_holds_up_no_other_child(rig, shell, repo, where):
    clashes = f"{replacing('five', '5')}; touch two"
    await batch(rig, one=replacing("five", "FIVE"), two=clashes, three="touch three")
    with pytest.raises(NotMerged, match=r"two conflicts in base\.txt"):
        await merge(shell, "job", **where)
    done = await merge(shell, "job", skip_conflicts=True, remove=True, **where)
    assert "Skipped two: two conflicts in base.txt" in done
    if "branch" in where:
        rig.git("switch", "-q", "b")
    assert sorted(everything_in(repo)) == [".gitignore", "base.txt", "three"]
    assert (repo / "base.txt").read_text().endswith("FIVE\n")
    assert [row.name for row in await shell.history() if row.needs == "to review"] == ["two"]


async def test_work_that_builds_on_what_is_skipped_is_skipped(rig, shell, repo):
    await work(shell, replacing("five", "FIVE"), "source")
    await work(shell, "touch more", "copy", after=["source"])
    await work(shell, "touch other", "other")
    (repo / "base.txt").write_text("mine\n")
    assert "Skipped source" in await merge(shell, "source", "copy", "other", skip_conflicts=True)
    assert rig.git("status", "--porcelain") == " M base.txt\n?? other"


async def test_nothing_lands_if_all_would_be_skipped(rig, shell, repo):
    result = await work(shell, replacing("five", "FIVE"))
    (repo / "base.txt").write_text("mine\n")
    with pytest.raises(NotMerged):
        await merge(shell, result.id, skip_conflicts=True)


@pytest.mark.parametrize("where", [{}, {"commit": True}, {"branch": "b"}], ids=str)
async def test_keep_mine_takes_all_but_the_lines_in_conflict(rig, shell, repo, where):
    both = f"{replacing('one', 'ONE')}; {replacing('five', 'FIVE')}"
    result = await work(shell, f"{both}; printf 'a\\0' > a.bin; rm .gitignore; touch new")
    rig.write("project/base.txt", "one\ntwo\nthree\nfour\n=======\n")
    rig.write("project/a.bin", "mine\0")
    rig.write("project/.gitignore", "mine\n")
    rig.git("add", "-A")
    rig.git("commit", "-qm", "Mine")
    done = await merge(shell, result.id, keep_mine=True, **where)
    assert "The conflicts in .gitignore, a.bin, base.txt kept what was there." in done
    if "branch" in where:
        rig.git("switch", "-q", "b")
    assert {path: content for path, (_, content) in everything_in(repo).items()} == {
        "base.txt": b"ONE\ntwo\nthree\nfour\n=======\n",
        "a.bin": b"mine\0",
        ".gitignore": b"mine\n",
        "new": b"",
    }
    assert not where or rig.git("status", "--porcelain") == ""


async def test_a_batchs_patch_does_what_its_merge_does(rig, shell, repo):
    add_submodule(rig)
    rig.write("project/old.bin", "old\0")
    rig.write("project/dos.txt", "a\r\nb\r\n")
    rig.write("project/moved.txt", "many lines\n" * 9)
    rig.git("add", "-A")
    rig.git("commit", "-qm", "More")
    rig.write("project/base.txt", "one\ntwo\nmine\nfour\nfive\n")
    rig.write("project/untracked.bin", "mine\0")
    await batch(
        rig,
        one=f"{replacing('one', 'ONE')}; mv moved.txt 'né w.txt'; echo x >> old.bin; {COMMIT}",
        two=f"{replacing('five', 'FIVE')}; chmod +x dos.txt; printf 'c\\r\\n' >> dos.txt",
        three=r"printf '\033[1m\351' > latin; ln -s latin link; echo x >> untracked.bin; : > empty",
        four="echo more >> sub/lib.txt; touch sub/new; rm .gitignore",
    )
    await merge(shell, "job")
    merged = everything_in(repo)
    await shell.request(requests.UndoMerge())
    await apply(rig, shell, "job")
    assert everything_in(repo) == merged


async def test_a_patch_names_what_a_filter_hides(rig, shell, repo):
    rig.git("config", "filter.strip.clean", "sed /^out/d")
    rig.write("project/.git/info/attributes", "base.txt filter=strip\n")
    result = await work(shell, "echo out >> base.txt; touch new")
    (note,) = (await apply(rig, shell, result.id)).notes
    assert note == "git would commit no change of base.txt, so the patch has none."


async def test_work_that_conflicts_makes_no_patch(rig, shell, repo):
    await batch(rig, one=replacing("five", "FIVE"), two=replacing("five", "5"))
    with pytest.raises(Refusal, match=r"two conflicts with the others in base\.txt"):
        await shell.request(requests.MakePatch(("job",)))


async def test_a_batch_is_discarded_whole_with_one_note(rig, shell, repo):
    parent = await batch(rig, one="touch a", two="touch b")
    assert await shell.request(requests.Discard(("job",))) == "Removed the worktrees of one, two."
    await asyncio.sleep(1)
    assert worktrees_of(rig) == []
    notes = [mail.content for mail in parent.mail("subagent_note")]
    assert notes == ["The user discarded the worktree of your subagents one, two."]


async def test_one_merge_makes_one_short_note(rig, shell, repo):
    parent = await batch(rig, one="touch a", two="touch b")
    await merge(shell, "job")
    await asyncio.sleep(1)
    assert [mail.content for mail in parent.mail("subagent_note")] == [
        "The user merged the work of your subagents one, two into the checkout, uncommitted."
    ]


async def test_a_rival_that_lost_is_named_and_blocks_no_other_merge(rig, shell, repo):
    judge = entry("judge", agent="explore", after=["one", "two"])
    await batch(rig, judge, one="echo 1 > a", two="echo 2 > a")
    await rig.child("judge").finishes()
    await work(shell, "touch other", "other")
    report = await shell.request(requests.Merge(("one",)))
    assert report.rivals == ((await shell.row("two")).id,)
    left = [row for row in await shell.history() if row.needs == "to review"]
    assert [row.name for row in choosing.mergeable(left)] == ["other"]
    assert "two: these were made to choose among" in choosing.left_out(left)


async def test_a_pull_request_is_opened_for_the_pushed_branch(rig, publisher):
    await batch(rig, one="touch a", two="touch b")
    options = MergeOptions(branch="b", pull_request=True, message="--web it\n\nWhy.")
    report = await publisher.request(requests.Merge(("job",), options))
    assert (
        report.pull_request == (await publisher.row("two")).worktree.pull_request == github.ADDRESS
    )
    assert rig.git("-C", rig.root / "remote.git", "rev-parse", "b") == rig.git("rev-parse", "b")
    described = ["--title=--web it", "--body=Why.", "--base=main", "--head=b"]
    assert github.arguments(rig) == ["pr", "create", *described]
    assert len(worktrees_of(rig)) == 2


async def test_a_fix_reaches_the_open_pull_request(rig, publisher):
    first = await work(publisher, "echo v1 > a")
    await merge(publisher, first.name, branch="b", pull_request=True)
    await work(publisher, "echo v2 > a", sessionFile=first.session_file)
    assert github.ADDRESS in await merge(publisher, first.name, branch="b", pull_request=True)
    assert rig.git("-C", rig.root / "remote.git", "show", "b:a") == "v2"


async def test_unpushed_commits_are_named_before_anything_is_made(rig, publisher):
    rig.git("commit", "-qm", "Private notes", "--allow-empty")
    result = await work(publisher, "touch a")
    with pytest.raises(NeedsConfirmation, match=r"1 commit of yours .*\n.* Private notes") as asked:
        await merge(publisher, result.id, branch="b", pull_request=True)
    assert rig.git("branch", "--list", "b") == ""
    await merge(publisher, result.id, branch="b", pull_request=True, confirmed=(str(asked.value),))
    assert github.arguments(rig)[2] == "--title=Title of test-worker"


@pytest.mark.parametrize("obstacle", ["gh-fails", "project/.git/hooks/pre-push"])
async def test_a_pull_request_that_failed_is_tried_again(rig, publisher, obstacle):
    result = await work(publisher, "touch a")
    file = rig.script(obstacle, "ls a && echo Please run the tests; exit 1")
    options = {"branch": "b", "pull_request": True, "remove": True}
    with pytest.raises(Refusal, match=r"(?s)Made the branch b .*Please run"):
        await merge(publisher, result.id, **options)
    file.unlink()
    assert github.ADDRESS in await merge(publisher, result.id, **options)
    assert (rig.git("rev-list", "--count", "origin/b"), worktrees_of(rig)) == ("2", [])


async def test_a_remote_branch_that_was_never_fetched_is_not_pushed_to(rig, publisher):
    rig.git("-C", remote := rig.root / "remote.git", "branch", "develop", "main")
    result = await work(publisher, "touch a")
    with pytest.raises(Refusal, match="could not be pushed"):
        await merge(publisher, result.id, branch="develop", pull_request=True)
    assert rig.git("-C", remote, "rev-parse", "develop") == rig.git("rev-parse", "main")


async def test_a_pull_request_with_no_remote_makes_nothing(rig, publisher):
    rig.git("remote", "remove", "origin")
    result = await work(publisher, "touch a")
    with pytest.raises(Refusal, match="needs a remote"):
        await merge(publisher, result.id, branch="b", pull_request=True)
    assert rig.git("branch", "--list", "b") == ""
