"""The console's picture of all children: which rows there are, in what order, and their totals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pi_subagents.supervisor import tally, text
from pi_subagents.supervisor.data import Ask, Row
from pi_subagents.widgets.child_list import Item, heading_of

_Rank = tuple[int, float]
_ASKING = 0
_FOLDED_ABOVE = 8
"""A larger batch is folded at first, if it has ended before the console sees it."""


class Board:
    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        """By session file, so that a resume replaces its old row."""
        self._live: dict[str, Row] = {}
        self._filter = ""
        self._folded: dict[str, bool] = {}
        """By the key of a batch's heading."""
        self._items: list[Item] | None = None
        self._ended_totals: tuple[int, float, bool] | None = None

    @property
    def live(self) -> list[Row]:
        return list(self._live.values())

    @property
    def asks(self) -> list[tuple[Row, Ask]]:
        """The one that expires first comes first."""
        found = [(row, ask) for row in self._live.values() for ask in row.asks]
        return sorted(found, key=lambda pair: (pair[1].for_user, pair[1].expires_at))

    def take(self, rows: Iterable[Row]) -> None:
        for row in rows:
            key, old = row.session_file, self.rows.get(row.session_file)
            # History is fetched while updates arrive, so it may be the older news.
            if old and old.id != row.id and not row.live and old.started_at > row.started_at:
                continue
            if old and old.id != row.id:
                del self.rows[key]  # A resume arrives anew.
            self.rows[key] = row
            if row.live:
                self._live[key] = row
                self._folded.setdefault(heading_of(row), False)
            else:
                self._live.pop(key, None)
            if old is None or _rank(old) != _rank(row) or (self._filter and old.state != row.state):
                self._items = None
            if not row.live or (old and not old.live):
                self._ended_totals = None

    def keep_only(self, project: str | None) -> None:
        """Forget what is live, which the next update brings, and what is out of scope."""
        kept = [r for r in self.rows.values() if not r.live and project in (None, r.project)]
        self.rows, self._live, self._items, self._ended_totals = {}, {}, None, None
        self.take(kept)

    def set_filter(self, words: str) -> None:
        self._filter, self._items = words.lower(), None

    def fold(self, heading: str, *, folded: bool) -> None:
        self._folded[heading], self._items = folded, None

    def lead_of(self, batch: Item) -> Row:
        """The member that most needs a look."""
        rows = (self.rows[key] for key in batch.members)
        return min(rows, key=lambda row: (not row.asks, row.state not in tally.BAD, _rank(row)))

    @property
    def items(self) -> list[Item]:
        """The same list for as long as the order stands."""
        if self._items is None:
            self._items = self._order()
        return self._items

    def _order(self) -> list[Item]:
        shown = {key: row for key, row in self.rows.items() if self._passes(row)}
        ranks = {key: _rank(row) for key, row in shown.items()}
        under: dict[str | None, list[str]] = defaultdict(list)
        members: dict[str, list[str]] = defaultdict(list)
        for key, row in self.rows.items():
            members[heading_of(row)].append(key)
        for key, row in shown.items():
            chain = list(_ancestors(row, shown))
            parent = chain[0] if chain and key not in chain else None
            if heading := heading_of(row):
                if heading not in ranks:
                    under[parent].append(heading)
                ranks[heading], parent = min(ranks.get(heading, ranks[key]), ranks[key]), heading
            under[parent].append(key)
        for key, row in shown.items():  # A family is as urgent as its most urgent member.
            for above in _ancestors(row, shown):
                for each in filter(None, (above, heading_of(shown[above]))):
                    ranks[each] = min(ranks[each], (ranks[key][0], ranks[each][1]))

        def family(parent: str | None, depth: int, *, folded: bool) -> Iterator[Item]:
            for key in sorted(under.get(parent, ()), key=ranks.__getitem__):
                if folded and ranks[key][0] != _ASKING:
                    continue
                own = tuple(members.get(key, ()))
                is_folded = not self._filter and self._folded.get(key, len(own) > _FOLDED_ABOVE)
                yield Item(key, depth, own, folded=is_folded)
                yield from family(key, depth + 1, folded=is_folded)

        return list(family(None, 0, folded=False))

    def _passes(self, row: Row) -> bool:
        about = self._filter and f"{row.label} {row.title} {row.agent} {row.state} {row.id}".lower()
        return all(word in about for word in self._filter.split())

    def totals(self) -> str:
        if self._ended_totals is None:
            self._ended_totals = _sums([row for row in self.rows.values() if not row.live])
        tokens, cost, unpriced = (
            a + b for a, b in zip(self._ended_totals, _sums(self.live), strict=True)
        )
        counts = f"{len(self._live)} live · {len(self.rows) - len(self._live):,} ended"
        unknown = "+?" if unpriced else ""
        return f"{counts} · {text.tokens(tokens)} out · {text.dollars(cost)}{unknown}"


def _rank(row: Row) -> _Rank:
    if row.live:
        return _ASKING if row.asks else 1, 0  # In order of arrival, which nothing later changes.
    return 2 if row.kept_worktree or row.processes else 3, -(row.ended_at or 0)


def _ancestors(row: Row, rows: dict[str, Row]) -> Iterator[str]:
    """Resumes can make a ring, so each is given once."""
    seen: set[str] = set()
    while row.parent in rows and row.parent not in seen:
        seen.add(row.parent)
        yield row.parent
        row = rows[row.parent]


def _sums(rows: list[Row]) -> tuple[int, float, bool]:
    tokens, cost = sum(row.spent[0] for row in rows), sum(row.spent[1] for row in rows)
    return tokens, cost, any(row.cost is None and row.output_tokens for row in rows)
