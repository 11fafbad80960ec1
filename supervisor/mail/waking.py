"""Decides when mail wakes a parent. The outbox and the extension only carry that out.

Each wake costs a turn of the parent's model, so there are as few as can be. Mail may:

    wake    start a turn of an idle parent. Other mail is read at the next turn that it takes.
    steer   reach a busy parent at its next turn. Other mail does after its answer, unless its
            child is one of `_always_steers`.
    join    be held back while children of the same reply or batch can still move, for at most
            `joinMinutes` since the last of them ended. It goes along with any turn meanwhile.
    pause   be sent a moment late while the parent has other children, which may be ending too.
"""

import asyncio
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from pi_subagents.supervisor.batches.steps import with_waiters
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.protocol.events import Mail
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store.records import Attachment, Envelope, Launch, ParentSession, Stage


class Rule(NamedTuple):
    wakes: bool = False
    steers: bool = False
    joins: bool = False
    pauses: bool = False


QUESTION = Rule(wakes=True, steers=True)
PING = Rule(wakes=True, steers=True, pauses=True)
RESULT = Rule(wakes=True, joins=True, pauses=True)
PASSED_ON = Rule(joins=True, pauses=True)  # A result whose report went to a later step.
NEVER_READ = Rule(steers=True, joins=True, pauses=True)  # That report, if the step never ran.
TALLY = Rule(joins=True, pauses=True)
NOTE = Rule(steers=True)


_MAY_GET_STUCK = (
    events.AskOpened,
    events.Parked,
    events.Requeued,
    events.Respecified,
    events.FellDormant,
)


def join_of(launch: Launch) -> str:
    """Empty for a child that wakes its parent by itself."""
    report_to, step = launch.spec.report_to, launch.spec.step
    if not isinstance(report_to, ParentSession):
        return ""
    return report_to.reply or ("" if step.resumed_singly else step.batch)


class Waking:
    def __init__(self, core: Core) -> None:
        self.changes: Publisher[str] = Publisher()
        """The parent whose mail may no longer be held back."""
        self._core, self._launches = core, core.launches
        self._timers: dict[tuple[str, str], asyncio.TimerHandle] = {}
        """By parent and join."""
        self._overdue: set[tuple[str, str]] = set()
        core.launches.events.subscribe(self._on_event)

    def envelope(self, rule: Rule, launch: Launch, mail: Mail) -> Envelope:
        mail = replace(mail, wake=rule.wakes, steer=rule.steers or self._always_steers(launch))
        join = join_of(launch) if rule.joins else ""
        return Envelope(launch.spec.parent, launch.client, mail, join)

    def pause(self, rule: Rule, parent: str) -> float:
        has_children = any(not e.spec.private for e in self._launches.live_where(parent=parent))
        return self._core.timings.siblings if rule.pauses and has_children else 0

    def held_back(self, due: Collection[Envelope]) -> set[str]:
        """The ids of the mail that waits for more."""
        joins = {(each.parent, each.join) for each in due if each.join}
        holding = {join for parent, join in joins if self._holds(parent, join)}
        return {each.mail.id for each in due if each.join in holding}

    def wakes(self, due: Collection[Envelope]) -> bool:
        held_back = self.held_back(due)
        return any(each.mail.wake and each.mail.id not in held_back for each in due)

    def _always_steers(self, launch: Launch) -> bool:
        # In these three cases a wake would make the parent answer a second time.
        spec, failed_to_start = launch.spec, launch.ending and launch.ending.error == "start-failed"
        if spec.attachment is Attachment.ONE_SHOT or spec.parent_launch or failed_to_start:
            return True
        return self._core.settings_of(launch).deliver == "steer"

    def _holds(self, parent: str, join: str) -> bool:
        members = [e for e in self._launches.live_where(parent=parent) if join_of(e) == join]
        if not members or (key := (parent, join)) in self._overdue:
            return False
        seconds = self._core.settings_of(members[0]).join_minutes * 60
        if not seconds or not self._can_move(members, seconds):
            return False
        if key not in self._timers:
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, self._give_up, *key)
        return True

    def _can_move(self, members: list[Launch], seconds: float) -> bool:
        """One that is stuck holds nobody, and nor does a step that waits for it."""
        is_stuck = partial(self._launches.is_stuck, seconds=seconds)
        if any(each.stage is not Stage.WAITING and not is_stuck(each) for each in members):
            return True
        return len(with_waiters(filter(is_stuck, members), members)) < len(members)

    def _give_up(self, parent: str, join: str) -> None:
        self._overdue.add((parent, join))
        self.changes.publish(parent)

    def _on_event(self, event: LaunchEvent) -> None:
        if isinstance(event, events.Ended):
            self._overdue.discard(key := (event.launch.spec.parent, join_of(event.launch)))
            if timer := self._timers.pop(key, None):
                timer.cancel()
        elif isinstance(event, _MAY_GET_STUCK):
            # Any parent's, since an outage holds up all children on that model.
            for parent, _ in self._timers:
                self.changes.publish(parent)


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
    return FirstOfEach(launches, (each for each in launches.live() if each.last_outage))


def _news_key(launch: Launch) -> str:
    return join_of(launch) or launch.spec.step.batch or launch.id
