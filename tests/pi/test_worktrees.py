"""Isolation, review and merge, on real git and real Pi. No byte of a child's work is lost."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from pi_subagents.supervisor.data import State
from tests.support.folders import entry
from tests.support.world import bash, is_alive, until

SLOW_HOOK = 'echo $$ > "$HOME/hook"; until [ -e "$HOME/go" ]; do sleep 0.05; done'


@pytest.fixture
def repo(world):
    world.repository(**{"base.txt": "one\ntwo\nthree\nfour\nfive\n", ".gitignore": "*.log\n"})
    return world.project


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
    assert list((repo / ".worktrees").iterdir()) == [Path(started["worktree"]["path"])]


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
    assert tree["dirty"]
    assert not tree["pruned"]
    assert half.read_text() == "half\n"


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
