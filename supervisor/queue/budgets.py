"""Budgets within budgets, and what has been spent of each."""

from collections.abc import Iterable

from msgspec.structs import replace

from pi_subagents.supervisor.store.database import Database
from pi_subagents.supervisor.store.ledger import Ledger
from pi_subagents.supervisor.store.records import Budget, LaunchSpec


def nested(budgets: Iterable[Budget]) -> Budget | None:
    """The last, within all those before it. Of two with one key, the later counts."""
    inner = None
    for each in {each.key: each for each in budgets}.values():
        inner = replace(each, id=f"{inner.id}/{each.key}" if inner else each.key, within=inner)
    return inner


def capped(reviewer: LaunchSpec, dollars: float) -> LaunchSpec:
    """With a budget of its own within its child's, and no fallback that would escape it."""
    above = (replace(each, scope="above") for each in reviewer.limits.budgets)
    limits = replace(reviewer.limits, budget=nested([*above, Budget("", dollars, scope="agent")]))
    fallback = reviewer.fallback if reviewer.fallback and reviewer.fallback.priced else None
    return replace(reviewer, limits=limits, fallback=fallback)


def rekeyed(spec: LaunchSpec, old: str, new: str) -> LaunchSpec:
    """An agent's budget is planned with no key, since each of its launches has one of its own."""
    if all(each.key != old for each in spec.limits.budgets):
        return spec
    budget = nested(replace(e, id=new) if e.key == old else e for e in spec.limits.budgets)
    return replace(spec, limits=replace(spec.limits, budget=budget))


class Budgets:
    """The ledger charges a launch's cost to one id, which holds the keys of all its budgets."""

    def __init__(self, ledger: Ledger, database: Database) -> None:
        self._ledger, self._database = ledger, database
        self._charged: dict[str, set[str]] = {}
        """For each key, the ids that hold it."""

    def note_in_use(self, budget: Budget) -> None:
        for each in budget.outermost_first:
            self._ids(each.key).add(budget.id)

    def left(self, budget: Budget) -> float:
        spent = sum(map(self._ledger.spent_of, self._ids(budget.key))) if budget.key else 0
        return round(budget.dollars - spent, 9)  # Ten times 0.1 is a little under 1.

    def _ids(self, key: str) -> set[str]:
        if key not in self._charged:
            query = "SELECT DISTINCT budget FROM ledger WHERE instr('/' || budget || '/', ?)"
            self._charged[key] = {each for (each,) in self._database.read(query, f"/{key}/")}
        return self._charged[key]
