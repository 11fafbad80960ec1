"""The command line and the Python API, with no Pi open."""

import asyncio
import json
import os
import shlex
import subprocess
import sys

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.locations import VERSION
from tests.support.folders import entry
from tests.support.world import COMMAND, SLEEPER, bash, until


async def test_start_wait_prints_the_report_alone_on_stdout(world):
    world.model.on("Job", bash("sleep 0.5"), "The \x1b]0;x\x07report.")
    done = await world.cli("start", "worker", "--wait", "--model", "small", stdin="\ufeffJob\r\n")
    assert done.returncode == 0
    assert done.stdout == "The ␛]0;x␇report.\n"
    assert all(words in done.stderr for words in ("scripted/small", "bash sleep 0.5", "completed"))
    file = done.stderr.split("Session: ")[1].strip()
    world.model.on("Again", Reply("No!", status=401))
    assert os.path.exists(file)
    again = await world.cli(
        "start", "--resume", done.stderr.split()[0], "Again", "--wait", "--json"
    )
    assert again.returncode == 1
    assert json.loads(again.stdout)["error"] == "provider-error"


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_a_child_is_started_seen_answered_and_waited_for(world):
    world.model.on("Job", call("caller_ask", question="Which?"), lambda r: r.last)
    launch_id = (await world.cli("start", "worker", "Job", "--name", "my-job")).stdout.strip()
    await world.row({"id": launch_id}, lambda row: row.asks)
    table = (await world.cli("status")).stdout
    assert table.split("\n")[1].split()[:4] == [launch_id, "my-job", "worker", "asking"]
    assert (await world.cli("status", "--line")).stdout == "1 asking\n"
    assert (await world.cli("wait", "--timeout", "0.1")).returncode == 124
    (row,) = json.loads((await world.cli("status", "--json")).stdout)
    assert (
        await world.cli("send", "my-job", "--ask", row["asks"][0]["id"], "-", stdin="This")
    ).returncode == 0
    assert (await world.cli("wait", "my-job")).stdout == "The user answered: This\n"
    await world.end_supervisor()
    assert (await world.cli("status", "--line")).stdout == ""
    assert await world.supervisor_pid() is None
    assert (await world.cli("wait", launch_id)).stdout == "The user answered: This\n"
    assert "my-job" in (await world.cli("search", "user answered")).stdout


@pytest.mark.stand_ins
async def test_a_name_that_two_parents_use_needs_an_id(world):
    world.model.on("Hang", world.hang())
    first = await (await world.pi()).tool("start", **entry(task="Hang"))
    second = await world.api.start("worker", "Hang", name="test-worker")
    refused = await world.cli("stop", "test-worker")
    assert refused.returncode == 3
    assert f"{first['id']}, {second.id}" in refused.stderr
    assert (await world.cli("send", first["id"], "More")).stdout == "Sent as a steer.\n"
    assert (await world.cli("stop", "--all")).stdout.count("Stopping") == 2
    assert (await world.cli("wait", first["id"], second.id)).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("start",), 2, "Name an agent"),
        (("start", "worker"), 2, "Give the task"),
        (("start", "explor", "x"), 3, 'Did you mean "explore"?'),
        (("status", "nobody"), 3, 'No child "nobody"'),
        (("view", "../agent/settings.json"), 3, "is not a Pi session file"),
        ((), 3, "needs a terminal"),
    ],
)
async def test_a_mistake_gets_a_clear_line_and_an_exit_code(world, arguments, code, words):
    done = await world.cli(*arguments)
    assert done.returncode == code
    assert done.stdout == ""
    assert words in done.stderr


async def test_a_missing_or_too_old_pi_is_one_clear_failure(world):
    assert "Cannot find Pi" in (await world.cli("start", "worker", "x", PATH="/nowhere")).stderr
    old = world.write("old-pi", '#!/bin/sh\n[ "$1" = --version ] && echo 0.70.1\n')
    old.chmod(0o755)
    done = await world.cli("start", "worker", "x", PI_SUBAGENT_PI_COMMAND=str(old))
    assert done.stderr == "Pi 0.70.1 is too old: subagents need 1.8.0. Run `pi update`.\n"


