"""Tells consoles and scripts what has changed. Changes are coalesced, so a slow one sees fewer."""

import asyncio
from dataclasses import dataclass, field

from pi_subagents.supervisor.data import Row, Update
from pi_subagents.supervisor.launches.events import RowChanged
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents.pis import Peer, Pis
from pi_subagents.supervisor.protocol.events import Updated
from pi_subagents.supervisor.protocol.requests import Watch

INTERVAL_SECONDS = 0.1
"""For the child that a subscriber follows."""
ROWS_SECONDS = 0.35
"""For the others, unless the change is urgent."""


@dataclass
class _Subscriber:
    project: str | None
    answers: bool
    """A human is there to answer questions."""
    following: str | None = None
    changed: dict[str, None] = field(default_factory=dict)
    """Launch ids, in order."""
    urgent: list[str] = field(default_factory=list)
    rows_due: float = 0

    def sees(self, project: str) -> bool:
        return self.project in (None, project)


class Subscribers:
    def __init__(self, launches: Launches, pis: Pis) -> None:
        self._launches, self._pis = launches, pis
        self._subscribers: dict[Peer, _Subscriber] = {}
        self._timer: asyncio.TimerHandle | None = None
        launches.row_changes.subscribe(self._on_row_changed)
        pis.changes.subscribe(lambda _: self.tell_all(Update(pis=pis.shown())))

    def join(self, peer: Peer, watch: Watch, problems: tuple[str, ...]) -> None:
        self._subscribers[peer] = _Subscriber(watch.project, answers=watch.answers)
        self._note_watched()
        rows = self._live_rows(watch.project)
        peer.send(Updated(Update(rows, complete=True, pis=self._pis.shown(), problems=problems)))

    def start_over(self) -> None:
        """Consoles read the history afresh when they are told of all live children."""
        for peer, subscriber in self._subscribers.items():
            peer.send(Updated(Update(self._live_rows(subscriber.project), complete=True)))

    def leave(self, peer: Peer) -> None:
        if self._subscribers.pop(peer, None):
            self._note_watched()

    def follow(self, peer: Peer, launch_id: str | None) -> None:
        if subscriber := self._subscribers.get(peer):
            subscriber.following = launch_id
            if live := self._launches.message_in_progress(launch_id or ""):
                peer.send(Updated(Update(live=live)))

    def tell_all(self, update: Update) -> None:
        for peer in self._subscribers:
            peer.send(Updated(update))

    def _live_rows(self, project: str | None) -> tuple[Row, ...]:
        return tuple(self._launches.row(each.id) for each in self._launches.live(project))

    def _note_watched(self) -> None:
        people = (each for each in self._subscribers.values() if each.answers)
        self._launches.note_watched({each.project for each in people})

    def _on_row_changed(self, change: RowChanged) -> None:
        for subscriber in self._subscribers.values():
            if subscriber.sees(change.launch.spec.project):
                subscriber.changed[change.launch.id] = None
                if change.urgent:
                    subscriber.urgent.append(change.launch.id)
                self._flush_in(0 if change.urgent else INTERVAL_SECONDS)

    def _flush_in(self, seconds: float) -> None:
        if self._timer and seconds > 0:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._flush)

    def _flush(self) -> None:
        self._timer = None
        for peer, subscriber in list(self._subscribers.items()):
            if not peer.congested and (update := self._take_due(subscriber)):
                peer.send(Updated(update))
            if subscriber.changed:
                self._flush_in(INTERVAL_SECONDS)

    def _take_due(self, subscriber: _Subscriber) -> Update | None:
        now, followed = asyncio.get_running_loop().time(), subscriber.following or ""
        due = {*subscriber.urgent, followed}
        if subscriber.changed and now >= subscriber.rows_due:
            due, subscriber.rows_due = set(subscriber.changed), now + ROWS_SECONDS
        ids, subscriber.urgent = [each for each in subscriber.changed if each in due], []
        if not ids:
            return None
        for each in ids:
            del subscriber.changed[each]
        live = self._launches.message_in_progress(followed) if followed in ids else None
        stored = filter(self._launches.find, ids)  # One may have been pruned.
        return Update(tuple(map(self._launches.row, stored)), live=live)
