"""A sweep, on real processes."""

import os
import subprocess

import pytest

from pi_subagents.supervisor.runner import jobs, sweep, work


@pytest.mark.parametrize("is_called_off", [False, True])
def test_a_sweep_that_nobody_awaits_spares_its_launchs_next_process(monkeypatch, is_called_off):
    """The next supervisor sweeps too, and may then start the launch again at once."""
    launch, started, find = os.urandom(6).hex(), [], sweep.find

    def start():
        started.append(subprocess.Popen(["sleep", "300"], env=os.environ | {sweep.MARKER: launch}))

    def find_and_then_start(*arguments):
        found = find(*arguments)
        if len(started) == 1:
            start()
        return found

    start()
    monkeypatch.setattr(sweep, "find", find_and_then_start)
    job = jobs.Sweep(jobs.ProcessTree(launch), (), jobs.Deadlines(term=0, kill=30, abandon=60))
    work.perform(job, lambda: is_called_off)
    is_running = [each.poll() is None for each in started]
    for each in started:
        each.kill()
        each.wait()
    assert is_running == [False, is_called_off]
