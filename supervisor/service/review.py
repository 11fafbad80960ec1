"""What a human does with a child's work: look at it, merge it, discard it, or take it over.

git runs in the runner of the client that asks, and so with that client's own rights.
"""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import FileChange, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents import resuming
from pi_subagents.supervisor.parents.reporting import Reporting
from pi_subagents.supervisor.protocol.replies import Reopening
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store.records import Launch, Stage
from pi_subagents.supervisor.store.store import Store


@dataclass(frozen=True)
class Review:
    store: Store
    runners: Runners
    launches: Launches
    reporting: Reporting

    async def changes(self, launch: Launch, client: ClientInfo) -> list[FileChange]:
        worktree = _kept_worktree(launch)
        if launch.stage in (Stage.QUEUED, Stage.PREPARING) and launch.session.created:
            return []
        return await self.runners.run(client.id, jobs.ListChanges(worktree, client.env))

    async def merge(self, launch: Launch, client: ClientInfo) -> str:
        launch, worktree = await self._finished_work(launch)
        job = jobs.MergeWorktree(worktree, client.env, launch.session.path)
        done = await self.runners.run(client.id, job)
        self.launches.revise_worktree(launch.id, replace(worktree, merged=True))
        self.reporting.tell_parent(
            launch, f"The user merged the work of your subagent {launch.name}. {done}"
        )
        return done

    async def discard(self, launch: Launch, client: ClientInfo) -> str:
        launch, worktree = await self._finished_work(launch)
        await self.runners.run(
            client.id, jobs.DiscardWorktree(worktree, client.env, launch.session.path)
        )
        self.launches.revise_worktree(launch.id, replace(worktree, pruned=True))
        done = f"Removed {worktree.path} and the branch {worktree.branch}."
        self.reporting.tell_parent(
            launch, f"The user discarded the work of your subagent {launch.name}. {done}"
        )
        return done

    async def reopening(self, launch: Launch, client: ClientInfo) -> Reopening:
        row, path = self.launches.row(launch.id), launch.session.path
        session = await asyncio.to_thread(resuming.recall, path, await self._latest_at_rest(launch))
        if session.worktree and session.worktree.pruned:
            raise Refusal(f"{row.name}'s worktree was removed. Resume it to get a new one.")
        restrictions = session.restrictions.unmasked(self.runners.secrets(client.id).originals)
        if restrictions.sandbox == "read-only":  # An interactive Pi has no sandbox.
            restrictions &= Restrictions(Tools(deny=("bash",)))
        model = ("--model", row.model, "--thinking", row.thinking)
        return Reopening(path, ("--session", path, *model, *restrictions.arguments(always=())))

    async def _finished_work(self, launch: Launch) -> tuple[Launch, Worktree]:
        _kept_worktree(launch)
        latest = await self._latest_at_rest(launch)
        if latest.worktree is None or latest.worktree.pruned:
            raise Refusal(f"{launch.name} left nothing in its worktree.")
        return latest, latest.worktree

    async def _latest_at_rest(self, launch: Launch) -> Launch:
        """Waits only for a cleanup. A long wait is the client's, where it can be called off."""
        while True:
            latest = self.store.latest_in(launch.session.path) or launch
            if self.launches.is_live(latest.id):
                raise Refusal(
                    f"{launch.name} is still running. Stop it first, or wait for it to end."
                )
            if self.launches.is_cleaned_up(latest.id):
                return latest
            await self.launches.until_cleaned_up([latest.id])


def _kept_worktree(launch: Launch) -> Worktree:
    if launch.worktree is None or launch.worktree.pruned:
        raise Refusal(f"{launch.name} has no worktree.")
    return launch.worktree
