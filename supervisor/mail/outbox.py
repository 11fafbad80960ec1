"""Mail for parents. It is kept, and sent to each new connection, until a session file holds it."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from pi_subagents.supervisor.mail.waking import Rule, Waking
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.protocol.events import Mail, MailDue
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store.records import Envelope, Launch
from pi_subagents.supervisor.store.store import Store


@dataclass
class _Delivery:
    """What one connection has had."""

    sent: set[str] | None = None
    """None at first, since it may still hold a question from the last supervisor."""
    unsaved: set[str] = field(default_factory=set)
    waiting: tuple[str, ...] = ()


class Outbox:
    def __init__(self, store: Store, pis: Pis, waking: Waking) -> None:
        self.placements: Publisher[list[str]] = Publisher()
        """The ids of mail that a parent's model now has."""
        self.deliveries: Publisher[str] = Publisher()
        """The parent whose Pis have just been told what is due."""
        self._store, self._pis, self._waking = store, pis, waking
        waking.changes.subscribe(lambda parent: self._deliver_in(parent, 0))
        self._held: dict[str, dict[str, Envelope]] = {}
        self._deliveries: dict[ConnectedPi, _Delivery] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        pis.changes.subscribe(lambda _: self._on_connections_changed())

    def post(self, rule: Rule, launch: Launch, mail: Mail, *, stored: bool = True) -> None:
        """To the parent of this launch."""
        envelope, parent = self._waking.envelope(rule, launch, mail), launch.spec.parent
        self._mail_of(parent)[mail.id] = envelope
        self._deliver_in(parent, self._waking.pause(rule, parent))
        if stored:
            self._store.post(envelope)

    def withdraw(self, parent: str, mail_id: str) -> None:
        if self._mail_of(parent).pop(mail_id, None):
            self._deliver_in(parent, 0)

    def forget(self, session_files: Collection[str]) -> None:
        """These children have been pruned, with their stored mail."""
        for parent, held in self._held.items():
            for mail in [each.mail for each in held.values()]:
                if mail.details.get("sessionFile") in session_files:
                    self.withdraw(parent, mail.id)

    def placed(self, pi: ConnectedPi, saved: Collection[str], unsaved: Collection[str]) -> None:
        held = self._mail_of(pi.caller.parent)
        for each in saved:
            held.pop(each, None)
        self._deliveries[pi].unsaved.update(unsaved)
        self._store.drop_mail(saved)
        self.placements.publish([*saved, *unsaved])

    def unplaced(self, pi: ConnectedPi) -> list[Mail]:
        return [each.mail for each in self._due_to(pi)]

    def unread_results(self, pi: ConnectedPi) -> list[str]:
        """The launches whose results its model has not seen."""
        return [mail.id for mail in self.unplaced(pi) if mail.custom_type == "subagent_result"]

    def wakes(self, pi: ConnectedPi) -> bool:
        """Whether its mail calls for a turn. While that pauses, `deliveries` is yet to come."""
        return pi.caller.parent not in self._timers and self._waking.wakes(self._due_to(pi))

    def deliver(self, parent: str) -> None:
        if timer := self._timers.pop(parent, None):
            timer.cancel()
        for pi in self._pis.on_session(parent):
            delivery, due = self._deliveries.setdefault(pi, _Delivery()), self._due_to(pi)
            ids = [each.mail.id for each in due]
            waiting = tuple(sorted(self._waking.held_back(due)))
            if set(ids) != delivery.sent or waiting != delivery.waiting:
                new = tuple(each.mail for each in due if each.mail.id not in (delivery.sent or ()))
                delivery.sent, delivery.waiting = set(ids), waiting
                pi.peer.send(MailDue(new, tuple(ids), waiting))
        self.deliveries.publish(parent)

    def _due_to(self, pi: ConnectedPi) -> list[Envelope]:
        parent, delivery = pi.caller.parent, self._deliveries.get(pi) or _Delivery()
        due = (each for key, each in self._mail_of(parent).items() if key not in delivery.unsaved)
        return [each for each in due if self._pis.recipient(parent, each.client) is pi]

    def _deliver_in(self, parent: str, seconds: float) -> None:
        """Never at once, since the transaction that posts the mail must be saved first."""
        if timer := self._timers.get(parent):
            if seconds > 0:
                return
            timer.cancel()
        self._timers[parent] = asyncio.get_running_loop().call_later(seconds, self.deliver, parent)

    def _mail_of(self, parent: str) -> dict[str, Envelope]:
        if parent not in self._held:
            self._held[parent] = {each.mail.id: each for each in self._store.mail(parent)}
        return self._held[parent]

    def _on_connections_changed(self) -> None:
        connected = self._pis.all()
        self._deliveries = {pi: self._deliveries.get(pi) or _Delivery() for pi in connected}
        open_sessions = {pi.caller.parent for pi in connected}
        self._held = {k: mail for k, mail in self._held.items() if mail or k in open_sessions}
        for parent in open_sessions - self._timers.keys():
            self.deliver(parent)
