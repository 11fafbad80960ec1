"""Brings a store of an earlier format to the present format, inside the caller's transaction."""

import json
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.data import Json, Result, Row, State, Worktree, dumps, loads
from pi_subagents.supervisor.pi.messages import Cost, Usage
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.events import Mail
from pi_subagents.supervisor.runner.jobs import ProcessTree, SessionFile
from pi_subagents.supervisor.settings import SHARED_DAEMONS, SettingsSource
from pi_subagents.supervisor.store import labels, records, schema
from pi_subagents.supervisor.worktrees.worktree import FOLDER

log = logging.getLogger(__name__)

_NO_LIMITS = records.Limits(SettingsSource(""), 1, None, 3600, None)


FORMAT_1_TABLES = {
    "launches": "launch, result, replaced",
    "mail": "parent, mail",
    "leases": "lease",
}
"""With the columns that are carried over."""


def to_present(db: sqlite3.Connection, found: int, agent_dir: Path) -> None:
    if found == 1:
        _from_format_1(db)
    _from_format_2(db, agent_dir)
    _add_inputs(db)
    _add_roles(db)
    db.execute(f"CREATE INDEX IF NOT EXISTS {schema.BY_PARENT}")
    db.execute(f"PRAGMA user_version = {schema.FORMAT}")


def _from_format_2(db: sqlite3.Connection, agent_dir: Path) -> None:
    """Each launch had a copy of its worktree, and the worktree had no record of its own."""
    for table in ("worktrees", "texts"):
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({schema.TABLES[table]})")
    query = (
        "SELECT record FROM launches WHERE CASE WHEN json_valid(record)"
        " THEN json_type(record, '$.worktree') = 'object' END ORDER BY rowid"
    )
    by_path: dict[str, list[tuple[records.Launch, Worktree]]] = {}
    for (text,) in db.execute(query).fetchall():
        with _skipping_damage():
            launch, worktree = _with_workplace(json.loads(text))
            by_path.setdefault(worktree.path, []).append((launch, worktree))
    stores: dict[str, str] = {}
    for found in by_path.values():
        worktree = _worktree(found)
        folder = Path(worktree.path).parent
        folder = agent_dir / FOLDER if folder.is_relative_to(worktree.primary) else folder
        store = str(folder / f"base-{os.urandom(6).hex()}")
        if not worktree.pruned:
            store = stores.setdefault(worktree.checkout, store)
        db.execute(*schema.save_worktree(worktree := replace(worktree, store=store)))
        for launch, _ in found:
            db.execute(*schema.update_launch(launch, worktree))
            db.execute(*schema.insert_label(labels.of_worktree(worktree.path), launch))


def _add_inputs(db: sqlite3.Connection) -> None:
    """A launch's record has its input, though not by day. One from format 1 has none."""
    db.execute(f"CREATE TABLE IF NOT EXISTS inputs ({schema.TABLES['inputs']})")
    query = (
        "SELECT record, day FROM launches JOIN ledger ON launch = id"
        " GROUP BY id HAVING count(*) = 1"
    )
    for text, day in db.execute(query):
        with _skipping_damage():
            launch = loads(text, records.Launch)
            usage = (launch.ending.stats if launch.ending else launch.stats_so_far).usage
            if usage.all_input:
                db.execute(*schema.add_input(launch, day, usage))


def _add_roles(db: sqlite3.Connection) -> None:
    """A resume had none, since the first task held it. One that is still to run needs it."""
    query = (
        "SELECT own.id, earlier.record FROM launches AS own JOIN launches AS earlier"
        " USING (session_file) WHERE own.ended IS NULL AND json_valid(own.record)"
        " AND earlier.rowid < own.rowid ORDER BY earlier.rowid DESC"
    )
    change = (
        "UPDATE launches SET record = json_set(record, '$.spec.role', ?) WHERE id = ?"
        " AND json_extract(record, '$.spec.process.agent') = ?"
        " AND coalesce(json_extract(record, '$.spec.role'), '') = ''"
    )
    for launch_id, text in db.execute(query).fetchall():
        with _skipping_damage():
            earlier = loads(text, records.Launch).spec
            db.execute(change, (earlier.role, launch_id, earlier.process.agent))


def _with_workplace(old: Json) -> tuple[records.Launch, Worktree]:
    launch = msgspec.convert(old, records.Launch)
    worktree = msgspec.convert(old["worktree"], Worktree)
    # Release 0.1.0 made it in a folder of the first checkout.
    worktree = replace(worktree, primary=worktree.primary or str(Path(worktree.path).parents[1]))
    copy_of = old["upon"]["path"] if old.get("upon") else ""
    place = records.Workplace(worktree.path, worktree.subfolder, copy_of)
    as_left = replace(worktree, writer=launch.as_writer(), ready=launch.has_completed)
    ending = launch.ending and replace(launch.ending, worktree=as_left)
    return replace(launch, workplace=place, ending=ending), worktree


