"""Creates, locks and restores children's session files. Pi would let two processes write one."""

import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi import forking, session_file
from pi_subagents.supervisor.runner.jobs import NewSession, PruneSessions, SessionFile

HANDOVER_SECONDS = 5
"""For a keeper or job that is on its way out to let go of the lock."""
_RETRY_SECONDS = 0.01


def lock(path: Path, patience: float = 0) -> BinaryIO:
    """Hold a session file until the returned file is closed."""
    file, give_up = path.open("rb+"), time.monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= give_up:
                file.close()
                raise Refusal(f"{path} is in use by another Pi. Close that one first.") from None
            time.sleep(_RETRY_SECONDS)


def lock_if_there(path: Path, patience: float = 0) -> AbstractContextManager[object]:
    """The user may have deleted the transcript; the worktree is still theirs."""
    return lock(path, patience) if path.exists() else nullcontext()


def open_all(files: Iterable[NewSession | str]) -> list[SessionFile]:
    opened: list[SessionFile] = []
    try:
        for each in files:
            opened.append(_open(each))
    except Refusal:
        for file in opened:
            restore(file)
        raise
    return opened


def _open(wanted: NewSession | str) -> SessionFile:
    path = Path(wanted if isinstance(wanted, str) else wanted.path)
    try:
        if isinstance(wanted, NewSession):
            session_file.create(path, wanted.cwd, wanted.parent_session)
            if wanted.fork:
                forking.copy(wanted.fork, path)
        with lock(path):
            found = path.stat()
    except (OSError, Refusal) as error:
        if isinstance(wanted, NewSession) and not isinstance(error, FileExistsError):
            with suppress(OSError):
                path.unlink()
        if isinstance(error, Refusal):
            raise
        raise Refusal(f"Cannot write {path}: {error.strerror}.") from error
    session_id, is_new = session_file.header(path).id or "", isinstance(wanted, NewSession)
    return SessionFile(str(path), session_id, found.st_size, found.st_mtime_ns, created=is_new)


def restore(file: SessionFile) -> None:
    path = Path(file.path)
    with suppress(OSError):
        if _holds_conversation(file):
            return
        if file.created:
            path.unlink()
            path.parent.rmdir()  # Only if this file was alone in it.
        elif path.stat().st_size > file.size:
            os.truncate(path, file.size)
            os.utime(path, ns=(file.modified, file.modified))


def prune(job: PruneSessions) -> dict[str, int]:
    sizes = {}
    for session, own in job.files.items():
        with suppress(Refusal, OSError), lock_if_there(path := Path(session)):
            if not path.exists() or path.stat().st_mtime < job.before:
                files = list(filter(os.path.exists, own))
                size = sum(map(os.path.getsize, files))
                if job.deletes:
                    for file in files:
                        os.unlink(file)
                sizes[session] = size
    return sizes


def save_report(path: str, report: str) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(report.encode(errors="replace"))


def _holds_conversation(file: SessionFile) -> bool:
    """Its record may have been lost with a damaged store, or another Pi may have used the file."""
    added = session_file.entries_from(Path(file.path), file.size)
    return any(entry.type == "message" for entry in added)
