"""Runs a job a step at a time, so that jobs and launches interleave, and a seed still replays.

The job has a thread, but it and the event loop never run at once. It hands over before each
program that it starts, each file that it moves into place, and whenever it would wait for a lock.
"""

import fcntl
import threading
from concurrent.futures import Executor, Future
from types import SimpleNamespace

from pi_subagents.supervisor.runner import work
from pi_subagents.supervisor.worktrees import commands
from pi_subagents.supervisor.worktrees.files import copying, git, landing
from pi_subagents.supervisor.worktrees.making import copy

_current = threading.local()


class Killed(BaseException):
    """It comes again at each step, so no cleanup gets anything done."""


class SteppedJob:
    def __init__(self, job):
        self.job, self.next_step = job, "start"
        self.is_called_off = self.is_killed = False
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._value = self._error = None
        threading.Thread(target=self._run, daemon=True).start()

    def advance(self):
        """False once it has ended."""
        if self.next_step:
            self._go.release()
            self._paused.acquire()
        return bool(self.next_step)

    def kill(self):
        self.is_killed = True
        while self.advance():
            pass

    def result(self):
        if self._error:
            raise self._error
        return self._value

    def pause(self, step):
        self.next_step = step
        self._paused.release()
        self._go.acquire()
        if self.is_killed:
            raise Killed

    def _run(self):
        _current.job = self
        self._go.acquire()
        try:
            self._value = work.perform(self.job, lambda: self.is_called_off)
        except BaseException as error:
            self._error = error
        self.next_step = ""
        self._paused.release()


def make_jobs_pause(monkeypatch):
    def pause(step):
        if job := getattr(_current, "job", None):
            job.pause(step)
        return job

    def pausing(step, function):
        return lambda *arguments: (pause(step), function(*arguments))[1]

    flock = fcntl.flock

    def lock(fd, operation):
        while hasattr(_current, "job") and not operation & fcntl.LOCK_NB:
            try:
                return flock(fd, operation | fcntl.LOCK_NB)
            except BlockingIOError:
                pause("wait")
        return flock(fd, operation)

    monkeypatch.setattr(git, "_run", pausing("git", git._run))
    monkeypatch.setattr(commands, "start", pausing("command", commands.start))
    monkeypatch.setattr(landing, "_move", pausing("move", landing._move))
    monkeypatch.setattr(fcntl, "flock", lock)
    monkeypatch.setattr(copying, "time", SimpleNamespace(sleep=lambda _: pause("wait")))
    monkeypatch.setattr(copy, "ThreadPoolExecutor", _AtOnce)


class _AtOnce(Executor):
    def submit(self, function, *arguments):
        (done := Future()).set_result(function(*arguments))
        return done
