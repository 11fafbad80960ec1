"""Where shipping meets the rest: catch-ups, copies, forks, and the user's own hand in git."""

from contextlib import suppress

import pytest

from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.errors import NeedsConfirmation, NotMerged, Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support import github
from tests.support.worktrees import COMMIT, GIT, add_submodule, merge, replacing, work

FIVE = replacing("five", "FIVE")
PR = {"branch": "b", "pull_request": True}


@pytest.fixture
async def publisher(rig, repo):
    github.publish(rig)
    return await rig.shell(**github.with_gh(rig))


def hook(rig, name, body):
    return rig.script(f"project/.git/hooks/{name}", body)


def files(rig, ref):
    return rig.git("ls-tree", "-r", "--name-only", ref).split("\n")


async def catch_up(shell, name, branch=""):
    return await shell.request(requests.CatchUp(name, (), branch))


async def agreeing(shell, *children, **options):
    try:
        return await merge(shell, *children, **options)
    except NeedsConfirmation as asked:
        return await merge(shell, *children, confirmed=(str(asked),), **options)


def add_remote(rig, name):
    rig.git("init", "-q", "--bare", remote := rig.root / f"{name}.git")
    rig.git("remote", "add", name, remote)
    return remote


async def test_an_edit_that_the_user_has_dropped_is_in_no_commit_after_a_catch_up(rig, shell, repo):
    (repo / ".gitignore").write_text("hunter2\n")
    first = await work(shell, f"{FIVE}; {COMMIT}")
    rig.git("checkout", ".gitignore")
    await catch_up(shell, first.name)
    await merge(shell, first.name, branch="b")
    assert "hunter2" not in rig.git("log", "-p", "b")


async def test_no_commit_takes_back_the_users_own_after_a_catch_up(rig, shell, repo):
    first = await work(shell, f"{FIVE}; {COMMIT}")
    (repo / "base.txt").write_text("ONE\ntwo\nthree\nfour\nfive\n")
    rig.git("commit", "-qam", "Mine")
    await catch_up(shell, first.name)
    await merge(shell, first.name, branch="b")
    assert "-ONE" not in rig.git("log", "-p", "main..b")


async def test_an_ignored_file_that_the_child_committed_and_took_out_is_in_no_commit(
    rig, shell, repo
):
    rig.write("project/.git/info/exclude", ".env\n")
    rig.write("project/.worktreeinclude", ".env\n")
    rig.write("project/.env", "hunter2\n")
    slip = f"git add -f .env; {COMMIT}; git rm -q --cached .env; {GIT} commit -qm oops"
    await merge(shell, (await work(shell, f"{FIVE}; {slip}")).id, branch="b")
    assert "hunter2" not in rig.git("log", "-p", "b")


async def test_an_untracked_file_that_the_child_moved_is_in_no_commit(rig, shell, repo):
    (repo / "notes.txt").write_text("hunter2\n")
    result = await work(shell, f"{FIVE}; mkdir docs; mv notes.txt docs/")
    with pytest.raises(Refusal, match=r"cannot be separated .* docs/notes\.txt"):
        await merge(shell, result.id, branch="b")


async def test_an_ignored_file_that_the_child_added_is_in_no_commit(rig, shell, repo):
    rig.write("project/.worktreeinclude", "keys.log\n")
    rig.write("project/keys.log", "hunter2\n")
    result = await work(shell, f"{FIVE}; git add -f keys.log; {COMMIT}")
    with pytest.raises(Refusal, match=r"cannot be separated .* keys\.log"):
        await merge(shell, result.id, branch="b")


async def test_a_fix_reaches_the_checkout_after_its_branch_was_squashed_there(rig, shell, repo):
    first = await work(shell, "touch good; echo bad > junk")
    await merge(shell, first.name, branch="b")
    rig.git("merge", "-q", "--squash", "b")
    rig.git("commit", "-qm", "Squashed")
    await work(shell, "rm junk", sessionFile=first.session_file)
    await merge(shell, first.name)
    assert rig.git("status", "--porcelain") == " D junk"


async def test_a_hook_that_adds_all_takes_no_untracked_file_that_a_rule_lets_in(rig, shell, repo):
    (repo / ".gitignore").write_text("*.txt\n!*.keep.txt\n")
    rig.git("commit", "-qam", "Rules")
    (repo / "mine.keep.txt").write_text("hunter2\n")
    result = await work(shell, FIVE)
    hook(rig, "pre-commit", "git add -A")
    await merge(shell, result.id, branch="b")
    assert "hunter2" not in rig.git("log", "-p", "b")


