"""The console's picture of all children: which rows there are, in what order, and their totals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from pi_subagents.supervisor import tally, text
from pi_subagents.supervisor.data import Ask, Overview, Row
from pi_subagents.widgets.child_list import Item

NEEDS = ("asking", "failed", "parked", "to review", "unread")
"""The most urgent first."""
_Rank = tuple[int, float]
_ASKING = 0
_FOLDED_ABOVE = 8
"""A larger batch is folded at first, if it has ended before the console sees it."""


class Board:
    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        """By session file, so that a resume replaces its old row."""
        self.overview = Overview()
        self._live: dict[str, Row] = {}
        self._filter = ""
        self._folded: dict[str, bool] = {}
        """By the key of a heading."""
        self._items: list[Item] | None = None
        self._is_unpriced = False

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
            self._is_unpriced |= row.cost is None and row.output_tokens > 0
            if row.live:
                self._live[key] = row
                self._folded.setdefault(_batch_of(row), False)
            else:
                self._live.pop(key, None)
            if old is None or _rank(old) != _rank(row) or (self._filter and old.state != row.state):
                self._items = None

    def clear(self) -> None:
        self.rows, self._live, self._items, self._is_unpriced = {}, {}, None, False

    def set_filter(self, words: str) -> None:
        self._filter, self._items = words.lower(), None

    def fold(self, heading: str, *, folded: bool) -> None:
        self._folded[heading], self._items = folded, None

    def reveal(self, row: Row) -> None:
        for each in (row, *(self.rows[key] for key in _ancestors(row, self.rows))):
            for heading in (_batch_of(each), _session_of(each)):
                self.fold(heading, folded=False)

    def lead_of(self, heading: Item) -> Row | None:
        """The member that most needs a look."""
        rows = (self.rows[key] for key in heading.members if key in self.rows)
        return min(
            (row for row in rows if row.live or not row.reviews),
            key=lambda r: (not r.asks, r.retry_at is None, r.state not in tally.BAD, _rank(r)),
            default=None,
        )

    def next_needing(self, after: Row | None) -> Row | None:
        """In order of urgency, and round again."""
        rows = sorted((row for row in self.rows.values() if row.needs), key=_urgency)
        later = [row for row in rows if after and _urgency(row) > _urgency(after)]
        return next(iter(later or rows), None)

    def lacks_some_needs(self) -> bool:
        held = sum(bool(row.needs) and not row.live for row in self.rows.values())
        return sum(self.overview.needs.values()) > held

    def needs(self) -> str:
        counts = Counter(self.overview.needs) + Counter(row.needs for row in self._live.values())
        return " · ".join(f"{counts[word]:,} {word}" for word in NEEDS if counts[word])

    def totals(self) -> str:
        whole, unknown = self.overview, "+?" if self._is_unpriced else ""
        costs = (
            f"{text.dollars(whole.cost_today)} today · {text.dollars(whole.cost)}{unknown} in all"
        )
        counts = f"{len(self._live)} live · {whole.ended:,} ended"
        return f"{counts} · {costs} · {text.tokens(whole.output_tokens)} out"

    @property
    def items(self) -> list[Item]:
        """The same list for as long as the order stands."""
        if self._items is None:
            self._items = self._order()
        return self._items

    def _order(self) -> list[Item]:
        shown = {key: row for key, row in self.rows.items() if self._passes(row)}
        tops = [row for row in self.rows.values() if row.parent not in self.rows]
        has_sessions = len({row.parent for row in tops}) > 1
        members: dict[str, list[str]] = defaultdict(list)
        above: dict[str, str] = {}
        ranks = {key: _rank(row) for key, row in shown.items()}
        for key, row in self.rows.items():
            chain = list(_ancestors(row, shown))
            top = _session_of(row) if has_sessions else ""
            parent = chain[0] if chain and key not in chain else top
            if row.batch:
                above[_batch_of(row)] = parent
            above[key] = _batch_of(row) or parent
            oldest = shown[chain[-1]] if chain else row
            for heading in filter(None, (_batch_of(row), _session_of(oldest))):
                members[heading].append(key)
        for key, row in shown.items():  # A family is as urgent as its most urgent member.
            own, passed = _rank(row), {key}
            while (key := above.get(key, "")) and key not in passed:
                passed.add(key)
                ranks[key] = min(ranks.get(key, own), own)
        under: dict[str, list[str]] = defaultdict(list)
        for key in sorted(ranks, key=ranks.__getitem__):
            under[above.get(key, "")].append(key)

        def family(parent: str, depth: int, *, folded: bool) -> Iterator[Item]:
            for key in under.get(parent, ()):
                if folded and ranks[key][0] != _ASKING:
                    continue
                own, is_session = tuple(members.get(key, ())), key.startswith("session:")
                is_large = len(own) > _FOLDED_ABOVE and not is_session
                is_folded = not self._filter and self._folded.get(key, is_large)
                title = self._title_of(key, own) if is_session else ""
                yield Item(key, depth, own, folded=is_folded, title=title, under=parent)
                yield from family(key, depth + (not is_session), folded=is_folded)

        return list(family("", 0, folded=False))

    def _title_of(self, session: str, members: tuple[str, ...]) -> str:
        own = [row for key in members if _session_of(row := self.rows[key]) == session]
        return tally.session_of(max(own, key=lambda row: row.started_at)) if own else "Pi"

    def _passes(self, row: Row) -> bool:
        about = (
            self._filter
            and f"{row.label} {row.title} {row.agent} {row.state} {row.id} {row.batch_name}".lower()
        )
        return all(word in about for word in self._filter.split())


def _batch_of(row: Row) -> str:
    return f"batch:{row.batch}" if row.batch else ""


def _session_of(row: Row) -> str:
    return f"session:{row.parent}"


def _urgency(row: Row) -> tuple[int, float, str]:
    return NEEDS.index(row.needs), -row.started_at, row.id


def _rank(row: Row) -> _Rank:
    if row.live:
        return _ASKING if row.asks else 1, 0  # In order of arrival, which nothing later changes.
    return 2 if row.existing_worktree or row.processes else 3, -(row.ended_at or 0)


def _ancestors(row: Row, rows: dict[str, Row]) -> Iterator[str]:
    """Resumes can make a ring, so each is given once."""
    seen: set[str] = set()
    while row.parent in rows and row.parent not in seen:
        seen.add(row.parent)
        yield row.parent
        row = rows[row.parent]
