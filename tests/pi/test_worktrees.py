"""Isolation, review and merge, on real git and real Pi. No byte of a child's work is lost."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import call
from pi_subagents.supervisor import system
from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.errors import Refusal
from tests.support import disks
from tests.support.folders import entry
from tests.support.worktrees import COMMIT, contents, worktrees_of
from tests.support.world import SLEEPER, bash, detached, is_alive, until, with_stand_ins

SLOW_HOOK = 'echo $$ > "$HOME/hook"; until [ -e "$HOME/go" ]; do sleep 0.05; done'


@pytest.fixture
def repo(world):
    world.repository(**{"base.txt": "one\ntwo\nthree\nfour\nfive\n", ".gitignore": "*.log\n"})
    return world.project


@pytest.mark.stand_ins
async def test_children_edit_side_by_side_and_their_work_merges(world, repo):
    world.model.on("First", bash("sed -i.old s/one/ONE/ base.txt; rm base.txt.old"), "Done.")
    world.model.on("Second", bash("sed -i.old s/five/FIVE/ base.txt; rm base.txt.old"), "Done.")
    tasks = {"first-editor": "First", "second-editor": "Second"}
    children = [entry(name, task, isolation="worktree") for name, task in tasks.items()]
    await (await world.pi()).tool("start", children=children, wait=True)
    assert world.git("status", "--porcelain") == ""
    for name in tasks:
        await world.api.merge(name)
    assert (repo / "base.txt").read_text() == "ONE\ntwo\nthree\nfour\nFIVE\n"


@pytest.mark.stand_ins
async def test_a_slow_set_up_shows_blocks_nothing_and_can_be_stopped(world, repo):
    world.script("project/.git/hooks/post-checkout", SLOW_HOOK)
    parent = await world.pi()
    started = await parent.start("Never.", isolation="worktree")
    hook = await world.pid_in("../hook")
    assert (await world.row(started)).state is State.PREPARING
    assert (await parent.delegate("Meanwhile.", name="other-worker"))["report"] == "Meanwhile."
    await parent.tool("stop", id=started["id"])
    assert (await parent.result(started))["status"] == "cancelled"
    assert not is_alive(hook)
    assert not world.model.asked(started["cue"])
    assert "subagent" not in world.git("worktree", "list") + world.git("branch")


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_a_set_up_that_the_supervisors_death_cut_off_is_done_again(world, repo):
    world.script("project/.git/hooks/post-checkout", SLOW_HOOK)
    parent = await world.pi()
    started = await parent.start(bash("echo new > new.txt"), "Done.", isolation="worktree")
    await world.pid_in("../hook")
    await world.kill_supervisor()
    (world.root / "go").touch()
    result = await parent.result(started)
    assert result["report"] == "Done."
    assert result["worktree"]["dirty"]
    assert worktrees_of(world) == [Path(started["worktree"]["path"], ".git")]


@pytest.mark.parametrize("victim", ["supervisor", *with_stand_ins("child", "session")])
@pytest.mark.own_supervisor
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
    assert tree["dirty"]
    assert not tree["pruned"]
    assert half.read_text() == "half\n"


@pytest.mark.stand_ins
async def test_a_merge_waits_for_the_child_to_end_and_a_discard_can_be_called_off(world, repo):
    gate = world.gate()
    started = await world.launch(bash("echo 1 > a"), gate.before(bash("echo 2 > b")), worktree=True)
    assert [file.path for file in await until(lambda: world.api.changes(started.id))] == ["a"]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(world.api.discard(started.id), 0.2)
    merging = asyncio.create_task(world.api.merge(started.id))
    gate.set()
    assert "Merged 2 files" in await merging


async def test_a_projects_uncommitted_gate_binds_an_isolated_child(world, repo):
    gate = 'pi.on("tool_call", (call) => ({ block: call.toolName === "bash" }));'
    world.write("project/.pi/settings.json", {})
    world.git("add", "-A")
    world.git("commit", "-qm", "Settings with no gate")
    source = world.extension(gate, "project/gates/gate.js")
    world.write("project/.pi/settings.json", {"extensions": [source], "defaultTools": ["-edit"]})
    parent = await world.pi("--approve")
    result = await parent.delegate(bash("touch ran"), "Done.", isolation="worktree")
    assert result["report"] == "Done."
    assert result["worktree"]["pruned"]
    assert result["requests"][1].last.endswith("blocked")
    assert "edit" not in result["requests"][0].tools


async def test_a_child_cannot_write_to_the_checkout_by_its_path(world, repo):
    (world.root / "link").symlink_to(repo)
    edits = [{"oldText": "one", "newText": "ONE"}]
    steps = (
        call("write", path=f"{world.root}/link/new/a.txt", content="x"),
        call("edit", path="~/project/base.txt", edits=edits),
    )
    result = await (await world.pi()).delegate(
        *steps, bash("true; git stash pop"), "Done.", isolation="worktree"
    )
    assert "shared with the user" in result["requests"][3].last
    assert f"Use {result['worktree']['path']}/new/a.txt" in result["requests"][1].last
    assert f"Use {result['worktree']['path']}/base.txt" in result["requests"][2].last
    assert world.git("status", "--porcelain") == ""


async def test_a_child_that_breaks_a_workspace_library_sees_its_tests_fail(world):
    world.repository(
        **{
            ".gitignore": "node_modules\n",
            "packages/lib/index.js": "exports.n = 1",
            "test.js": "require('assert').equal(require('lib').n, 1)",
        }
    )
    (world.project / "node_modules").mkdir()
    (world.project / "node_modules/lib").symlink_to("../packages/lib")
    steps = (
        bash("echo 'exports.n = 2' > packages/lib/index.js"),
        "Done.",
        bash("git checkout -q .; touch a"),
        "Mended.",
    )
    result = await (await world.pi()).delegate(*steps, isolation="worktree", check="node test.js")
    assert "2 == 1" in result["requests"][2].last
    assert result["check"] == {"passed": True, "attempts": 2, "exitCode": 0}
    assert "1 file changed (+0 -0)" in result["text"]
    assert "`pi-subagents-tui merge test-worker`" in result["text"]


async def test_the_command_line_sends_a_conflict_back_and_then_lands_it_all(world, repo):
    world.model.on(
        "Your worktree now", bash("grep -q first base.txt && echo both > base.txt"), "Resolved."
    )
    for name in ("first", "second"):
        started = await world.launch(bash(f"echo {name} > base.txt"), name=name, worktree=True)
        await world.api.wait(started.id)
    stopped = await world.cli("merge", "--all", "--send-to", "second")
    assert stopped.returncode == 3
    assert "first\n=======\nsecond" in stopped.stderr
    done = await world.cli("merge", "--all", "--check", "grep both base.txt", "--remove")
    assert "Merged 1 file" in done.stdout, done.stderr
    assert (repo / "base.txt").read_text() == "both\n"
    assert worktrees_of(world) == []
    assert (await world.cli("merge", "--undo")).returncode == 0
    assert world.git("status", "--porcelain") == ""


@pytest.mark.stand_ins
async def test_a_merge_that_is_killed_halfway_is_rolled_back(world, repo):
    started = await world.launch(
        bash("echo x > base.txt; echo y > new.txt; " + COMMIT), worktree=True
    )
    await world.api.wait(started.id)
    before, head = contents(repo), world.git("rev-parse", "HEAD")
    # git runs this hook when it moves HEAD, which is after the files have changed.
    world.script(
        "project/.git/hooks/reference-transaction",
        'grep -q heads/main || exit 0; rm "$0"; kill -9 $(ps -o ppid= -p $PPID); exit 1',
    )
    with pytest.raises(Refusal):
        await world.api.merge(started.id, commit=True)
    assert contents(repo) == before
    assert world.git("rev-parse", "HEAD") == head
    assert world.git("status", "--porcelain") == ""


@pytest.mark.stand_ins
async def test_a_merge_that_is_killed_once_head_has_moved_stands(world, repo):
    started = await world.launch(bash("echo y > new.txt"), worktree=True)
    await world.api.wait(started.id)
    has_moved = '[ "$1" = committed ] && grep -q heads/main || exit 0'
    kills = 'rm "$0"; kill -9 $(ps -o ppid= -p $PPID)'
    world.script("project/.git/hooks/reference-transaction", f"{has_moved}; {kills}")
    with pytest.raises(Refusal):
        await world.api.merge(started.id, commit=True)
    assert (world.git("show", "HEAD:new.txt"), world.git("status", "--porcelain")) == ("y", "")
    await world.api.undo_merge()
    assert not (repo / "new.txt").exists()


@pytest.mark.stand_ins
async def test_a_merge_that_is_interrupted_in_its_check_does_not_land(world, repo):
    started = await world.launch(bash("echo x > new.txt"), worktree=True)
    merging = asyncio.create_task(world.api.merge(started.id, check=SLOW_HOOK))
    check = await world.pid_in("../hook")
    merging.cancel()
    await until(lambda: not is_alive(check) and len(worktrees_of(world)) == 1)
    assert not (repo / "new.txt").exists()


async def test_a_batch_on_a_dirty_project_on_another_mount_is_checked_and_merged(world):
    with disks.on_another_mount(world.root) as world.project:
        world.git("init", "-q")
        world.git("config", "core.autocrlf", "true")
        for name in ("a.py", "b.py"):
            (world.project / name).write_text("x = 1\n")
            world.model.on(f"Edit {name}", bash(f"echo y = 2 >> {name}"), "Done.")
        world.git("add", "-A")
        world.git("commit", "-qm", "Start")
        (world.project / "a.py").write_text("x = 'mine'\n")
        (world.project / "notes.txt").write_text("mine\n")
        parent, check = await world.pi("--no-skills"), f"{sys.executable} -m py_compile"
        job = {"each": ["a.py", "b.py"], "isolation": "worktree", "check": f"{check} {{item}}"}
        await parent.tool("start", **entry("edit", "Edit {item}", **job), wait=True)
        done = await world.cli("merge", "edit", "--check", f"{check} a.py b.py", "--remove")
        assert "Merged 2 files" in done.stdout, done.stderr
        assert contents(world.project) == {
            "a.py": b"x = 'mine'\ny = 2\n",
            "b.py": b"x = 1\ny = 2\n",
            "notes.txt": b"mine\n",
        }
        assert list(world.home.agent_dir.glob("subagent-worktrees/*")) == []


async def test_an_isolated_child_has_the_instructions_and_skills_of_a_plain_one(world):
    world.project = world.root / "code/project"
    world.project.mkdir(parents=True)
    world.git("init", "-q")
    world.git("commit", "-qm", "Start", "--allow-empty")
    skill = "---\nname: tidy\ndescription: An ignored skill.\n---\n"
    files = {".git/info/exclude": "*", "AGENTS.md": "Ignored rule.", "../AGENTS.md": "Rule above."}
    for name, text in (files | {".agents/skills/tidy/SKILL.md": skill}).items():
        world.write(f"code/project/{name}", text)
    world.write("agent/AGENTS.md", "Global rule.")
    world.write("agent/subagent-worktrees/AGENTS.md", "Rule above only the worktree.")
    parent = await world.pi("--approve")
    plain, isolated = [await parent.delegate("Done.", isolation=e) for e in (None, "worktree")]
    expected, seen = (each["requests"][0].messages[0][1] for each in (plain, isolated))
    assert all(e in expected for e in ("Ignored rule.", "Rule above.", "An ignored skill."))
    shared = expected.partition("<cwd>")[0].replace(f"{world.project}/", "./")
    assert seen.partition("<cwd>")[0] == shared


async def test_a_child_cannot_push_the_users_edits_and_a_command_in_the_checkout_is_named(
    world, repo
):
    world.git("init", "-q", "--bare", remote := world.root / "remote")
    (repo / "base.txt").write_text("hunter2\n")
    pushes = (f"{COMMIT} && git push {remote}", f"if true; then A=b git -C . push {remote}; fi")
    steps = (*map(bash, pushes), bash(f"cd {repo} && touch stray # git push"), "Done.")
    result = await (await world.pi()).delegate(*steps, isolation="worktree")
    assert all("the user's uncommitted edits" in e.last for e in result["requests"][1:3])
    assert world.git("for-each-ref", cwd=remote) == ""
    assert f"The child's command was: cd {repo} && touch stray" in result["text"]


async def test_a_patch_of_an_ignored_dependency_is_kept_and_named(world, repo):
    world.write("project/.git/info/exclude", "vendor\n")
    world.write("project/vendor/a.js", "old")
    patch = call("write", path="vendor/a.js", content="new")
    result = await (await world.pi()).delegate(patch, "Done.", isolation="worktree")
    assert Path(result["worktree"]["path"], "vendor/a.js").read_text() == "new"
    assert "no merge takes them: vendor/a.js" in result["text"]


async def test_work_that_a_later_step_broke_lands_only_with_consent(world, repo):
    await world.launch(bash("echo good > new.txt"), "Done.", name="one", worktree=True)
    steps = (bash("echo broken > new.txt"), *["Done."] * 3)
    await world.launch(*steps, name="two", after=["one"], check="grep good new.txt")
    everything, named = [await world.cli("merge", each) for each in ("--all", "one")]
    assert (everything.returncode, named.returncode) == (3, 3)
    assert "Left out, unless you name them: two (failed)." in everything.stderr
    assert "two, the last to write there, failed" in named.stderr
    assert not (repo / "new.txt").exists()
    assert "Merged 1 file" in (await world.cli("merge", "one", "--yes")).stdout


@pytest.mark.skipif(not system.HAS_SUBREAPERS, reason="Only Linux has subreapers.")
@pytest.mark.stand_ins
async def test_a_daemon_of_a_merges_check_is_swept_though_it_hides(world, repo):
    started = await world.launch(bash("touch new"), worktree=True)
    hidden = detached(f"sh -c 'echo $$ > {world.root}/pid; exec sleep 300'")
    daemon = f"env -i {hidden} >/dev/null 2>&1 &"
    await world.api.merge(started.id, check=f"{daemon} until [ -s ~/pid ]; do sleep 0.05; done")
    assert not is_alive(await world.pid_in("../pid"))


@pytest.mark.stand_ins
async def test_a_daemon_of_the_checkout_hook_ends_with_the_child(world, repo):
    daemon = f'{detached(SLEEPER)} >/dev/null 2>&1 & echo $! > "$HOME/pid"'
    world.script("project/.git/hooks/post-checkout", daemon)
    await world.api.wait((await world.launch("Done.", worktree=True)).id)
    assert not is_alive(await world.pid_in("../pid"))
