"""Collects the records that an inspection is about, and has their files read in a thread."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Inspection
from pi_subagents.supervisor.inspection import accounts
from pi_subagents.supervisor.inspection.accounts import Subject
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.store import labels, totals
from pi_subagents.supervisor.store.records import Launch

_AT_A_TIME = 50
"""Members, between which the supervisor goes on with its other work."""


async def inspect(core: Core, name: str, project: str | None, client: ClientInfo) -> Inspection:
    lookup = core.lookup(project=project)
    batch = sorted(lookup.batch(name), key=lambda each: labels.position(each.spec.step.label))
    chosen = batch or [lookup.require_child(name)]
    subjects: list[Subject] = []
    seen = {each.session.path for each in chosen}
    for count, launch in enumerate(chosen, 1):
        subjects += _with_those_under(core, launch, 0, seen)
        if count % _AT_A_TIME == 0:
            await asyncio.sleep(0)
    if batch:
        step = batch[0].spec.step
        title = step.batch_name if name == step.batch else name
        return await asyncio.to_thread(accounts.of_batch, title, subjects)
    known = set(secrets.in_environment(client.env))
    for each in {launch.client for launch in subjects[0].launches}:
        known.update(core.runners.known_secrets(each))
    return await asyncio.to_thread(accounts.of_child, subjects, partial(secrets.mask, known=known))


def _with_those_under(core: Core, launch: Launch, depth: int, seen: set[str]) -> Iterator[Subject]:
    """The database may be behind with a live launch."""
    path = launch.session.path
    stored = {each.id: each for each in core.store.all_in(path)}
    stored.setdefault(launch.id, launch)
    launches = [core.launches[key] if not each.ending else each for key, each in stored.items()]
    yield Subject(launches, core.launches.row_of(launches[-1]), depth, time.time())
    for below in filter(None, map(core.launches.find, totals.under(core.store.database, path))):
        if below.session.path not in seen:
            seen.add(below.session.path)
            yield from _with_those_under(core, below, depth + 1, seen)
