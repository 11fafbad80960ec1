"""Stops the running children of a Pi that has gone away. The others wait for its session."""

import asyncio

from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents.pis import Pis
from pi_subagents.supervisor.store.records import Attachment, Launch
from pi_subagents.supervisor.timings import Timings


class Orphans:
    def __init__(self, launches: Launches, pis: Pis, timings: Timings) -> None:
        self._launches, self._pis, self._timings = launches, pis, timings
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._overdue: list[str] = []
        launches.events.subscribe(self._on_event)
        pis.changes.subscribe(lambda _: self.review())

    def review(self) -> None:
        for launch in self._launches.live():
            self._review(launch)

    def _on_event(self, event: LaunchEvent) -> None:
        if isinstance(event, events.Submitted | events.Respecified):
            self._review(event.launch)
        elif isinstance(event, events.Ended):
            self._forget(event.launch.id)

    def _review(self, launch: Launch) -> None:
        attachment = launch.spec.attachment
        if attachment is Attachment.ONE_SHOT and self._pis.launcher_is_gone(launch):
            # Ctrl+C ends such a Pi without a word, and nobody is waiting for its work any more.
            self._launches.stop([launch.id], Cause.PARENT_CLOSED)
        elif attachment in (Attachment.NONE, Attachment.KEPT) or self._pis.parent_of(launch):
            self._forget(launch.id)
        elif launch.id not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[launch.id] = loop.call_later(
                self._timings.orphan, self._give_up, launch.id
            )

    def _give_up(self, launch_id: str) -> None:
        self._overdue.append(launch_id)
        if not self._overdue[1:]:  # With the others whose time is up.
            asyncio.get_running_loop().call_later(self._timings.siblings, self._put_aside)

    def _put_aside(self) -> None:
        ids, self._overdue = [each for each in self._overdue if each in self._timers], []
        orphans = [self._launches[each] for each in ids]
        unsaved = (each.id for each in orphans if not each.spec.parent.startswith("/"))
        self._launches.stop(unsaved, Cause.ORPHANED)  # No Pi can reopen their session.
        self._launches.put_aside(orphans, Cause.ORPHANED, with_idle=True)

    def _forget(self, launch_id: str) -> None:
        if timer := self._timers.pop(launch_id, None):
            timer.cancel()
