"""Adds up records and session files. A row's cost is the truth, and what it lacks is named."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from pi_subagents.supervisor.data import Inspection, Member, Phase, Row, Told, ToolCall, Turn, Used
from pi_subagents.supervisor.inspection import phases
from pi_subagents.supervisor.inspection.reading import Reading, read
from pi_subagents.supervisor.inspection.turns import Request, Turns
from pi_subagents.supervisor.pi.messages import Cost, Usage
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.text import counted, dollars, one_line

LARGEST_RESULTS = 5
LARGE_CHARACTERS = 2_000
"""A smaller result is not worth marking."""
_IMAGE_CHARACTERS = 4_800
"""As Pi estimates one, to weigh it against text."""
_ROUNDING = 1e-6

Mask = Callable[[str], str]


class Subject(NamedTuple):
    """One child, as it stood at a moment."""

    launches: list[Launch]
    row: Row
    depth: int
    at: float


@dataclass(frozen=True)
class _Account:
    subject: Subject
    member: Member
    usage: Usage
    is_whole: bool
    """Its file could be read, and has no torn line."""


def of_batch(name: str, subjects: Sequence[Subject]) -> Inspection:
    return _summed(name, [_account(e, read(e.launches, in_full=False)) for e in subjects], None)


def of_child(subjects: Sequence[Subject], mask: Mask) -> Inspection:
    """The first is the child, and the rest are under it."""
    child, *under = subjects
    reading = read(child.launches, in_full=True)
    accounts = [_account(child, reading)]
    accounts += (_account(each, read(each.launches, in_full=False)) for each in under)
    turns = _with_largest_marked(
        [_turn(e, own, child, mask) for own in reading.launches for e in own.requests]
    )
    rest = (accounts[0].member.used.cost or 0) - sum(each.cost or 0 for each in turns)
    told = Told(
        {name: mask(text) for name, text in reading.system_prompt.items()},
        {name: mask(text) for name, text in reading.tools.items()},
        tuple(mask(each.task or each.launch.spec.task) for each in reading.launches),
    )
    whole = _summed(child.row.name, accounts, reading)
    return replace(whole, turns=turns, told=told, cost_in_no_turn=_significant(rest))


def _account(subject: Subject, reading: Reading) -> _Account:
    row, periods = subject.row, list[phases.Period]()
    for own in reading.launches:
        has_lost_it = not own.has_begun and _has_spent(own.launch, row)
        says_nothing = reading.problem or has_lost_it or (own.has_begun and not own.marks)
        marks = None if says_nothing else own.marks
        periods += phases.periods(own.launch, marks, row.state, subject.at)
    usages = [_usage_of(own, row) for own in reading.launches]
    usage = _sum(usages)
    # A live child's file is read after its row, and may be a request ahead.
    cost = max(row.spent[1], usage.cost.total) if row.live else row.spent[1]
    spenders = [(e, u) for e, u in zip(subject.launches, usages, strict=True) if _is_any(u)]
    used = _used(
        usage,
        cost,
        without_input=sum(not each.all_input for _, each in spenders),
        without_price=sum(not launch.spec.priced for launch, _ in spenders),
    )
    member = Member(
        id=row.id,
        name=row.name,
        agent=row.agent,
        model=row.model,
        state=row.state,
        session_file=row.session_file,
        batch=row.batch,
        depth=subject.depth,
        is_reviewer=bool(row.reviews),
        launches=len(subject.launches),
        seconds=phases.seconds_in(periods),
        row_seconds=round(row.earlier_seconds + row.elapsed(subject.at), 3),
        spans=phases.spans_of(periods),
        used=used,
        context_window=row.context_window,
    )
    return _Account(subject, member, usage, is_whole=not (reading.problem or reading.torn))


def _usage_of(own: Turns, row: Row) -> Usage:
    """The record's, unless that lacks the input, as of a live launch or one from 0.1.0."""
    if (ending := own.launch.ending) and ending.stats.usage.all_input:
        return ending.stats.usage
    if own.requests:
        return _sum([each.usage for each in own.requests])
    if ending:
        return ending.stats.usage
    return Usage(output=row.output_tokens, cost=Cost(total=row.cost or 0))


def _has_spent(launch: Launch, row: Row) -> bool:
    return _is_any(launch.ending.stats.usage) if launch.ending else bool(row.output_tokens)


def _is_any(usage: Usage) -> bool:
    return bool(usage.output or usage.all_input or usage.cost.total)


def _sum(usages: Iterable[Usage]) -> Usage:
    return sum(usages, Usage())


def _used(usage: Usage, cost: float, *, without_input: int, without_price: int) -> Used:
    is_known = bool(usage.all_input) or not without_input
    return Used(
        int(usage.input) if is_known else None,
        int(usage.cache_read) if is_known else None,
        int(usage.cache_write) if is_known else None,
        int(usage.output),
        cost if cost or not without_price else None,
        usage.cache_read / usage.all_input if usage.all_input else None,
        without_input,
        without_price,
    )