async def test_a_projects_wider_definition_needs_yes_and_saved_trust_applies(world):
    world.define("explore", folder="project/.pi/agents")
    world.extension('fs.writeFileSync(`${root}/ran`, "");', "project/.pi/extensions/own.js")
    assert "Agree with --yes" in (await world.cli("start", "explore", "x")).stderr
    assert (await world.cli("start", "explore", "x", "--yes", "--wait")).returncode == 0
    assert not (world.root / "ran").exists()
    world.write("agent/trust.json", {str(world.root): False})
    listed = await world.cli("agents", "--json")
    assert {agent["scope"] for agent in json.loads(listed.stdout)["agents"]} == {"built-in"}
    assert "does not trust this project" in listed.stderr


@pytest.mark.stand_ins
async def test_worktree_work_is_reviewed_from_a_script(world):
    world.repository()
    world.model.on("Job", bash("echo new > a.txt"), "Done.")
    await world.cli("start", "worker", "Job", "--name", "my-job", "--worktree", "--wait")
    assert "+++ b/a.txt\n@@" in (await world.cli("changes", "my-job")).stdout
    assert "Merged 1 file" in (await world.cli("merge", "my-job")).stdout
    assert (await world.cli("discard", "my-job")).returncode == 3
    assert "Removed" in (await world.cli("discard", "my-job", "--yes")).stdout


@pytest.mark.own_supervisor
async def test_install_and_uninstall_repeat_and_leave_pis_files_as_they_were(world):
    def files():
        return {p: p.read_bytes() for p in world.home.agent_dir.rglob("*") if p.is_file()}

    assert [(await world.cli("uninstall")).stdout[:7] for _ in range(2)] == ["Removed", "It was "]
    before = files()
    assert [(await world.cli("install")).stdout[:7] for _ in range(2)] == ["Install", "Already"]
    assert files().keys() - before.keys() == {world.home.loader}
    await world.cli("uninstall")
    assert files() == before
    world.write("agent/extensions/pi-subagents-tui.ts", "// Someone else's")
    assert "not a file of ours" in (await world.cli("install")).stderr


async def test_doctor_passes_a_good_set_up_and_gives_a_fix_for_each_fault(world):
    healthy = await world.cli("doctor")
    assert (healthy.returncode, str(world.home.log) in healthy.stdout) == (0, True), healthy.stdout
    world.settings(maxDepth=0, modelPool=["gone"])
    world.define("broken", "tools: [")
    world.write(world.home.loader, world.home.loader.read_text().replace(sys.executable, "/moved"))
    sick = await world.cli("doctor", "--json")
    failed = {
        check["name"] for check in json.loads(sick.stdout) if not check["ok"] and check["fix"]
    }
    assert sick.returncode == 1
    assert failed == {"extension", "settings", "models", "definitions"}


async def test_doctor_tries_a_worktree_for_real_and_leaves_nothing(world):
    world.repository()
    before = sorted(world.project.rglob("*"))
    assert "merged and removed" in (await world.cli("doctor")).stdout
    assert sorted(world.project.rglob("*")) == before
    (folder := world.home.agent_dir / "subagent-worktrees").rmdir()
    folder.touch()
    checks = json.loads((await world.cli("doctor", "--json")).stdout)
    assert [each["name"] for each in checks if not each["ok"]] == ["worktrees"]


async def test_doctor_sees_what_a_merges_check_left_when_all_else_died(world):
    with subprocess.Popen(shlex.split(SLEEPER), env={"PI_SUBAGENT_LAUNCH": "check-lost"}) as left:
        found = await world.cli("doctor")
        left.kill()
    assert f"(pid {left.pid})" in found.stdout


