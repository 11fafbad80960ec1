"""The supervisor's own chores: recovery when it starts, and a round while children live."""

import asyncio
import logging
import os
from collections import defaultdict

from msgspec.structs import replace

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.children import recovery, sweep
from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.parents import letters
from pi_subagents.supervisor.parents.registry import Registry
from pi_subagents.supervisor.parents.shared import Shared
from pi_subagents.supervisor.store import Launch, Lease

log = logging.getLogger(__name__)

ROUND_SECONDS = 0.5


async def recover(shared: Shared) -> None:
    store = shared.store
    keep = settings.load(shared.home.settings(os.environ), {}).keep_processes

    async def clear(lease: Lease) -> None:
        await recovery.clear(lease, store.by_id(lease.id) is not None, keep, shared.timings)
        store.drop_lease(lease.id)

    async def conclude(launch: Launch) -> None:
        row, result, ping, usage = await recovery.reconstruct(launch)
        launch = replace(launch, row=row)
        store.save(launch, result, letters.ending(launch, result, ping, usage, steer=False))

    for step in (map(clear, store.leases()), map(conclude, store.unfinished())):
        for error in await asyncio.gather(*step, return_exceptions=True):
            if error:
                log.error("Recovery failed", exc_info=error)


async def do_rounds(registry: Registry) -> None:
    """Sleeps for as long as there is nothing to look after."""
    shared = registry.shared
    while True:
        await shared.until(lambda: shared.seats or shared.store.problem)
        await asyncio.sleep(ROUND_SECONDS)
        try:
            await _round(registry)
        except Exception:
            log.exception("A round failed")


async def _round(registry: Registry) -> None:
    shared = registry.shared
    if shared.store.problem:
        shared.store.flush()
    for parent in list(registry.parents.values()):
        if parent.children:  # The user may have saved new limits.
            parent.enforce_budget()
            parent.admit()
    registry.tidy()
    children = list(shared.children.values())
    _mark_overlaps(children)
    if busy := {child.id: child.seat for child in children if child.progress.tools}:
        seen = await asyncio.to_thread(sweep.families, {k: seat.seen for k, seat in busy.items()})
        for launch_id, seat in busy.items():
            seat.see(seen[launch_id])


def _mark_overlaps(children: list[Child]) -> None:
    editors: dict[str, list[Child]] = defaultdict(list)
    for child in children:
        for path in child.progress.edited:
            editors[path].append(child)
    overlaps = {
        child.id: f"{os.path.basename(path)} is also edited by {both[both[0] is child].name}"
        for path, both in sorted(editors.items())
        if len(both) > 1
        for child in both
    }
    for child in children:
        if child.overlap != overlaps.get(child.id, ""):
            child.overlap = overlaps.get(child.id, "")
            child.owner.changed(child)
