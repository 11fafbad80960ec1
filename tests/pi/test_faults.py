"""Kills, races and broken disks. Each launch still has one result, and nothing is left running."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
import subprocess
from contextlib import suppress

import psutil
import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor import protocol
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import link
from pi_subagents.supervisor.service.server import Server
from pi_subagents.supervisor.timings import Timings
from tests.support.folders import custom, entry
from tests.support.world import SLEEPER, World, bash, detached, is_alive, until

pytestmark = pytest.mark.own_supervisor

INVALID_VERDICT = call("caller_ping")
LEAVE_A_MESS = Reply(
    "Found half of it.",
    [("bash", {"command": f"{detached(SLEEPER)} >/dev/null 2>&1 & echo $! > pid; sleep 300"})],
)


async def assert_whole(world, parent, started, status):
    result = await parent.result(started)
    assert result["status"] == status
    assert result["report"] == "Found half of it."
    await until(lambda: not world.processes(), 20)
    resumed = await parent.delegate("The rest.", sessionFile=started["sessionFile"])
    assert resumed["report"] == "The rest."
    assert len(parent.mail()) == 2
    return result


async def messy(world, *first_steps):
    parent = await world.pi()
    started = await parent.start(*first_steps, LEAVE_A_MESS)
    await world.pid_in("pid")
    return parent, started


async def test_a_killed_child(world):
    parent, started = await messy(world, INVALID_VERDICT)
    os.kill((await world.row(started)).pid, signal.SIGKILL)
    assert "signal 9" in (await assert_whole(world, parent, started, "failed"))["errorMessage"]


async def test_a_killed_supervisor_is_replaced_by_the_live_parent(world):
    parent, started = await messy(world, INVALID_VERDICT)
    await world.kill_supervisor()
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


@pytest.mark.stand_ins
async def test_after_everything_is_killed_the_next_start_ends_only_what_it_can_identify(world):
    parent, started = await messy(world)
    child, supervisor = (await world.row(started)).pid, await world.supervisor_pid()
    everything = (parent.process.pid, supervisor, child, *(each.pid for each in world.runners()))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everything:
            with suppress(ProcessLookupError):  # A short job of the runner's.
                os.kill(pid, number)
    await until(lambda: not is_alive(supervisor))
    with subprocess.Popen(["sleep", "300"]) as stranger:
        with sqlite3.connect(world.home.database) as database:  # As if a pid had been reused.
            lease = json.loads(database.execute("SELECT record FROM leases").fetchone()[0])
            lease["family"]["seen"].append([stranger.pid, 1.0])
            database.execute("UPDATE leases SET record = ?", (json.dumps(lease),))
        database.close()
        await world.host(reconnect=0.1, term=0.3)
        await assert_whole(world, await world.pi("--session", parent.file), started, "failed")
        assert stranger.poll() is None
        stranger.kill()


async def test_a_report_that_was_still_streaming_is_interrupted_and_the_queue_runs(world):
    world.settings(maxConcurrent=1)
    half = Reply("Here it comes.", [("subagent_done", {"report": "Half"})], gate=world.gate().wait)
    parent = await world.pi()
    streaming = await parent.start(half)
    queued = await parent.start("Ran.", name="queued-worker")
    await world.row(
        streaming, lambda row: row.context_tokens > len(streaming["cue"]) and row.latest
    )
    await world.kill_supervisor()
    assert (await parent.result(streaming))["error"] == "interrupted"
    assert (await parent.result(queued))["report"] == "Ran."


@pytest.mark.stand_ins
async def test_the_runner_of_a_command_that_has_exited_takes_its_queue_to_a_new_supervisor(world):
    world.settings(maxConcurrent=1)
    world.model.on("First", world.hang())
    world.model.on("Second", bash("echo $ONLY_HERE > seen"), "Ran.")
    await world.cli("start", "worker", "First")
    await world.cli("start", "worker", "Second", "--name", "queued-worker", ONLY_HERE="7")
    await until(lambda: world.model.asked("First"))
    await world.kill_supervisor()
    assert await world.pid_in("seen") == 7
    assert (await world.api.wait("queued-worker")).report == "Ran."


@pytest.mark.stand_ins
async def test_a_killed_runner_is_replaced_and_a_killed_keepers_child_is_swept(world):
    parent, started = await messy(world)
    keeper = psutil.Process((await world.row(started)).pid).parent()
    keeper.parent().kill()
    assert (await parent.delegate("Next.", name="next-worker"))["report"] == "Next."
    assert (await world.row(started)).live
    keeper.kill()
    result = await parent.result(started)
    assert result["error"] == "interrupted"
    assert result["report"] == "Found half of it."
    await until(lambda: not world.processes())


@pytest.mark.stand_ins
async def test_a_one_shot_parent_outlives_its_supervisor(world):
    world.model.on("Work", LEAVE_A_MESS)
    world.model.on("Go", call("subagent", action="start", **entry()), lambda r: r.last)
    running = asyncio.create_task(world.run("pi", "-p", "Go"))
    await world.pid_in("pid")
    await world.kill_supervisor()
    assert "Found half of it." in (await running).stdout


async def test_a_terminated_supervisor_stops_its_children_in_good_order(world):
    parent, started = await messy(world)
    os.kill(await world.supervisor_pid(), signal.SIGTERM)
    result = await parent.result(started)
    assert result["errorMessage"] == "The supervisor was shut down."
    assert result["report"] == "Found half of it."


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
    assert (await parent.tool("status"))["jobs"] == []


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
        assert private.stat().st_mode & 0o777 == 0o700
        assert not stale.exists()
    assert not private.exists()


async def test_a_client_that_stops_reading_harms_nobody(world):
    await world.api.status()
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.connect(str(world.home.socket.resolve()))
        hello = {"seq": 0, "op": "hello", "protocol": protocol.PROTOCOL, "version": "0"}
        hello["client"] = {"id": "1-deaf", "cwd": "/", "env": {}}
        wants = [hello, {"seq": 1, "op": "watch", "project": None}]
        wants += [{"seq": 2, "op": "agents"}] * 600
        deaf.sendall("".join(json.dumps(each) + "\n" for each in wants).encode())
        assert len((await world.api.agents()).agents) == 3


@pytest.mark.stand_ins
async def test_a_busy_older_supervisor_stays_until_its_children_end(world, monkeypatch):
    gate, parent = world.gate(), await world.pi()
    started, old = await parent.start(gate.before("Done.")), await world.supervisor_pid()
    with monkeypatch.context() as patch:
        patch.setattr(link, "VERSION", "99.0.0")
        assert [row.id for row in await world.api.status()] == [started["id"]]
        patch.setattr(link, "PROTOCOL", 99)
        with pytest.raises(Refusal, match=r"older supervisor .* is still at work"):
            await world.client().status()
    gate.set()
    assert (await parent.result(started))["status"] == "completed"
    await until(lambda: not is_alive(old))
    assert (await parent.tool("status"))["jobs"] == []


async def test_an_unused_supervisor_exits(world):
    world.home.make_state()
    await asyncio.wait_for(Server(world.home, Timings(unused=0.05), hosted=False).run(), 30)
    assert not world.home.socket.exists()


@pytest.mark.stand_ins
async def test_a_pi_that_quits_just_after_the_supervisors_death_still_cancels_its_queue(world):
    world.settings(maxConcurrent=1)
    parent = await world.pi()
    await parent.start(world.hang())
    queued = await parent.start("Never.", name="queued-worker")
    await world.kill_supervisor()
    await parent.close()
    assert (await world.api.find(queued["id"])).state == "cancelled"
