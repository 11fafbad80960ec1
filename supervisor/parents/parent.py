"""One parent: its live children in order, its limits, and what it is told of them."""

import asyncio
import logging
import time
from collections.abc import Iterator

import msgspec

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.children.asks import Closed
from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.children.outcome import Cause
from pi_subagents.supervisor.children.plan import Additions
from pi_subagents.supervisor.children.vocabulary import Moment
from pi_subagents.supervisor.data import Ask, Result, Row
from pi_subagents.supervisor.parents import letters
from pi_subagents.supervisor.parents.audience import Peer
from pi_subagents.supervisor.parents.line import Line
from pi_subagents.supervisor.parents.shared import Shared
from pi_subagents.supervisor.parents.standbys import Standbys
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.settings import Settings
from pi_subagents.supervisor.store import Launch

log = logging.getLogger(__name__)

STANDING = "project:"
"""Starts the key of a project's standing parent, which has no Pi and so gets no mail."""


class Parent:
    def __init__(self, key: str, project: str, profile: Profile, shared: Shared) -> None:
        self.key, self.project, self.profile, self.shared = key, project, profile, shared
        self.children: dict[str, Child] = {}
        self.uncleared: set[Child] = set()
        """Its live children, and ended ones whose processes may not all be gone."""
        self.line = Line(shared.store.mail(key), lambda: [c.row() for c in self.visible])
        self.standbys = Standbys(shared)
        self.admission = asyncio.Lock()
        """Held while launches are checked and seated, so that names and files stay unique."""
        self.above: tuple[Parent, Child] | None = None
        """For a nested parent: the child that it is, and that child's parent."""
        self.cost = shared.store.spent(key)
        self.shown: dict[str, str] = {}
        """For each child, the last ask that the model has seen and does not know to be closed."""
        self._launches: dict[str, Launch] = {}

    @property
    def visible(self) -> list[Child]:
        """Its children, apart from the human's side chats."""
        return [child for child in self.children.values() if not child.origin.private]

    def ancestry(self) -> Iterator[tuple["Parent", Child]]:
        if self.above:
            yield self.above
            yield from self.above[0].ancestry()

    @property
    def root(self) -> "Parent":
        return self.above[0].root if self.above else self

    @property
    def free_slots(self) -> int:
        running = sum(child.admitted.is_set() for child in self.children.values())
        return self.settings().max_concurrent - running

    @property
    def over_budget(self) -> bool:
        limit = self.root.settings().max_cost_usd
        return limit is not None and self.root.cost >= limit

    def settings(self) -> Settings:
        profile = self.root.profile
        return settings.load(
            self.shared.home.settings(profile.env), profile.env, profile.concurrency
        )

    def connect(self, peer: Peer | None) -> None:
        self.line.connect(peer)
        if self.profile.mode == "tui":
            self.line.redraw()
        for child in self.children.values():
            if child.origin.attached:
                child.handle(Moment.PARENT_BACK if peer else Moment.PARENT_LOST)
        self.admit()

    def adopt(self, child: Child, offset: int, session_id: str) -> None:
        self.children[child.id] = self.shared.children[child.id] = child
        self._launches[child.id] = launch = Launch(
            row=child.row(),
            task=child.plan.task,
            bounds=msgspec.to_builtins(child.plan.boot.bounds),
            offset=offset,
            payer=self.root.key,
            parent_id=self.profile.session_id,
            session_id=session_id,
            mailed=not child.origin.private and not self.key.startswith(STANDING),
        )
        self.shared.store.save(launch)
        self._announce(child, "queued")
        if child.origin.attached and not self.line.peer:
            child.handle(Moment.PARENT_LOST)
        self.uncleared.add(child)
        self.shared.spawn(self._run(child))
        self.changed(child, urgent=True)
        self._count_pending()

    async def _run(self, child: Child) -> None:
        try:
            await child.run()
        finally:
            self.uncleared.remove(child)
            self.shared.vacate(child.seat)

    def admit(self) -> None:
        """Start queued children, in order. Those of a parent that is away wait for it."""
        queued = [child for child in self.children.values() if not child.admitted.is_set()]
        ready = [child for child in queued if self.line.peer or not child.origin.attached]
        for child in ready[: max(0, self.free_slots)] if ready else ():
            child.admitted.set()
            self._announce(child, "running")
            self.changed(child)

    def stop_all(self, cause: Cause) -> None:
        for child in list(self.children.values()):
            child.handle(cause)

    def enforce_budget(self) -> None:
        if self.root.over_budget:
            for child in list(self.shared.children.values()):
                if isinstance(child.owner, Parent) and child.owner.root is self.root:
                    child.handle(Cause.COST)

    def placed(self, ids: list[str]) -> None:
        """The parent's session holds this mail."""
        self.line.remove(ids)
        self.shared.store.drop_mail(ids)
        for mail_id in ids:
            for child in self.children.values():
                asked = mail_id.removeprefix(letters.ASK)
                if asked in child.asks or asked in child.asks.closed:
                    self.shown[child.id] = asked
                elif mail_id == letters.CLOSED + self.shown.get(child.id, ""):
                    del self.shown[child.id]
        self._count_pending()

    def _announce(self, child: Child, status: str) -> None:
        if not child.origin.private:
            event = letters.lifecycle(self._launches[child.id], status, time.time())
            self.line.announce(child.id, event)

    def _count_pending(self) -> None:
        if self.above:
            unread = sum(mail.custom_type == "subagent_result" for mail in self.line.held.values())
            self.above[1].count_subagents(len(self.visible) + unread)
        self.shared.announce()

    # What a child needs of its owner.

    def head_start(self, child: Child) -> float | None:
        if not self._launches[child.id].mailed:
            return None
        watched = self.shared.audience.has_human(self.project)
        return self.settings().ask_head_start_seconds if watched else 0

    async def additions(self, child: Child) -> Additions:
        return await self.line.additions(child.id) if child.origin.attached else Additions()

    def changed(self, child: Child, urgent: bool = False) -> None:
        self.shared.audience.changed(child, self.project, urgent)
        if self.profile.mode == "tui":
            self.line.redraw()

    def spent(self, child: Child, usage: Usage) -> None:
        for payer in (child, *(above for _, above in self.ancestry())):
            payer.bill += usage
        self.root.cost += usage.cost.total
        self.enforce_budget()

    def asked(self, child: Child, ask: Ask) -> None:
        # Not stored: a question does not outlive its child, nor a child its supervisor.
        self.line.post([letters.question(child.row(), ask)])
        self.shared.announce()

    def ask_closed(self, child: Child, closed: Closed) -> None:
        ask = closed.ask
        if ask.kind != "question" or not self._launches[child.id].mailed:
            return
        self.line.remove([letters.ASK + ask.id])
        timed_out = closed.by is None and ask.with_parent and child.lifecycle.listening
        mail = [letters.question_closed(child.row(), closed)] * (closed.by == "user" or timed_out)
        for each in mail:
            self.shared.store.post(self.key, each)
        self.line.post(mail)

    def finished(self, child: Child, row: Row, result: Result, ping: str | None) -> None:
        if row.reported_by and (before := child.plan.replaces):
            row = msgspec.structs.replace(row, state=before.state, latest=before.latest)
        shared, launch = self.shared, msgspec.structs.replace(self._launches.pop(child.id), row=row)
        del self.children[child.id], shared.children[child.id]
        self.shown.pop(child.id, None)
        self.line.active.pop(child.id, None)
        # In each of these cases a wake would make the parent answer a second time.
        steer = bool(self.profile.headless or self.above or result.error == "start-failed")
        steer = steer or self.settings().deliver == "steer"
        mail = letters.ending(launch, result, ping, child.bill, steer)
        shared.store.save(launch, result, mail)
        self.line.post(mail, hold=shared.timings.siblings if self.visible else 0)
        self.changed(child)
        shared.audience.changed(row, self.project, urgent=True)
        self.admit()
        self._count_pending()
        if shared.store.problem:
            self.warn(f"{shared.store.problem} Results are kept in memory until it can be.")

    def warn(self, problem: str) -> None:
        log.warning("[subagents] %s", problem)
        self.line.send("problem", text=problem)
        self.shared.audience.tell(problem=problem)
