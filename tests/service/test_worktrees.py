"""Isolation, review and merge, on real git. No byte of a child's work is lost."""

import os
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.worktrees import making
from tests.support.folders import entry

COMMIT = "git add -A && git -c user.name=c -c user.email=c@example.invalid commit -qm work"


@pytest.fixture
def repo(rig):
    rig.repository(**{"base.txt": "one\ntwo\nthree\nfour\nfive\n", ".gitignore": "*.log\n"})
    return rig.project


@pytest.fixture
async def shell(rig):
    return await rig.shell()


async def work(shell, command, **more):
    row = await shell.launch(isolation="worktree", **more)
    await shell.rig.child().runs(command)
    return await shell.result(row.id)


def contents(folder):
    inside = (
        p
        for p in Path(folder).rglob("*")
        if not {".git", ".worktrees"} & {*p.relative_to(folder).parts}
    )
    return {str(p.relative_to(folder)): p.read_bytes() for p in inside if p.is_file()}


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
        for file in await shell.request(requests.Changes(result.id))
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

    assert "Ignored files stay in the worktree: out.log" in await shell.request(
        requests.Merge(result.id)
    )
    both = b"ONE\ntwo\nthree\nfour\nFIVE\n"
    assert contents(repo) | {"out.log": b"x\n"} == theirs | {"base.txt": both, "link": both}
    assert os.access(repo / "-dash", os.X_OK)
    assert rig.git("rev-parse", "HEAD") == head
    assert rig.git("diff", "--cached") == staged
    assert contents(result.worktree.path) == theirs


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
        await shell.request(requests.Merge(result.id))
    assert (contents(repo), contents(result.worktree.path)) == before


@pytest.mark.parametrize("undone", [False, True])
async def test_review_then_one_more_fix_then_merge_again(rig, shell, repo, undone):
    first = await work(shell, "echo v1 > new.txt; echo keep > kept.txt; echo x > scratch.txt")
    await shell.request(requests.Merge(first.id))
    if undone:
        rig.git("clean", "-fq")
    second = await work(shell, "echo v2 > new.txt; rm scratch.txt", sessionFile=first.session_file)
    assert second.worktree.path == first.worktree.path
    await shell.request(requests.Merge(second.id))
    assert contents(repo) == contents(second.worktree.path)
    await rig.restart()
    (row,) = await shell.history()
    assert row.kept_worktree.merged
    await shell.request(requests.Discard(row.id))
    assert not (repo / ".worktrees").exists()
    assert "pi-subagent" not in rig.git("for-each-ref")


async def test_a_second_merge_restores_undone_files_and_names_reworked_ones(rig, shell, repo):
    first = await work(shell, "echo theirs > base.txt; echo b > b.txt")
    await shell.request(requests.Merge(first.id))
    (repo / "b.txt").unlink()
    (repo / "base.txt").write_text("mine\n")
    second = await work(shell, "echo c > c.txt", sessionFile=first.session_file)
    assert "You changed base.txt after the last merge" in await shell.request(
        requests.Merge(second.id)
    )
    assert contents(repo) == contents(second.worktree.path) | {"base.txt": b"mine\n"}


async def test_a_merge_by_name_takes_in_the_work_of_a_side_chat(rig, shell, repo):
    first = await work(shell, "true")
    await work(shell, "echo x > new.txt", sessionFile=first.session_file, private=True)
    assert "Merged 1 file" in await shell.request(requests.Merge(first.name))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("true", {"pruned": True}),
        ("echo x > new.txt", {"pruned": False, "commits": 0, "dirty": True}),
        (f"echo x > new.txt; {COMMIT}", {"pruned": False, "commits": 1, "dirty": False}),
        ("echo x > build.log", {"pruned": False, "dirty": True}),
        ("rm base.txt", {"pruned": False}),
        ("git checkout -qb other", {"pruned": False}),
        (f"git checkout -q --detach; touch x; {COMMIT}; git checkout -q -", {"pruned": False}),
    ],
    ids=["nothing", "a file", "a commit", "ignored", "a deletion", "a branch", "a left commit"],
)
async def test_only_a_worktree_that_holds_nothing_is_removed(rig, shell, repo, command, expected):
    tree = (await work(shell, command)).worktree
    assert {field: getattr(tree, field) for field in expected} == expected
    assert Path(tree.path).exists() != tree.pruned
    assert bool(rig.git("branch", "--list", tree.branch)) != tree.pruned
    assert rig.git("status", "--porcelain") == ""


