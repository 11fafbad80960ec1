"""A sweep, on real processes."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.runner import jobs, sweep, work
from tests.support.world import SLEEPER, is_alive

AT_ONCE = jobs.Deadlines(term=0, kill=30, abandon=60)
HOUR = 3_600


@pytest.fixture
def orphans():
    """The id of a session whose leader has exited, and the two processes that it left."""
    script = "for each in 1 2; do sleep 300 >/dev/null & echo $!; done"
    with subprocess.Popen(script, shell=True, stdout=subprocess.PIPE, start_new_session=True) as sh:
        left = [psutil.Process(int(line)) for line in sh.stdout]
    yield sh.pid, [each.pid for each in left]
    for each in left:
        with suppress(psutil.Error):
            each.send_signal(signal.SIGKILL)


def tree_with(session, ago, **more):
    at = time.time() - ago
    return jobs.ProcessTree("unmarked", sessions=(ProcessSession(session, at - 60, at),), **more)


def test_what_is_left_in_a_commands_session_is_stopped(orphans):
    session, pids = orphans
    assert len(sweep.sweep(tree_with(session, ago=0), (), AT_ONCE).stopped) == 2
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("ago", [HOUR, -HOUR], ids=["later", "with the clock set back"])
def test_strangers_whose_session_has_a_commands_old_id_are_left_alone(orphans, ago):
    session, pids = orphans
    assert sweep.sweep(tree_with(session, ago), (), AT_ONCE) == jobs.Leftovers()
    assert all(map(is_alive, pids))


def test_one_known_process_shows_that_an_old_session_is_still_the_commands(orphans):
    session, pids = orphans
    sweep.sweep(tree_with(session, HOUR, seen=(sweep.identify(pids[0]),)), (), AT_ONCE)
    assert not any(map(is_alive, pids))


def test_a_census_keeps_only_the_sessions_that_are_not_over(orphans):
    session, pids = orphans
    lasting = tree_with(session, HOUR, seen=(sweep.identify(pids[0]),))
    kept, over = sweep.census([lasting, tree_with(session, HOUR)])
    assert ([pid for pid, _ in kept.seen], kept.sessions) == (sorted(pids), lasting.sessions)
    assert over == jobs.ProcessTree("unmarked")


@pytest.mark.parametrize("reading", ["environ", "cmdline", "name"])
def test_a_process_that_psutil_fails_to_read_is_still_stopped(monkeypatch, orphans, reading):
    def fail(_):
        raise SystemError("returned a result with an exception set")

    session, pids = orphans
    monkeypatch.setattr(psutil.Process, reading, fail)
    swept = sweep.sweep(tree_with(session, ago=0, wanted=("server",)), ("ssh-agent",), AT_ONCE)
    assert sorted(int(name.split()[-1][:-1]) for name in swept.stopped) == sorted(pids)
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("is_called_off", [False, True])
def test_a_sweep_that_nobody_awaits_spares_its_launchs_next_process(monkeypatch, is_called_off):
    """The next supervisor sweeps too, and may then start the launch again at once."""
    launch, started, find = os.urandom(6).hex(), [], sweep.find

    def start():
        env = os.environ | {sweep.MARKER: launch}
        started.append(subprocess.Popen(shlex.split(SLEEPER), env=env))

    def find_and_then_start(*arguments):
        found = find(*arguments)
        if len(started) == 1:
            start()
        return found

    start()
    monkeypatch.setattr(sweep, "find", find_and_then_start)
    job = jobs.Sweep(jobs.ProcessTree(launch), (), AT_ONCE)
    work.perform(job, lambda: is_called_off)
    is_running = [each.poll() is None for each in started]
    for each in started:
        each.kill()
        each.wait()
    assert is_running == [False, is_called_off]
