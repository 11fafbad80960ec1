"""Which launches are a parent's own."""

from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.store.records import Launch


def children_of(pi: ConnectedPi, launches: Launches, pis: Pis) -> list[Launch]:
    """Its live children, apart from the human's side chats."""
    on_session = launches.live_where(parent=pi.caller.parent)
    return [each for each in on_session if not each.spec.private and pis.parent_of(each) is pi]
