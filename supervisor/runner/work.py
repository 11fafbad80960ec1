"""Does one job, in a fork of the runner."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, NoReturn, TypeVar, cast

from pi_subagents.supervisor import system
from pi_subagents.supervisor.data import dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.runner import jobs, sessions, sweep
from pi_subagents.supervisor.runner.jobs import Identity, Job
from pi_subagents.supervisor.runner.keeper import Keeper, adopt_orphans

T = TypeVar("T")
_BEFORE_HANDOVER = jobs.Deadlines(term=0, kill=2, abandon=sessions.HANDOVER_SECONDS - 1)


def serve(channel: socket.socket, streams: list[int]) -> NoReturn:
    """Read a job from its socket, do it, answer and exit."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    lines = channel.makefile("rb")

    def send(message: object) -> None:
        with suppress(OSError):  # The supervisor has died, or no longer cares.
            channel.sendall(dumps(message).encode() + b"\n")

    try:
        job: Job[object] = loads(lines.readline(), jobs.ANY_JOB)
        if isinstance(job, jobs.SpawnPi):
            Keeper(job, streams, lambda value: send({"value": value})).run(lines)
        else:
            hung_up = threading.Event()
            signal.signal(signal.SIGUSR1, _end_commands_and_exit)
            threading.Thread(target=_watch, args=(lines, job, hung_up), daemon=True).start()
            runs_commands = isinstance(job, jobs.MergeWorktrees | jobs.OpenPullRequest)
            adopter = adopt_orphans() if runs_commands else None
            send({"value": perform(job, hung_up.is_set, adopter)})
    except Refusal as error:
        send({"error": str(error)})
    except Exception as error:
        send({"error": f"{type(error).__name__} in the runner: {error}"})
    finally:
        os._exit(0)


def perform(
    job: Job[T], is_called_off: Callable[[], bool] = lambda: False, adopter: Identity | None = None
) -> T:
    """`adopter` is this process, if all that is under it belongs to the job."""
    try:
        return cast(T, _perform(job, is_called_off, adopter))
    except OSError as error:
        raise Refusal(f"Cannot use {error.filename or 'a file'}: {error.strerror}.") from error


def _perform(job: Job[T], is_called_off: Callable[[], bool], adopter: Identity | None) -> object:
    match job:
        case jobs.OpenSessions(files):
            return job.result(sessions.open_all(files))
        case jobs.RestoreSession(file):
            sessions.restore(file)
        case jobs.PruneSessions():
            return job.result(sessions.prune(job))
        case jobs.SaveReports(by_path):
            for path, report in by_path.items():
                sessions.save_report(path, report)
        case jobs.ListLeftovers(tree, spared, pi):
            return job.result(sweep.list_leftovers(tree, spared, pi))
        case jobs.Sweep(tree, spared, deadlines):
            return job.result(sweep.sweep(tree, spared, deadlines, is_called_off))
        case jobs.Census(trees):
            return job.result(sweep.census(trees))
        # The rest are rare, and their imports would delay every runner's start.
        case jobs.Probe():
            from pi_subagents.supervisor.runner.probe import probe

            return job.result(probe(job))
        case jobs.Validate(schema, candidates):
            from pi_subagents.supervisor.runner.schemas import validate

            return job.result(validate(schema, candidates))
        case jobs.CheckSandbox():
            from pi_subagents.supervisor.runner.probe import sandbox_problem

            return job.result(sandbox_problem(job))
        case jobs.WorktreeJob():
            from pi_subagents.supervisor.runner.worktree_work import perform_on_worktree

            return perform_on_worktree(job, is_called_off, adopter)
    return None


def _watch(lines: BinaryIO, job: Job[object], hung_up: threading.Event) -> None:
    """What the job has started carries its launch's marker, and is left to that launch's sweep."""
    with suppress(OSError):
        lines.read()
    if not job.interruptible:
        hung_up.set()
    elif system.SHOWS_ENVIRONMENTS:
        os._exit(0)
    else:  # The job's own thread does it, and so takes no further step.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)


def _end_commands_and_exit(*_: object) -> NoReturn:
    """Where the marker may not be readable, nobody could find them afterwards."""
    try:
        sweep.sweep(sweep.own_tree(), (), _BEFORE_HANDOVER)
    finally:
        os._exit(0)
