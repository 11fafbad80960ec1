"""How a batch stands, in the same words everywhere."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.text import dollars

BAD = (State.FAILED, State.TIMED_OUT, State.IDLE, State.CANCELLED)
_ORDER = ("asking", *BAD, State.PARKED, "running", "queued", "waiting", State.COMPLETED)


@dataclass(frozen=True)
class Tally:
    name: str
    ended: int
    total: int
    counts: str
    """Failures come first."""
    cost: str
    has_failures: bool

    def __str__(self) -> str:
        return f"{self.name} · {self.ended}/{self.total} · {self.counts} · {self.cost}"


def session_of(row: Row) -> str:
    if row.parent.startswith("project:"):
        return "Without Pi"
    return f"Pi: {row.session}" if row.session else "Pi"


def of(rows: Collection[Row], name: str = "") -> Tally:
    """A reviewer's cost counts as its child's, so its own row counts only among reviewers."""
    members = [row for row in rows if not row.reviews] or rows
    cost = sum(row.spent[1] + row.review_cost for row in members)
    counts = Counter(map(_word, members))
    is_unpriced = any(row.cost is None and row.output_tokens for row in rows)
    return Tally(
        name or next(iter(rows)).batch_name,
        sum(not row.live for row in members),
        len(members),
        ", ".join(f"{counts[word]:,} {word}" for word in _ORDER if counts[word]),
        dollars(cost) + ("+?" if is_unpriced else ""),
        has_failures=any(counts[state] for state in BAD),
    )


def _word(row: Row) -> str:
    if row.asks:
        return "asking"
    if row.state is State.QUEUED:
        return "waiting" if row.waiting_on else "queued"
    return "running" if row.live and row.state is not State.PARKED else row.state
