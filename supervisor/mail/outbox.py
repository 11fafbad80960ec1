"""Mail for parents. It is kept, and sent to each new connection, until a session file holds it."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pi_subagents.supervisor.mail.waking import Joins
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.protocol.events import Mail, MailDue
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store.records import Envelope
from pi_subagents.supervisor.store.store import Store


@dataclass
class _Delivery:
    """What one connection has had."""

    sent: set[str] | None = None
    """None at first, since it may still hold a question from the last supervisor."""
    unsaved: set[str] = field(default_factory=set)
    waiting: tuple[str, ...] = ()


class Outbox:
    def __init__(self, store: Store, pis: Pis, joins: Joins) -> None:
        self.placements: Publisher[list[str]] = Publisher()
        """The ids of mail that a parent's model now has."""
        self._store, self._pis, self._joins = store, pis, joins
        joins.changes.subscribe(lambda parent: self._deliver_in(parent, 0))
        self._held: dict[str, dict[str, Envelope]] = {}
        self._deliveries: dict[ConnectedPi, _Delivery] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        pis.changes.subscribe(lambda _: self._on_connections_changed())

    def post(self, envelope: Envelope, hold: float = 0) -> None:
        """`hold` lets it wait for others, so that they cost the parent one turn together."""
        self.post_unstored(envelope, hold)
        self._store.post(envelope)

    def post_unstored(self, envelope: Envelope, hold: float = 0) -> None:
        """For a question, which does not outlive its child, nor a child its supervisor."""
        self._mail_of(envelope.parent)[envelope.mail.id] = envelope
        self._deliver_in(envelope.parent, hold)

    def withdraw(self, parent: str, mail_id: str) -> None:
        if self._mail_of(parent).pop(mail_id, None):
            self._deliver_in(parent, 0)

    def placed(self, pi: ConnectedPi, saved: Collection[str], unsaved: Collection[str]) -> None:
        held = self._mail_of(pi.caller.parent)
        for each in saved:
            held.pop(each, None)
        self._deliveries[pi].unsaved.update(unsaved)
        self._store.drop_mail(saved)
        self.placements.publish([*saved, *unsaved])

    def unplaced(self, pi: ConnectedPi) -> list[Mail]:
        parent, delivery = pi.caller.parent, self._deliveries.get(pi) or _Delivery()
        return [
            each.mail
            for each in self._mail_of(parent).values()
            if each.mail.id not in delivery.unsaved
            and self._pis.recipient(parent, each.client) is pi
        ]

    def waiting(self, parent: str) -> set[str]:
        """The mail that waits for the rest of its batch."""
        mail = self._mail_of(parent).values()
        held = set(filter(self._joins.holds, {each.join for each in mail if each.join}))
        return {each.mail.id for each in mail if each.join in held}

    def deliver(self, parent: str) -> None:
        if timer := self._timers.pop(parent, None):
            timer.cancel()
        for pi in self._pis.on_session(parent):
            delivery, due = self._deliveries.setdefault(pi, _Delivery()), self.unplaced(pi)
            ids = [mail.id for mail in due]
            waiting = tuple(sorted(self.waiting(parent).intersection(ids)))
            if set(ids) != delivery.sent or waiting != delivery.waiting:
                new = tuple(mail for mail in due if mail.id not in (delivery.sent or ()))
                delivery.sent, delivery.waiting = set(ids), waiting
                pi.peer.send(MailDue(new, tuple(ids), waiting))

    def _deliver_in(self, parent: str, seconds: float) -> None:
        """Never at once, since the transaction that posts the mail must be saved first."""
        if timer := self._timers.get(parent):
            if seconds > 0:
                return
            timer.cancel()
        self._timers[parent] = asyncio.get_running_loop().call_later(seconds, self.deliver, parent)

    def _mail_of(self, parent: str) -> dict[str, Envelope]:
        if parent not in self._held:
            self._held[parent] = _by_id(self._store.mail(parent))
        return self._held[parent]

    def _on_connections_changed(self) -> None:
        connected = self._pis.all()
        self._deliveries = {pi: self._deliveries.get(pi) or _Delivery() for pi in connected}
        open_sessions = {pi.caller.parent for pi in connected}
        self._held = {k: mail for k, mail in self._held.items() if mail or k in open_sessions}
        for parent in open_sessions - self._timers.keys():
            self.deliver(parent)


def _by_id(envelopes: Iterable[Envelope]) -> dict[str, Envelope]:
    return {each.mail.id: each for each in envelopes}
