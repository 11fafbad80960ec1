"""Which launches are a parent's own."""

from collections.abc import Callable

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store


def children_of(pi: ConnectedPi, launches: Launches, pis: Pis) -> list[Launch]:
    """Its live children, apart from the human's side chats."""
    on_session = (each for each in launches.live() if each.spec.parent == pi.caller.parent)
    return [each for each in on_session if not each.spec.private and pis.parent_of(each) is pi]


def find_child(parent: str, reference: str, launches: Launches, store: Store) -> Launch | None:
    """The latest launch of the child with this id, name or session file. A live one comes first."""
    name = naming.tidy(reference)
    if by_id := launches.find(reference):
        found = [store.latest_in(by_id.session.path) or by_id]
    else:
        live = [each for each in launches.live() if each.name == name and not each.spec.private]
        found = [*live, *store.named(name), *filter(None, [store.latest_in(reference)])]
    latest = next((each for each in found if each.spec.parent == parent), None)
    if latest and latest.spec.private:  # What the user said in a side chat is not the parent's.
        return launches.find(latest.spec.earlier.reported_by) if latest.spec.earlier else None
    return latest


def find_set(reference: str, store: Store, is_ours: Callable[[Launch], bool]) -> list[Launch]:
    """The members of the batch or group of this name, unless a child has more claim to it."""
    name = naming.tidy(reference)
    found = list(filter(is_ours, store.members(labels.of_set(name))))
    if not found:
        return []
    ids = {each.id for each in found}
    namesakes = [each for each in store.named(name) if is_ours(each) and each.id not in ids]
    latest = max((*found, *namesakes), key=lambda each: (each.ending is None, each.started_at))
    if latest.id not in ids:
        return []
    return [each for each in found if each.spec.step.batch == latest.spec.step.batch]
