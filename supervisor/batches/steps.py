"""Which launches wait for which."""

from collections.abc import Iterable, Sequence

from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.store.records import Launch


def with_waiters(chosen: Iterable[Launch], among: Sequence[Launch]) -> list[Launch]:
    """These, and whatever waits for them, however indirectly."""
    found, labels = {each.id: each for each in chosen}, set[str]()
    new = list(found.values())
    while new:
        labels.update(label for e in new for label in (e.spec.step.label, e.session.path))
        others = (each for each in among if each.id not in found)
        new = [e for e in others if any(step.label in labels for step in e.spec.step.awaited)]
        found |= {each.id: each for each in new}
    return list(found.values())


def outdated(batch: Sequence[Launch]) -> dict[str, str]:
    """By id, a note for each completed step that a resume of the steps before it has overtaken."""
    latest = {e.spec.step.label: e for e in sorted(batch, key=_completed_at) if e.has_completed}
    notes = {}
    for launch in (each for each in batch if each.has_completed):
        before = filter(None, (latest.get(step.label) for step in launch.spec.step.awaited))
        if later := [each.name for each in before if _completed_at(each) > _completed_at(launch)]:
            notes[launch.id] = (
                f"{launch.name} ran before {listing(later)} completed, and was not run again."
            )
    return notes


def _completed_at(launch: Launch) -> float:
    return launch.ending.at if launch.ending else 0
