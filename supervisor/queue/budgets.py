"""Budgets within budgets. The ledger knows what is left of each."""

from collections.abc import Iterable

from msgspec.structs import replace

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
