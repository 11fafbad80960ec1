"""Reviews the live launches: which leave the queue, move to another model, or are stopped."""

import resource
import sys
import time
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.live_launch import LiveLaunch
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.launches.slot_sharing import SlotSharing
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.queue import slots
from pi_subagents.supervisor.store.records import Launch, Stage

_OWN_DESCRIPTORS = 96
"""For the store, clients, spares and jobs."""
_DESCRIPTORS_OF_A_CHILD = 8
"""As it is spawned. It then keeps half of them."""


def _most_processes() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = sys.maxsize if limit == resource.RLIM_INFINITY else limit
    return max(1, (limit - _OWN_DESCRIPTORS) // _DESCRIPTORS_OF_A_CHILD)


class Admission:
    def __init__(self, parts: Parts, live: Mapping[str, LiveLaunch]) -> None:
        self.sharing = SlotSharing(parts, live)
        self._parts, self._settings, self._live = parts, parts.settings, live
        self._records, self._providers = parts.records, parts.providers
        self._room = 0
        """For how many more processes this review has descriptors."""

    def review(self, *, only_nested: bool) -> None:
        providers, live = self._providers, self._records.live
        providers.review(live())
        for launch in [e for e in live() if slots.could_start(e) and providers.is_down(e)]:
            if (fallback := launch.spec.fallback) and providers.has_fallback(launch):
                self._move(launch, fallback, priced=fallback.priced)
            elif providers.is_hopeless(launch):
                self._live[launch.id].stop(Cause.OUTAGE)
        limited = list(self._settings.with_limits(live()))
        self.sharing.review(limited)
        self._room = _most_processes() - sum(each.has_processes for each in self._live.values())

        def lets_in(launch: Launch) -> bool:
            return bool(launch.spec.parent_launch or not only_nested) and self._lets_in(launch)

        for launch in slots.admissible(limited, self._parts.worktrees.held(), lets_in):
            self._live[launch.id].admit()
        if self.sharing.free_for_those_held_up():
            self.review(only_nested=only_nested)
            return
        self.sharing.publish()
        for launch, count in slots.next_to_start(live(), self._is_held_back):
            isolated = launch.workplace is not None
            self._parts.driver.expect(launch.spec.process, count, isolated=isolated)

    def enforce_budgets(self) -> None:
        ledger = self._records.ledger
        with self._parts.store.database.one_commit():
            for launch, limits in self._settings.with_limits(self._records.live()):
                most = limits.max_cost_usd
                if most is not None and ledger.spent(launch.spec.account) >= most:
                    self._live[launch.id].stop(Cause.COST)
                elif any(ledger.left_of(each) <= 0 for each in limits.budgets):
                    self._live[launch.id].stop(Cause.BUDGET)

    def retry(self, launches: Iterable[Launch], model: Model | None, *, priced: bool) -> list[str]:
        """Returns those that a provider was holding back. With no model, one of them probes."""
        idle = (e for e in launches if slots.could_start(e) or (model and not e.has_slot))
        held = [e for e in idle if self._providers.is_down(e) or e.stage is Stage.PARKED]
        if model:
            for launch in held:
                self._move(launch, model, priced=priced)
        if startable := [each for each in held if slots.could_start(each)]:
            self._providers.try_now(startable[0])
        return [each.id for each in held]

    def explained(self, launch: Launch, row: Row) -> Row:
        """With what keeps a launch from starting."""
        if launch.stage is Stage.RUNNING:
            if row.state is not State.STOPPING and (cause := self.sharing.cause(launch)):
                return replace(row, state=State.WAITING, waiting_on=(cause,), latest="")
            return row
        if launch.checkpoint.is_dormant:
            waits_on = self._parts.gate.why_wait(launch)
            return replace(row, waiting_on=(waits_on,), retry_at=0, dormant=True)
        if not self._parts.runners.can_serve(launch.client):
            return replace(row, waiting_on=("whatever started it, to reconnect",), retry_at=0)
        if launch.stage is Stage.WAITING:
            names = dict.fromkeys(each.name for each in launch.spec.step.awaited)
            return replace(row, waiting_on=tuple(names))
        if not launch.has_slot and self._providers.is_down(launch):
            waiting_on = ("its provider",) if launch.stage is Stage.QUEUED else ()
            due = self._providers.next_try(launch)
            return replace(row, retry_at=due if due > time.time() else 0, waiting_on=waiting_on)
        cause = self._parts.worktrees.holder_of(launch) or self._parts.gate.why_wait(launch)
        cause = cause or self.sharing.cause(launch)
        return replace(row, waiting_on=(cause,)) if cause else row

    def _lets_in(self, launch: Launch) -> bool:
        if self._parts.model_slots.full_pattern(launch):
            return False
        if not self._live[launch.id].is_listening or self._parts.gate.why_wait(launch):
            return False
        if not self._parts.runners.can_serve(launch.client):
            return False
        if launch.spec.round and not self._can_use_its_childs_slot(launch):
            return False
        if self._room <= 0 and not self._is_awaited_by_its_parent(launch):
            return False
        is_let_in = self._providers.lets_in(launch)
        if is_let_in:
            self._room -= 1
            self._parts.model_slots.take(launch)
        return is_let_in

    def _can_use_its_childs_slot(self, reviewer: Launch) -> bool:
        child = reviewer.spec.parent_launch or ""
        has_slot = self._records.is_live(child) and self._records[child].has_slot
        return has_slot and not self._live[child].is_recovering

    def _is_awaited_by_its_parent(self, launch: Launch) -> bool:
        """If parents took all the room, none of them could ever end."""
        siblings = self._records.live_where(parent_launch=launch.spec.parent_launch or "-")
        is_first = next(filter(slots.could_start, siblings), None) is launch
        return bool(launch.spec.round) or (is_first and not any(e.has_slot for e in siblings))

    def _is_held_back(self, launch: Launch) -> bool:
        return self._providers.is_down(launch) or bool(self._parts.gate.why_wait(launch))

    def _move(self, launch: Launch, model: Model, *, priced: bool) -> None:
        """To another model, for a launch that has no process."""
        spec, old = launch.spec, launch.spec.process.model.reference
        process = replace(spec.process, model=model)
        moved = replace(spec, process=process, priced=priced, fallback=None, moved_from=old)
        self._records.move_to_model(launch.id, moved)
