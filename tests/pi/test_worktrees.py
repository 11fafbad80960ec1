"""Isolation, review and merge, on real git and real Pi. No byte of a child's work is lost."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import Refusal
from tests.support.world import bash, entry, until

COMMIT = "git add -A && git -c user.name=c -c user.email=c@example.invalid commit -qm work"


@pytest.fixture
def repo(world):
    world.repository(**{"base.txt": "one\ntwo\nthree\nfour\nfive\n", ".gitignore": "*.log\n"})
    return world.project


async def work(world, command, **more):
    started = await world.launch(bash(command), "Done.", worktree=True, **more)
    return await world.api.wait(started.id)


def contents(folder):
    inside = (
        p
        for p in Path(folder).rglob("*")
        if not {".git", ".worktrees"} & {*p.relative_to(folder).parts}
    )
    return {str(p.relative_to(folder)): p.read_bytes() for p in inside if p.is_file()}


async def test_eight_children_make_worktrees_at_once_and_only_empty_ones_are_removed(world, repo):
    world.define("builder", "isolation: worktree")
    commands = ["true", "echo x > new.txt", f"echo x > new.txt; {COMMIT}", "echo x > build.log"]
    commands += [
        "git checkout -qb other",
        f"git checkout -q --detach; touch x; {COMMIT}; git checkout -q -",
    ]
    commands += ["rm base.txt", "pwd"]
    for n, command in enumerate(commands):
        world.model.on(f"Job {n}", bash(command), "Done.")
    one, two = await world.pi(), await world.pi()
    halves = [
        [entry(f"job-{n}", f"Job {n}", "builder") for n in ns] for ns in (range(4), range(4, 8))
    ]
    replies = await asyncio.gather(
        *(p.tool("start", children=h, wait=True) for p, h in zip((one, two), halves, strict=True))
    )
    trees = [child["worktree"] for reply in replies for child in reply["children"]]
    assert [tree["pruned"] for tree in trees] == [True, *[False] * 6, True]
    assert [(t["commits"], t["dirty"]) for t in trees[1:4]] == [(0, True), (1, False), (0, True)]
    for tree in trees:
        assert Path(tree["path"]).parent == repo / ".worktrees"
        assert (
            Path(tree["path"]).exists()
            == bool(world.git("branch", "--list", tree["branch"]))
            != tree["pruned"]
        )
    assert world.git("status", "--porcelain") == ""
    assert "never merge" in world.model.asked("Job 0")[0].last
    assert all(mail["details"]["worktree"]["path"] in mail["content"] for mail in one.mail())


@pytest.mark.parametrize("where", ["subfolder", "linked", "detached"])
async def test_the_child_starts_where_the_parent_is_and_the_merge_lands_there(world, repo, where):
    checkout = cwd = repo
    if where == "subfolder":
        (cwd := repo / "src" / "deep").mkdir(parents=True)
    elif where == "linked":
        world.git("worktree", "add", "-q", checkout := world.root / "linked")
        cwd = checkout
    else:
        world.git("checkout", "-q", "--detach")
    (checkout / "unsaved.txt").write_text("mine")
    parent = await world.pi(cwd=cwd)
    started = await parent.start(
        bash("echo x > new.txt; pwd"), lambda r: r.last, isolation="worktree"
    )
    assert "does not see your uncommitted changes" in started["text"]
    result = await parent.result(started)
    assert Path(
        result["report"]
    ) == repo / ".worktrees" / f"subagent-{result['id']}" / cwd.relative_to(checkout)
    await world.api.merge(result["id"])
    assert (cwd / "new.txt").read_text() == "x\n"
    assert "The user merged" in (await until(lambda: parent.mail("subagent_note")))[0]["content"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("none", "is in none"),
        ("empty", "has none yet"),
        ("submodule", "in a submodule"),
        ("hook", "no way"),
    ],
)
async def test_where_isolation_is_impossible_nothing_starts(world, fault, words):
    cwd = world.project
    if fault == "empty":
        world.git("init", "-q")
    elif fault != "none":
        world.repository()
    if fault == "submodule":
        world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", cwd, "sub")
        cwd /= "sub"
    if fault == "hook":
        world.write("project/.git/hooks/post-checkout", "#!/bin/sh\necho no way >&2; exit 1").chmod(
            0o755
        )
    parent = await world.pi(cwd=cwd)
    assert words in await parent.refusal(children=[entry("plain-one"), entry(isolation="worktree")])
    await until(
        lambda: not world.processes() and not (Path(parent.file).parent / "subagents").exists()
    )
    assert not list(world.project.glob(".worktrees/*"))


async def test_a_merge_brings_every_kind_of_change_with_no_identity_and_a_rejecting_hook(
    world, repo
):
    committed = f"printf '\\0\\1\\377' > pic.bin; echo a > 'with space.txt'; {COMMIT}"
    loose = "echo b > ./-dash; echo c > 'grüße 長.txt'"
    loose += "; sed -i.bak s/five/FIVE/ base.txt; rm base.txt.bak"
    result = await work(
        world, f"{committed}; {loose}; echo x > out.log; chmod +x ./-dash; ln -s base.txt link"
    )
    for hook in ("pre-commit", "commit-msg"):
        world.write(f"project/.git/hooks/{hook}", "#!/bin/sh\nexit 1").chmod(0o755)
    (repo / "base.txt").write_text("ONE\ntwo\nthree\nfour\nfive\n")
    world.git("add", "base.txt")
    head, staged, theirs = (
        world.git("rev-parse", "HEAD"),
        world.git("diff", "--cached"),
        contents(result.worktree.path),
    )

    changes = {
        file.path: (file.added, file.removed, file.patch)
        for file in await world.api.changes(result.id)
    }
    assert changes.keys() == {
        "pic.bin",
        "with space.txt",
        "-dash",
        "grüße 長.txt",
        "base.txt",
        "link",
    }
    assert (changes["pic.bin"][:2], changes["base.txt"][:2]) == ((None, None), (1, 1))
    assert "+c" in changes["grüße 長.txt"][2]

    assert "Ignored files stay in the worktree: out.log" in await world.api.merge(result.id)
    both = b"ONE\ntwo\nthree\nfour\nFIVE\n"
    assert contents(repo) | {"out.log": b"x\n"} == theirs | {"base.txt": both, "link": both}
    assert os.access(repo / "-dash", os.X_OK)
    assert (world.git("rev-parse", "HEAD"), world.git("diff", "--cached")) == (head, staged)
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
async def test_a_conflict_leaves_both_sides_as_they_were(world, repo, theirs, name):
    result = await work(world, f"{theirs}; echo fine > other.txt")
    (repo / name).write_text("mine\n")
    before = contents(repo), contents(result.worktree.path)
    with pytest.raises(Refusal, match=f"conflicts in {name}"):
        await world.api.merge(result.id)
    assert (contents(repo), contents(result.worktree.path)) == before


@pytest.mark.parametrize("undone", [False, True])
async def test_review_then_one_more_fix_then_merge_again(world, repo, undone):
    first = await work(world, "echo v1 > new.txt; echo keep > kept.txt; echo x > scratch.txt")
    await world.api.merge(first.id)
    if undone:
        world.git("clean", "-fq")
    second = await work(world, "echo v2 > new.txt; rm scratch.txt", resume=first.session_file)
    assert second.worktree.path == first.worktree.path
    await world.api.merge(second.id)
    assert contents(repo) == contents(second.worktree.path)
    await world.end_supervisor()
    (row,) = await world.api.history()
    assert row.kept_worktree.merged
    await world.api.discard(row.id)
    assert not (repo / ".worktrees").exists()
    assert "pi-subagent" not in world.git("for-each-ref")


async def test_a_resume_recreates_a_pruned_worktree(world, repo):
    first = await work(world, "true")
    assert first.worktree.pruned
    started = await world.launch(bash("echo x > new.txt"), resume=first.session_file)
    await world.api.wait(started.id)
    assert Path(first.worktree.path, "new.txt").exists()
    assert not (repo / "new.txt").exists()


@pytest.mark.parametrize("victim", ["child", "supervisor", "session"])
async def test_work_survives_a_kill_in_the_middle_of_an_edit(world, repo, victim):
    parent = await world.pi()
    started = await parent.start(bash("echo half > new.txt; sleep 300"), isolation="worktree")
    half = Path(started["worktree"]["path"], "new.txt")
    await until(half.exists)
    if victim == "session":
        await parent.close()
    else:
        os.kill(
            (await world.row(started)).pid if victim == "child" else await world.supervisor_pid(),
            signal.SIGKILL,
        )
    tree = (await parent.result(started))["worktree"]
    assert (tree["dirty"], tree["pruned"], half.read_text()) == (True, False, "half\n")


async def test_a_merge_waits_for_the_child_to_end(world, repo):
    gate = world.gate()
    started = await world.launch(bash("echo 1 > a"), gate.before(bash("echo 2 > b")), worktree=True)
    assert [file.path for file in await until(lambda: world.api.changes(started.id))] == ["a"]
    merging = asyncio.create_task(world.api.merge(started.id))
    gate.set()
    assert "Merged 2 files" in await merging


async def test_a_second_merge_restores_undone_files_and_names_reworked_ones(world, repo):
    first = await work(world, "echo theirs > base.txt; echo b > b.txt")
    await world.api.merge(first.id)
    (repo / "b.txt").unlink()
    (repo / "base.txt").write_text("mine\n")
    second = await work(world, "echo c > c.txt", resume=first.session_file)
    assert "You changed base.txt after the last merge" in await world.api.merge(second.id)
    assert contents(repo) == contents(second.worktree.path) | {"base.txt": b"mine\n"}


async def test_a_discard_that_is_called_off_deletes_nothing(world, repo):
    gate = world.gate()
    started = await world.launch(gate.before(bash("echo x > new.txt")), worktree=True)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(world.api.discard(started.id), 0.2)
    gate.set()
    await world.api.wait(started.id)
    await world.end_supervisor()
    assert (await world.api.history())[0].kept_worktree


async def test_a_hooks_background_job_does_not_hold_up_the_launch(world, repo):
    hook = f"#!/bin/sh\nsleep 300 & echo $! > {repo}/job"
    world.write("project/.git/hooks/post-checkout", hook).chmod(0o755)
    assert (await work(world, "true")).report == "Done."
    os.kill(await world.pid_in("job"), signal.SIGKILL)


async def test_a_projects_uncommitted_gate_binds_an_isolated_child(world, repo):
    gate = 'pi.on("tool_call", (call) => ({ block: call.toolName === "bash" }));'
    world.extension(gate, "project/.pi/extensions/gate.ts")
    parent = await world.pi("--approve")
    result = await parent.delegate(bash("touch ran"), "Done.", isolation="worktree")
    assert (result["report"], result["worktree"]["pruned"]) == ("Done.", True)
    world.write("project/.pi/settings.json", {"extensions": ["../elsewhere.ts"]})
    assert "Commit it first" in await parent.refusal(**entry(isolation="worktree"))


async def test_a_merge_by_name_takes_in_the_work_of_a_side_chat(world, repo):
    first = await work(world, "true")
    await world.launch(bash("echo x > new.txt"), resume=first.session_file, private=True)
    assert "Merged 1 file" in await world.api.merge(first.name)
