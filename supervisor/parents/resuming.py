"""What a session file brings to its resume, and when it cannot be resumed."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pi_subagents.supervisor.children.plan import Bounds, LaunchRecord
from pi_subagents.supervisor.data import Row, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents.calls import is_name
from pi_subagents.supervisor.parents.parent import Parent
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.store import Store


@dataclass(frozen=True)
class Past:
    path: Path
    record: LaunchRecord
    cwd: str
    bounds: Bounds
    row: Row | None
    briefed: bool
    """It has had its definition's body."""

    @property
    def worktree(self) -> Worktree | None:
        return self.row.worktree if self.row else None

    @property
    def name(self) -> str:
        made_up = f"resumed-{hashlib.sha256(bytes(self.path)).hexdigest()[:6]}"
        return self.record.name if is_name(self.record.name) else made_up


def real_path(given: str, cwd: str) -> Path:
    if "\0" in given or len(given) > 1024:
        raise Refusal("sessionFile is not a path.")
    return Path(os.path.realpath(os.path.join(cwd, os.path.expanduser(given))))


def require_free(path: Path, parent: Parent) -> None:
    shared = parent.shared
    for child in shared.children.values():
        if child.seat.path == path and child in parent.visible:
            raise Refusal(
                f'{child.name} is still running in that file. Use send, id "{child.name}".'
            )
        if child.seat.path == path:
            raise Refusal(f"{path} is in use by {child.name}, which is not your child.")
    if str(path) in shared.open_sessions():
        raise Refusal(f"{path.name} is open in a Pi. Close that one first.")


def recall(path: Path, store: Store) -> Past:
    """Anyone may have written the file, so extensions and the worktree come from the store."""
    cwd = session_file.header(path).cwd
    known, data = store.by_file(str(path)), session_file.last_custom(path, "subagent_launch")
    record, bounds, row = LaunchRecord(), Bounds(), None
    if known:  # It may have been stopped before it wrote its own record.
        row = known.row
        record = LaunchRecord(row.name, row.agent, row.model, row.thinking, title=row.title)
        bounds = msgspec.convert(known.bounds, Bounds)
    if data is not None:
        try:
            record = msgspec.convert(data, LaunchRecord)
        except msgspec.ValidationError as error:
            raise Refusal(f"The launch record in {path} cannot be read: {error}.") from error
    if not (row and row.worktree) and not os.path.isdir(cwd):
        raise Refusal(f"{path} cannot be resumed: its folder, {cwd}, is gone.")
    briefed = False
    with suppress(OSError):
        briefed = data is not None and any(
            entry.message and entry.message.role == "user"
            for entry in session_file.entries_from(path, 0)
        )
    return Past(path, record, cwd, bounds & Bounds(record.tools), row, briefed)
