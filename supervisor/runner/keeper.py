"""The parent process of one child's Pi. It holds the session lock and adopts what Pi leaves.

Pi's streams go straight to the supervisor, so the keeper relays nothing. On Linux it is a
subreaper: a daemon that forks twice and wipes its environment still ends up under this process,
which tells whose it is.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.runner import sessions, sweep
from pi_subagents.supervisor.runner.jobs import RELEASE, Family, Spawned, SpawnPi

_PR_SET_CHILD_SUBREAPER = 36

if sys.platform == "linux":
    import ctypes

    def _adopt_orphans() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
else:

    def _adopt_orphans() -> None:
        """Other systems have no subreaper. The marker and the census have to do."""


class Keeper:
    def __init__(self, job: SpawnPi, streams: list[int], report: Callable[[object], None]) -> None:
        self._job, self._report = job, report
        self._exited = False
        _adopt_orphans()
        try:
            self._lock = sessions.lock(Path(job.session_file), sessions.HANDOVER_SECONDS)
        except OSError as error:
            raise Refusal(f"Cannot open {job.session_file}: {error.strerror}.") from error
        stdin, stdout, stderr = streams
        try:
            self._pi = subprocess.Popen(
                job.argv,
                cwd=job.cwd,
                env=job.env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise Refusal(f"Cannot run {job.argv[0]} in {job.cwd}: {error}") from error
        for fd in streams:
            os.close(fd)

    def run(self, commands: BinaryIO) -> None:
        """Returns when it is released, or once it has swept because the supervisor is gone."""
        itself = sweep.identify(os.getpid())
        self._report(Spawned(sweep.identify(self._pi.pid), itself))
        threading.Thread(target=self._reap, daemon=True).start()
        with suppress(ConnectionError):
            for number in map(int, commands):
                if number == RELEASE:
                    self._lock.close()
                    return
                self._signal(number)
        sweep.sweep(Family(self._job.launch, itself), self._job.keep, self._job.deadlines)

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
