"""Reads and writes the records."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.data import Json, Worktree, dumps, loads
from pi_subagents.supervisor.protocol.requests import Selection
from pi_subagents.supervisor.store import labels, schema
from pi_subagents.supervisor.store.database import Database
from pi_subagents.supervisor.store.records import Envelope, Launch, SessionLease
from pi_subagents.supervisor.store.schema import key
from pi_subagents.supervisor.store.texts import Texts

log = logging.getLogger(__name__)

T = TypeVar("T")
_HAS_LABEL = "id IN (SELECT launch FROM labels WHERE label = ?)"
_ORDER = "ORDER BY kept DESC, ended DESC"
_SELECTIONS: dict[Selection, tuple[str, str]] = {
    "all": ("", _ORDER),
    "newest": ("", "ORDER BY ended DESC"),
    "needing": ("AND needs != ''", "ORDER BY needs = 'failed' DESC, ended DESC"),
    "uncollected": ("AND uncollected", "ORDER BY ended"),
}
_ABOUT = (
    "CASE WHEN json_valid(record) THEN json_extract(record, '$.id', '$.spec.process.name',"
    " '$.spec.title', '$.spec.process.agent', '$.spec.process.model.id', '$.ending.status',"
    " '$.spec.step.batchName') END"
)
_WITHOUT_TEXTS = (
    "CASE WHEN json_valid(record) THEN"
    " json_remove(record, '$.spec.task', '$.spec.role', '$.texts', '$.ending.report',"
    " '$.ending.data') ELSE record END"
)


class Store:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)
        self._texts = Texts(self.database)
        self._unsaved: dict[str, Launch] = {}
        """The latest updates, which may still be in the database's backlog."""
        self._unsaved_worktrees: dict[bytes, Worktree] = {}

    def check_writable(self) -> str | None:
        """Why not, if it is not. Only a write can tell."""
        self.database.write(f"PRAGMA user_version = {schema.FORMAT}", subject="check")
        return self.database.write_problem

    # Launches.

    def add(self, launch: Launch) -> None:
        """It takes the place of any earlier launch of its session file."""
        replaced = "UPDATE launches SET replaced = 1 WHERE session_file = ?"
        with self.database.one_commit():
            self.database.write(replaced, key(launch.session.path))
            record = self._texts.save(launch)
            self._write(schema.insert_launch(launch, self._worktree_of(launch), record))
            for label in labels.of(launch):
                self._write(schema.insert_label(label, launch))

    def update(self, launch: Launch) -> None:
        if self.database.is_saved:
            self._unsaved.clear()
        self._unsaved[launch.id] = launch
        worktree, subject = self._worktree_of(launch), ("launch", launch.id)
        with self.database.one_commit():
            self._write(schema.update_launch(launch, worktree, self._texts.save(launch)), subject)

    def launch(self, launch_id: str) -> Launch | None:
        if launch_id in self._unsaved and not self.database.is_saved:
            return self._unsaved[launch_id]
        return next(iter(self._launches("id = ?", launch_id) if launch_id.isascii() else ()), None)

    def has_id(self, launch_id: str) -> bool:
        return bool(self.database.read("SELECT 1 FROM launches WHERE id = ?", launch_id))

    def unfinished(self) -> list[Launch]:
        return self._launches("ended IS NULL ORDER BY rowid")

    def named(self, name: str) -> list[Launch]:
        """The latest launch of each session with this name, the newest first."""
        return self._launches("name = ? AND NOT replaced ORDER BY rowid DESC", name)

    def latest_in(self, session_file: str) -> Launch | None:
        found = self._launches("session_file = ? AND NOT replaced", key(session_file))
        return next(iter(found), None)

    def all_in(self, session_file: str) -> list[Launch]:
        return self._launches("session_file = ? ORDER BY rowid", key(session_file))

    def labelled(self, label: str) -> list[Launch]:
        """The oldest first."""
        return self._launches(f"{_HAS_LABEL} ORDER BY rowid", key(label))

    def members(self, label: str) -> list[Launch]:
        """The launch that stands for each session with this label, or for one session file.

        A side chat never does, and nor does a follow-up to a step that has completed.
        """
        is_file = label.startswith("/")
        standing: dict[str, Launch] = {}
        for each in self.all_in(label) if is_file else self.labelled(label):
            old = standing.get(each.session.path)
            is_settled = old and old.has_completed and each.spec.step.resumed_singly and not is_file
            if not each.spec.private and not is_settled:
                standing[each.session.path] = each
        return list(standing.values())

    def batch_of(self, launch: Launch) -> list[Launch]:
        return self.members(labels.of_set(launch.spec.step.batch))

    def history(
        self,
        project: str | None,
        limit: int,
        offset: int,
        *,
        only: Selection = "all",
        words: str = "",
    ) -> list[Launch]:
        """Those with a kept worktree first, then the newest. Tasks and reports are left out."""
        where, values = ("AND project = ?", [key(project)]) if project else ("", [])
        condition, order = _SELECTIONS[only]
        where += f" {condition}"
        if needles := naming.folded(words).split()[:20]:
            where += f" AND holds_words({_ABOUT}, ?)"
            values.append(key(" ".join(needles)))
        return self._decoded(
            self._texts.load,
            f"SELECT {_WITHOUT_TEXTS} FROM launches WHERE rowid IN (SELECT rowid FROM launches"
            f" WHERE ended NOT NULL AND replaced = 0 {where} {order} LIMIT ? OFFSET ?) {order}",
            *(*values, limit, offset),
        )

    # Worktrees.

    def save_worktree(self, worktree: Worktree, before: Worktree | None) -> list[Launch]:
        """Returns the launches whose rows show the change. Their own columns follow."""
        if self.database.is_saved:
            self._unsaved_worktrees.clear()
        name = schema.worktree_key(worktree.path)
        self._unsaved_worktrees[name] = worktree
        if before is None:
            shown = []
        elif _standing(before) != _standing(worktree):
            shown = self.working_in(worktree.path)
        else:
            files = {before.writer.session_file, worktree.writer.session_file}
            shown = list(filter(None, map(self.latest_in, files)))
        with self.database.one_commit():
            self._write(schema.save_worktree(worktree), ("worktree", name))
            for launch in shown:
                self.update(launch)
        return shown

    def worktree(self, path: str) -> Worktree | None:
        name, query = schema.worktree_key(path), "SELECT record FROM worktrees WHERE name = ?"
        if name in self._unsaved_worktrees:
            return self._unsaved_worktrees[name]
        return next(iter(self._records(Worktree, query, name)), None)

    def existing_worktrees(self) -> list[Worktree]:
        return self._records(Worktree, "SELECT record FROM worktrees WHERE kept")

    def stores_of_removed_worktrees(self) -> set[str]:
        found = self.database.read("SELECT DISTINCT store FROM worktrees WHERE NOT kept")
        return {store.decode(errors="surrogatepass") for (store,) in found}

    def working_in(self, path: str) -> list[Launch]:
        """The latest launch of each child that has this worktree, the oldest first."""
        condition = f"{_HAS_LABEL} AND NOT replaced ORDER BY rowid"
        return self._launches(condition, key(labels.of_worktree(path)))

    def _worktree_of(self, launch: Launch) -> Worktree | None:
        return self.worktree(launch.workplace.worktree) if launch.workplace else None

    # Mail.

    def post(self, envelope: Envelope) -> None:
        self._write(schema.insert_mail(envelope))

    def mail(self, parent: str) -> list[Envelope]:
        query = "SELECT record FROM mail WHERE parent = ? ORDER BY rowid"
        return self._records(Envelope, query, key(parent))

    def drop_mail(self, ids: Iterable[str]) -> None:
        with self.database.one_commit():
            for each in ids:
                self.database.write("DELETE FROM mail WHERE id = ?", each)

    # Leases.

    def save_lease(self, lease: SessionLease) -> None:
        self._write(schema.save_lease(lease), ("lease", lease.id))

    def drop_lease(self, lease_id: str) -> None:
        self._write(("DELETE FROM leases WHERE id = ?", (lease_id,)), ("lease", lease_id))

    def leases(self) -> list[SessionLease]:
        return self._records(SessionLease, "SELECT record FROM leases")

    # The last good values of each settings file.

    def save_settings(self, path: str, values: Json) -> None:
        self._write(("REPLACE INTO settings VALUES (?, ?)", (key(path), dumps(values))))

    def settings(self, path: str) -> Json | None:
        found = self._records(Json, "SELECT record FROM settings WHERE path = ?", key(path))
        return next(iter(found), None)

    def _write(self, statement: schema.Statement, subject: object = None) -> None:
        self.database.write(statement[0], *statement[1], subject=subject)

    def _launches(self, condition: str, *values: object) -> list[Launch]:
        query = f"SELECT record FROM launches WHERE {condition}"
        found = self._decoded(self._texts.load, query, *values)
        return [self._unsaved.get(each.id, each) for each in found]

    def _records(self, kind: type[T], query: str, *values: object) -> list[T]:
        return self._decoded(partial(loads, kind=kind), query, *values)

    def _decoded(self, decode: Callable[[str], T], query: str, *values: object) -> list[T]:
        records = []
        for (text,) in self.database.read(query, *values):
            try:
                records.append(decode(text))
            except (TypeError, ValueError, msgspec.ValidationError) as error:
                log.warning("Skipped a stored record that cannot be read: %s", error)
        return records


def _standing(worktree: Worktree) -> tuple[bool, ...]:
    """What the row of every child that has worked there shows."""
    return worktree.pruned, worktree.merged, worktree.in_use, worktree.ready
