"""What must outlive the supervisor: launches, their results, unread mail and leases.

One SQLite file, so that a result and its mail are written together or not at all. A write that
fails (a full disk, say) stays in a backlog and is tried again: running work never depends on it.
"""

import json
import logging
import sqlite3
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from pi_subagents.supervisor.data import Data, Json, Result, Row, dumps
from pi_subagents.supervisor.errors import Refusal

log = logging.getLogger(__name__)

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE launches (
    id TEXT PRIMARY KEY, session_file BLOB, project BLOB, name TEXT, payer BLOB, cost REAL,
    replaced INTEGER DEFAULT 0, kept INTEGER DEFAULT 0, ended REAL,
    row TEXT, launch TEXT, result TEXT
);
CREATE INDEX by_file ON launches (session_file);
CREATE INDEX by_name ON launches (name);
CREATE INDEX by_payer ON launches (payer);
CREATE INDEX by_age ON launches (kept, ended);
CREATE INDEX unfinished ON launches (id) WHERE ended IS NULL;
CREATE TABLE mail (id TEXT UNIQUE, parent BLOB, mail TEXT);
CREATE TABLE leases (id TEXT PRIMARY KEY, lease TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""

T = TypeVar("T")
_Statement = tuple[str, Sequence[object]]


class Lease(Data, frozen=True):
    """A session file in use, as it was before, and the processes that work in it."""

    id: str
    session_file: str
    size: int
    modified: int
    created: bool
    processes: tuple[tuple[int, float], ...] = ()


class Launch(Data, frozen=True):
    row: Row
    task: str
    bounds: Json
    offset: int
    """Where its entries start in its session file."""
    payer: str
    """The topmost parent, whose cost limit it counts against."""
    parent_id: str = ""
    session_id: str = ""
    mailed: bool = True


class Mail(Data, frozen=True):
    """One message for a parent's session."""

    id: str
    custom_type: Literal["subagent_result", "subagent_ping", "subagent_note"]
    content: str
    details: Json
    wake: bool = True
    steer: bool = False
    """It joins a busy parent at its next turn, rather than after its answer."""
    usage: Json | None = None
    lifecycle: Json | None = None


def _key(path: str) -> bytes:
    return path.encode(errors="surrogatepass")  # SQLite's text must be valid UTF-8.


def _load(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._backlog: dict[object, list[_Statement]] = {}
        self._unsaved: dict[str, tuple[Launch, Result | None]] = {}
        self.problem: str | None = None
        try:
            self._db = sqlite3.connect(path)
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")  # So WAL works on NFS too.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA cache_size = 32")  # Pages; the system caches the file anyway.
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found == 0:
                self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise Refusal(f"Cannot open {path}: {error}.") from error
        if found > FORMAT:
            raise Refusal(f"{path} was written by a newer version. Upgrade pi-subagents-tui.")

    def close(self) -> None:
        self.flush()
        self._db.close()

    def flush(self) -> None:
        try:
            with self._db:
                for statements in self._backlog.values():
                    for statement in statements:
                        self._db.execute(*statement)
        except sqlite3.Error as error:
            if self.problem is None:
                log.error("Cannot write %s: %s", self._path, error)
            self.problem = f"Cannot write {self._path}: {error}."
        else:
            self._backlog.clear()
            self._unsaved.clear()
            self.problem = None

    def _write(self, subject: object, *statements: _Statement) -> None:
        """A later write on one subject replaces an earlier one that is still in the backlog."""
        self._backlog.pop(subject, None)
        self._backlog[subject] = list(statements)
        self.flush()

    def save_lease(self, lease: Lease) -> None:
        self._write(
            ("lease", lease.id), ("REPLACE INTO leases VALUES (?, ?)", (lease.id, dumps(lease)))
        )

    def drop_lease(self, launch_id: str) -> None:
        self._write(("lease", launch_id), ("DELETE FROM leases WHERE id = ?", (launch_id,)))

    def leases(self) -> list[Lease]:
        return [_load(text, Lease) for (text,) in self._db.execute("SELECT lease FROM leases")]

    def save(self, launch: Launch, result: Result | None = None, mail: Iterable[Mail] = ()) -> None:
        """Record a launch, or its end together with the mail that tells of it."""
        row, file = launch.row, _key(launch.row.session_file)
        values = (row.id, file, _key(row.project), row.name, _key(launch.payer), row.cost or 0)
        ending = (row.kept_worktree is not None, row.ended_at)
        texts = (dumps(row), dumps(launch), result and dumps(result))
        self._unsaved[row.id] = launch, result
        self._write(
            object(),
            ("UPDATE launches SET replaced = 1 WHERE session_file = ?", (file,)),
            ("REPLACE INTO launches VALUES (?,?,?,?,?,?,0,?,?,?,?,?)", (*values, *ending, *texts)),
            *(self._posting(row.parent, each) for each in mail),
        )

    def post(self, parent: str, mail: Mail) -> None:
        self._write(object(), self._posting(parent, mail))

    def _posting(self, parent: str, mail: Mail) -> _Statement:
        return "REPLACE INTO mail VALUES (?, ?, ?)", (mail.id, _key(parent), dumps(mail))

    def drop_mail(self, ids: Iterable[str]) -> None:
        self._write(object(), *(("DELETE FROM mail WHERE id = ?", (each,)) for each in ids))

    def mail(self, parent: str) -> list[Mail]:
        found = self._db.execute(
            "SELECT mail FROM mail WHERE parent = ? ORDER BY rowid", (_key(parent),)
        )
        return [_load(text, Mail) for (text,) in found]

    def claim_mail(self, parent: str, but: Container[str]) -> list[Mail]:
        """Mail that was meant for a second Pi on this session, keyed `parent#pid`, now gone."""
        keys = (
            key.decode(errors="surrogatepass")
            for (key,) in self._db.execute("SELECT DISTINCT parent FROM mail")
        )
        gone = [key for key in keys if key.startswith(f"{parent}#") and key not in but]
        return [mail for key in gone for mail in self.mail(key)]

    def spent(self, payer: str) -> float:
        query = "SELECT total(cost) FROM launches WHERE payer = ?"
        return float(self._db.execute(query, (_key(payer),)).fetchone()[0])

    def unfinished(self) -> list[Launch]:
        return [launch for launch, _ in self._select("ended IS NULL")]

    def by_id(self, launch_id: str) -> tuple[Launch, Result | None] | None:
        found = self._select("id = ?", launch_id) if launch_id.isascii() else []
        return self._unsaved.get(launch_id) or next(iter(found), None)

    def by_name(self, name: str) -> list[Launch]:
        """The latest launch of each session with this name, the newest first."""
        condition = "name = ? AND NOT replaced ORDER BY rowid DESC"
        return [launch for launch, _ in self._select(condition, name)] if name.isascii() else []

    def by_file(self, session_file: str) -> Launch | None:
        found = self._select("session_file = ? AND NOT replaced", _key(session_file))
        return found[0][0] if found else None

    def history(self, project: str | None, limit: int, offset: int) -> list[Row]:
        """Finished children: those with a kept worktree first, then the newest."""
        found = self._db.execute(
            "SELECT row FROM launches WHERE ended NOT NULL AND NOT replaced"
            " AND (:project IS NULL OR project = :project)"
            " ORDER BY kept DESC, ended DESC LIMIT :limit OFFSET :offset",
            {"project": project and _key(project), "limit": limit, "offset": offset},
        )
        return [_load(text, Row) for (text,) in found]

    def _select(self, condition: str, *values: object) -> list[tuple[Launch, Result | None]]:
        found = self._db.execute(f"SELECT launch, result FROM launches WHERE {condition}", values)
        return [
            (_load(launch, Launch), result and _load(result, Result)) for launch, result in found
        ]
