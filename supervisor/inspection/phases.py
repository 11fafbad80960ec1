"""What each moment of a launch was spent on.

Its record says when it waited, was prepared, had a process and was parked. While it had a process,
its session file says the rest. Both give marks: from this time on, it was in this phase.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pi_subagents.supervisor.data import Phase, Span, State, Stretch
from pi_subagents.supervisor.store.records import Launch, Stage

_OF_STAGE: dict[Stage, Phase] = {
    Stage.WAITING: "steps",
    Stage.QUEUED: "queue",
    Stage.PREPARING: "preparing",
    Stage.PARKED: "answer",
}
_OF_LIVE_STATE: dict[State, Phase] = {
    State.RUNNING: "model",
    State.COMPACTING: "compaction",
    State.RETRYING: "provider",
    State.ASKING: "answer",
    State.STOPPING: "finishing",
}
STRETCHES: dict[Phase, Stretch] = {
    "steps": "waited",
    "queue": "waited",
    "preparing": "prepared",
    "starting": "prepared",
    "provider": "held",
    "answer": "held",
    "children": "held",
    "background": "held",
    "check": "checked",
    "review": "reviewed",
}
"""In any other phase, it ran."""


class Mark(NamedTuple):
    at: float
    phase: Phase


class Period(NamedTuple):
    phase: Phase
    start: float
    end: float


def stages_of(launch: Launch) -> Sequence[tuple[Stage, float, bool]]:
    """Releases 0.1.0 and 0.2.0 kept only the start, and the last admission and parking."""
    if launch.stages or launch.ending is None:
        first, *later = launch.stages or [(launch.stage, launch.started_at, False)]
        if first[0] is not Stage.PARKED or launch.parking is None:
            return [first, *later]
        parked_at = min([launch.parking.at, *(at for _, at, _ in later)])
        parked = (Stage.PARKED, parked_at, bool(launch.parking.outage))
        return [(Stage.RUNNING, first[1], False), parked, *later]
    if not launch.admitted_at:
        return [(Stage.QUEUED, launch.started_at, False)]
    admitted_at = min(launch.admitted_at, launch.started_at)
    return [(Stage.PREPARING, admitted_at, False), (Stage.RUNNING, launch.started_at, False)]


def periods(
    launch: Launch, marks: Sequence[Mark] | None, state: State, now: float
) -> Iterator[Period]:
    """They cover all of its time. `marks` is None if its file says nothing of time."""
    last = launch.ending.at if launch.ending else now
    stages = [each for each in stages_of(launch) if each[0] is not Stage.ENDED]
    ends = [*(at for _, at, _ in stages[1:]), last]
    for index, ((stage, start, is_outage), end) in enumerate(zip(stages, ends, strict=True), 1):
        if stage is not Stage.RUNNING:
            yield Period("provider" if is_outage else _OF_STAGE[stage], start, end)
        elif marks is None:
            yield Period("unexplained", start, end)
        else:
            within = marks[bisect_left(marks, (start,)) : bisect_left(marks, (end,))]
            within = [Mark(start, "starting"), *within]
            if index == len(stages):
                within[-1] = Mark(within[-1].at, _last_phase(launch, within[-1].phase, state))
            for mark, following in pairwise([*within, Mark(end, "unexplained")]):
                yield Period(mark.phase, mark.at, following.at)


def _last_phase(launch: Launch, marked: Phase, state: State) -> Phase:
    """A request or a compaction reaches the file only when it ends."""
    if launch.ending:
        was_lost = launch.ending.error == "interrupted" and launch.ending.status is State.FAILED
        return "unexplained" if was_lost else marked
    if marked == "unexplained" or state is State.COMPACTING:
        return _OF_LIVE_STATE.get(state, marked)
    return marked


def seconds_in(found: Iterable[Period]) -> dict[Phase, float]:
    sums: dict[Phase, float] = {}
    for phase, start, end in found:
        if end > start:  # The clock may have been set back.
            sums[phase] = sums.get(phase, 0) + end - start
    return {phase: round(seconds, 3) for phase, seconds in sums.items()}


def spans_of(found: Iterable[Period]) -> tuple[Span, ...]:
    joined: list[tuple[Stretch, float, float]] = []
    for phase, start, end in (each for each in found if each.end > each.start):
        kind = STRETCHES.get(phase, "ran")
        if joined and joined[-1][0] == kind and joined[-1][2] == start:
            start = joined.pop()[1]
        joined.append((kind, start, end))
    return tuple(Span(kind, round(start, 3), round(end, 3)) for kind, start, end in joined)
