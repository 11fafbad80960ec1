"""Finds a child, a group or a batch by id, name or session file, for models and people alike."""

from dataclasses import dataclass

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line


@dataclass(frozen=True)
class Lookup:
    launches: Launches
    store: Store
    parent: str | None = None
    """A parent finds only its own children, never a reviewer or the user's side chat."""
    project: str | None = None
    """A person finds the names of this project, and the ids and session files of any."""

    def live(self) -> list[Launch]:
        live = filter(self._is_in_scope, self.launches.live())
        return [each for each in live if not (self.parent and each.spec.private)]

    def child(self, reference: str) -> Launch | None:
        """A live child before a finished one. For a parent, an id leads to the latest launch."""
        found = self.launches.find(reference) or self.store.latest_in(reference)
        found = found or self._named(reference)
        if found is None or self.parent is None:
            return found
        latest = (found.ending and self.store.latest_in(found.session.path)) or found
        if latest.spec.parent != self.parent or latest.spec.round:
            return None
        if latest.spec.private:
            earlier = latest.spec.earlier
            return self.launches.find(earlier.reported_by) if earlier else None
        return latest

    def batch(self, reference: str) -> list[Launch]:
        """The members of this batch or group, unless a child has more claim to its name."""
        name = naming.tidy(reference)
        found = [
            each
            for each in self.store.members(labels.of_set(name))
            if self._is_in_scope(each) or (not self.parent and each.spec.step.batch == reference)
        ]
        if not found:
            return []
        ids = {each.id for each in found}
        namesakes = [e for e in self.store.named(name) if self._is_in_scope(e) and e.id not in ids]
        latest = max((*found, *namesakes), key=lambda each: (each.ending is None, each.started_at))
        if latest.id not in ids:
            return []
        return [each for each in found if each.spec.step.batch == latest.spec.step.batch]

    def members(self, reference: str) -> list[Launch]:
        """Those of a batch or a group, or else one child, or none."""
        return self.batch(reference) or list(filter(None, [self.child(reference)]))

    # These refuse, in words for people, where they would find nothing.

    def require_child(self, reference: str) -> Launch:
        if found := self.child(reference):
            return found
        names = listing(each.name for each in self.live())
        raise Refusal(f'No child "{one_line(reference, 80)}" in this project. Live: {names}.')

    def require_members(self, reference: str) -> list[Launch]:
        return self.batch(reference) or [self.require_child(reference)]

    def require_live_child(self, reference: str) -> Launch:
        if (launch := self.require_child(reference)).ending:
            state = self.launches.row(launch.id).state
            raise Refusal(f"{launch.name} has ended ({state}). Resume {launch.session.path}")
        return launch

    def require_live_members(self, reference: str) -> list[Launch]:
        if not (members := self.batch(reference)):
            return [self.require_live_child(reference)]
        if not (live := [each for each in members if each.ending is None]):
            raise Refusal(f"Each child of {reference} has ended.")
        return live

    def _named(self, reference: str) -> Launch | None:
        name = naming.tidy(reference)
        live = [each for each in self.live() if each.name == name]
        if live[1:] and not self.parent:
            ids = listing(each.id for each in live)
            raise Refusal(f'Several children are named "{reference}". Give an id: {ids}.')
        return next(filter(self._is_in_scope, live or self.store.named(name)), None)

    def _is_in_scope(self, launch: Launch) -> bool:
        spec = launch.spec
        if self.parent and spec.round:
            return False
        return self.parent in (None, spec.parent) and self.project in (None, spec.project)
