"""Tells watchers what has changed. Changes are coalesced, so a slow watcher only sees fewer."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.data import Json, OpenPi, Row, Update

INTERVAL_SECONDS = 0.1
"""For the child that a watcher follows."""
ROWS_SECONDS = 0.35
"""For the others, unless the change is urgent."""


class Peer(Protocol):
    @property
    def congested(self) -> bool: ...
    def send(self, message: Json) -> None: ...


@dataclass
class _Watcher:
    project: str | None
    answers: bool
    """A human is there to answer questions."""
    following: str | None = None
    changed: dict[str, Child | Row] = field(default_factory=dict)
    urgent: list[str] = field(default_factory=list)
    rows_due: float = 0

    def sees(self, project: str) -> bool:
        return self.project in (None, project)


class Audience:
    def __init__(self) -> None:
        self._watchers: dict[Peer, _Watcher] = {}
        self._timer: asyncio.TimerHandle | None = None

    def join(self, peer: Peer, project: str | None, answers: bool, first: Update) -> None:
        self._watchers[peer] = _Watcher(project, answers)
        _send(peer, first)

    def leave(self, peer: Peer) -> None:
        self._watchers.pop(peer, None)

    def follow(self, peer: Peer, child: Child | None) -> None:
        if watcher := self._watchers.get(peer):
            watcher.following = child.id if child else None
            if child:
                _send(peer, Update(live=child.progress.live(child.id)))

    def has_human(self, project: str) -> bool:
        return any(each.answers and each.sees(project) for each in self._watchers.values())

    def changed(self, subject: Child | Row, project: str, urgent: bool = False) -> None:
        for watcher in self._watchers.values():
            if watcher.sees(project):
                watcher.changed[subject.id] = subject
                if urgent:
                    watcher.urgent.append(subject.id)
                self._flush_in(0 if urgent else INTERVAL_SECONDS)

    def tell(self, pis: tuple[OpenPi, ...] | None = None, problem: str | None = None) -> None:
        for peer in self._watchers:
            _send(peer, Update(pis=pis, problems=(problem,) if problem else ()))

    def _flush_in(self, seconds: float) -> None:
        if self._timer and seconds > 0:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._flush)

    def _flush(self) -> None:
        self._timer, now = None, asyncio.get_running_loop().time()
        for peer, watcher in list(self._watchers.items()):
            followed = watcher.changed.get(watcher.following or "")
            if not peer.congested:
                due = list(watcher.changed) if now >= watcher.rows_due else []
                watcher.rows_due = now + ROWS_SECONDS if due else watcher.rows_due
                ids = dict.fromkeys([*due, *watcher.urgent, *([followed.id] if followed else [])])
                changed, watcher.urgent = [watcher.changed.pop(each) for each in ids], []
                rows = tuple(c.row() if isinstance(c, Child) else c for c in changed)
                live = followed.progress.live(followed.id) if isinstance(followed, Child) else None
                if rows:
                    _send(peer, Update(rows, live=live))
            if watcher.changed:
                self._flush_in(INTERVAL_SECONDS)


def _send(peer: Peer, update: Update) -> None:
    peer.send({"event": "update", "update": update})
