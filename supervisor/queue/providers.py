"""Holds launches back from a provider that is limited or down, and lets them return gradually.

One launch probes. Each that gets an answer lets one more try, so the stream doubles.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from pi_subagents.supervisor.pi.outages import outage_in
from pi_subagents.supervisor.store.records import Launch, Outage, Stage

FIRST_PAUSE_SECONDS = 10
LONGEST_PAUSE_SECONDS = 900
_TRIES_OF_A_PROBE = 1


@dataclass
class _Provider:
    probe_at: float
    since: float | None
    """When its unbroken failures began."""
    failures: int = 0
    room: int = 1
    probes: set[str] = field(default_factory=set)
    """The launches that were let in, and have had no answer yet."""


class Providers:
    def __init__(self, live: Iterable[Launch]) -> None:
        self._troubled: dict[tuple[str, str], _Provider] = {}
        self._forced: set[str] = set()
        for launch in live:
            if outage := _outage_of(launch):
                self._troubled.setdefault(
                    _key(launch), _Provider(outage.until, outage.since, outage.tries + 1)
                )

    def failed(self, launch: Launch, error: str, *, has_progressed: bool) -> Outage | None:
        """What it is to be parked for. None if the error will not pass, or not in time."""
        now, earlier = (
            time.time(),
            launch.parking.outage if launch.parking and not has_progressed else None,
        )
        if not launch.spec.limits.park_seconds or (found := outage_in(error, now)) is None:
            return None
        provider = self._troubled.setdefault(_key(launch), _Provider(now, now))
        provider.since = provider.since or now
        if launch.id in provider.probes or not provider.failures:  # Not one that was in flight.
            trusts_stated_time = found.until and not provider.failures
            provider.probe_at = now + (1 if trusts_stated_time else _pause(provider.failures))
            provider.failures += 1
        provider.probes.discard(launch.id)
        provider.probe_at, provider.room = max(provider.probe_at, found.until or 0), 1
        tries, since, until = earlier.tries + 1 if earlier else 0, provider.since, provider.probe_at
        if earlier and tries > _TRIES_OF_A_PROBE:  # It may be the only one that fails.
            since, until = earlier.since, max(until, now + _pause(tries))
        if until > since + launch.spec.limits.park_seconds and not self.has_fallback(launch):
            return None
        return Outage(error, since, until, tries)

    def is_hopeless(self, launch: Launch) -> bool:
        """Whether its provider's next try is later than it may wait."""
        provider = self._troubled.get(_key(launch))
        if provider is None or provider.since is None:
            return False
        return (
            provider.probe_at
            > max(provider.since, launch.started_at) + launch.spec.limits.park_seconds
        )

    def answered(self, launch: Launch) -> None:
        if (provider := self._troubled.get(_key(launch))) and launch.id in provider.probes:
            provider.probes.remove(launch.id)
            provider.since, provider.failures, provider.room = None, 0, provider.room + 1
            provider.probe_at = 0  # The user may have had it tried early.

    def lets_in(self, launch: Launch) -> bool:
        """Ask this last: a launch that it lets in counts as a probe."""
        provider = self._troubled.get(_key(launch))
        if launch.id not in self._forced:
            if time.time() < self.next_try(launch):
                return False
            if provider and len(provider.probes) >= provider.room:
                return False
        self._forced.discard(launch.id)
        if provider:
            provider.probes.add(launch.id)
        return True

    def next_try(self, launch: Launch) -> float:
        """0 if nothing is known to be wrong."""
        provider, outage = self._troubled.get(_key(launch)), _outage_of(launch)
        # One that has failed again by itself keeps its own pause, also when others get answers.
        own = outage.until if outage and outage.tries > _TRIES_OF_A_PROBE else 0
        return max(provider.probe_at if provider else 0, own)

    def is_down(self, launch: Launch) -> bool:
        return (provider := self._troubled.get(_key(launch))) is not None and provider.failures > 0

    def has_fallback(self, launch: Launch) -> bool:
        return launch.spec.fallback not in (None, launch.spec.process.model)

    def try_now(self, launch: Launch) -> None:
        self._forced.add(launch.id)

    def review(self, live: Iterable[Launch]) -> None:
        """Forget the launches that have ended, and the providers that none waits for."""
        if self._troubled:
            keys = {each.id: _key(each) for each in live}
            used = set(keys.values())
            self._troubled = {key: each for key, each in self._troubled.items() if key in used}
            for provider in self._troubled.values():
                provider.probes &= keys.keys()


def _key(launch: Launch) -> tuple[str, str]:
    return launch.spec.process.model.reference, launch.spec.process.credential


def _outage_of(launch: Launch) -> Outage | None:
    return launch.parking.outage if launch.parking and launch.stage is Stage.PARKED else None


def _pause(failures: int) -> float:
    return float(min(FIRST_PAUSE_SECONDS * 2 ** min(failures, 10), LONGEST_PAUSE_SECONDS))