@pytest.mark.parametrize("event", ["reworded", "caught up", "squashed"])
async def test_a_fix_that_takes_something_back_reaches_the_branch(rig, shell, repo, event):
    first, branch = await work(shell, "touch good; echo bad > junk"), "b"
    await merge(shell, first.name, branch="b")
    if event == "reworded":
        rig.git("switch", "-q", "b")
        rig.git("commit", "-q", "--amend", "-m", "Better words")
        rig.git("switch", "-q", "main")
    elif event == "squashed":
        rig.git("merge", "-q", "--squash", "b")
        rig.git("commit", "-qm", "Squashed")
        branch = "next"
    else:
        await catch_up(shell, first.name)
    await work(shell, "rm junk; touch fix", sessionFile=first.session_file)
    said = await merge(shell, first.name, branch=branch, remove=True)
    assert "junk" not in files(rig, branch), said


async def test_a_copy_goes_on_top_of_its_source_on_a_branch(rig, shell, repo):
    await work(shell, "touch good; echo bad > junk", "source")
    await work(shell, "rm junk; touch more", "copy", after=["source"])
    assert (await shell.row("source")).worktree.path != (await shell.row("copy")).worktree.path
    await merge(shell, "source", branch="b")
    said = await agreeing(shell, "copy", branch="b")
    assert "junk" not in files(rig, "b"), said


async def test_a_source_counts_as_merged_once_its_copy_is_on_a_branch(rig, shell, repo):
    await work(shell, "touch good", "source")
    await work(shell, "touch more", "copy", after=["source"])
    await merge(shell, "copy", branch="b")
    assert (await shell.row("source")).worktree.merged


async def test_a_conflict_with_the_branch_is_brought_to_the_child(rig, shell, repo):
    await work(shell, FIVE, "one")
    await work(shell, replacing("five", "5"), "two")
    await merge(shell, "one", branch="b")
    with pytest.raises(NotMerged, match="two conflicts"):
        await agreeing(shell, "two", branch="b")
    assert await catch_up(shell, "two", "b") == ["base.txt"]
    await work(shell, "echo both > base.txt", sessionFile=(await shell.row("two")).session_file)
    await agreeing(shell, "two", branch="b")
    assert rig.git("show", "b:base.txt") == "both"


async def test_a_child_can_mend_what_a_hook_refused_in_its_commit(rig, shell, repo):
    first = await work(shell, f"echo bad > new; {COMMIT}")
    hook(rig, "pre-commit", "! grep bad new")
    with pytest.raises(NotMerged):
        await merge(shell, first.name, branch="b")
    await catch_up(shell, first.name)
    await work(shell, f"echo good > new; {COMMIT}", sessionFile=first.session_file)
    await merge(shell, first.name, branch="b")
    assert rig.git("show", "b:new") == "good"


async def test_a_check_that_looks_at_an_earlier_branch_leaves_it_alone(rig, shell, repo):
    await work(shell, "touch a", "one")
    await work(shell, "touch c", "two")
    await merge(shell, "one", branch="b", remove=True)
    await merge(shell, "two", check="git checkout -q b")
    assert rig.git("branch", "--list", "b")


async def test_a_commit_that_the_user_makes_during_the_set_up_stays(rig, shell, repo):
    first = await work(shell, "touch a")
    await merge(shell, first.name, branch="b")
    await work(shell, "touch fix", sessionFile=first.session_file)
    rig.git("switch", "-qc", "side", "b")
    (repo / "mine").touch()
    rig.git("add", "mine")
    rig.git("commit", "-qm", "Mine")
    rig.git("switch", "-q", "main")
    hook(rig, "post-checkout", "git update-ref refs/heads/b side")  # In the user's place.
    hook(rig, "pre-commit", "true")
    with suppress(Refusal):
        await merge(shell, first.name, branch="b")
    assert "mine" in files(rig, "b")


async def test_a_new_branch_goes_to_the_fork_and_not_to_upstream(rig, publisher):
    rig.git("remote", "rename", "origin", "upstream")  # As `gh repo fork` leaves it.
    fork = add_remote(rig, "origin")
    await merge(publisher, (await work(publisher, "touch a")).id, **PR)
    assert rig.git("-C", rig.root / "remote.git", "branch", "--list", "b") == ""
    assert rig.git("-C", fork, "branch", "--list", "b")


