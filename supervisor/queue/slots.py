"""Decides which launches may leave the queue."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pi_subagents.supervisor.store.records import Launch, Limits, Stage

MAX_LIVE_CHILDREN = 4_096


def admissible(
    live: Iterable[tuple[Launch, Limits]], held: Iterable[str], lets_in: Callable[[Launch], bool]
) -> list[Launch]:
    """In order. A parent's children share its slots, and each is held to its own caller's limit.

    A reviewer works in the slot of its child, which only waits meanwhile.
    One that a child waits for goes before those that would only add to the waiting.
    `held` are the worktrees that something else holds than a launch of their own.
    """
    live = sorted(live, key=lambda pair: (_failed_probes(pair[0]), -pair[0].spec.depth))
    running = Counter(each.spec.parent for each, _ in live if each.has_slot)
    # A parked launch's worktree holds half-made edits.
    users = {path: e.id for e, _ in live if e.has_slot or e.parking for path in worktrees_of(e)}
    users = dict.fromkeys(held, "") | users
    admitted = []
    for launch, limits in live:
        has_room = launch.spec.round or running[launch.spec.parent] < limits.max_concurrent
        is_free = all(users.get(path, launch.id) == launch.id for path in worktrees_of(launch))
        if could_start(launch) and has_room and is_free and lets_in(launch):
            running[launch.spec.parent] += 1
            users |= dict.fromkeys(worktrees_of(launch), launch.id)
            admitted.append(launch)
    return admitted


def next_to_start(
    live: Sequence[Launch], is_held_back: Callable[[Launch], bool]
) -> list[tuple[Launch, int]]:
    """For each client that is at work, a launch that will soon need a Pi, and how many like it."""
    at_work = {each.client for each in live if each.has_slot}
    preparing = [each for each in live if each.stage is Stage.PREPARING and each.workplace]
    counts = Counter(each.client for each in preparing)
    found = {each.client: (each, counts[each.client]) for each in preparing}
    for stage in (Stage.QUEUED, Stage.WAITING):
        for each in live:
            is_next = each.stage is stage and each.client in at_work and each.client not in found
            if is_next and not is_held_back(each) and not each.checkpoint.stopped_by:
                found[each.client] = each, 1
    return list(found.values())


def could_start(launch: Launch) -> bool:
    is_idle = launch.stage in (Stage.QUEUED, Stage.PARKED)
    return is_idle and not launch.parked_question and not launch.is_put_aside


def _failed_probes(launch: Launch) -> int:
    """Launches take turns to probe, since a provider may fail only one of them."""
    return launch.last_outage.tries if launch.last_outage else 0


def worktrees_of(launch: Launch) -> list[str]:
    """The worktrees that no other launch may use: its own, and one that it has yet to copy."""
    if (place := launch.workplace) is None:
        return []
    has_copied = launch.stage is Stage.RUNNING or launch.parking or not place.copy_of
    return [place.worktree] if has_copied else [place.worktree, place.copy_of]
