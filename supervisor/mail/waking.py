"""The children of one reply wake their parent once, when the last of them has ended."""

import asyncio
from collections.abc import Iterable

from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.launches.waiting import with_waiters
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store.records import Launch, ParentSession, Stage


def key_of(launch: Launch) -> str:
    """Empty for a child that wakes its parent by itself."""
    report_to, step = launch.spec.report_to, launch.spec.step
    if not isinstance(report_to, ParentSession):
        return ""
    return report_to.reply or ("" if step.resumed_singly else step.batch)


class FirstOfEach:
    """Tells the first launch of a reply or a batch from the rest, for news that is told once."""

    def __init__(self, launches: Launches, told: Iterable[Launch] = ()) -> None:
        self._launches = launches
        self._seen = set(map(_news_key, told))

    def __call__(self, launch: Launch) -> bool:
        if (key := _news_key(launch)) in self._seen:
            return False
        self._seen &= set(map(_news_key, self._launches.live()))
        self._seen.add(key)
        return True


def first_parked(launches: Launches) -> FirstOfEach:
    """An earlier supervisor has told of those that it parked."""
    return FirstOfEach(launches, (e for e in launches.live() if e.parking and e.parking.outage))


def _news_key(launch: Launch) -> str:
    return key_of(launch) or launch.spec.step.batch or launch.id


class Joins:
    def __init__(self, launches: Launches) -> None:
        self.changes: Publisher[str] = Publisher()
        """The parent whose mail may no longer be held."""
        self._launches = launches
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._overdue: set[str] = set()
        launches.events.subscribe(self._on_event)

    def holds(self, key: str) -> bool:
        """Whether the results with this key are to wait for more."""
        live = self._launches.live()
        members = [each for each in live if key_of(each) == key]
        if not members or key in self._overdue:
            return False
        spec = members[0].spec
        minutes = self._launches.settings.load(spec.limits.source).settings.join_minutes
        if not minutes or not self._can_move(members, minutes * 60):
            return False
        if key not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(minutes * 60, self._give_up, key, spec.parent)
        return True

    def _can_move(self, members: list[Launch], seconds: float) -> bool:
        """One that is stuck holds nobody, and nor does a step that waits for it."""
        stuck = [each for each in members if self._launches.is_stuck(each, seconds)]
        waiters = [each for each in members if each.stage is Stage.WAITING]
        return len(with_waiters(stuck, waiters)) < len(members)

    def _give_up(self, key: str, parent: str) -> None:
        self._overdue.add(key)
        self.changes.publish(parent)

    def _on_event(self, event: LaunchEvent) -> None:
        if not (key := key_of(event.launch)):
            return
        if isinstance(event, events.Ended):
            self._overdue.discard(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
        elif isinstance(event, events.AskOpened | events.Parked):
            self.changes.publish(event.launch.spec.parent)
