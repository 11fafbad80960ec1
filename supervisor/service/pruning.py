"""Deletes old history and transcripts when the user asks, and nothing that is still needed."""

import asyncio
import itertools
import os

from pi_subagents.supervisor.data import Pruning
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store import totals
from pi_subagents.supervisor.store.store import Store

_PAGE = 500


async def prune(
    request: requests.Prune, store: Store, launches: Launches, runners: Runners, client: str
) -> Pruning:
    """A page at a time, so that other clients are served meanwhile."""
    database, children, size, spared, offset = store.database, 0, 0, 0, 0
    while page := totals.older_than(database, request.project, request.before, _PAGE, offset):
        busy = {
            each
            for e in launches.uncleaned()
            for each in (e.session.path, e.spec.step.batch)
            if each
        }
        going = [
            e.session_file
            for e in page
            if not e.is_needed and busy.isdisjoint((e.session_file, e.batch))
        ]
        files = list(
            itertools.chain.from_iterable(totals.own_files(database, each) for each in going)
        )
        children, spared, offset = (
            children + len(going),
            spared + len(page) - len(going),
            offset + len(page),
        )
        if request.deletes:
            totals.forget(database, going)
            if problem := database.write_problem:
                raise Refusal(problem)
            offset -= len(going)
        size += await asyncio.to_thread(_size_of, files)
        if request.deletes:
            await runners.run(client, jobs.DeleteFiles(tuple(files)))
    return Pruning(children, size, spared)


def _size_of(files: list[str]) -> int:
    return sum(map(os.path.getsize, filter(os.path.exists, files)))
