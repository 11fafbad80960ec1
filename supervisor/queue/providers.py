"""Holds launches back from a provider that is limited or down, and lets them return gradually.

One launch probes. Each that gets an answer lets one more try, so the stream doubles. A launch whose
own request may be at fault pauses by itself, holds nobody up, and has only a few tries.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from pi_subagents.supervisor.drivers.events import ProviderError
from pi_subagents.supervisor.queue import outages
from pi_subagents.supervisor.queue.awake import AwakeTime
from pi_subagents.supervisor.store.records import Launch, Outage

FIRST_PAUSE_SECONDS = 10
LONGEST_PAUSE_SECONDS = 900
TRIES_AFTER_A_500 = 3
TRIES_WHILE_OTHERS_ARE_ANSWERED = 5
PROBE_SECONDS = 60
"""After which a probe with no answer makes room for another, since its Pi may be suspended."""


@dataclass
class _Provider:
    probe_at: float = 0
    since: float | None = None
    """When its unbroken failures began."""
    failures: int = 0
    room: int = 1
    probes: dict[str, tuple[str, float]] = field(default_factory=dict)
    """The launches that were let in and have had no answer yet, each with its client and time."""

    def has_room_for(self, client: str) -> bool:
        """Other clients are let in sooner, or a suspended Pi's children would take every turn."""
        ages = ((own == client, time.time() - at) for own, at in self.probes.values())
        fresh = sum(age < (PROBE_SECONDS if is_own else PROBE_SECONDS / 2) for is_own, age in ages)
        return fresh < self.room


class Providers:
    def __init__(self, live: Iterable[Launch]) -> None:
        self._troubled: dict[tuple[str, str], _Provider] = {}
        self._answered_at: dict[tuple[str, str], float] = {}
        self._forced: set[str] = set()
        self._awake = AwakeTime()
        for launch in live:
            if (outage := launch.outage) and not outage.is_own:
                provider = _Provider(outage.until, outage.since, outage.tries + 1)
                self._troubled.setdefault(_key(launch), provider)

    def failed(
        self, launch: Launch, error: ProviderError, *, has_progressed: bool
    ) -> Outage | None:
        """What it is to be parked for. None if the error will not pass, or not in time."""
        now, limit = time.time(), launch.spec.limits.park_seconds
        if not limit or (passing := outages.judge(error, now)) is None:
            return None
        earlier = None if has_progressed else launch.last_outage
        outage = Outage(error.text, now, now, tries=0)
        if earlier:
            outage = Outage(error.text, earlier.since, now, earlier.tries + 1, earlier.own_failures)
        parked_at = launch.parking.at if launch.parking and earlier else now
        others_were_answered = self._answered_at.get(_key(launch), 0) > parked_at
        if passing.may_be_the_request:
            found = self._failed_alone(launch, outage, TRIES_AFTER_A_500)
        elif others_were_answered and passing.until is None:
            # Its first failure was not known to be its own.
            found = self._failed_alone(launch, outage, TRIES_WHILE_OTHERS_ARE_ANSWERED - 1)
        else:
            found = self._went_down(launch, outage, passing.until)
        is_too_late = found and found.until > self._awake.after(found.since, limit)
        if is_too_late and not self.has_fallback(launch):
            return None
        return found

    def _failed_alone(self, launch: Launch, outage: Outage, most: int) -> Outage | None:
        self._end_probe(launch)
        if outage.own_failures >= most:
            return None
        until = time.time() + _pause(outage.own_failures)
        return replace(outage, until=until, own_failures=outage.own_failures + 1, is_own=True)

    def _went_down(self, launch: Launch, outage: Outage, stated_end: float | None) -> Outage:
        provider, now = self._troubled.setdefault(_key(launch), _Provider()), time.time()
        provider.since = provider.since or now
        was_probe = provider.probes.pop(launch.id, None)
        if was_probe or not provider.failures:  # Not one that was in flight.
            trusts_stated_time = stated_end and not provider.failures
            provider.probe_at = now + (1 if trusts_stated_time else _pause(provider.failures))
            provider.failures += 1
        provider.probe_at, provider.room = max(provider.probe_at, stated_end or 0), 1
        return replace(outage, since=min(outage.since, provider.since), until=provider.probe_at)

    def answered(self, launch: Launch) -> None:
        self._answered_at[_key(launch)] = time.time()
        self._end_probe(launch)

    def _end_probe(self, launch: Launch) -> None:
        if (provider := self._troubled.get(_key(launch))) and provider.probes.pop(launch.id, None):
            provider.since, provider.failures, provider.room = None, 0, provider.room + 1
            provider.probe_at = 0  # The user may have had it tried early.

    def is_hopeless(self, launch: Launch) -> bool:
        """Whether its provider's next try is later than it may wait."""
        provider = self._troubled.get(_key(launch))
        if provider is None or provider.since is None:
            return False
        waits_since = max(provider.since, launch.started_at)
        return provider.probe_at > self._awake.after(waits_since, launch.spec.limits.park_seconds)

    def lets_in(self, launch: Launch) -> bool:
        """Ask this last: a launch that it lets in counts as a probe."""
        provider = self._troubled.get(_key(launch))
        if launch.id not in self._forced:
            if time.time() < self.next_try(launch):
                return False
            if provider and not provider.has_room_for(launch.client):
                return False
        self._forced.discard(launch.id)
        if provider:
            provider.probes[launch.id] = launch.client, time.time()
        return True

    def next_try(self, launch: Launch) -> float:
        """0 if nothing is known to be wrong."""
        provider, outage = self._troubled.get(_key(launch)), launch.outage
        own = outage.until if outage and outage.is_own else 0
        return max(provider.probe_at if provider else 0, own)

    def is_down(self, launch: Launch) -> bool:
        provider, outage = self._troubled.get(_key(launch)), launch.outage
        return bool((provider and provider.failures) or (outage and outage.is_own))

    def has_fallback(self, launch: Launch) -> bool:
        return launch.spec.fallback not in (None, launch.spec.process.model)

    def try_now(self, launch: Launch) -> None:
        self._forced.add(launch.id)

    def review(self, live: Collection[Launch]) -> None:
        """Forget the probes that hold no slot, and the providers that no launch waits for."""
        self._awake.look()
        if self._troubled:
            used, trying = (
                {_key(each) for each in live if not each.checkpoint.is_dormant},
                {each.id for each in live if each.has_slot},
            )
            self._troubled = {key: each for key, each in self._troubled.items() if key in used}
            for provider in self._troubled.values():
                provider.probes = {k: probe for k, probe in provider.probes.items() if k in trying}


def _key(launch: Launch) -> tuple[str, str]:
    return launch.spec.process.model.reference, launch.spec.process.credential


def _pause(failures: int) -> float:
    return float(min(FIRST_PAUSE_SECONDS * 2 ** min(failures, 10), LONGEST_PAUSE_SECONDS))