async def test_a_fix_is_pushed_where_the_branch_went_before(rig, publisher):
    first = await work(publisher, "echo v1 > a")
    await merge(publisher, first.name, **PR)
    other = add_remote(rig, "other")
    rig.git("switch", "-qc", "theirs")
    rig.git("push", "-qu", "other", "theirs")
    await work(publisher, "echo v2 > a", sessionFile=first.session_file)
    await merge(publisher, first.name, **PR)
    assert rig.git("-C", other, "branch", "--list", "b") == ""


async def test_other_work_joins_an_open_pull_request_only_after_a_question(rig, publisher):
    first = await work(publisher, "touch a", "one")
    await merge(publisher, "one", **PR)
    await work(publisher, "touch fix", "one", sessionFile=first.session_file)
    await work(publisher, "touch unrelated", "two")
    branch = choosing.branch_for([await publisher.row(each) for each in ("two", "one")], "New")
    with pytest.raises(NeedsConfirmation):
        await merge(publisher, "two", "one", branch=branch, pull_request=True)


async def test_the_users_commits_that_were_merged_into_the_branch_are_named(rig, publisher):
    result = await work(publisher, "touch a")
    await merge(publisher, result.id, branch="b")
    rig.git("commit", "-qm", "Private notes", "--allow-empty")
    rig.git("rebase", "-q", "main", "b")
    rig.git("switch", "-q", "main")
    with pytest.raises(NeedsConfirmation, match="Private notes"):
        await merge(publisher, result.id, **PR)


async def test_a_push_that_failed_gives_the_command_that_tries_again(rig, publisher):
    result = await work(publisher, "touch a")
    hook(rig, "pre-push", "exit 1")
    with pytest.raises(Refusal, match="merge test-worker --branch b --pr"):
        await merge(publisher, result.id, **PR)


async def test_a_submodule_that_the_user_has_moved_does_not_block_a_branch(rig, shell, repo):
    add_submodule(rig)
    rig.git("commit", "-qm", "Later", "--allow-empty", cwd=repo / "sub")
    await merge(shell, (await work(shell, f"{FIVE}; {COMMIT}")).id, branch="b")
    assert rig.git("diff", "--name-only", "main", "b") == "base.txt"


async def test_a_file_that_a_branch_took_out_of_git_is_named(rig, shell, repo):
    result = await work(shell, "git rm -q --cached base.txt; touch new")
    said = await merge(shell, result.id, branch="b")
    assert "base.txt" not in files(rig, "b")
    assert "see that you have that" in said


async def test_a_patch_names_what_only_git_shows(rig, shell, repo):
    result = await work(shell, "git rm -q --cached base.txt; touch new")
    patch = await shell.request(requests.MakePatch((result.id,)))
    assert "base.txt" in patch.text + "".join(patch.notes)


async def test_a_discard_does_not_call_work_merged_whose_branch_is_gone(rig, shell, repo):
    result = await work(shell, FIVE)
    await merge(shell, result.id, branch="b")
    rig.git("branch", "-D", "b")
    assert "Its work is merged" not in choosing.before_discarding([await shell.row(result.id)])


async def test_a_fix_to_lines_that_a_hook_has_formatted_can_be_sent_back(rig, shell, repo):
    hook(rig, "pre-commit", "tr a-z A-Z < new > new.up; mv new.up new; git add new")
    first = await work(shell, "echo v1 > new")
    await merge(shell, first.name, branch="b")
    await work(shell, "echo v2 > new", sessionFile=first.session_file)
    with pytest.raises(NotMerged):
        await merge(shell, first.name, branch="b")
    assert await catch_up(shell, first.name, "b") == ["new"]
    await work(shell, "echo v2 > new", sessionFile=first.session_file)
    await merge(shell, first.name, branch="b")
    assert rig.git("show", "b:new") == "V2"


async def test_the_base_is_the_users_own_branch_if_that_is_pushed(rig, publisher):
    rig.git("switch", "-qc", "topic", "--track", "origin/main")
    rig.git("commit", "-qm", "Mine", "--allow-empty")
    rig.git("push", "-q", "origin", "topic")
    await merge(publisher, (await work(publisher, "touch a")).id, **PR)
    assert "--base=topic" in github.arguments(rig)
