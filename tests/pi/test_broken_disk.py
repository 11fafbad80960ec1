"""A disk that is full or damaged ends no Pi, and loses no result."""

import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from pi_subagents.supervisor.data import State
from tests.support.folders import entries, entry
from tests.support.world import is_alive, until

needs_prlimit = pytest.mark.skipif(
    not hasattr(psutil.Process, "rlimit"), reason="Only Linux has prlimit."
)


@contextmanager
def files_limited(pid, size):
    process, unlimited = psutil.Process(pid), resource.RLIM_INFINITY
    process.rlimit(resource.RLIMIT_FSIZE, (size, unlimited))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))


def was_warned(parent, words):
    return any(words in notice for notice in parent.notices())


@needs_prlimit
@pytest.mark.parametrize("room", [40, 700], ids=["tears the usage", "tears the result"])
@pytest.mark.stand_ins
async def test_a_result_that_the_parents_file_cannot_take_is_placed_once_it_can(world, room):
    world.extension('process.on("SIGXFSZ", () => {});')  # A full disk sends no signal.
    gate, parent = world.gate(), await world.pi()
    await parent.start(gate.before("The report. " * 200))
    with files_limited(parent.process.pid, os.path.getsize(parent.file) + room):
        gate.set()
        await until(lambda: was_warned(parent, "cannot be saved"))
    (mail,) = await until(parent.mail)
    assert mail["details"]["status"] == "completed"
    (request,) = await parent.run("Still here.")
    assert request.text.count("Subagent test-worker: ") == 1
    assert [each["type"] for each in entries(parent.file)].count("usage") == 1


@pytest.mark.stand_ins
async def test_a_parent_whose_sessions_folder_is_deleted_lives_and_gets_its_result(world):
    gate = world.gate()
    parent = await world.pi(PI_SUBAGENT_SESSION_DIR=str(world.root / "children"))
    await parent.start(gate.before("The report."))
    shutil.rmtree(world.home.agent_dir / "sessions")
    gate.set()
    await until(lambda: was_warned(parent, "cannot be saved"))
    assert (await world.api.wait("test-worker")).report == "The report."
    Path(parent.file).parent.mkdir(parents=True)
    assert len(await until(parent.mail)) == 1


@needs_prlimit
@pytest.mark.own_supervisor
async def test_a_full_store_is_reported_and_the_work_is_delivered_and_not_rerun(world):
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(gate.before("The report."))
    with files_limited(await world.supervisor_pid(), 0):
        gate.set()
        assert (await parent.result(started))["report"] == "The report."
        await until(lambda: was_warned(parent, "Cannot write"))
        assert "Cannot write" in await parent.refusal(**entry("next-worker"))
    assert [row.state for row in await until(world.api.history)] == [State.COMPLETED]
    assert len(world.model.asked(started["cue"])) == len(parent.mail()) == 1


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_a_damaged_store_is_set_aside_everyone_is_told_and_work_goes_on(world):
    world.home.make_state()
    world.home.database.write_bytes(b"Not a database. " * 999)
    status = await world.cli("status")
    assert status.returncode == 0
    assert "is set aside" in status.stderr
    parent = await world.pi()
    assert (await parent.delegate("Works."))["report"] == "Works."
    assert was_warned(parent, "is set aside")
    (aside,) = world.home.state.glob("*.damaged-*")
    assert aside.read_bytes().startswith(b"Not a database.")


@needs_prlimit
@pytest.mark.stand_ins
async def test_a_result_that_is_torn_at_the_end_of_a_run_is_placed_once_it_can_be(world):
    world.extension('process.on("SIGXFSZ", () => {});')
    child, busy, parent = world.gate(), world.gate(), await world.pi()
    await parent.start(child.before("The report. " * 900))
    await parent.begin(busy.before("My answer."))
    child.set()
    await until(lambda: any(each["type"] == "usage" for each in entries(parent.file)))
    with files_limited(parent.process.pid, os.path.getsize(parent.file) + 3_000):
        busy.set()
        await until(lambda: was_warned(parent, "cannot be saved"))
    assert len(await until(parent.mail)) == 1


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_a_supervisor_whose_state_folder_is_deleted_finishes_and_gives_way(world):
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(gate.before("The report."))
    first = await world.supervisor_pid()
    shutil.rmtree(world.home.state)
    assert await world.api.status() == []
    assert "was deleted while children ran" in await parent.refusal(**entry("next-worker"))
    gate.set()
    assert (await parent.result(started))["report"] == "The report."
    await until(lambda: not is_alive(first))
    assert (await parent.delegate("Works."))["report"] == "Works."
