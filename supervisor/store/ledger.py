"""What each launch has spent on each day. It is apart from the history, which may be pruned."""

import time
from collections import defaultdict
from functools import cached_property

from pi_subagents.supervisor.pi.messages import Cost, Usage
from pi_subagents.supervisor.store import schema
from pi_subagents.supervisor.store.database import Database
from pi_subagents.supervisor.store.records import PROJECT_PARENT, Budget, Launch


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._totals: dict[tuple[str, str], float] = {}
        """By account and day. They stay right while the database cannot be written."""

    def add(self, launch: Launch, usage: Usage) -> None:
        account, cost, day = launch.spec.account, usage.cost.total, _today()
        self._totals[self._counted(account)] = self.spent(account) + cost
        for budget in launch.spec.limits.budgets:
            self._spent_by_key[budget.key] += cost
        spending = schema.add_spending(launch, day, usage.output, cost)
        with self._database.one_commit():
            for statement, values in (spending, schema.add_input(launch, day, usage)):
                self._database.write(statement, *values)

    def bring_up_to(self, launch: Launch, usage: Usage) -> None:
        """Add what a launch spent after its supervisor had died."""
        query = "SELECT total(output_tokens), total(cost) FROM ledger WHERE launch = ?"
        ((tokens, cost),) = self._database.read(query, launch.id)
        query = (
            "SELECT total(new), total(cache_read), total(cache_write) FROM inputs WHERE launch = ?"
        )
        ((new, read, written),) = self._database.read(query, launch.id)
        missed = Usage(
            input=max(0, usage.input - new),
            output=max(0, usage.output - tokens),
            cache_read=max(0, usage.cache_read - read),
            cache_write=max(0, usage.cache_write - written),
            cost=Cost(total=max(0, usage.cost.total - cost)),
        )
        self.add(launch, missed)

    def spent(self, account: str) -> float:
        """All that a Pi session's children have cost. A project never ends, so it counts today."""
        counted = self._counted(account)
        if counted not in self._totals:
            query = "SELECT total(cost) FROM ledger WHERE account = ? AND day >= ?"
            ((total,),) = self._database.read(query, schema.key(account), counted[1])
            self._totals[counted] = total
        return self._totals[counted]

    def left_of(self, budget: Budget) -> float:
        spent = self._spent_by_key.get(budget.key, 0)
        return round(budget.dollars - spent, 9)  # Ten times 0.1 is a little under 1.

    @cached_property
    def _spent_by_key(self) -> defaultdict[str, float]:
        """A row's budget has the keys of all that it is within, so no index could find one."""
        spent = defaultdict[str, float](float)
        query = "SELECT budget, cost FROM ledger WHERE budget IS NOT NULL"
        for keys, cost in self._database.read(query):
            for key in keys.split("/"):
                spent[key] += cost
        return spent

    def _counted(self, account: str) -> tuple[str, str]:
        """The account, and the first day that counts for it."""
        return account, _today() if account.startswith(PROJECT_PARENT) else ""


def _today() -> str:
    return schema.day_of(time.time())
