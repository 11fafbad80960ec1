"""What a launch may cost, and for how long it may run. A model only narrows what a person set."""

import hashlib
import secrets
from dataclasses import dataclass, replace

from msgspec import structs

from pi_subagents.supervisor.agents import models
from pi_subagents.supervisor.agents.definition import Definition
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.queue import budgets
from pi_subagents.supervisor.settings import Pin, Settings
from pi_subagents.supervisor.store.records import Budget, LaunchSpec


@dataclass(frozen=True)
class Limiter:
    """For one entry of a call."""

    entry: CallEntry
    definition: Definition
    settings: Settings
    by_human: bool = False
    call_key: str = ""
    earlier: LaunchSpec | None = None
    """Of the launch that it resumes."""
    enclosing: LaunchSpec | None = None
    """Of the child that asks for it, with its tool or with a command."""

    @property
    def overrides(self) -> Pin:
        """What a person has chosen for this child, now or when they last launched it."""
        entry, before = self.entry, self.earlier.limits.overrides if self.earlier else Pin()
        if self._changes_agent:  # Its turns still bind, and nothing lifts the new agent's pins.
            turns = before.max_turns
            before = Pin(max_turns=turns and min(turns, self.definition.max_turns or turns))
        if not self._is_a_persons_new_word:
            return before
        is_alone = not entry.step or not entry.step.batch
        own_cost = entry.max_cost or (entry.total_cost if is_alone else 0)
        return Pin(
            model=entry.model or before.model,
            thinking=entry.thinking or models.level_after(entry.model) or before.thinking,
            max_turns=entry.max_turns or None,
            max_cost_usd=(not entry.each and own_cost) or None,
        )

    @property
    def users_seconds(self) -> float | None:
        if self._is_a_persons_new_word:
            return self.entry.timeout_ms / 1000 or None
        return self.earlier.limits.users_seconds if self.earlier else None

    @property
    def time_seconds(self) -> float | None:
        in_settings = (self.settings.max_minutes or 0) * 60
        return _least(self.entry.timeout_ms / 1000, self.users_seconds, in_settings)

    @property
    def max_turns(self) -> int | None:
        users = self.overrides.max_turns
        is_lifted = users and self.definition.pin.max_turns is not None
        own = 0 if is_lifted else self.definition.max_turns
        return int(_least(self.entry.max_turns, users, own, self.settings.max_turns) or 0) or None

    @property
    def budget(self) -> Budget | None:
        entry, by_model = self.entry, not self.by_human
        above = self.enclosing.limits.budgets if self.enclosing else ()
        found = self._from_earlier()
        if entry.total_cost:
            found.append(Budget(self.call_key, entry.total_cost, by_model=by_model))
        if entry.max_cost:
            found.append(Budget(new_key(), entry.max_cost, scope="entry", by_model=by_model))
        if (pinned := self.definition.pin.max_cost_usd) and not self.overrides.max_cost_usd:
            goes_on = by_model and not self._changes_agent and self._earlier_agents_budget
            found.append(Budget(goes_on.key if goes_on else "", pinned, scope="agent"))
        inherited = {each.key: structs.replace(each, scope="above") for each in above}
        return budgets.nested([*inherited.values(), *(e for e in found if e.key not in inherited)])

    def without_its_own_cost(self) -> "Limiter":
        return replace(self, entry=replace(self.entry, max_cost=0, total_cost=0))

    @property
    def _is_a_persons_new_word(self) -> bool:
        return self.by_human and not self.entry.is_rerun

    @property
    def _changes_agent(self) -> bool:
        name = self.definition.name.lower()
        return self.earlier is not None and self.earlier.process.agent.lower() != name

    @property
    def _earlier_agents_budget(self) -> Budget | None:
        before = self.earlier.limits.budgets if self.earlier else ()
        return next((each for each in before if each.scope == "agent"), None)

    def _from_earlier(self) -> list[Budget]:
        """A model goes on with what is left. A person's rerun gets the same sums anew."""
        entry, before = self.entry, self.earlier.limits.budgets if self.earlier else ()
        given = [each for each in before if each.scope in ("call", "entry")]
        if not self.by_human:
            if self._changes_agent and (agents := self._earlier_agents_budget):
                given.append(structs.replace(agents, scope="entry"))
            has_new = entry.max_cost or entry.total_cost
            return [each for each in given if not (each.by_model and has_new)]
        kept = (e for e in given if entry.is_rerun and not (e.scope == "call" and entry.total_cost))
        return [structs.replace(each, id=_digest(each.key, self.call_key)) for each in kept]


def new_key() -> str:
    return secrets.token_hex(6)


def _digest(*keys: str) -> str:
    return hashlib.sha256("".join(keys).encode()).hexdigest()[:12]


def _least(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)
