"""The operating system holds a sandboxed child. Each project here lies in the temp folder."""

import os
import subprocess
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor import daemon
from tests.support.folders import entry
from tests.support.world import bash


def outputs(result):
    return [text for role, text in result["requests"][-1].messages if role == "tool"]


def together(*replies):
    return Reply(calls=[each for reply in replies for each in reply.calls])


async def test_the_reviewer_can_run_git_and_can_neither_change_a_file_nor_reach_a_port(
    can_protect_folders, world
):
    world.repository()
    world.write("project/base.txt", "changed\n")
    port, parent = world.model.server_port, await world.pi()
    looks = bash("git diff; cat <<END >$(mktemp) && echo scratch works\n'\"$0\nEND")
    writes = bash("echo x >> base.txt; touch new ../new /tmp/$$.new; chmod +x base.txt; git stash")
    connects = bash(f"echo > /dev/tcp/127.0.0.1/{port} || echo > /dev/udp/127.0.0.1/{port}")
    result = await parent.delegate(together(looks, writes, connects), "Done.", agent="reviewer")
    looked, wrote, connected = outputs(result)
    assert "+changed\nscratch works" in looked
    assert wrote.count("touch: ") == 3
    assert "exited with code 1" in connected
    assert world.git("diff", "--numstat") == "1\t3\tbase.txt"
    # Landlock alone does not guard a file's mode.
    assert ("mode change" not in world.git("diff", "--summary")) == can_protect_folders
    assert (await world.api.find(result["id"])).label.startswith("test-worker [read-only] ")


@pytest.mark.parametrize("isolation", ["none", "worktree"])
async def test_a_workspace_child_works_in_its_folder_and_cannot_plant_code(
    can_protect_folders, world, isolation
):
    world.repository()
    world.settings(sandbox="workspace")
    if not can_protect_folders:
        refusal = await (await world.pi()).refusal(**entry(isolation=isolation))
        assert "gives no mount namespace" in refusal
        return
    hook, config = world.project / ".git/hooks/pre-commit", world.project / ".git/config"
    planted = world.home.agent_dir / "planted"
    commit = "git add -A && git -c user.name=c -c user.email=c@example.invalid commit -qm Work"
    steps = [
        call("write", path="src/new.txt", content="new"),
        bash(f"perl -pi -e s/one/1/ base.txt && touch top.txt && mktemp && {commit} && echo works"),
        bash(f"touch {hook} {planted}; git config core.pager x; mv .git old; ln -s {hook} link"),
        together(*(call("write", path=str(path), content="x") for path in (hook, planted, "link"))),
        bash(f"echo x > {world.project}/beside.txt"),
    ]
    result = await (await world.pi()).delegate(*steps, "Done.", isolation=isolation)
    _, worked, _, *refused, _ = outputs(result)
    assert worked.strip().endswith("works")
    assert ["outside what you may change" in each for each in refused] == [True] * 3
    assert not hook.exists()
    assert not planted.exists()
    assert "pager" not in config.read_text()
    assert not Path(result.get("worktree", {}).get("path", world.project), "old").exists()
    assert (world.project / "beside.txt").exists() == (isolation == "none")


def test_the_workspace_needs_no_privilege_and_protects_folders_that_are_not_there_yet(
    bubblewrap, tmp_path
):
    (tmp_path / ".git").mkdir()
    unprivileged = [bubblewrap, "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000"]
    command = [*daemon.command(daemon.SANDBOX), "run", "workspace", "mkdir", "-p", "ok"]
    command += [".git/hooks/x", ".pi/x"]
    subprocess.run([*unprivileged, *command], cwd=tmp_path, env=os.environ, capture_output=True)
    assert (tmp_path / "ok").exists()
    assert not list(tmp_path.rglob("x"))
