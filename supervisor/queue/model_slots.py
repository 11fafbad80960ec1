"""Who holds the slots of `modelSlots`, across all parents.

A launch takes one as it leaves the queue, and keeps it through its tool calls, so that its server
keeps its prompt cached. It gives it up while it waits for another, and takes one again before its
next request. Whoever waits therefore holds nothing, and nothing can deadlock.
"""

import asyncio
from collections.abc import Sequence

from pi_subagents.supervisor.agents import models
from pi_subagents.supervisor.store.records import Launch, Limits


class ModelSlots:
    def __init__(self) -> None:
        self._slots: dict[str, dict[str, int]] = {}
        """The setting of each live launch's own caller."""
        self._holders: dict[str, set[str]] = {}
        """For each pattern that any of them has."""
        self._given_up: set[str] = set()
        """Those that have a process and no slot."""
        self._wanting: dict[str, tuple[Launch, asyncio.Event]] = {}
        """Those of them that are about to make a request, in the order in which they asked."""

    def review(self, live: Sequence[tuple[Launch, Limits]]) -> None:
        """After a crash too, whoever had a process holds a slot until it is known to be gone."""
        self._slots = {each.id: own.model_slots for each, own in live if own.model_slots}
        self._holders = {pattern: set() for own in self._slots.values() for pattern in own}
        at_work = {each.id: each for each, _ in live if each.has_slot}
        self._given_up &= at_work.keys()
        self._wanting = {key: each for key, each in self._wanting.items() if key in at_work}
        for launch in at_work.values():
            if launch.id not in self._given_up:
                self.take(launch)

    def counts(self, launch: Launch) -> bool:
        return bool(self._patterns_of(launch))

    def full_pattern(self, launch: Launch) -> str:
        """One of its own, all of whose slots others hold."""
        for pattern, most in self._slots.get(launch.id, {}).items():
            holders = self._holders[pattern]
            is_full = len(holders) - (launch.id in holders) >= most
            if is_full and models.matches(pattern, launch.spec.process.model):
                return pattern
        return ""

    def is_held_by(self, launch: Launch) -> bool:
        return any(launch.id in holders for holders in self._holders.values())

    def is_wanted_by(self, launch: Launch) -> bool:
        return launch.id in self._wanting

    def take(self, launch: Launch) -> None:
        self._given_up.discard(launch.id)
        for pattern in self._patterns_of(launch):
            self._holders[pattern].add(launch.id)
        if wanting := self._wanting.pop(launch.id, None):
            wanting[1].set()

    def give_up(self, launch: Launch) -> None:
        self._given_up.add(launch.id)
        for holders in self._holders.values():
            holders.discard(launch.id)

    def before_request(self, launch: Launch) -> asyncio.Event | None:
        """What it must wait for, if anything. Even a holder may find the setting lowered."""
        if not self.full_pattern(launch):
            self.take(launch)
            return None
        self.give_up(launch)
        return self._wanting.setdefault(launch.id, (launch, asyncio.Event()))[1]

    def serve_the_wanting(self) -> None:
        for launch, _ in list(self._wanting.values()):
            if not self.full_pattern(launch):
                self.take(launch)

    def _patterns_of(self, launch: Launch) -> list[str]:
        return [each for each in self._holders if models.matches(each, launch.spec.process.model)]
