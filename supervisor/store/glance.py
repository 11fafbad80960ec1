"""Counts what the store holds while no supervisor runs. It changes nothing and waits for nobody."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

UNFINISHED = "unfinished"
_QUERY = (
    f"SELECT CASE WHEN ended IS NULL THEN '{UNFINISHED}' ELSE needs END, count(*) FROM launches"
    " WHERE replaced = 0 GROUP BY 1"
)


def counts(database: Path) -> dict[str, int]:
    """The launches by what they need. It is empty if the file is missing, in use or unreadable."""
    # A supervisor that exited left no log. Without one, no lock or shared memory is needed, which
    # NFS would not give.
    how = "mode=ro" if Path(f"{database}-wal").exists() else "immutable=1"
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{database.as_uri()}?{how}", uri=True, timeout=0)) as db,
    ):
        return dict(db.execute(_QUERY).fetchall())
    return {}