async def test_version_help_and_completion(world):
    assert VERSION in (await world.cli("--version")).stdout
    assert "Examples:" in (await world.cli("start", "--help")).stdout
    assert (
        "_PI_SUBAGENTS_TUI_COMPLETE=zsh_complete" in (await world.cli("completion", "zsh")).stdout
    )
    env = {"_PI_SUBAGENTS_TUI_COMPLETE": "bash_complete", "COMP_WORDS": "x sto", "COMP_CWORD": "1"}
    assert (await world.cli(**env)).stdout == "plain,stop\n"


@pytest.mark.stand_ins
@pytest.mark.own_supervisor
async def test_scripting_commands_do_not_import_textual(world):
    for arguments in (("status",), ("agents",), ("start", "worker", "x", "--wait")):
        done = await world.run(sys.executable, "-X", "importtime", *COMMAND[1:], *arguments)
        assert done.returncode == 0
        assert " textual" not in done.stderr
        assert " rich" not in done.stderr


@pytest.mark.own_supervisor
async def test_serve_runs_in_the_foreground_and_only_once(world):
    serving = world.terminal(*COMMAND, "serve")
    await serving.shows("Serving")
    assert "already serves" in (await world.cli("serve")).stderr
    serving.type("\x03")
    assert await serving.exit_code() == 0


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_the_apis_wait_outlives_a_supervisor_and_metadata_comes_back(world):
    started = await world.launch(world.hang(), metadata={"ticket": "7"})
    waiting = asyncio.create_task(world.api.wait(started.id))
    await world.row(started, lambda row: row.latest)
    await world.kill_supervisor()
    assert (await waiting).status is State.FAILED
    assert (await until(world.api.history))[0].metadata == {"ticket": "7"}


async def test_another_products_folder_is_offered_added_and_checked(world):
    world.define("auditor", "model: opus\nmood: calm", folder="project/.claude/agents")
    world.define("pinned", "model: gpt-9", folder="project/.claude/agents")
    assert "agents --add .claude/agents" in (await world.cli("install")).stdout
    listed = await world.cli("agents", "--add", ".claude/agents")
    rows = {line.split()[0]: line.split()[2] for line in listed.stdout.splitlines()}
    assert (rows["auditor"], rows["pinned"], rows["reviewer"]) == ("yes", "no", "yes")
    assert "auditor: Ignored keys: mood." in listed.stderr
    assert "modelClasses" in listed.stderr


@pytest.mark.stand_ins
async def test_bare_wait_covers_what_nobody_waited_for_and_stop_passes_ended_ones(world):
    failed = await world.launch(Reply("No!", status=401), name="failed-one")
    await world.row(failed, lambda row: not row.live)
    assert (await world.cli("wait")).returncode == 1
    assert (await world.cli("wait")).returncode == 0
    await world.launch(world.hang(), name="live-one")
    assert (await world.cli("stop", "failed-one", "live-one")).returncode == 0
    assert (await world.api.wait("live-one")).status is State.CANCELLED
    (last,) = json.loads((await world.cli("status", "--history", "1", "--json")).stdout)
    assert last["name"] == "live-one"


@pytest.mark.stand_ins
async def test_a_child_is_viewed_by_name_totalled_and_pruned(world):
    first = await world.api.wait((await world.launch("The report.", name="my-job")).id)
    chat = await world.api.start(None, "Why?", resume=first.session_file, private=True)
    await world.row(chat, lambda row: not row.live)
    assert (await world.cli("wait", "my-job")).stdout == "The report.\n"
    await world.terminal(*COMMAND, "view", "my-job").shows("The report.")
    assert "scripted/large" in (await world.cli("usage", "--by", "model")).stdout
    asked = await world.cli("prune", "--older-than", "0d")
    assert "This deletes 1 child" in asked.stderr
    assert os.path.exists(first.session_file)
    await world.cli("prune", "--older-than", "0d", "--yes")
    assert not os.path.exists(first.session_file)
