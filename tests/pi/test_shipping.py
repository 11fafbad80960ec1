"""From a real Pi's batch to a pull request, on the command line."""

import asyncio

import pytest

from pi_subagents.app.demo.model import call
from tests.support import github
from tests.support.folders import entry
from tests.support.worktrees import COMMIT, worktrees_of
from tests.support.world import COMMAND, bash, is_alive, until

SLOW = 'echo Test one passed.; echo $$ > "$HOME/check"; sleep 600'


@pytest.fixture
def repo(world):
    world.repository()
    return world.project


async def batch(world, **commands):
    for name, command in commands.items():
        world.model.on(f"Do {name}.", bash(command), "Done.")
    children = [entry(name, f"Do {name}.", isolation="worktree") for name in commands]
    parent = await world.pi()
    await parent.run(call("subagent", name="job", children=children))
    await world.api.wait_all("job")
    return parent


async def test_a_batch_becomes_a_pull_request_past_one_conflict(world, repo):
    remote = github.publish(world)
    (repo / "notes.txt").write_text("mine\n")
    await batch(world, one=f"echo 1 > a; {COMMIT}", two="echo 2 > a", three="echo 3 > b")
    world.script("project/.git/hooks/commit-msg", 'echo "Signed-off-by: test" >> "$1"')
    command = ("merge", "job", "--pr", "-m", "Add two files")
    stopped = await world.cli(*command, **github.with_gh(world))
    assert (stopped.returncode, "--skip-conflicts" in stopped.stderr) == (3, True)
    done = await world.cli(*command, "--skip-conflicts", **github.with_gh(world))
    assert github.ADDRESS in done.stdout, done.stderr
    assert "Skipped two" in done.stdout
    shown = world.git("-C", remote, "show", "--format=%B", "--name-only", "add-two-files")
    assert shown.split() == ["Add", "two", "files", "Signed-off-by:", "test", "a", "b"]
    assert world.git("status", "--porcelain") == "?? notes.txt"
    refused = await world.cli("discard", "job")
    assert refused.returncode == 3
    assert "The work of two is not merged, and is lost. Agree with --yes." in refused.stderr
    assert (await world.cli("discard", "job", "--yes")).returncode == 0
    assert worktrees_of(world) == []


async def test_changes_are_piped_to_git_apply_byte_for_byte(world, repo):
    await batch(world, one=r"printf '\033[1m\351\r\n' > odd", two=r"printf 'a\0' > binary")
    done = await world.run(
        "sh", "-c", '"$@" changes job | git apply --whitespace=nowarn', "sh", *COMMAND
    )
    assert done.returncode == 0, done.stderr
    assert [(repo / e).read_bytes() for e in ("odd", "binary")] == [b"\x1b[1m\xe9\r\n", b"a\0"]


@pytest.mark.parametrize("slow", ["check", "hook", "set-up"])
async def test_a_merge_shows_its_output_as_it_comes_and_can_be_stopped(world, repo, slow):
    world.write("agent/trust.json", {str(repo): True})
    world.write("project/.pi/settings.json", {})
    await world.api.wait((await world.launch(bash("touch new"), worktree=True, name="one")).id)
    file = {"hook": ".git/hooks/pre-commit", "set-up": ".pi/worktree-setup", "check": "slow"}[slow]
    world.script(f"project/{file}", SLOW)
    check = () if slow == "hook" else ("--check", repo / file)
    terminal = world.terminal(*COMMAND, "merge", "one", "--branch", "b", *check)
    await terminal.shows("Test one passed.")
    process = await world.pid_in("../check")
    terminal.type("\x03")
    await terminal.shows("The merge was cut off.")
    await until(lambda: not is_alive(process) and len(worktrees_of(world)) == 1)
    assert world.git("branch", "--list", "b") == ""


async def test_merging_all_does_not_wait_for_a_person(world, repo):
    asks = call("caller_ask", question="Which database?")
    await world.row(await world.launch(asks, worktree=True), lambda row: row.asks)
    done = await asyncio.wait_for(world.cli("merge", "--all"), 60)
    assert done.returncode == 3
    assert "until somebody has answered" in done.stderr
    assert "Which database?" in done.stderr
