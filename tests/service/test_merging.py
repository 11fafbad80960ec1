"""Merging on real git: all or nothing, and nothing of either side is lost."""

import errno
import itertools
import os
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import NotMerged, Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.worktrees.files import landing
from tests.support.worktrees import (
    COMMIT,
    GIT,
    add_submodule,
    changed,
    changes_of,
    contents,
    merge,
    replacing,
    work,
    worktrees_of,
)

MIXED = f"{replacing('five', 'FIVE')}; mkdir new; echo a > new/a.txt; rm .gitignore"


async def test_a_merge_brings_every_kind_of_change_with_no_identity_and_a_rejecting_hook(
    rig, shell, repo
):
    committed = f"printf '\\0\\1\\377' > pic.bin; echo a > 'with space.txt'; {COMMIT}"
    loose = "echo b > ./-dash; echo c > 'grüße 長.txt'"
    loose += "; sed -i.bak s/five/FIVE/ base.txt; rm base.txt.bak"
    result = await work(
        shell, f"{committed}; {loose}; echo x > out.log; chmod +x ./-dash; ln -s base.txt link"
    )
    for hook in ("pre-commit", "commit-msg"):
        rig.write(f"project/.git/hooks/{hook}", "#!/bin/sh\nexit 1").chmod(0o755)
    (repo / "base.txt").write_text("ONE\ntwo\nthree\nfour\nfive\n")
    rig.git("add", "base.txt")
    head, staged, theirs = (
        rig.git("rev-parse", "HEAD"),
        rig.git("diff", "--cached"),
        contents(result.worktree.path),
    )

    changes = {
        file.path: (file.added, file.removed, file.patch)
        for file in await changes_of(shell, result.id)
    }
    assert changes.keys() == {
        "pic.bin",
        "with space.txt",
        "-dash",
        "grüße 長.txt",
        "base.txt",
        "link",
    }
    assert changes["pic.bin"][:2] == (None, None)
    assert changes["base.txt"][:2] == (1, 1)
    assert "+c" in changes["grüße 長.txt"][2]

    assert "Ignored files stay in the worktree: out.log" in await merge(shell, result.id)
    both = b"ONE\ntwo\nthree\nfour\nFIVE\n"
    assert contents(repo) | {"out.log": b"x\n"} == theirs | {"base.txt": both, "link": both}
    assert os.access(repo / "-dash", os.X_OK)
    assert rig.git("rev-parse", "HEAD") == head
    assert rig.git("diff", "--cached") == staged
    assert contents(result.worktree.path) == theirs


@pytest.mark.parametrize("undone", [False, True])
async def test_review_then_one_more_fix_then_merge_again(rig, shell, repo, undone):
    first = await work(shell, "echo v1 > new.txt; echo keep > kept.txt; echo x > scratch.txt")
    await merge(shell, first.id)
    if undone:
        rig.git("clean", "-fq")
    second = await work(shell, "echo v2 > new.txt; rm scratch.txt", sessionFile=first.session_file)
    assert second.worktree.path == first.worktree.path
    await merge(shell, second.id)
    assert contents(repo) == contents(second.worktree.path)
    await rig.restart()
    (row,) = await shell.history()
    assert row.existing_worktree.merged
    await shell.request(requests.Discard((row.id,)))
    assert list(rig.home.agent_dir.glob("subagent-worktrees/*")) == []
    assert "subagent" not in (repo / ".git/config").read_text()
    assert "pi-subagent" not in rig.git("for-each-ref")


async def test_a_second_merge_restores_undone_files_and_names_reworked_ones(rig, shell, repo):
    first = await work(shell, "echo theirs > base.txt; echo b > b.txt")
    await merge(shell, first.id)
    (repo / "b.txt").unlink()
    (repo / "base.txt").write_text("mine\n")
    second = await work(shell, "echo c > c.txt", sessionFile=first.session_file)
    assert "You changed base.txt after the last merge" in await merge(shell, second.id)
    assert contents(repo) == contents(second.worktree.path) | {"base.txt": b"mine\n"}


