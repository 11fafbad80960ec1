"""Knows every parent, and finds a child for a human who names it."""

import os
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.children.outcome import Cause
from pi_subagents.supervisor.children.sweep import MARKER
from pi_subagents.supervisor.data import OpenPi, Row
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.parents import letters
from pi_subagents.supervisor.parents.audience import Peer
from pi_subagents.supervisor.parents.parent import STANDING, Parent
from pi_subagents.supervisor.parents.shared import Shared
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.text import one_line


class Registry:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.parents: dict[str, Parent] = {}
        shared.open_sessions = lambda: {key for key, p in self.parents.items() if p.line.peer}

    def attach(self, peer: Peer, profile: Profile) -> Parent:
        """A Pi says who it is, at first and whenever that changes."""
        file = profile.session_file
        key = os.path.realpath(file) if file else f"session:{profile.session_id}"
        known = self.parents.get(key)
        if own := self.of_peer(peer):
            key = own.key
        elif known and known.line.peer and known.profile.pid != profile.pid:
            key = f"{key}#{profile.pid}"  # A second Pi on one session keeps its own children.
        itself = self.shared.children.get(profile.env.get(MARKER, ""))
        above = None
        if itself and isinstance(itself.owner, Parent) and itself.seat.path == Path(key):
            above, boot = (itself.owner, itself), itself.plan.boot
            profile = replace(profile, trust=boot.trust, api_key=boot.api_key)
        parent = self.parent(key, above[0].project if above else project_of(profile.cwd), profile)
        parent.profile, parent.above = profile, above or parent.above
        if parent.line.peer is not peer:
            parent.above = above
            parent.connect(peer)
            parent.line.post(self.shared.store.claim_mail(key, but=self.parents))
        self.shared.audience.tell(pis=self.open_pis())
        return parent

    def of_peer(self, peer: Peer) -> Parent | None:
        return next((each for each in self.parents.values() if each.line.peer is peer), None)

    def parent(self, key: str, project: str, profile: Profile) -> Parent:
        if key not in self.parents:
            self.parents[key] = Parent(key, project, profile, self.shared)
        return self.parents[key]

    def standing(self, profile: Profile) -> Parent:
        project = project_of(profile.cwd)
        parent = self.parent(STANDING + project, project, profile)
        parent.profile = profile
        return parent

    def detach(self, peer: Peer) -> None:
        self.shared.audience.leave(peer)
        for parent in list(self.parents.values()):
            if parent.line.peer is peer:
                parent.connect(None)
                parent.standbys.drop()
                self.shared.audience.tell(pis=self.open_pis())
            if not self.shared.audience.has_human(parent.project):
                for child in parent.visible:
                    child.pass_question_on()
        self.tidy()

    def tidy(self) -> None:
        """Children do not outlive a nested parent, and a parent with nothing left is forgotten."""
        for key, parent in list(self.parents.items()):
            if parent.above and parent.above[1].id not in self.shared.children:
                parent.stop_all(Cause.PARENT_CLOSED)
            in_use = parent.line.peer or parent.children or parent.admission.locked()
            if not in_use and not self.shared.store.problem:
                del self.parents[key]

    def open_pis(self) -> tuple[OpenPi, ...]:
        return tuple(
            OpenPi(
                key,
                p.project,
                one_line(p.profile.session_name or f"the Pi with pid {p.profile.pid}", 60),
            )
            for key, p in self.parents.items()
            if p.line.peer and not p.above
        )

    def rows(self, project: str | None) -> list[Row]:
        live = self.shared.children.values()
        return [child.row() for child in live if project in (None, child.owner.project)]

    def find(self, name_or_id: str, project: str | None) -> Child | Row:
        """A live child or the row of a finished one. An id works from any project."""
        store, live = self.shared.store, self.shared.children
        if name_or_id in live:
            return live[name_or_id]
        if stored := store.by_id(name_or_id):
            return stored[0].row
        here = [child for child in live.values() if project in (None, child.owner.project)]
        named = [child for child in here if child.name == name_or_id]
        if len(named) > 1:
            ids = listing(child.id for child in named)
            raise Refusal(f'Several children are named "{name_or_id}". Give an id: {ids}.')
        past = (
            each.row for each in store.by_name(name_or_id) if project in (None, each.row.project)
        )
        if found := next(iter(named), None) or next(past, None):
            return found
        names = listing(child.name for child in here)
        raise Refusal(f'No child "{one_line(name_or_id, 80)}" in this project. Live: {names}.')

    def find_live(self, name_or_id: str, project: str | None) -> Child:
        found = self.find(name_or_id, project)
        if isinstance(found, Row):
            raise Refusal(f"{found.name} has ended ({found.state}). Resume {found.session_file}")
        return found

    def asker(self, ask_id: str) -> Child:
        for child in self.shared.children.values():
            if ask_id in child.asks or ask_id in child.asks.closed:
                return child
        raise Refusal("That question has closed: its child has ended.")

    def tell_parent(self, row: Row, words: str) -> None:
        """Tell a child's parent what the human did, now or when it is reopened."""
        if row.parent.startswith(STANDING):
            return
        self.shared.store.post(row.parent, mail := letters.note(row, words))
        if parent := self.parents.get(row.parent):
            parent.line.post([mail])
