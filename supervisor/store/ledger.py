"""What each launch has spent on each day. It is apart from the history, which may be pruned."""

import time

from pi_subagents.supervisor.pi.messages import Cost, Usage
from pi_subagents.supervisor.store import schema
from pi_subagents.supervisor.store.database import Database
from pi_subagents.supervisor.store.records import PROJECT_PARENT, Launch


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._budgets: dict[str, float] = {}
        self._totals: dict[tuple[str, str], float] = {}
        """By account and day. They stay right while the database cannot be written."""

    def add(self, launch: Launch, usage: Usage) -> None:
        account, cost, day = launch.spec.account, usage.cost.total, _today()
        self._totals[self._counted(account)] = self.spent(account) + cost
        if budget := launch.spec.limits.budget:
            self._budgets[budget.id] = self.spent_of(budget.id) + cost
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

    def spent_of(self, budget_id: str) -> float:
        if budget_id not in self._budgets:
            query = "SELECT total(cost) FROM ledger WHERE budget = ?"
            ((self._budgets[budget_id],),) = self._database.read(query, budget_id)
        return self._budgets[budget_id]

    def _counted(self, account: str) -> tuple[str, str]:
        """The account, and the first day that counts for it."""
        return account, _today() if account.startswith(PROJECT_PARENT) else ""


def _today() -> str:
    return schema.day_of(time.time())
