"""Kills, races and broken disks. Each launch still has one result, and nothing is left running."""

import asyncio
import json
import os
import resource
import signal
import socket
import sqlite3
import subprocess

import psutil
import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor import protocol
from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.service.server import Server
from tests.support.world import World, bash, custom, entry, is_alive, until

LEAVE_A_MESS = Reply(
    "Found half of it.",
    [("bash", {"command": "setsid sleep 300 >/dev/null 2>&1 & echo $! > pid; sleep 300"})],
)


async def assert_whole(world, parent, started, status):
    result = await parent.result(started)
    assert (result["status"], result["report"]) == (status, "Found half of it.")
    await until(lambda: not world.processes(), 20)
    resumed = await parent.delegate("The rest.", sessionFile=started["sessionFile"])
    assert resumed["report"] == "The rest."
    assert len(parent.mail()) == 2
    return result


async def messy(world):
    parent = await world.pi()
    started = await parent.start(call("caller_ping"), LEAVE_A_MESS)  # Invalid, so no verdict.
    await world.pid_in("pid")
    return parent, started


async def test_a_killed_child(world):
    parent, started = await messy(world)
    os.kill((await world.row(started)).pid, signal.SIGKILL)
    assert "signal 9" in (await assert_whole(world, parent, started, "failed"))["errorMessage"]


async def test_a_killed_supervisor_is_replaced_by_the_live_parent(world):
    parent, started = await messy(world)
    os.kill(await world.supervisor_pid(), signal.SIGKILL)
    result = await assert_whole(world, parent, started, "failed")
    assert "supervisor died" in result["errorMessage"]
    assert result["cost"] > 0
    assert len(custom(started["sessionFile"], "subagent_orphaned")) == 1


async def test_a_killed_parents_child_finishes_and_reports_at_the_reopening(world):
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(gate.before("Found half of it."))
    parent.process.kill()
    await parent.process.wait()
    gate.set()
    await world.api.wait(started["id"])
    await world.end_supervisor()
    await assert_whole(world, await world.pi("--session", parent.file), started, "completed")


async def test_an_orphan_that_does_not_finish_is_stopped(world):
    await world.host(orphan=0.5)
    parent, started = await messy(world)
    parent.process.kill()
    await world.api.wait(started["id"])
    await assert_whole(world, await world.pi("--session", parent.file), started, "cancelled")


async def test_after_everything_is_killed_the_next_start_ends_only_what_it_can_identify(world):
    parent, started = await messy(world)
    child, supervisor = (await world.row(started)).pid, await world.supervisor_pid()
    for pid in (parent.process.pid, supervisor, child):
        os.kill(pid, signal.SIGSTOP)
    for pid in (parent.process.pid, supervisor, child):
        os.kill(pid, signal.SIGKILL)
    await until(lambda: not is_alive(supervisor))
    with subprocess.Popen(["sleep", "300"]) as stranger:
        with sqlite3.connect(world.home.database) as database:  # As if a pid had been reused.
            lease = json.loads(database.execute("SELECT lease FROM leases").fetchone()[0])
            lease["processes"].append([stranger.pid, 1.0])
            database.execute("UPDATE leases SET lease = ?", (json.dumps(lease),))
        database.close()
        await assert_whole(world, await world.pi("--session", parent.file), started, "failed")
        assert stranger.poll() is None
        stranger.kill()


async def test_a_one_shot_parent_outlives_its_supervisor(world):
    world.model.on("Work", LEAVE_A_MESS)
    world.model.on("Go", call("subagent", action="start", **entry()), lambda r: r.last)
    running = asyncio.create_task(world.run("pi", "-p", "Go"))
    await world.pid_in("pid")
    os.kill(await world.supervisor_pid(), signal.SIGKILL)
    assert "Found half of it." in (await running).stdout


async def test_a_terminated_supervisor_stops_its_children_in_good_order(world):
    parent, started = await messy(world)
    os.kill(await world.supervisor_pid(), signal.SIGTERM)
    await assert_whole(world, parent, started, "cancelled")


async def test_a_frozen_supervisor_never_blocks_a_prompt(world):
    await world.api.status()
    os.kill(pid := await world.supervisor_pid(), signal.SIGSTOP)
    try:
        assert await (await world.pi()).run("Answered anyway.")
    finally:
        os.kill(pid, signal.SIGCONT)


