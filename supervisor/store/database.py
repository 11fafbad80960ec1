"""The SQLite file. Neither a full disk nor damage to it stops running work.

A write that fails stays in a backlog and is tried again. A damaged file is set aside, and a new one
takes its place with every row that can still be read.
"""

import json
import logging
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store import migration
from pi_subagents.supervisor.store.schema import FORMAT, TABLES, create_tables

log = logging.getLogger(__name__)


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._backlog: dict[object, tuple[str, Sequence[object]]] = {}
        self._transactions = 0
        self.write_problem: str | None = None
        self.problems: Publisher[str] = Publisher()
        self.damage: list[str] = []
        """What the user should be told of files that were set aside."""
        try:
            try:
                self._open()
            except sqlite3.Error as error:
                self._replace_if_damaged(error)
        except (sqlite3.Error, OSError) as error:
            raise Refusal(f"Cannot open {path}: {error}.") from error

    @property
    def is_saved(self) -> bool:
        return not self._backlog

    def close(self) -> None:
        self.flush()
        self._db.close()

    def read(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            self._replace_if_damaged(error)
            return self._db.execute(query, values).fetchall()

    def write(self, statement: str, *values: object, subject: object = None) -> None:
        """A later write on one subject replaces an earlier one that is still in the backlog."""
        self._backlog[subject or object()] = statement, values
        self.flush()

    @contextmanager
    def one_commit(self) -> Iterator[None]:
        """The writes inside are saved together or not at all. It must not span an `await`."""
        self._transactions += 1
        try:
            yield
        finally:
            self._transactions -= 1
            self.flush()

    def flush(self) -> None:
        if self._transactions or not self._backlog:
            return
        try:
            try:
                self._commit_backlog()
            except sqlite3.Error as error:
                self._replace_if_damaged(error)
                self._commit_backlog()
        except (sqlite3.Error, OSError) as error:
            is_new = self.write_problem is None
            self.write_problem = f"Cannot write {self._path}: {error}."
            if is_new:
                self._report(f"{self.write_problem} Results are kept in memory until it can be.")

    def _report(self, problem: str) -> None:
        log.error(problem)
        self.problems.publish(problem)

    def _commit_backlog(self) -> None:
        with self._db:
            for statement, values in self._backlog.values():
                self._db.execute(statement, values)
        self._backlog.clear()
        self.write_problem = None

    def _open(self) -> None:
        self._db = db = sqlite3.connect(self._path)
        db.create_function("holds_words", 2, _holds_words)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # So WAL works on NFS too.
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            db.close()
            raise Refusal(f"{self._path} was written by a newer version. Upgrade pi-subagents-tui.")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = 32")  # Pages; the system caches the file anyway.
        if found < FORMAT:
            with db:
                db.execute("BEGIN")
                if found:
                    migration.to_present(db, found, self._path.parents[1])
                else:
                    create_tables(db)
        if found == 1:  # Its freed pages may hold passwords.
            with suppress(sqlite3.OperationalError):
                db.execute("VACUUM")
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _replace_if_damaged(self, error: sqlite3.Error) -> None:
        if not _is_damage(error):
            raise error
        self._db.close()
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns() // 10**6}")
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                Path(f"{self._path}{suffix}").rename(f"{aside}{suffix}")
        _salvage(aside, self._path)
        self._open()
        self.damage.append(
            f"{self._path.name} was damaged ({error}) and is set aside as {aside}."
            " Work goes on, with the history that could still be read."
        )
        self._report(self.damage[-1])


def _holds_words(values: str | None, words: bytes) -> bool:
    """Whether a JSON list does. SQLite itself knows the cases of ASCII letters alone."""
    text = naming.folded(" ".join(str(each or "") for each in json.loads(values or "[]")))
    return all(word in text for word in words.decode(errors="surrogatepass").split())


def _is_damage(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_incomplete = re.search("no such (table|column)|has no column", str(error)) is not None
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or is_incomplete


def _salvage(damaged: Path, fresh: Path) -> None:
    """Copy the rows that can be read into a new file of the same format."""
    with closing(sqlite3.connect(damaged)) as old, closing(sqlite3.connect(fresh)) as new, new:
        found, tables = FORMAT, TABLES
        with suppress(sqlite3.Error):
            (found,) = old.execute("PRAGMA user_version").fetchone()
        if found == 1:
            tables = migration.FORMAT_1_TABLES
            for table, columns in tables.items():
                new.execute(f"CREATE TABLE {table} ({columns})")
            new.execute("PRAGMA user_version = 1")
        else:
            create_tables(new)
            if found == 2:  # Its launches are still to be migrated.
                new.execute("PRAGMA user_version = 2")
        for table in tables:
            names = ["rowid", *(each[1] for each in new.execute(f"PRAGMA table_info({table})"))]
            columns, marks = ",".join(names), ",".join("?" for _ in names)
            # From both ends, to keep what lies on either side of a bad page.
            for order in ("ASC", "DESC"):
                with suppress(sqlite3.Error):
                    rows = old.execute(f"SELECT {columns} FROM {table} ORDER BY rowid {order}")
                    insert = f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({marks})"
                    new.executemany(insert, rows)
