"""Says how a call that a refusal shows differs from the one that the model wrote.

It compares the two as they are written, so a field that it has never heard of is covered too.
"""

from collections import Counter, defaultdict

from pi_subagents.supervisor.calls import spelling, values
from pi_subagents.supervisor.data import Json, dumps
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.text import one_line

_PROSE = ("task", "message")
"""Either may hold the words of the other, and the fault says if they are missing."""
_OF_THE_CALL: tuple[str, ...] = ("name", "wait", "waitMs", "maxCostUsd")
_LIMITS = {"maxCostUsd": values.dollars, "timeoutMs": values.milliseconds}
_NAMED_FIELDS = 20


def between(written: Json, shown: Json) -> str:
    """A sentence, or nothing if they are the same."""
    before, after = _values(written), _values(shown)
    left_out, changes = [], []
    for field in dict.fromkeys((*before, *after)):
        lost, new = before[field] - after[field], after[field] - before[field]
        name = one_line(field, 40)
        if lost and new:
            changes.append(f"has {name} {_some(new)} in place of {_some(lost)}")
        elif lost:
            left_out.append(f"{name} {_some(lost)}")
        elif new and field != "name":  # Entries are named after their batch anyway.
            changes.append(f"adds {name} {_some(new)}")
    if left_out:
        changes.insert(0, f"leaves out {listing(left_out, _NAMED_FIELDS)}")
    if not changes:
        return ""
    advice = "If the user asked for what you wrote, mend that instead, or tell them."
    return f"The call below {'; it '.join(changes)}. {advice}"


def _values(call: Json) -> defaultdict[str, Counter[str]]:
    """For each field, how many entries have each value. One beside `children` counts for each."""
    shared, found = spelling.respelled(call), defaultdict[str, Counter[str]](Counter)
    items: list[object] = []
    for value in map(spelling.decoded, shared.pop("children", ())):
        items += map(spelling.decoded, value if isinstance(value, list) else [value])
    entries = [spelling.respelled(e if isinstance(e, dict) else {"task": e}) for e in items]
    of_the_call = {key: shared.pop(key) for key in _OF_THE_CALL if key in shared}
    merged = [shared | each for each in entries if each] or [shared]
    for entry in (of_the_call, *merged):
        for field, given in entry.items():
            meant = (_meant(field, value) for value in given)
            found[field].update(dumps(v) for v in meant if not _goes_without_saying(field, v))
    return found


def _meant(field: str, value: object) -> object:
    """A limit counts by its size, and None is no limit."""
    if field not in _LIMITS:
        return value
    try:
        size = _LIMITS[field](value)
    except ValueError:
        return value
    return int(size) if size and size.is_integer() else size


def _goes_without_saying(field: str, value: object) -> bool:
    """Any `context` but a fork's has become part of the task."""
    if field == "context":
        return not values.is_fork(value)
    is_usual = (field, value) in (("action", "start"), ("wait", False))
    return field in _PROSE or is_usual or value is None


def _some(given: Counter[str]) -> str:
    return listing((one_line(each, 60) for each in given), 3)
