"""Tells a caller the limits that really hold for its launch, or that nothing is left to spend."""

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.store.records import Budget, LaunchSpec
from pi_subagents.supervisor.text import counted, dollars

_UNITS = (("hour", 3_600), ("minute", 60))


def echo(spec: LaunchSpec, launches: Launches, *, asked_seconds: float, asked_turns: int) -> str:
    """Nothing, if it has no limit."""
    limits, each = spec.limits, " each" if spec.step.group else ""
    parts = _costs(spec, launches)
    if seconds := limits.time_seconds:
        parts.append(_length(seconds) + each + _if_lower(seconds, asked_seconds))
    if turns := limits.max_turns:
        parts.append(counted(turns, "turn") + each + _if_lower(turns, asked_turns))
    return f"Limits: {'; '.join(parts)}." if parts else ""


def require_money(spec: LaunchSpec, launches: Launches) -> None:
    used_up = [each for each in spec.limits.budgets if launches.ledger.left_of(each) <= 0]
    if not (budget := min(used_up, key=lambda each: each.by_model, default=None)):
        return
    amount, name = _sum(budget.dollars), spec.process.name
    if budget.scope == "above":
        raise Refusal(f"The {amount} that you and your children may cost is used up.")
    if budget.by_model:
        raise Refusal(
            f"The {amount} that you allowed {name} is used up."
            " Give a new maxCostUsd only if the user allows more."
        )
    words = f"The {amount} that the user allowed {name} is used up. Only they can resume it."
    is_one_of_many = budget.scope != "call" and spec.step.batch and not spec.step.resumed_singly
    raise Refusal(f"{words} You can resume the others one by one." if is_one_of_many else words)


def _costs(spec: LaunchSpec, launches: Launches) -> list[str]:
    """A limit goes unsaid if one that covers as much, or more, is reached before it."""
    found: list[tuple[float, str]] = []
    if total := spec.limits.max_cost_usd:
        left = total - launches.ledger.spent(spec.account)
        found.append((left, f"{_rest(left, total)} for all children together (the user's limit)"))
    for budget in spec.limits.budgets:
        left = launches.ledger.left_of(budget)
        found.append((left, _rest(left, budget.dollars) + _covered(budget, spec)))
    if not spec.step.batch or spec.step.resumed_singly:
        return [words for _, words in sorted(found)[:1]]
    return [words for at, (left, words) in enumerate(found) if all(left < e for e, _ in found[:at])]


def _covered(budget: Budget, spec: LaunchSpec) -> str:
    step = spec.step
    match budget.scope:
        case "above":
            return ", shared with the child that started it"
        case "agent":
            return f"{' each' if step.group else ''} (the user's limit for {spec.process.agent})"
        case "entry":
            return " for the group together" if step.group else ""
    return " for the batch together" if step.batch and not step.resumed_singly else ""


def _rest(left: float, total: float) -> str:
    return _sum(total) if left >= total else f"{_sum(left)} left of {_sum(total)}"


def _sum(amount: float) -> str:
    return f"${amount:.2f}" if round(amount, 2) == round(amount, 4) > 0 else dollars(amount)


def _length(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds % size == 0:
            return counted(int(seconds // size), unit)
    return "1 second" if seconds == 1 else f"{seconds:.10g} seconds"


def _if_lower(holds: float, asked: float) -> str:
    return " (the user's limit)" if holds < asked else ""
