"""Decides which launches may leave the queue, and which have run out of money."""

from collections import Counter
from collections.abc import Callable, Iterable

from pi_subagents.supervisor.store.records import Launch, Limits, Stage


def admissible(live: Iterable[tuple[Launch, Limits]]) -> list[Launch]:
    """In order. A parent's children share its slots, and each is held to its own caller's limit."""
    live = list(live)
    running = Counter(each.spec.parent for each, _ in live if each.stage is not Stage.QUEUED)
    admitted = []
    for launch, limits in live:
        waits = launch.stage is Stage.QUEUED and not launch.checkpoint.stopped_by
        if waits and running[launch.spec.parent] < limits.max_concurrent:
            running[launch.spec.parent] += 1
            admitted.append(launch)
    return admitted


def over_budget(
    live: Iterable[tuple[Launch, Limits]], spent: Callable[[str], float]
) -> list[Launch]:
    return [
        launch
        for launch, limits in live
        if limits.max_cost_usd is not None and spent(launch.spec.account) >= limits.max_cost_usd
    ]
