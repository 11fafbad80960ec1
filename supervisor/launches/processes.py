"""Starts and ends the processes of a session lease, through its client's runner."""

import asyncio
import signal
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import command_line
from pi_subagents.supervisor.launches.command_line import Additions
from pi_subagents.supervisor.launches.leases import SessionLeases
from pi_subagents.supervisor.launches.pi_process import PiProcess
from pi_subagents.supervisor.launches.spares import Spares
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import (
    Deadlines,
    LastingProcess,
    Leftovers,
    NewSession,
    ProcessTree,
    SessionFile,
)
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.store.records import ProcessSpec, SessionLease
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.worktrees.making import dependencies
from pi_subagents.supervisor.worktrees.worktree import folder_of


class Processes:
    def __init__(
        self, runners: Runners, leases: SessionLeases, spares: Spares, timings: Timings
    ) -> None:
        self._spares = spares
        self._runners, self._leases, self._timings = runners, leases, timings

    async def open_sessions(
        self, client: str, wanted: Mapping[str, NewSession | str], spared: tuple[str, ...]
    ) -> dict[str, SessionFile]:
        """By lease id, all or none. A new file is leased before it is made, in case of a crash."""
        new = {key: each for key, each in wanted.items() if isinstance(each, NewSession)}
        self._leases.save(
            *(
                SessionLease(
                    client, SessionFile(each.path, "", 0, 0, created=True), ProcessTree(key), spared
                )
                for key, each in new.items()
            )
        )
        try:
            opened = await self._runners.run(client, jobs.OpenSessions(tuple(wanted.values())))
        except Refusal:
            for lease_id in new:
                await self.give_back(lease_id)
            raise
        return dict(zip(wanted, opened, strict=True))

    async def boot(
        self, lease_id: str, spec: ProcessSpec, added: Additions, worktree: Worktree | None = None
    ) -> PiProcess:
        await self._runners.ready(spec.client)
        lease, secrets = self._leases[lease_id], self._runners.secrets(spec.client)
        env = command_line.environment(spec, lease_id, lease.file.path, secrets, added)
        arguments = ("--session", lease.file.path, *command_line.arguments(spec, secrets, added))
        job = jobs.SpawnPi(
            launch=lease_id,
            argv=(*command_line.program_words(spec, secrets), *arguments),
            cwd=folder_of(worktree) if worktree else spec.cwd,
            env=dependencies.environment(worktree, env) if worktree else env,
            session_file=lease.file.path,
            spared=lease.spared,
            # The next supervisor gets the time to sweep first, since it can tell the parent.
            deadlines=self._deadlines(self._timings.term + self._timings.reconnect),
        )
        if pi := await self._spares.take(spec, isolated=worktree is not None):
            pi.process.assign(replace(job, argv=arguments))
        else:
            pi = PiProcess()
            pi.process = await self._runners.spawn(spec.client, job, pi)
        pi.require(spec.model, spec.thinking)
        spawned = pi.process.spawned
        self._leases.note_processes(lease_id, [spawned.pi], spawned.keeper)
        return pi

    def want(self, lease_id: str, names: tuple[str, ...]) -> None:
        """Have the sweep leave these running."""
        if names:
            lease = self._leases[lease_id]
            self._leases.save(replace(lease, tree=replace(lease.tree, wanted=names)))

    async def stop_lasting(
        self,
        client: str,
        launch_id: str,
        lasting: Iterable[LastingProcess],
        spared: tuple[str, ...],
    ) -> Leftovers:
        tree = ProcessTree(launch_id, seen=tuple(each.identity for each in lasting))
        return await self._runners.run(client, jobs.Sweep(tree, spared, self._deadlines(0)))

    async def leftovers(self, lease_id: str, pi: PiProcess) -> Leftovers:
        """What its commands left, apart from Pi and what ends with Pi."""
        lease = self._leases[lease_id]
        job = jobs.ListLeftovers(lease.tree, lease.spared, pi.pid)
        try:
            return await self._runners.run_or_do_here(lease.client, job)
        except Refusal:
            return Leftovers()  # The sweep will name them.

    async def take_census(self, lease_ids: Iterable[str]) -> None:
        """Record what is under each child now, in case its keeper dies or cannot adopt orphans."""
        by_client: dict[str, list[SessionLease]] = defaultdict(list)
        for lease in (self._leases[each] for each in lease_ids if each in self._leases):
            by_client[lease.client].append(lease)

        async def count(client: str, leases: list[SessionLease]) -> None:
            job = jobs.Census(tuple(lease.tree for lease in leases))
            with suppress(Refusal):
                found = await self._runners.run(client, job)
                for lease, members in zip(leases, found, strict=True):
                    self._leases.note_processes(lease.id, members)

        await asyncio.gather(*(count(*each) for each in by_client.items()))

    async def sweep(self, lease_id: str, pi: PiProcess | None, grace: float) -> Leftovers:
        """End every process of a lease. Each has `grace` seconds to exit by itself."""
        lease = self._leases[lease_id]
        job = jobs.Sweep(lease.tree, lease.spared, self._deadlines(max(0, grace)))
        try:
            return await self._runners.run_or_do_here(lease.client, job)
        finally:
            if pi:
                await pi.process.release()

    async def abandon(self, lease_id: str, pi: PiProcess) -> None:
        """End a process that was never prompted, and undo what it wrote."""
        pi.listen(lambda _: None)
        pi.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(TimeoutError):
                await asyncio.wait_for(pi.gone.wait(), self._timings.term)
            pi.signal(number)
        await self.sweep(lease_id, pi, grace=0)
        lease = self._leases[lease_id]
        job = jobs.RestoreSession(replace(lease.file, created=False))
        await self._runners.run_or_do_here(lease.client, job)

    async def give_back(self, lease_id: str) -> None:
        """Leave the session file as it was before a lease that never became a launch."""
        lease = self._leases[lease_id]
        try:
            await self._runners.run_or_do_here(lease.client, jobs.RestoreSession(lease.file))
        finally:
            self._leases.release(lease_id)

    def _deadlines(self, term: float) -> Deadlines:
        timings = self._timings
        kill = term + timings.kill - timings.term
        return Deadlines(term, kill, kill + timings.abandon)
