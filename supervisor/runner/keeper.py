"""The parent process of one child's Pi. It holds the session lock and adopts what Pi leaves.

Pi's streams go straight to the supervisor, so the keeper relays nothing. On Linux it is a
subreaper: a daemon that forks twice and wipes its environment still ends up under this process,
which tells whose it is.
"""

import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from pi_subagents.supervisor import system
from pi_subagents.supervisor.data import dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.runner import sessions, sweep
from pi_subagents.supervisor.runner.jobs import RELEASE, Identity, ProcessTree, Spawned, SpawnPi

_Command = int | SpawnPi | tuple[ProcessSession, ...]


def adopt_orphans() -> Identity:
    """Returns this process, under which they then are."""
    system.adopt_orphans()
    return sweep.identify(os.getpid())


class Keeper:
    def __init__(self, job: SpawnPi, streams: list[int], report: Callable[[object], None]) -> None:
        self._job, self._report = job, report
        self._exited = False
        self._itself = adopt_orphans()
        self._lock: BinaryIO | None = None
        self._orders: BinaryIO | None = None
        """A spare waits on this pipe, and exits if it closes empty."""
        inherited = []
        if job.session_file:
            self._lock = _lock(job.session_file)
        else:
            reader, writer = os.pipe()
            inherited, self._orders = [reader], open(writer, "wb")  # noqa: SIM115
        stdin, stdout, stderr = streams
        try:
            self._pi = subprocess.Popen(
                (*job.argv, *map(str, inherited)),
                cwd=job.cwd,
                env=job.env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=inherited,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise Refusal(f"Cannot run {job.argv[0]} in {job.cwd}: {error}") from error
        for fd in (*streams, *inherited):
            os.close(fd)

    def run(self, commands: BinaryIO) -> None:
        """Returns when it is released, or once it has swept because the supervisor is gone."""
        self._report(Spawned(sweep.identify(self._pi.pid), self._itself))
        known: tuple[ProcessSession, ...] = ()
        threading.Thread(target=self._reap, daemon=True).start()
        with suppress(ConnectionError):
            for line in commands:
                command = loads(line, cast(type[_Command], _Command))
                if isinstance(command, SpawnPi):
                    # In a thread, since signals must get through while it waits.
                    pipe, self._orders, self._job = self._orders, None, command
                    threading.Thread(target=self._assign, args=(pipe,), daemon=True).start()
                elif isinstance(command, tuple):
                    known = command
                elif command != RELEASE:
                    self._signal(command)
                elif self._orders:  # Nobody else sweeps for a spare.
                    break
                else:
                    if self._lock:
                        self._lock.close()
                    return
        if self._orders:
            self._orders.close()
        job = self._job
        tree = ProcessTree(job.launch, self._itself, sessions=known)
        sweep.sweep(tree, job.spared, job.deadlines)

    def _assign(self, pipe: BinaryIO) -> None:
        job = self._job
        orders: dict[str, object] = {"arguments": job.argv, "cwd": job.cwd, "env": job.env}
        try:
            self._lock = _lock(job.session_file or "")
        except Refusal as refusal:
            orders = {"refusal": str(refusal)}
        with suppress(BrokenPipeError), pipe:  # Its exit is reported as any other.
            pipe.write(dumps(orders).encode())

    def _signal(self, number: int) -> None:
        if not self._exited:  # After that its id may be another's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pi.pid, number)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == self._pi.pid and not self._exited:
                    self._exited = True
                    self._report(os.waitstatus_to_exitcode(status))


def _lock(session_file: str) -> BinaryIO:
    try:
        return sessions.lock(Path(session_file), sessions.HANDOVER_SECONDS)
    except OSError as error:
        raise Refusal(f"Cannot open {session_file}: {error.strerror}.") from error
