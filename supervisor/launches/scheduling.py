"""Decides which launches may leave the queue, and which have run out of money."""

from collections import Counter
from collections.abc import Callable, Iterable

from pi_subagents.supervisor.store.records import Launch, Limits, Stage

MAX_LIVE_CHILDREN = 4_096


def admissible(live: Iterable[tuple[Launch, Limits]]) -> list[Launch]:
    """In order. A parent's children share its slots, and each is held to its own caller's limit."""
    live = list(live)
    running = Counter(each.spec.parent for each, _ in live if each.has_slot)
    in_use = {path for each, _ in live if each.has_slot for path in worktrees_of(each)}
    admitted = []
    for launch, limits in live:
        waits = launch.stage is Stage.QUEUED and not launch.checkpoint.stopped_by
        has_room = waits and running[launch.spec.parent] < limits.max_concurrent
        if has_room and in_use.isdisjoint(worktrees_of(launch)):
            running[launch.spec.parent] += 1
            in_use.update(worktrees_of(launch))
            admitted.append(launch)
    return admitted


def worktrees_of(launch: Launch) -> list[str]:
    """Those that it needs to itself: its own, and until it runs the one that it copies."""
    copied = None if launch.stage is Stage.RUNNING else launch.upon
    return [each.path for each in (launch.worktree, copied) if each]


def over_budget(
    live: Iterable[tuple[Launch, Limits]], spent: Callable[[str], float]
) -> list[Launch]:
    return [
        launch
        for launch, limits in live
        if limits.max_cost_usd is not None and spent(launch.spec.account) >= limits.max_cost_usd
    ]