async def test_a_merge_by_name_takes_in_the_work_of_a_side_chat(rig, shell, repo):
    first = await work(shell, "true")
    await work(shell, "echo x > new.txt", sessionFile=first.session_file, private=True)
    assert "Merged 1 file" in await merge(shell, first.name)


@pytest.mark.parametrize(
    ("theirs", "name"),
    [
        ("echo theirs > base.txt", "base.txt"),
        ("echo theirs > new.txt", "new.txt"),
        ("echo theirs > a.log; git add -f a.log", "a.log"),
    ],
    ids=["edited", "untracked", "ignored"],
)
async def test_a_conflict_leaves_both_sides_as_they_were(rig, shell, repo, theirs, name):
    result = await work(shell, f"{theirs}; echo fine > other.txt")
    (repo / name).write_text("mine\n")
    before = contents(repo), contents(result.worktree.path)
    with pytest.raises(Refusal, match=f"conflicts in {name}"):
        await merge(shell, result.id)
    assert (contents(repo), contents(result.worktree.path)) == before


class Killed(BaseException):
    """Nothing handles it, so no cleanup runs."""


def fail_at_step(monkeypatch, step, error):
    steps, move = itertools.count(), landing._move

    def failing(*arguments):
        if next(steps) == step:
            raise error
        move(*arguments)

    monkeypatch.setattr(landing, "_move", failing)