def _worktree(found: list[tuple[records.Launch, Worktree]]) -> Worktree:
    """From the launches that had it, the oldest first. The last to have run there knows it best."""
    ran = sorted((e for e in found if e[0].admitted_at), key=lambda e: e[0].admitted_at) or found
    writer = ran[0][0].as_writer()
    for launch, _ in ran:
        writer = launch.as_writer() if launch.takes_over_from(writer) else writer
    last, worktree = ran[-1]
    in_use = any(launch.ending is None for launch, _ in found)
    return replace(
        worktree,
        writer=writer,
        has_rivals=any(each.has_rivals for _, each in found),
        pruned=worktree.pruned and not in_use,
        merged_at=last.ending.at if last.ending and worktree.merged else None,
    ).used(in_use=in_use)


def _from_format_1(db: sqlite3.Connection) -> None:
    for index in ("by_file", "by_name", "by_payer", "by_age", "unfinished"):
        db.execute(f"DROP INDEX IF EXISTS {index}")
    for table in FORMAT_1_TABLES:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    schema.create_tables(db)
    launches = db.execute("SELECT launch, result, replaced FROM old_launches ORDER BY rowid")
    for text, result, replaced in launches:
        with _skipping_damage():
            old = json.loads(text)
            launch = _launch(old, loads(result, Result) if result else None)
            db.execute(*schema.insert_launch(launch, None))
            record = dumps(msgspec.to_builtins(launch) | {"worktree": old["row"].get("worktree")})
            update = "UPDATE launches SET replaced = ?, record = ? WHERE id = ?"
            db.execute(update, (replaced, record, launch.id))
            if ending := launch.ending:
                day, usage = schema.day_of(ending.at), ending.stats.usage
                db.execute(*schema.add_spending(launch, day, usage.output, usage.cost.total))
    for parent, text in db.execute("SELECT parent, mail FROM old_mail ORDER BY rowid"):
        with _skipping_damage():
            session = _session(parent.decode(errors="surrogatepass"))
            envelope = records.Envelope(session, records.NO_CLIENT, loads(text, Mail))
            db.execute(*schema.insert_mail(envelope))
    for (text,) in db.execute("SELECT lease FROM old_leases"):
        with _skipping_damage():
            db.execute(*schema.save_lease(_lease(json.loads(text))))
    for table in FORMAT_1_TABLES:
        db.execute(f"DROP TABLE old_{table}")


@contextmanager
def _skipping_damage() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        log.warning("Skipped a stored record that cannot be read: %s", error)


def _session(parent: str) -> str:
    """A second Pi on one session had its pid after the file's name."""
    return re.sub(r"(?<=\.jsonl)#\d+$", "", parent)


def _launch(old: Json, result: Result | None) -> records.Launch:
    row = msgspec.convert(old["row"], Row)
    provider, _, model = row.model.partition("/")
    process = records.ProcessSpec(
        client=records.NO_CLIENT,
        name=row.name,
        agent=row.agent,
        model=Model(provider, model, context_window=row.context_window),
        thinking=row.thinking,
        restrictions=_restrictions(old["bounds"]),
        cwd=row.cwd,
    )
    awaited = result is not None and not result.is_async
    session = records.ParentSession(old["parentId"], awaited=awaited)
    earlier = None
    if row.reported_by or any(row.earlier):
        status = State.IDLE if row.live else row.state
        earlier = records.Earlier(*row.earlier, status, row.latest, row.reported_by)
    spec = records.LaunchSpec(
        process=process,
        title=row.title,
        limits=_NO_LIMITS,
        parent=_session(row.parent),
        project=row.project,
        account=_session(old["payer"]),
        report_to=session if old["mailed"] else records.Nobody(),
        template=old["task"],
        color=row.color,
        priced=row.cost is not None,
        isolated=row.worktree is not None,
        private=row.private,
        earlier=earlier,
        metadata=row.metadata,
    )
    return records.Launch(
        id=row.id,
        spec=spec,
        session=SessionFile(row.session_file, old["sessionId"], old["offset"], 0, created=False),
        started_at=row.started_at,
        stage=records.Stage.ENDED if result else records.Stage.RUNNING,
        admitted_at=row.started_at,
        checkpoint=records.Checkpoint(unread=row.queued_messages),
        ending=_ending(row, result) if result else None,
    )


def _restrictions(old: Json) -> Restrictions:
    """A launch with no Pi recorded our own probe as one of its caller's extensions."""
    extensions = [each for each in old["extensions"] if not each.endswith("/extension/probe.ts")]
    masked, _ = msgspec.convert(old | {"extensions": extensions}, Restrictions).masked(())
    return masked


def _ending(row: Row, result: Result) -> records.Ending:
    stats = records.RunStats(
        model=row.model,
        thinking=row.thinking,
        usage=Usage(output=row.output_tokens, cost=Cost(total=row.cost or 0)),
        context_tokens=row.context_tokens,
        context_window=row.context_window,
        last_event_at=row.last_event_at,
        elapsed=result.elapsed / 1000,
        active=result.active / 1000,
    )
    return records.Ending(
        at=row.ended_at or row.started_at,
        status=result.status,
        exit_code=result.exit_code,
        stats=stats,
        summary=row.latest,
        report=result.report,
        error=result.error,
        error_message=result.error_message,
        notes=result.notes,
    )


def _lease(old: Json) -> records.SessionLease:
    file = SessionFile(old["sessionFile"], "", old["size"], old["modified"], created=old["created"])
    seen = tuple((pid, created) for pid, created in old["processes"])
    return records.SessionLease(
        records.NO_CLIENT, file, ProcessTree(old["id"], seen=seen), SHARED_DAEMONS
    )