@pytest.mark.parametrize("where", ["subfolder", "linked", "detached"])
async def test_the_child_starts_where_the_parent_is_and_the_merge_lands_there(
    rig, shell, repo, where
):
    checkout = cwd = repo
    if where == "subfolder":
        (cwd := repo / "src" / "deep").mkdir(parents=True)
    elif where == "linked":
        rig.git("worktree", "add", "-q", checkout := rig.root / "linked")
        cwd = checkout
    else:
        rig.git("checkout", "-q", "--detach")
    (checkout / "unsaved.txt").write_text("mine")
    parent = await rig.pi(cwd=str(cwd))
    started = await parent.start(isolation="worktree")
    assert "does not see your uncommitted changes" in started["text"]
    top = repo / ".worktrees" / f"subagent-{started['id']}"
    assert Path(rig.child().job.cwd) == top / cwd.relative_to(checkout)
    await rig.child().runs("echo x > new.txt")
    await shell.request(requests.Merge(started["id"]))
    assert (cwd / "new.txt").read_text() == "x\n"
    assert "The user merged" in parent.mail("subagent_note")[0].content


@pytest.mark.parametrize(
    ("fault", "words"),
    [("none", "is in none"), ("empty", "has none yet"), ("submodule", "in a submodule")],
)
async def test_where_isolation_is_impossible_nothing_starts(rig, fault, words):
    cwd = rig.project
    if fault == "empty":
        rig.git("init", "-q")
    elif fault == "submodule":
        rig.repository()
        rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", cwd, "sub")
        cwd /= "sub"
    parent = await rig.pi(cwd=str(cwd))
    assert words in await parent.refusal(children=[entry("plain-one"), entry(isolation="worktree")])
    assert rig.children == list(rig.project.glob(".worktrees/*")) == []


async def test_a_set_up_that_fails_fails_the_launch_and_leaves_nothing(rig, repo):
    rig.script("project/.git/hooks/post-checkout", "touch half-made; echo no way >&2; exit 1")
    reply = await (await rig.pi()).start(isolation="worktree")
    assert reply["error"] == "start-failed"
    assert "no way" in reply["text"]
    assert rig.children == list(repo.glob(".worktrees")) == []
    assert "pi-subagent" not in rig.git("for-each-ref")


async def test_the_checkouts_hook_runs_as_it_does_for_git_worktree_add(rig, shell, repo):
    rig.script("project/.husky/post-checkout", f'echo "$@" "$(ls)" >> {rig.root}/calls')
    rig.git("config", "core.hooksPath", ".husky")
    await work(shell, "true")
    rig.git("worktree", "add", "-q", rig.root / "by-hand")
    ours, gits = (rig.root / "calls").read_text().splitlines()
    assert ours == gits


@pytest.mark.parametrize("linked", [False, True], ids=["in the checkout", "behind a link"])
async def test_a_half_made_worktree_is_made_again(rig, shell, repo, monkeypatch, linked):
    if linked:
        (rig.root / "big-disk").mkdir()
        (repo / ".worktrees").symlink_to(rig.root / "big-disk")
    add = making._add
    rig.script("project/.git/hooks/post-checkout", "rm base.txt; exit 1")

    def killed_halfway(worktree, env):
        monkeypatch.setattr(making, "_add", add)
        with pytest.raises(Refusal):
            add(worktree, env)
        (repo / ".git/hooks/post-checkout").unlink()
        making.prepare(worktree, env)

    monkeypatch.setattr(making, "_add", killed_halfway)
    assert (await work(shell, "test -e base.txt")).worktree.pruned


async def test_a_resume_makes_a_removed_worktree_again_from_head(rig, shell, repo):
    first = await work(shell, "true")
    assert first.worktree.pruned
    rig.git("commit", "--allow-empty", "-qm", "Later")
    second = await work(shell, "echo x > new.txt", sessionFile=first.session_file)
    assert second.worktree.base == rig.git("rev-parse", "HEAD")
    assert Path(first.worktree.path, "new.txt").exists()
    assert not (repo / "new.txt").exists()


async def test_a_resume_that_is_stopped_in_the_queue_keeps_the_earlier_work(rig, shell, repo):
    first = await work(shell, "echo x > new.txt")
    rig.settings(maxConcurrent=1)
    await shell.launch("busy-one")
    queued = [await shell.launch(sessionFile=first.session_file)]
    queued.append(await shell.launch("fresh-one", isolation="worktree"))
    await shell.request(requests.StopAll(None))
    assert [(await shell.result(row.id)).worktree.pruned for row in queued] == [False, True]
    assert Path(first.worktree.path, "new.txt").exists()