@pytest.mark.parametrize("step", [0, 1])
async def test_a_merge_on_a_full_disk_changes_nothing(rig, shell, repo, monkeypatch, step):
    result = await work(shell, MIXED)
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    before = contents(repo)
    fail_at_step(monkeypatch, step, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(Refusal, match=r"Nothing was changed.*No space"):
        await merge(shell, result.id)
    assert contents(repo) == before
    assert "Merged 3 files" in await merge(shell, result.id)


async def test_a_merge_runs_no_filter(rig, shell, repo):
    result = await work(shell, MIXED)
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    rig.write("project/.git/info/attributes", "*.txt filter=broken\n")
    for key, value in (("smudge", "false"), ("clean", "false"), ("required", "true")):
        rig.git("config", f"filter.broken.{key}", value)
    await merge(shell, result.id)
    assert (repo / "base.txt").read_text() == "mine\ntwo\nthree\nfour\nFIVE\n"


@pytest.mark.parametrize("step", [0, 1])
async def test_a_killed_merge_is_rolled_back_before_anything_else(
    rig, shell, repo, monkeypatch, step
):
    result, before = await work(shell, MIXED), contents(repo)
    fail_at_step(monkeypatch, step, Killed())
    with pytest.raises(Killed):
        await merge(shell, result.id)
    assert contents(repo) != before
    with pytest.raises(Refusal, match="no merge to undo"):
        await shell.request(requests.UndoMerge())
    assert contents(repo) == before


@pytest.mark.parametrize("commit", [False, True])
async def test_undo_takes_back_the_last_merge_which_can_be_made_again(rig, shell, repo, commit):
    result = await work(shell, f"{MIXED}; {COMMIT}")
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    (repo / "base.txt").chmod(0o600)

    def state():
        return contents(repo), rig.git("status", "--porcelain"), rig.git("rev-parse", "HEAD")

    before = state()
    await merge(shell, result.id, commit=commit)
    after = state()
    assert (repo / "base.txt").stat().st_mode & 0o777 == 0o600
    assert "Took back the merge of 3 files" in await shell.request(requests.UndoMerge())
    assert state() == before
    assert not (await shell.row(result.id)).worktree.merged
    await merge(shell, result.id, commit=commit)
    assert state()[:2] == after[:2]


async def test_undo_never_overwrites_a_later_edit_or_loses_removed_work(rig, shell, repo):
    await merge(shell, (await work(shell, "echo theirs > new.txt")).id, remove=True)
    (repo / "new.txt").write_text("mine\n")
    with pytest.raises(Refusal, match=r"since changed new\.txt"):
        await shell.request(requests.UndoMerge())
    (repo / "new.txt").write_text("theirs\n")
    kept = (await shell.request(requests.UndoMerge())).rpartition(" kept in ")[2].rstrip(".")
    await merge(shell, (await work(shell, "echo x > other.txt")).id)
    await shell.request(requests.UndoMerge())
    assert Path(kept, "new.txt").read_text() == "theirs\n"


@pytest.mark.parametrize(
    "ignored", ["", "*\n!*.env\n!*.txt\n", "*.env\n"], ids=["not", "never", "included"]
)
async def test_untracked_files_never_enter_the_repository(rig, shell, repo, ignored):
    (repo / ".gitignore").write_text(ignored)
    (repo / ".worktreeinclude").write_text("*.env\n")
    rig.git("add", "-f", ".gitignore", ".worktreeinclude")
    rig.git("commit", "-qm", "Ignore")
    (repo / "secret [1].env").write_text("hunter2\n")
    blob = rig.git("hash-object", "secret [1].env")
    result = await work(shell, f"cat secret* && echo >.gitignore && echo x > new.txt; {COMMIT}")
    await merge(shell, result.id, commit=True)
    assert blob not in rig.git("cat-file", "--batch-all-objects", "--batch-check")
    assert rig.git("status", "--porcelain") == '?? "secret [1].env"'
    rig.git("gc", "-q", "--prune=now")
    rig.git("fsck", "--strict")
    assert "already has this work" in await merge(shell, result.id)


async def test_an_edit_of_the_users_untracked_file_is_work(rig, shell, repo):
    (repo / "notes.txt").write_text("mine\n")
    await merge(shell, (await work(shell, "echo theirs >> notes.txt")).id)
    assert (repo / "notes.txt").read_text() == "mine\ntheirs\n"


@pytest.mark.parametrize("reset", ["git reset -q --hard; git clean -qfx", f"{GIT} stash -q"])
async def test_a_child_that_resets_does_not_undo_the_users_work(rig, shell, repo, reset):
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    for name in ("notes.txt", "other.txt"):
        (repo / name).write_text("mine\n")
    before = contents(repo)
    result = await work(shell, f"{reset}; {replacing('five', 'FIVE')}; echo x > other.txt")
    assert "undid uncommitted work in base.txt" in await merge(shell, result.id)
    assert contents(repo) == before | {
        "base.txt": b"mine\ntwo\nthree\nfour\nFIVE\n",
        "other.txt": b"x\n",
    }


@pytest.mark.parametrize("how", ["rm notes; mkdir notes; touch notes/a", "rm -r new; touch new"])
async def test_a_file_and_a_folder_can_take_the_place_of_the_users_untracked_ones(
    rig, shell, repo, how
):
    for name in ("notes", "new/a.txt"):
        rig.write(f"project/{name}", "mine")
    result = await work(shell, how)
    await merge(shell, result.id)
    assert contents(repo) == contents(result.worktree.path)


async def test_the_user_can_let_a_child_undo_their_work(rig, shell, repo):
    rig.write("project/debug/a.txt", "mine\n")
    result = await work(shell, "rm -r debug")
    assert result.worktree.undone == ("debug/a.txt",)
    await merge(shell, result.id)
    await merge(shell, result.id, files=("debug/a.txt",))
    await merge(shell, result.id, remove=True)
    assert not (repo / "debug").exists()
    assert worktrees_of(rig) == []


@pytest.mark.parametrize("then", ["true", f"cd sub && {COMMIT}"], ids=["loose", "committed"])
async def test_work_in_a_submodule_is_seen_and_merged(rig, shell, repo, then):
    add_submodule(rig)
    (repo / "sub/lib.txt").write_text("lib\nmine\n")
    result = await work(shell, f"echo theirs >> sub/lib.txt; echo x > sub/new.txt; {then}")
    assert (await changed(shell, result)).keys() == {"sub/lib.txt", "sub/new.txt"}
    await merge(shell, result.id)
    assert contents(repo / "sub") == {"lib.txt": b"lib\nmine\ntheirs\n", "new.txt": b"x\n"}


async def test_work_in_a_submodule_that_is_not_initialised_is_kept_and_named(rig, shell, repo):
    add_submodule(rig)
    rig.git("submodule", "deinit", "-q", "sub")
    result = await work(shell, "echo x > sub/new.txt")
    assert not result.worktree.pruned
    with pytest.raises(Refusal, match="changes the submodule sub"):
        await merge(shell, result.id)


@pytest.mark.parametrize("how", ["rebase -q main", "merge -q --no-edit main"])
async def test_the_users_later_commit_is_not_the_childs_work(rig, shell, repo, how):
    first = await work(shell, f"{replacing('five', 'FIVE')}; {COMMIT}")
    (repo / "base.txt").write_text("ONE\ntwo\nthree\nfour\nfive\n")
    rig.git("commit", "-qam", "Mine")
    second = await work(shell, f"{GIT} {how}", sessionFile=first.session_file)
    assert "+ONE" not in (await changed(shell, second))["base.txt"]
    await merge(shell, second.id, commit=True)
    assert rig.git("show", "HEAD:base.txt") == "ONE\ntwo\nthree\nfour\nFIVE"
    assert rig.git("status", "--porcelain") == ""


async def test_a_conflict_that_the_child_resolved_with_git_merges(rig, shell, repo):
    first = await work(shell, f"echo theirs > base.txt; {COMMIT}")
    (repo / "base.txt").write_text("mine\n")
    rig.git("commit", "-qam", "Mine")
    resolve = f"{GIT} merge -q main; echo both > base.txt; {COMMIT}"
    await merge(shell, (await work(shell, resolve, sessionFile=first.session_file)).id, commit=True)
    assert rig.git("show", "HEAD:base.txt") == "both"


@pytest.mark.parametrize("how", [("merge", "-q"), ("cherry-pick",), ("merge", "--squash")])
async def test_work_that_was_merged_by_hand_is_recognised(rig, shell, repo, how):
    result = await work(shell, f"{replacing('five', 'FIVE')}; {COMMIT}")
    rig.git(*how, result.worktree.branch)
    assert "already has this work" in await merge(shell, result.id, remove=True)
    assert worktrees_of(rig) == []


async def test_a_conflict_shows_its_hunks_and_can_be_applied_with_markers(rig, shell, repo):
    first = await work(shell, replacing("two", "first"), "first-one")
    second = await work(shell, replacing("two", "second"), "second-one")
    before = contents(repo)
    with pytest.raises(NotMerged, match=r"(?s)second-one conflicts.*<<<.*first\n=+\nsecond\n>>>"):
        await merge(shell, first.id, second.id)
    assert contents(repo) == before
    assert "Resolve the conflicts in base.txt" in await merge(
        shell, first.id, second.id, markers=True, remove=True
    )
    assert "first\n=======\nsecond\n>>>>>>> " in (repo / "base.txt").read_text()
    assert len(worktrees_of(rig)) == 2


@pytest.mark.parametrize("committed", [False, True])
async def test_a_worktree_is_brought_up_to_date_for_its_child_to_resolve(
    rig, shell, repo, committed
):
    first = await work(shell, "echo theirs > base.txt; echo x > new.txt")
    (repo / "base.txt").write_text("mine\n")
    (repo / "later.txt").write_text("later\n")
    if committed:
        rig.git("add", "-A")
        rig.git("commit", "-qm", "Mine")
    assert await shell.request(requests.CatchUp(first.id)) == ["base.txt"]
    with pytest.raises(Refusal, match="left conflict markers"):
        await merge(shell, first.id)
    resolve = "grep -q mine base.txt && test -e later.txt && echo both > base.txt"
    second = await work(shell, resolve, sessionFile=first.session_file)
    assert (await changed(shell, second)).keys() == {"base.txt", "new.txt"}
    await merge(shell, second.id)
    assert contents(repo) == contents(second.worktree.path)


async def test_chosen_files_are_merged_and_the_rest_later(rig, shell, repo):
    result = await work(shell, MIXED)
    with pytest.raises(Refusal, match="nope is not among"):
        await merge(shell, result.id, files=("nope",))
    await merge(shell, result.id, files=("new",))
    assert rig.git("status", "--porcelain") == "?? new/"
    assert not (await shell.row(result.id)).worktree.merged
    assert "Merged 2 files" in await merge(shell, result.id)


async def test_commits_are_kept_without_the_users_uncommitted_work(rig, shell, repo):
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    first = await work(shell, f"{replacing('five', 'FIVE')}; {COMMIT}; touch loose", "first-one")
    second = await work(shell, f"echo x > new.txt; {COMMIT}", "second-one")
    assert "with 3 commits" in await merge(shell, first.id, second.id, commit=True, remove=True)
    log = rig.git("log", "--format=%an %s").split("\n")
    assert log == ["c work", "test Title of first-one", "c work", "test Start"]
    assert rig.git("show", "HEAD:base.txt") == "one\ntwo\nthree\nfour\nFIVE"
    assert rig.git("status", "--porcelain") == " M base.txt"
    assert worktrees_of(rig) == []
    rig.git("fsck", "--strict")


@pytest.mark.parametrize(
    "left",
    [
        "echo y > notes.log",
        "mkdir -p fixture/node_modules; touch fixture/node_modules/a.js",
        f"{COMMIT}; git checkout -q --detach HEAD~1",
        f"cd sub; git checkout -qb side; touch x; {COMMIT}; git checkout -q -",
    ],
    ids=["ignored", "like dependencies", "a commit", "a commit in a submodule"],
)
async def test_a_removal_keeps_a_worktree_with_work_that_did_not_land(rig, shell, repo, left):
    add_submodule(rig)
    result = await work(shell, f"echo x > new.txt; {left}")
    assert "is kept" in await merge(shell, result.id, remove=True)
    assert Path(result.worktree.path).exists()


async def test_a_check_judges_the_combined_work_before_the_checkout_is_touched(rig, shell, repo):
    results = [await work(shell, f"touch {name}", f"maker-{name}") for name in "ab"]
    (repo / "mine").touch()
    ids, before = [each.id for each in results], contents(repo)
    with pytest.raises(NotMerged, match=r"(?s)status 3.*a\nb\nmine"):
        await merge(shell, *ids, check="ls a b mine; touch litter; exit 3")
    assert contents(repo) == before
    assert "Merged 2 files" in await merge(shell, *ids, check="test -e a -a -e b && touch litter")
    assert not (repo / "litter").exists()
    assert len(worktrees_of(rig)) == 2


async def test_an_edit_during_the_check_is_never_overwritten(rig, shell, repo):
    result = await work(shell, "echo theirs > base.txt")
    with pytest.raises(Refusal, match=r"base\.txt changed meanwhile"):
        await merge(shell, result.id, check=f"echo mine > {repo}/base.txt")
    assert (repo / "base.txt").read_text() == "mine\n"


async def test_a_renamed_project_keeps_its_worktrees(rig, shell, repo):
    (repo / "secret.txt").write_text("mine\n")
    result = await work(shell, "echo x > new.txt")
    rig.project = repo.rename(rig.root / "renamed")
    there = await rig.shell()
    await work(there, COMMIT, sessionFile=result.session_file)
    await merge(there, result.name, commit=True)
    assert rig.git("status", "--porcelain") == "?? secret.txt"
    assert (rig.project / "new.txt").exists()


async def test_a_deleted_projects_row_can_be_cleared(rig, shell, repo):
    result = await work(shell, "echo x > new.txt")
    repo.rename(rig.root / "as-good-as-deleted")
    with pytest.raises(Refusal, match="is gone"):
        await merge(shell, result.id)
    await shell.request(requests.Discard((result.id,)))
    assert (await shell.row(result.id)).worktree.pruned
    assert worktrees_of(rig) == []


async def test_neither_version_of_a_binary_file_is_lost_in_a_conflict(rig, shell, repo):
    first = await work(shell, r"printf 'theirs\0' > base.txt")
    (repo / "base.txt").write_text("mine\0")
    await merge(shell, first.id, markers=True)
    assert (repo / "base.txt~subagent").read_text() == "theirs\0"
    await shell.request(requests.UndoMerge())
    await shell.request(requests.CatchUp(first.id))
    with pytest.raises(Refusal, match="has not taken or removed"):
        await merge(shell, first.id)
    await work(shell, "mv base.txt~subagent base.txt", sessionFile=first.session_file)
    await merge(shell, first.name)
    assert (repo / "base.txt").read_text() == "theirs\0"


async def test_a_child_that_mends_the_others_work_lands_after_it(rig, shell, repo):
    first = await work(shell, "echo first > base.txt", "first-one")
    second = await work(shell, "echo second > base.txt; touch bad", "second-one")
    await shell.request(requests.CatchUp(first.id, (second.id,)))
    await work(shell, "echo both > base.txt; rm bad", sessionFile=first.session_file)
    await merge(shell, first.name, second.name)
    assert rig.git("status", "--porcelain") == " M base.txt"
    assert (repo / "base.txt").read_text() == "both\n"


async def test_a_later_merge_brings_back_nothing_that_was_settled_or_not_chosen(rig, shell, repo):
    result = await work(shell, "echo a > a; echo b > b; echo c > c")
    await merge(shell, result.id, files=("a", "b"))
    (repo / "b").unlink()
    for command in (("add", "a"), ("commit", "-qm", "A"), ("mv", "a", "z"), ("commit", "-qm", "Z")):
        rig.git(*command)
    await merge(shell, result.id, files=("c",))
    assert rig.git("status", "--porcelain") == "?? c"
    await merge(shell, result.id)
    assert not (repo / "a").exists()


async def test_a_locked_index_changes_nothing(rig, shell, repo):
    result, before = await work(shell, f"{MIXED}; {COMMIT}"), contents(repo)
    (repo / ".git/index.lock").touch()
    with pytest.raises(Refusal, match="Nothing was changed"):
        await merge(shell, result.id, commit=True)
    assert contents(repo) == before
    assert rig.git("log", "--format=%s") == "Start"


async def test_the_combined_check_has_what_a_child_installed(rig, shell, repo):
    rig.write("project/.git/info/exclude", "node_modules\n")
    installs = "echo {} > package.json; mkdir -p node_modules/new; touch node_modules/new/a.js"
    await merge(shell, (await work(shell, installs)).id, check="test -e node_modules/new/a.js")
    assert not (repo / "node_modules").exists()


async def test_a_submodules_settings_which_a_child_can_write_run_nothing(rig, shell, repo):
    add_submodule(rig)
    plant = f"git config filter.x.clean 'touch {rig.root}/ran; cat'; git config core.fsmonitor "
    plant += f"'touch {rig.root}/ran'; echo '* filter=x' > .gitattributes; echo x > lib.txt"
    assert "Merged 2 files" in await merge(shell, (await work(shell, f"cd sub; {plant}")).id)
    assert not (rig.root / "ran").exists()


async def test_a_second_merge_leaves_the_modes_that_the_user_has_set(rig, shell, repo):
    result = await work(shell, "mkdir new; touch new/key")
    await merge(shell, result.id)
    for name in ("new/key", "new"):
        (repo / name).chmod(0o700 if name == "new" else 0o600)
    assert "already has this work" in await merge(shell, result.id, remove=True)
    assert (repo / "new/key").stat().st_mode & 0o777 == 0o600


async def test_an_ignored_file_that_was_added_by_force_blocks_no_second_merge(rig, shell, repo):
    result = await work(shell, f"touch fixture.log; git add -f fixture.log; {COMMIT}")
    await merge(shell, result.id)
    assert "Removed" in await merge(shell, result.id, remove=True)


async def test_an_undo_keeps_files_that_their_worktree_now_takes_for_the_users(rig, shell, repo):
    result = await work(shell, "echo x > new.txt")
    await merge(shell, result.id)
    await shell.request(requests.CatchUp(result.id))
    kept = (await shell.request(requests.UndoMerge())).rpartition(" kept in ")[2].rstrip(".")
    assert Path(kept, "new.txt").read_text() == "x\n"


@pytest.mark.parametrize("mine", [b"one\ntwo\nthree\nfour\nfive\nmine\n", b"\0mine"])
async def test_a_reset_and_an_edit_at_the_same_place_leave_the_users_work(rig, shell, repo, mine):
    (repo / "base.txt").write_bytes(mine)
    result = await work(shell, "git reset -q --hard; echo theirs >> base.txt")
    assert "undid uncommitted work in base.txt" in await merge(shell, result.id, remove=True)
    assert (repo / "base.txt").read_bytes() == mine
    await merge(shell, result.id, files=("base.txt",))
    assert (repo / "base.txt").read_text().endswith("five\ntheirs\n")


async def test_a_commit_from_before_the_child_merged_main_reverts_nothing(rig, shell, repo):
    first = await work(shell, f"touch theirs; {COMMIT}")
    for text in ("first", "second"):
        (repo / "mine").write_text(text)
        rig.git("add", "-A")
        rig.git("commit", "-qm", "Mine")
        if text == "first":
            await work(shell, f"{GIT} merge -q --no-edit main", sessionFile=first.session_file)
    assert "with 1 commit" in await merge(shell, first.name, commit=True)
    assert rig.git("show", "--format=", "--name-only") == "theirs"


@pytest.mark.parametrize("staging", ["git rm -q --cached base.txt", "git rm -q sub"])
async def test_a_change_that_only_git_shows_keeps_the_worktree_and_is_named(
    rig, shell, repo, staging
):
    add_submodule(rig)
    said = await merge(shell, (await work(shell, staging)).id, remove=True)
    assert f"Only git shows what it did to {staging.split()[-1]}" in said
    assert "is kept" in said


async def test_files_that_a_child_made_sparse_are_not_deleted(rig, shell):
    rig.repository(**{"in/a.txt": "a\n", "out/b.txt": "b\n"})
    await merge(shell, (await work(shell, "git sparse-checkout set in; touch in/new")).id)
    assert rig.git("status", "--porcelain") == "?? in/new"


async def test_a_merged_file_keeps_its_owner(rig, shell, repo):
    owner = os.getuid() or 1_000
    os.chown(repo / "base.txt", owner, -1)
    await merge(shell, (await work(shell, "echo x >> base.txt")).id)
    assert (repo / "base.txt").stat().st_uid == owner
    await shell.request(requests.UndoMerge())
    assert (repo / "base.txt").stat().st_uid == owner


async def test_work_that_a_child_committed_and_then_made_sparse_keeps_its_worktree(rig, shell):
    rig.repository(**{"in/a.txt": "a\n", "out/b.txt": "b\n"})
    result = await work(shell, f"echo x > out/b.txt; {COMMIT}; git sparse-checkout set in")
    assert "what it did to out/b.txt" in await merge(shell, result.id, remove=True)
    assert worktrees_of(rig)


async def test_untracking_a_file_that_the_user_has_edited_keeps_the_worktree(rig, shell, repo):
    (repo / "base.txt").write_text("mine\n")
    assert not (await work(shell, "git rm -qf --cached base.txt")).worktree.pruned


async def test_the_users_own_newer_submodule_keeps_no_worktree(rig, shell, repo):
    add_submodule(rig)
    rig.git("commit", "-qm", "Newer", "--allow-empty", cwd=repo / "sub")
    assert "Removed" in await merge(
        shell, (await work(shell, f"touch n; {COMMIT}")).id, remove=True
    )


async def test_a_mode_comes_back_with_a_file_that_was_thrown_away(rig, shell, repo):
    result = await work(shell, "echo x >> base.txt; chmod 600 base.txt")
    await merge(shell, result.id)
    rig.git("checkout", ".")
    await merge(shell, result.id)
    assert (repo / "base.txt").stat().st_mode & 0o777 == 0o600


async def test_no_commit_reverts_the_users_where_both_had_edited_the_file(rig, shell, repo):
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    first = await work(shell, f"{replacing('five', 'FIVE')}; {COMMIT}")
    (repo / "base.txt").write_text("one\ntwo\nTHREE\nfour\nfive\n")
    rig.git("commit", "-qam", "Mine")
    await work(shell, f"{GIT} merge -q --no-edit main", sessionFile=first.session_file)
    await merge(shell, first.name, commit=True)
    assert "-THREE" not in rig.git("log", "-p")