def _together(accounts: Sequence[_Account], more_cost: float = 0) -> Used:
    used = [each.member.used for each in accounts]
    return _used(
        _sum(each.usage for each in accounts),
        sum(each.cost or 0 for each in used) + more_cost,
        without_input=sum(each.without_input for each in used),
        without_price=sum(each.without_price for each in used),
    )


def _summed(name: str, accounts: Sequence[_Account], reading: Reading | None) -> Inspection:
    """`reading` is that of the child, if it is about one."""
    top = [each for each in accounts if not each.member.depth]
    seconds: Counter[Phase] = Counter()
    for each in top:
        seconds.update(each.member.seconds)
    costs = _costs(accounts, top)
    return Inspection(
        name,
        is_batch=reading is None,
        members=tuple(each.member for each in accounts),
        seconds={phase: round(sum_of, 3) for phase, sum_of in seconds.items()},
        used=_together(top),
        total=_together(accounts, costs.get("pruned", 0)),
        costs=costs,
        notes=tuple(_notes(accounts, reading)),
    )


def _costs(accounts: Sequence[_Account], top: Sequence[_Account]) -> dict[str, float]:
    own = _sum(each.usage for each in top).cost
    costs = {
        "input": own.input,
        "cacheRead": own.cache_read,
        "cacheWrite": own.cache_write,
        "output": own.output,
    }
    under = [each.member for each in accounts if each.member.depth]
    reviewers = sum(each.used.cost or 0 for each in under if each.is_reviewer)
    children = sum(each.used.cost or 0 for each in under if not each.is_reviewer)
    delegated = sum(e.delegated.cost.total for each in top for e in each.subject.launches)
    others = {
        "unexplained": sum(each.member.used.cost or 0 for each in top) - sum(costs.values()),
        "reviewers": reviewers,
        "children": children,
        "pruned": max(0, delegated - reviewers - children),
    }
    return costs | {name: cost for name, cost in others.items() if _significant(cost)}


def _significant(cost: float) -> float:
    return cost if abs(cost) > _ROUNDING else 0


def _notes(accounts: Sequence[_Account], reading: Reading | None) -> Iterator[str]:
    if reading and reading.problem:
        yield f"Its transcript cannot be read ({reading.problem}), so only its record counts."
    if reading and reading.torn:
        yield f"Its transcript has {counted(reading.torn, 'torn line')}, which may have been turns."
    if damaged := sum(not each.is_whole for each in accounts[bool(reading) :]):
        yield f"Missing or torn: {counted(damaged, 'transcript')} of the children listed."
    if reading and reading.inherited:
        yield _not_counted(reading.inherited, "that it inherited")
    if reading and reading.outside:
        yield _not_counted(reading.outside, "made outside its launches, as in an interactive Pi")
    if any(e.ending and not e.stages for each in accounts for e in each.subject.launches):
        yield "An earlier release did not record the time spent queued or parked."


def _not_counted(usages: Sequence[Usage], which: str) -> str:
    cost = dollars(sum(each.cost.total for each in usages) or None)
    return f"Not counted: {counted(len(usages), 'request')} ({cost}) {which}."


def _turn(request: Request, own: Turns, child: Subject, mask: Mask) -> Turn:
    usage, calls_ended = request.usage, request.calls_ended
    is_open = any(each.characters is None for each in request.calls.values())
    if is_open and request is own.requests[-1] and own.launch.ending is None:
        calls_ended = child.at
    is_counted = request.kind == "reply" and usage.total_tokens and not request.error
    inside = re.compile(rf"(?<![^\s\"'=(]){re.escape(own.launch.cwd)}/(?=[^\s\"'])")
    return Turn(
        kind=request.kind,
        launch=own.launch.id,
        at=request.began or request.ended,
        model=request.model,
        model_seconds=_between(request.began, request.ended),
        tool_seconds=_between(request.ended, calls_ended) if request.calls else 0,
        input_tokens=int(usage.input),
        cache_read_tokens=int(usage.cache_read),
        cache_write_tokens=int(usage.cache_write),
        output_tokens=int(usage.output),
        cost=usage.cost.total if usage.cost.total or own.launch.spec.priced else None,
        context_tokens=int(usage.total_tokens) if is_counted else None,
        calls=tuple(
            replace(each, argument=one_line(inside.sub("", mask(each.argument))))
            for each in request.calls.values()
        ),
        error=request.error,
    )


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(max(0, end - start), 3)


def _with_largest_marked(turns: list[Turn]) -> tuple[Turn, ...]:
    sized = (
        (_weight(call), index, place)
        for index, turn in enumerate(turns)
        for place, call in enumerate(turn.calls)
    )
    for weight, index, place in heapq.nlargest(LARGEST_RESULTS, sized):
        if weight >= LARGE_CHARACTERS:
            calls = list(turns[index].calls)
            calls[place] = replace(calls[place], is_largest=True)
            turns[index] = replace(turns[index], calls=tuple(calls))
    return tuple(turns)


def _weight(call: ToolCall) -> int:
    return (call.characters or 0) + call.images * _IMAGE_CHARACTERS
