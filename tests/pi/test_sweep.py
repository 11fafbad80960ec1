"""What a real child's commands leave running ends with it, and is named."""

import os
import signal

import psutil
import pytest

from pi_subagents.supervisor import system
from tests.support.world import SLEEPER, bash, detached, is_alive, until

# On a Mac none of these shows its environment, and each is an orphan before anyone has looked.
ORPHANS = {
    "nohup": "nohup sleep 300 >/dev/null 2>&1 & echo $! > nohup",
    "loop": "while :; do echo x >> written; sleep 0.2; done >/dev/null 2>&1 & echo $! > loop",
    "bare": "env -i sleep 300 >/dev/null 2>&1 & echo $! > bare",
    "job": "set -m; sleep 300 >/dev/null 2>&1 & echo $! > job",
}


async def leave_orphans(world, last_step):
    parent = await world.pi()
    started = await parent.start(*map(bash, ORPHANS.values()), last_step)
    await world.row(started, lambda row: "Partial" in row.latest)
    return parent, started, [await world.pid_in(name) for name in ORPHANS]


async def assert_swept(pids):
    try:
        await until(lambda: not any(map(is_alive, pids)), 20)
    finally:
        for pid in filter(is_alive, pids):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "ending",
    ["finished", "pi killed", pytest.param("supervisor killed", marks=pytest.mark.own_supervisor)],
)
async def test_orphans_of_system_programs_are_named_and_swept(world, ending):
    gate = world.gate()
    parent, started, pids = await leave_orphans(world, gate.within("Partial finding."))
    if ending == "finished":
        gate.set()
    elif ending == "pi killed":
        os.kill((await world.row(started)).pid, signal.SIGKILL)
    else:
        await world.kill_supervisor()
    result = await parent.result(started)
    await assert_swept(pids)
    assert [pid for pid in pids if f"(pid {pid})" not in result["text"]] == []


@pytest.mark.own_supervisor
async def test_a_keeper_sweeps_orphans_when_no_supervisor_comes_back(world):
    parent, started, pids = await leave_orphans(world, world.hang())
    runner = psutil.Process((await world.row(started)).pid).parent().parent()
    parent.process.kill()
    await parent.process.wait()
    runner.kill()
    await world.kill_supervisor()
    await assert_swept(pids)


async def test_what_a_background_job_starts_long_after_its_command_is_swept(world):
    await world.host(term=0.3)
    late = "(sleep 6; sleep 300 & echo $! > late) &>/dev/null &"
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(bash(late), gate.before("Done."))
    pid = await world.pid_in("late")
    gate.set()
    result = await parent.result(started)
    await assert_swept([pid])
    assert f"(pid {pid})" in result["text"]


async def test_an_orphan_of_another_extensions_process_is_swept(world):
    await world.host(term=0.3)
    world.extension("""if (inChild) pi.on("agent_start", () =>
        pi.exec("sh", ["-c", "sleep 300 >/dev/null 2>&1 & echo $! > orphan"]));""")
    await (await world.pi()).delegate("Done.")
    await assert_swept([await world.pid_in("orphan")])


async def test_leftovers_are_named_and_swept_but_shared_daemons_and_strangers_are_not(world):
    await world.host(term=0.3, kill=1)
    agent = "(exec -a ssh-agent bash -c 'sleep 300 & echo $! > helper; wait')"
    commands = [
        "nohup sleep 300 >/dev/null 2>&1 & echo $! > nohup",
        f"{detached(SLEEPER)} >/dev/null 2>&1 & echo $! > setsid",
        "sh -c 'trap \"\" TERM; echo $$ > stubborn; while :; do sleep 1; done' >/dev/null 2>&1 &",
        f"{agent} >/dev/null 2>&1 & echo $! > agent",
        "until [ -s setsid ] && [ -s stubborn ] && [ -s helper ]; do sleep 0.05; done",
    ]
    parent = await world.pi()
    await parent.start(bash("echo $$ > stranger; sleep 300"), name="other-worker")
    stranger = await world.pid_in("stranger")
    result = await parent.delegate(*map(bash, commands), "Done.")
    assert f"others may use them: bash (pid {await world.pid_in('agent')})" in result["text"]
    for name in ("nohup", "setsid", "stubborn"):
        pid = await world.pid_in(name)
        assert f"(pid {pid})" in result["text"]
        await until(lambda pid=pid: not is_alive(pid), 20)
    assert is_alive(stranger)
    helper = await world.pid_in("helper")
    assert is_alive(helper)
    os.kill(helper, signal.SIGKILL)


@pytest.mark.skipif(not system.HAS_SUBREAPERS, reason="Only Linux has subreapers.")
@pytest.mark.stand_ins
async def test_a_daemon_that_detaches_and_wipes_its_environment_is_named_and_swept(world):
    await world.host(term=0.3)
    daemon = """
        use POSIX; fork and exit; setsid; fork and exit;
        $0 = "store-server " . "x" x 9999;
        open my $file, ">", "daemon"; print $file $$; close $file; sleep 300"""
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(bash(f"perl -e '{daemon}' >/dev/null 2>&1"), gate.before("Done."))
    pid = await world.pid_in("daemon")
    assert "PI_SUBAGENT_LAUNCH" not in psutil.Process(pid).environ()
    gate.set()
    result = await parent.result(started)
    assert "stopped with it: store-server" in result["text"]
    assert "keepProcesses" in result["text"]
    await until(lambda: not is_alive(pid), 20)