async def test_a_supervisor_that_cannot_start_is_named_and_pi_works_on(world):
    world.home.database.mkdir(parents=True)
    parent = await world.pi()
    assert f"Cannot open {world.home.database}" in await parent.refusal(**entry())
    world.home.database.rmdir()
    world.home.log.unlink()
    assert (await parent.delegate("Works."))["report"] == "Works."


async def test_sixteen_children_start_at_once(world):
    world.settings(maxConcurrent=16)
    world.write("agent/auth.json", {"scripted": {"type": "api_key", "key": "from-the-auth-file"}})
    world.model.on("Work", "Up.")
    children = [entry(f"worker-{n}") for n in range(16)]
    reply = await (await world.pi()).tool("start", children=children, wait=True)
    assert [child["status"] for child in reply["children"]] == ["completed"] * 16


async def test_a_long_and_foreign_folder_name_and_a_stale_socket(tmp_path, pi_path):
    async with World(tmp_path / ("dossier très long 長い " * 5).strip(), pi_path) as world:
        await world.api.status()
        os.kill(pid := await world.supervisor_pid(), signal.SIGKILL)
        await until(lambda: not is_alive(pid))
        stale = world.home.socket.resolve()
        assert (await (await world.pi()).delegate(bash("pwd"), lambda r: r.last))["report"] == str(
            world.project
        )
        private = world.home.socket.resolve().parent
        assert (private.stat().st_mode & 0o777, stale.exists()) == (0o700, False)
    assert not private.exists()


async def test_a_client_that_stops_reading_harms_nobody(world):
    await world.api.status()
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.connect(str(world.home.socket.resolve()))
        hello = {"seq": 0, "op": "hello", "protocol": protocol.PROTOCOL, "version": "0"}
        wants = [hello, {"seq": 1, "op": "watch", "project": None}]
        wants += [{"seq": 2, "op": "agents", "caller": {"cwd": "/", "env": {}}}] * 1_000
        deaf.sendall("".join(json.dumps(each) + "\n" for each in wants).encode())
        assert (await (await world.pi()).delegate("Heard."))["report"] == "Heard."


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Only Linux has prlimit.")
async def test_a_full_disk_is_reported_and_the_work_is_delivered_and_not_rerun(world):
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(gate.before("The report."))
    supervisor = psutil.Process(await world.supervisor_pid())
    supervisor.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    gate.set()
    assert (await parent.result(started))["report"] == "The report."
    assert any("Cannot write" in notice for notice in await until(parent.notices))
    assert "Cannot write" in await parent.refusal(**entry("next-worker"))
    supervisor.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert [row.state for row in await until(world.api.history)] == [State.COMPLETED]
    assert len(world.model.asked(started["cue"])) == len(parent.mail()) == 1


async def test_a_session_folder_that_cannot_be_written_refuses_the_launch(world):
    parent = await world.pi(PI_SUBAGENT_SESSION_DIR=str(world.write("a-file", "") / "below"))
    assert "Cannot write" in await parent.refusal(**entry())


@pytest.mark.parametrize("newer", ["version", "protocol"])
async def test_a_busy_older_supervisor_stays_until_its_children_end(world, monkeypatch, newer):
    gate, parent = world.gate(), await world.pi()
    started, old = await parent.start(gate.before("Done.")), await world.supervisor_pid()
    with monkeypatch.context() as patch:
        if newer == "version":
            patch.setattr("pi_subagents.supervisor.link.VERSION", "99.0.0")
            assert [row.id for row in await world.api.status()] == [started["id"]]
        else:
            patch.setattr(protocol, "PROTOCOL", 99)
            with pytest.raises(Refusal, match=r"older supervisor .* is still at work"):
                await world.api.status()
    gate.set()
    assert (await parent.result(started))["status"] == "completed"
    await until(lambda: not is_alive(old))
    assert (await parent.delegate("Next."))["report"] == "Next."


async def test_an_unused_supervisor_exits(world):
    world.home.make_state()
    await asyncio.wait_for(Server(world.home, Timings(unused=0.05), hosted=False).run(), 30)
    assert not world.home.socket.exists()
