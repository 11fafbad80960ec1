"""The Pis that are connected now, and which of them is the parent of a launch.

Two Pis may have one session open. A launch belongs to the one that launched it, and passes to the
other only when that one is gone for good.
"""

import asyncio
import os
import re
from dataclasses import dataclass
from typing import Protocol

import psutil

from pi_subagents.supervisor import system
from pi_subagents.supervisor.data import OpenPi
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.protocol.events import Event, ProfileWanted
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store.records import Attachment, Launch
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.timings import Timings


class Peer(Protocol):
    """A client's connection."""

    @property
    def congested(self) -> bool: ...
    def send(self, event: Event) -> None: ...


@dataclass(frozen=True)
class Caller:
    """Whoever asks for a launch, and the Pi that its child is to be like."""

    client: str
    profile: Profile
    parent: str
    project: str
    parent_launch: Launch | None = None
    """The launch that this caller is, if it is itself a child."""

    @property
    def depth(self) -> int:
        return self.parent_launch.spec.depth if self.parent_launch else 0

    @property
    def account(self) -> str:
        return self.parent_launch.spec.account if self.parent_launch else self.parent

    @property
    def attachment(self) -> Attachment:
        """That of its children, while it is an open Pi."""
        return Attachment.ONE_SHOT if self.profile.headless else Attachment.OPEN


@dataclass(eq=False)
class ConnectedPi:
    peer: Peer
    caller: Caller
    is_leaving: bool = False


def _has_exited(client: str) -> bool:
    """A Pi's id starts with its pid, which means nothing to us if it runs in a container."""
    found = re.match(r"(\d+)-(\d+)-", client)
    if found is None:
        return True
    return int(found[2]) == system.pid_namespace() and not psutil.pid_exists(int(found[1]))


def parent_key(profile: Profile) -> str:
    if profile.session_file:
        return os.path.realpath(profile.session_file)
    return f"session:{profile.session_id}"


class Pis:
    def __init__(self, timings: Timings) -> None:
        self.changes: Publisher[None] = Publisher()
        self._timings = timings
        self._connected: dict[Peer, ConnectedPi] = {}
        self._reloading: dict[tuple[str, str], asyncio.TimerHandle] = {}
        self._seen_since_start: set[str] | None = set()
        """None once the clients of the last supervisor have had their time to reconnect."""
        asyncio.get_running_loop().call_later(timings.reconnect, self._stop_expecting)

    def all(self) -> list[ConnectedPi]:
        return list(self._connected.values())

    def of_peer(self, peer: Peer) -> ConnectedPi | None:
        return self._connected.get(peer)

    def on_session(self, parent: str) -> list[ConnectedPi]:
        return [each for each in self._connected.values() if each.caller.parent == parent]

    def describe(self, peer: Peer, caller: Caller) -> None:
        """A Pi says who it is, at first and whenever that changes."""
        self._connected.setdefault(peer, ConnectedPi(peer, caller)).caller = caller
        if timer := self._reloading.pop((caller.parent, caller.client), None):
            timer.cancel()
        if self._seen_since_start is not None:
            self._seen_since_start.add(caller.client)
        self.changes.publish(None)

    async def refreshed(self, pi: ConnectedPi) -> Caller:
        """As it is now. A Pi that is suspended is as it last was."""
        before = pi.caller
        pi.peer.send(ProfileWanted())
        await self.changes.until(lambda: pi.caller is not before, self._timings.reconnect)
        return pi.caller

    def expect_back(self, pi: ConnectedPi) -> None:
        key = parent, client = pi.caller.parent, pi.caller.client
        is_back = any(e is not pi and e.caller.client == client for e in self.on_session(parent))
        if not is_back:
            loop = asyncio.get_running_loop()
            self._reloading[key] = loop.call_later(self._timings.reload, self._give_up_on, key)
        self.disconnect(pi.peer)

    def disconnect(self, peer: Peer) -> None:
        if self._connected.pop(peer, None):
            self.changes.publish(None)

    def recipient(self, parent: str, client: str) -> ConnectedPi | None:
        """The Pi of that client, or else another on the same session."""
        on_session = self.on_session(parent)
        if own := [each for each in on_session if each.caller.client == client]:
            return own[-1]
        return on_session[0] if on_session and not self._is_expected(parent, client) else None

    def parent_of(self, launch: Launch) -> ConnectedPi | None:
        return self.recipient(launch.spec.caller, launch.client)

    def is_parent(self, pi: ConnectedPi, launch: Launch) -> bool:
        """Of one of its children, which reviewers and the human's side chats are not."""
        return not (launch.spec.private or launch.spec.round) and self.parent_of(launch) is pi

    def launcher_is_gone(self, launch: Launch) -> bool:
        pi = self.parent_of(launch)
        there = pi is not None and pi.caller.client == launch.client
        return not there and not self._is_expected(launch.spec.caller, launch.client)

    def shown(self) -> tuple[OpenPi, ...]:
        return tuple(
            OpenPi(c.parent, c.project, one_line(c.profile.session_name or "a new Pi session", 60))
            for c in (each.caller for each in self._connected.values())
            if c.parent_launch is None
        )

    def _is_expected(self, parent: str, client: str) -> bool:
        reconnecting = self._seen_since_start is not None and client not in self._seen_since_start
        if not reconnecting and (parent, client) not in self._reloading:
            return False
        return not _has_exited(client)

    def _give_up_on(self, key: tuple[str, str]) -> None:
        self._reloading.pop(key, None)
        self.changes.publish(None)

    def _stop_expecting(self) -> None:
        self._seen_since_start = None
        self.changes.publish(None)
