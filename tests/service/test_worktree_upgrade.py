"""The worktrees that release 0.2.0 left, and those of 0.1.0, go on working."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support import release
from tests.support.worktrees import changed, changes_of, merge, work, worktrees_of


@pytest.fixture
async def shell(rig):
    release.unpack_second(rig)
    return await rig.shell()


async def test_its_history_opens_whole(rig):
    release.unpack_second(rig)
    with closing(sqlite3.connect(rig.home.database)) as database:
        stored = [json.loads(e) for (e,) in database.execute("SELECT record FROM launches")]
    shell = await rig.shell()
    assert len(stored) == 10
    for old in stored:
        result, launch = await shell.result(old["id"]), rig.supervisor.launches[old["id"]]
        assert (result.status, result.report) == (old["ending"]["status"], old["ending"]["report"])
        now = json.loads(msgspec.json.encode(launch.ending.worktree))
        assert old["worktree"].items() <= now.items()
    shown = {row.name: row.worktree for row in await shell.history() if row.shown_worktree}
    assert {name: (each.ready, each.merged) for name, each in shown.items()} == {
        **dict.fromkeys(("unmerged", "source", "copy", "helper", "mender"), (True, False)),
        "two": (False, False),
        "merged": (True, True),
    }


async def test_its_unmerged_work_merges_and_spares_what_a_filter_had_hidden(rig, shell):
    result = await shell.result("unmerged")
    assert (await changed(shell, result)).keys() == {"base.txt", "book.nb", "notes.txt", "run.sh"}
    await work(shell, "echo x > later.txt", sessionFile=result.session_file)
    with pytest.raises(Refusal, match=r"cannot be separated .* in notes\.txt"):
        await merge(shell, "unmerged", commit=True)
    rig.git("add", "notes.txt")
    rig.git("commit", "-qm", "Notes")
    rig.git("config", "user.name", "test")
    rig.git("config", "user.email", "test@example.invalid")
    assert "Removed" in await merge(shell, "unmerged", commit=True, remove=True)
    assert rig.git("show", "HEAD:base.txt") == "one\ntwo\nthree\nfour\nFIVE"
    files = ("base.txt", "book.nb", "notes.txt", "run.sh", "later.txt")
    assert [(rig.project / name).read_text() for name in files] == [
        "mine\ntwo\nthree\nfour\nFIVE\n",
        "CELL\n\n\n\nend\nout 1\n",
        "notes\nmore\n",
        "a\nB\n",
        "x\n",
    ]


async def test_its_failed_pipeline_is_not_ready(shell):
    with pytest.raises(NeedsConfirmation, match="two, the last to write there, failed"):
        await merge(shell, "one")


@pytest.mark.parametrize("is_used_first", [False, True])
async def test_its_last_merge_is_undone_and_made_again(rig, shell, is_used_first):
    if is_used_first:
        await changes_of(shell, "merged")
    assert "Took back the merge of 2 files" in await shell.request(requests.UndoMerge())
    assert (rig.project / "new.txt").read_text() == "v1\n"
    assert "Merged 2 files" in await merge(shell, "merged", remove=True)
    assert (rig.project / "new.txt").read_text() == "v2\n"


async def test_its_merged_worktree_is_pruned(rig, shell):
    assert (await shell.request(requests.Prune(None, 1e12, deletes=True))).worktrees == 1
    assert len(worktrees_of(rig)) == 6


async def test_its_worktrees_merge_with_new_ones_and_a_removed_one_is_made_again(rig, shell):
    again = await work(shell, "touch again", sessionFile=(await shell.result("empty")).session_file)
    assert Path(again.worktree.path, "new.txt").exists()
    await work(shell, "touch fresh", "fresh")
    assert "Merged 6 files" in await merge(shell, "unmerged", "empty", "fresh", check="ls fresh")


async def test_its_copy_brings_the_work_of_its_source(rig, shell):
    await merge(shell, "copy")
    assert (rig.project / "copied.txt").read_text() == "better\n"
    assert (await shell.row("source")).worktree.merged


async def test_its_worktree_that_had_caught_up_names_what_it_built_on(shell):
    assert "built on the work of helper, which is not merged" in await merge(shell, "mender")


async def test_a_worktree_of_the_first_release_knows_its_last_merge_and_gets_dependencies(rig):
    release.unpack(rig)
    (tree,) = rig.project.glob(".worktrees/*")
    rig.git("add", "-A", cwd=tree)
    merged = rig.git("commit-tree", "-m", "Merged", rig.git("write-tree", cwd=tree))
    rig.git("update-ref", f"refs/pi-subagent-merged/{tree.name}", merged)
    rig.write("project/.git/info/exclude", "/.worktrees/\nnode_modules\n")
    for name in ("new.txt", "node_modules/a.js"):
        rig.write(f"project/{name}", "new\n")
    shell = await rig.shell()
    file = (await shell.result("old-editor")).session_file
    await work(shell, "test -e node_modules/a.js && echo newer > new.txt", sessionFile=file)
    assert "Removed" in await merge(shell, "old-editor", remove=True)
    assert (rig.project / "new.txt").read_text() == "newer\n"
    assert "subagent" not in rig.git("for-each-ref")
