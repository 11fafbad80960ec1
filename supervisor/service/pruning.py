"""Deletes old history and transcripts when the user asks, and nothing that is still needed."""

from collections.abc import Sequence

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Pruning
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store import totals


async def prune(
    request: requests.Prune, worktrees: Sequence[str], core: Core, client: str
) -> Pruning:
    """A page at a time, so that other clients are served meanwhile. `worktrees` go too."""
    database, offset = core.store.database, 0
    children = size = spared = unopened = 0
    needed_batches = totals.batches_in_need(database, worktrees)
    while page := totals.older_than(database, request, worktrees, offset):
        busy = needed_batches | _in_use(core)
        old = [e for e in page if not e.is_needed and busy.isdisjoint((e.session_file, e.batch))]
        files = {each.session_file: totals.own_files(database, each.session_file) for each in old}
        job = jobs.PruneSessions(files, request.before, deletes=request.deletes)
        going = await core.launches.prune(client, job)
        children += len(going)
        size += sum(going.values())
        spared += len(page) - len(going)
        unopened += sum(each.is_unseen and each.session_file in going for each in old)
        if request.deletes and (problem := database.write_problem):
            raise Refusal(problem)
        offset = spared if request.deletes else offset + len(page)
    return Pruning(children, size, spared, unopened, len(worktrees))


def _in_use(core: Core) -> set[str]:
    """Session files and batches."""
    launches = core.launches.uncleaned()
    return {name for e in launches for name in (e.session.path, e.spec.step.batch) if name}
