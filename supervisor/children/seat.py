"""A launch's hold on a session file and on the processes that run in it.

Pi lets two processes write one file, so we lock it. The lease in the store is how the next
supervisor finds what this one leaves behind.
"""

import asyncio
import fcntl
import logging
import os
import secrets
import signal
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from pi_subagents.supervisor.children import sweep
from pi_subagents.supervisor.children.plan import Additions, Boot
from pi_subagents.supervisor.children.process import PiProcess
from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.store import Lease, Store

log = logging.getLogger(__name__)


def new_launch_id() -> str:
    return secrets.token_hex(4)


def lock(path: Path) -> BinaryIO:
    """Hold a session file until the returned file is closed."""
    file = path.open("rb+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise Refusal(f"{path} is in use by another Pi. Close that one first.") from None
    return file


class Seat:
    def __init__(self, launch_id: str, boot: Boot, cwd: str, store: Store) -> None:
        self.id, self.boot, self.cwd = launch_id, boot, cwd
        self.path = boot.resume or boot.session_dir / f"{boot.name}-{launch_id}.jsonl"
        self.process: PiProcess | None = None
        self.released = asyncio.Event()
        self._store = store
        try:
            if boot.resume is None:
                session_file.create(self.path, cwd, boot.parent_session)
            self._lock = lock(self.path)
        except OSError as error:
            if boot.resume is None:
                with suppress(OSError):
                    self.path.unlink()
            raise Refusal(f"Cannot write {self.path}: {error.strerror}.") from error
        found = self.path.stat()
        self.lease = Lease(
            launch_id, str(self.path), found.st_size, found.st_mtime_ns, not boot.resume
        )
        store.save_lease(self.lease)

    @property
    def seen(self) -> set[sweep.Identity]:
        return set(self.lease.processes)

    def see(self, processes: set[sweep.Identity]) -> None:
        if not self.released.is_set() and not processes <= self.seen:
            self.lease = replace(self.lease, processes=tuple(processes))
            self._store.save_lease(self.lease)

    async def spawn(self, additions: Additions, isolated: bool = False) -> PiProcess:
        boot = self.boot
        argv = boot.argv(self.path, additions)
        env = boot.environment(self.id, self.path, additions, isolated)
        try:
            self.process = await PiProcess.spawn(argv, self.cwd, env, boot.model, boot.thinking)
        except (OSError, ValueError) as error:
            raise Refusal(f"Cannot run {argv[0]} in {self.cwd}: {error}") from error
        self.see(sweep.identify(self.process.pid))
        return self.process

    async def clear(
        self, keep: Collection[str], timings: Timings, ended: float
    ) -> tuple[sweep.Leftovers, sweep.Leftovers]:
        """End every process of this seat; returns as `sweep.sweep` does."""
        if self.process is None:
            return sweep.Leftovers(), sweep.Leftovers()
        return await sweep.sweep(self.id, self.seen, keep, timings, ended)

    async def unboot(self, keep: Collection[str], timings: Timings) -> None:
        """End a process that was never prompted, and undo what it wrote."""
        if (process := self.process) is None:
            return
        process.listen(lambda _: None)
        process.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(TimeoutError):
                await asyncio.wait_for(process.exited.wait(), timings.term)
            process.signal(number)
        await self.clear(keep, timings, ended=0)
        self.process = None
        undo(replace(self.lease, created=False))

    def give_back(self) -> None:
        """Leave the file as it was before this seat."""
        undo(self.lease)
        self.release()

    def release(self) -> None:
        self._lock.close()
        self._store.drop_lease(self.id)
        self.released.set()


def undo(lease: Lease) -> None:
    path = Path(lease.session_file)
    try:
        if lease.created:
            path.unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()  # Only if this file was alone in it.
        elif path.stat().st_size > lease.size and not _holds_conversation(lease):
            os.truncate(path, lease.size)
            os.utime(path, ns=(lease.modified, lease.modified))
    except OSError as error:
        log.warning("Could not restore %s: %s", path, error.strerror)


def _holds_conversation(lease: Lease) -> bool:
    """A Pi that knows nothing of our lock may have used the file meanwhile."""
    added = session_file.entries_from(Path(lease.session_file), lease.size)
    return any(entry.type == "message" for entry in added)
