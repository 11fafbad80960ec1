"""What a real child's commands leave running ends with it, and is named."""

import os
import signal
import sys

import psutil
import pytest

from tests.support.world import bash, is_alive, until


async def test_leftovers_are_named_and_swept_but_shared_daemons_and_strangers_are_not(world):
    await world.host(term=0.3, kill=1)
    agent = world.script("bin/ssh-agent", "sleep 300 & echo $! > helper; wait")
    commands = [
        "nohup sleep 300 >/dev/null 2>&1 & echo $! > nohup",
        "setsid sh -c 'echo $$ > setsid; exec sleep 300' >/dev/null 2>&1 &",
        "sh -c 'trap \"\" TERM; echo $$ > stubborn; while :; do sleep 1; done' >/dev/null 2>&1 &",
        f"setsid {agent} >/dev/null 2>&1 &",
        "until [ -s setsid ] && [ -s stubborn ] && [ -s helper ]; do sleep 0.05; done",
    ]
    parent = await world.pi()
    await parent.start(bash("echo $$ > stranger; sleep 300"), name="other-worker")
    stranger = await world.pid_in("stranger")
    result = await parent.delegate(*map(bash, commands), "Done.")
    assert "others may use them: ssh-agent" in result["text"]
    for name in ("nohup", "setsid", "stubborn"):
        pid = await world.pid_in(name)
        assert f"(pid {pid})" in result["text"]
        await until(lambda pid=pid: not is_alive(pid), 20)
    assert is_alive(stranger)
    helper = await world.pid_in("helper")
    assert is_alive(helper)
    os.kill(helper, signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has subreapers.")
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


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_what_is_swept_after_the_supervisors_death_is_named_too(world):
    parent = await world.pi()
    started = await parent.start(bash("sleep 300 >/dev/null 2>&1 & echo $! > pid"), world.hang())
    await world.row(started, lambda row: row.latest)
    await world.kill_supervisor()
    assert f"(pid {await world.pid_in('pid')})" in (await parent.result(started))["text"]
