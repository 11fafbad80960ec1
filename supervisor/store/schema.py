"""The tables, and how a record becomes a row. A record is JSON; other columns only find it."""

import os
import sqlite3
import time

from pi_subagents.supervisor.data import Worktree, dumps
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.store.records import Envelope, Launch, SessionLease

FORMAT = 3
TABLES = {
    "launches": """id TEXT PRIMARY KEY, session_file BLOB, project BLOB, name TEXT,
        replaced INTEGER DEFAULT 0, kept INTEGER, ended REAL, needs TEXT, uncollected INTEGER,
        record TEXT""",
    "labels": "label BLOB, launch TEXT, PRIMARY KEY (label, launch)",
    "mail": "id TEXT UNIQUE, parent BLOB, record TEXT",
    "leases": "id TEXT PRIMARY KEY, record TEXT",
    "ledger": """launch TEXT, day TEXT, account BLOB, project BLOB, agent BLOB, model BLOB,
        output_tokens INTEGER, cost REAL, budget TEXT, PRIMARY KEY (launch, day)""",
    "inputs": """launch TEXT, day TEXT, new INTEGER, cache_read INTEGER, cache_write INTEGER,
        priced INTEGER, PRIMARY KEY (launch, day)""",
    "settings": "path BLOB PRIMARY KEY, record TEXT",
    "worktrees": "name BLOB PRIMARY KEY, kept INTEGER, store BLOB, record TEXT",
    "texts": "digest TEXT PRIMARY KEY, record TEXT",
}
"""A row of `inputs` goes with one of `ledger`. Where there is none, the input is not known."""
PARENT = "CAST(CASE WHEN json_valid(record) THEN json_extract(record, '$.spec.parent') END AS BLOB)"
BY_PARENT = f"by_parent ON launches ({PARENT})"
_INDEXES = (
    BY_PARENT,
    "by_file ON launches (session_file)",
    "by_name ON launches (name)",
    "by_age ON launches (kept, ended)",
    "by_project ON launches (replaced, project, kept, ended, needs, uncollected)",
    "unfinished ON launches (id) WHERE ended IS NULL",
    "by_launch ON labels (launch)",
    "by_account ON ledger (account, day)",
)
_LAUNCH = (
    "INSERT INTO launches"
    " (id, session_file, project, name, kept, ended, needs, uncollected, record)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
)

Statement = tuple[str, tuple[object, ...]]


def create_tables(db: sqlite3.Connection) -> None:
    for name, columns in TABLES.items():
        db.execute(f"CREATE TABLE {name} ({columns})")
    for index in _INDEXES:
        db.execute(f"CREATE INDEX {index}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


def key(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # SQLite's text must be valid UTF-8.


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(at))


def insert_launch(launch: Launch, worktree: Worktree | None, record: str = "") -> Statement:
    """It fails, rather than overwrite another launch with the same id.

    `record` is the launch as it is stored, if that is not whole.
    """
    kept = worktree is not None and not worktree.pruned
    kept = kept or bool(launch.ending and launch.ending.processes)
    ended = launch.ending.at if launch.ending else None
    place = (key(launch.session.path), key(launch.spec.project))
    flags = (launch.needs(worktree), bool(launch.ending and launch.ending.uncollected))
    return _LAUNCH, (launch.id, *place, launch.name, kept, ended, *flags, record or dumps(launch))


def update_launch(launch: Launch, worktree: Worktree | None, record: str = "") -> Statement:
    """It inserts a live launch whose row was lost with a damaged file."""
    insert, values = insert_launch(launch, worktree, record)
    columns = ("project", "name", "kept", "ended", "needs", "uncollected", "record")
    changes = ", ".join(f"{each} = excluded.{each}" for each in columns)
    return f"{insert} ON CONFLICT (id) DO UPDATE SET {changes}", values


def worktree_key(path: str) -> bytes:
    """Its folder's name, which stays when its project moves."""
    return key(os.path.basename(path))


def save_worktree(worktree: Worktree) -> Statement:
    about = (worktree_key(worktree.path), not worktree.pruned, key(worktree.store))
    return "REPLACE INTO worktrees VALUES (?, ?, ?, ?)", (*about, dumps(worktree))


def insert_label(label: str, launch: Launch) -> Statement:
    return "INSERT OR IGNORE INTO labels VALUES (?, ?)", (key(label), launch.id)


def insert_text(digest: str, record: str) -> Statement:
    return "INSERT OR IGNORE INTO texts VALUES (?, ?)", (digest, record)


def insert_mail(envelope: Envelope) -> Statement:
    values = (envelope.mail.id, key(envelope.parent), dumps(envelope))
    return "INSERT OR IGNORE INTO mail VALUES (?, ?, ?)", values


def save_lease(lease: SessionLease) -> Statement:
    return "REPLACE INTO leases VALUES (?, ?)", (lease.id, dumps(lease))


def add_spending(launch: Launch, day: str, output_tokens: float, cost: float) -> Statement:
    spec = launch.spec
    about = (spec.account, spec.project, spec.process.agent, spec.process.model.reference)
    budget = spec.limits.budget and spec.limits.budget.id
    statement = (
        "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (launch, day) DO UPDATE SET"
        " output_tokens = output_tokens + excluded.output_tokens, cost = cost + excluded.cost"
    )
    return statement, (launch.id, day, *map(key, about), int(output_tokens), cost, budget)


def add_input(launch: Launch, day: str, usage: Usage) -> Statement:
    statement = (
        "INSERT INTO inputs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (launch, day) DO UPDATE SET"
        " new = new + excluded.new, cache_read = cache_read + excluded.cache_read,"
        " cache_write = cache_write + excluded.cache_write, priced = priced AND excluded.priced"
    )
    tokens = map(int, (usage.input, usage.cache_read, usage.cache_write))
    return statement, (launch.id, day, *tokens, launch.spec.priced)
