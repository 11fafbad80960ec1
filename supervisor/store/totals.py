"""Figures over the whole history and the ledger, and the deletion of old history."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pi_subagents.supervisor.data import Overview, Spending, dumps
from pi_subagents.supervisor.protocol.requests import Prune
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.database import Database
from pi_subagents.supervisor.store.schema import PARENT, day_of, key

REVIEW_FILES = ("began.json", "changes.json", "diff")
"""What a review keeps beside the child's session file."""
_PAGE = 500
_GROUPS = {"day": "day DESC", "agent": "total(cost) DESC", "model": "total(cost) DESC"}
_LACKS_INPUT = "output_tokens AND NOT coalesce(new + cache_read + cache_write, 0)"
_LACKS_PRICE = "output_tokens AND NOT coalesce(priced, cost > 0)"
"""Where an earlier release did not record whether it had a price, a cost of zero is not trusted."""
_BATCH = "json_extract(record, '$.spec.step.batch')"
_NO_PERSON_HAD = (
    "CASE WHEN json_valid(own.record) THEN json_extract(own.record, '$.ending.unseen')"
    " OR json_extract(own.record, '$.checkpoint.stoppedBy') = 'PARENT' END"
)
"""A stopped child is never marked as unread, and the user may not know that a model stopped it."""
_REVIEWS_A_LIVE_CHILD = (
    "json_extract(record, '$.spec.round') NOT NULL AND json_extract(record, '$.spec.above') IN"
    " (SELECT id FROM launches WHERE ended IS NULL)"
)
"""Its launches are that child's count of rounds."""
_IS_NEEDED = (
    "((kept AND id NOT IN (SELECT launch FROM labels WHERE CAST(label AS TEXT) IN"
    " (SELECT value FROM json_each(?))))"
    " OR (uncollected AND needs != '') OR EXISTS (SELECT 1 FROM launches AS own"
    f" JOIN mail USING (id) WHERE own.session_file = launches.session_file AND {_NO_PERSON_HAD}))"
)
"""It has a worktree or a process, or a result that neither its parent nor a person has had.

The parameter lists the labels of worktrees that are about to go.
"""


class OldChild(NamedTuple):
    session_file: str
    batch: str
    is_needed: bool
    is_unseen: bool


def overview(database: Database, project: str | None) -> Overview:
    where, values = _of(project)
    query = (
        "SELECT needs, count(*) FROM launches WHERE replaced = 0 AND ended NOT NULL"
        f" AND {where} GROUP BY needs"
    )
    needs = dict(database.read(query, *values))
    query = (
        "SELECT total(output_tokens), total(cost), total(cost * (day = ?))"
        f" FROM ledger WHERE {where}"
    )
    ((tokens, cost, today),) = database.read(query, day_of(time.time()), *values)
    reasons = {reason: count for reason, count in needs.items() if reason}
    return Overview(sum(needs.values()), reasons, int(tokens), cost, today)


def spending(database: Database, project: str | None, by: str, days: int) -> list[Spending]:
    where, values = _of(project)
    query = (
        f"SELECT {by}, count(DISTINCT launch), total(output_tokens), total(cost),"
        " sum(new), sum(cache_read), sum(cache_write),"
        f" count(DISTINCT CASE WHEN {_LACKS_INPUT} THEN launch END),"
        f" count(DISTINCT CASE WHEN {_LACKS_PRICE} THEN launch END)"
        " FROM ledger LEFT JOIN inputs USING (launch, day)"
        f" WHERE day >= ? AND {where} GROUP BY {by} ORDER BY {_GROUPS[by]}"
    )
    found = database.read(query, day_of(max(0, time.time() - (days - 1) * 86_400)), *values)
    return [
        Spending(_text(name), count, int(tokens), *rest) for name, count, tokens, *rest in found
    ]


def under(database: Database, session_file: str) -> list[str]:
    """The launches of a child's reviewers and own children, the oldest first."""
    query = f"SELECT id FROM launches WHERE {PARENT} = ? ORDER BY rowid"
    return [each for (each,) in database.read(query, key(session_file))]


def older_than(
    database: Database, request: Prune, going: Sequence[str], offset: int
) -> list[OldChild]:
    """One page of them."""
    where, values = _of(request.project)
    query = (
        f"SELECT session_file, {_BATCH}, {_IS_NEEDED} OR ({_REVIEWS_A_LIVE_CHILD}), needs != ''"
        " FROM launches"
        f" WHERE replaced = 0 AND ended < ? AND {where} AND json_valid(record) LIMIT ? OFFSET ?"
    )
    found = database.read(query, _labels(going), request.before, *values, _PAGE, offset)
    return [
        OldChild(_text(file), batch or "", is_needed=bool(needed), is_unseen=bool(unseen))
        for file, batch, needed, unseen in found
    ]


def batches_in_need(database: Database, going: Sequence[str]) -> set[str]:
    """A batch stays whole while one member is needed, so that it can still be resumed."""
    query = (
        f"SELECT {_BATCH} FROM launches WHERE replaced = 0 AND {_IS_NEEDED} AND json_valid(record)"
    )
    return {batch for (batch,) in database.read(query, _labels(going)) if batch}


def own_files(database: Database, session_file: str) -> list[str]:
    """Those that we made for this child. A session that the user had it resume is theirs."""
    query = (
        "SELECT id, name, json_extract(record, '$.session.created') FROM launches"
        " WHERE session_file = ?"
    )
    launches, folder = database.read(query, key(session_file)), session_file.rpartition("/")[0]
    stems = (f"{folder}/{name}-{own}" for own, name, _ in launches)
    files = [f"{stem}.{kind}.md" for stem in stems for kind in ("report", "message")]
    files += [f"{session_file}.{own}.{kind}" for own, _, _ in launches for kind in REVIEW_FILES]
    is_ours = any(created or session_file.endswith(f"-{own}.jsonl") for own, _, created in launches)
    return [*files, session_file] if is_ours else files


def forget(database: Database, session_files: Sequence[str]) -> None:
    """With the mail about them that their parents have not had. The ledger stays."""
    with database.one_commit():
        database.write(
            "DELETE FROM mail WHERE CASE WHEN json_valid(record) THEN json_extract(record,"
            " '$.mail.details.sessionFile') END IN (SELECT value FROM json_each(?))",
            dumps(session_files),
        )
        for each in map(key, session_files):
            own = "SELECT id FROM launches WHERE session_file = ?"
            database.write(f"DELETE FROM labels WHERE launch IN ({own})", each)
            database.write("DELETE FROM launches WHERE session_file = ?", each)
        database.write(
            "DELETE FROM worktrees WHERE NOT kept AND NOT EXISTS"
            " (SELECT 1 FROM labels WHERE label = CAST(? || name AS BLOB))",
            labels.of_worktree(""),
        )
        database.write(
            "DELETE FROM texts WHERE NOT EXISTS"
            " (SELECT 1 FROM labels WHERE label = CAST(? || digest AS BLOB))",
            labels.of_text(""),
        )


def _labels(worktrees: Sequence[str]) -> str:
    return dumps([labels.of_worktree(path) for path in worktrees])


def _of(project: str | None) -> tuple[str, list[bytes]]:
    return ("project = ?", [key(project)]) if project else ("1", [])


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="surrogatepass")
