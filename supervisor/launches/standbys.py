"""A spare's last stage: it opens its session, unprompted, while the model still writes its task."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.command_line import Additions
from pi_subagents.supervisor.launches.leases import SessionLeases, session_to_open
from pi_subagents.supervisor.launches.pi_process import PiProcess
from pi_subagents.supervisor.launches.processes import Processes
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.protocol.requests import Secrets
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.registry import Claim, Runners
from pi_subagents.supervisor.store.records import ProcessSpec, SessionLease
from pi_subagents.supervisor.timings import Timings


@dataclass(frozen=True)
class Standby:
    id: str
    file: jobs.SessionFile
    spec: ProcessSpec
    secrets: Secrets
    set_up_times: tuple[int, ...]
    pi: PiProcess
    expiry: asyncio.TimerHandle
    claim: Claim


class Standbys:
    def __init__(
        self,
        agent_dir: Path,
        runners: Runners,
        leases: SessionLeases,
        processes: Processes,
        timings: Timings,
    ) -> None:
        self._runners, self._leases, self._processes = runners, leases, processes
        self._agent_dir, self._timings = agent_dir, timings
        self._waiting: dict[str, Standby] = {}
        self._tasks = Tasks()

    async def boot(self, spec: ProcessSpec, spared: tuple[str, ...]) -> None:
        booted = {(each.spec.client, each.spec.name) for each in self._waiting.values()}
        if (spec.client, spec.name) in booted:
            return
        if spec.resume:  # Its last launch may have reported and not yet been swept.
            await self._leases.until_free(spec.resume, self._timings.term)
        with self._runners.claim(spec.client):
            lease_id = self._leases.new_id()
            wanted = {lease_id: session_to_open(spec, lease_id, spec.cwd)}
            file = (await self._processes.open_sessions(spec.client, wanted, spared))[lease_id]
            if spec.resume and self._leases.on(file.path):
                return
            self._leases.save(SessionLease(spec.client, file, jobs.ProcessTree(lease_id), spared))
            secrets = self._runners.secrets(spec.client)
            times = program.set_up_times(self._agent_dir, spec.cwd)
            try:
                pi = await self._processes.boot(lease_id, spec, Additions())
            except Refusal:
                await self._processes.give_back(lease_id)
                raise
            expiry = asyncio.get_running_loop().call_later(self._timings.spare, self.drop, lease_id)
            self._waiting[lease_id] = Standby(
                lease_id, file, spec, secrets, times, pi, expiry, self._runners.claim(spec.client)
            )

    def find(self, spec: ProcessSpec) -> Standby | None:
        secrets = self._runners.secrets(spec.client)
        usable = (s for s in self._waiting.values() if not s.pi.gone.is_set())
        found = next((s for s in usable if s.spec == spec and s.secrets == secrets), None)
        if found and found.set_up_times != program.set_up_times(self._agent_dir, spec.cwd):
            return None
        return found

    def count(self, client: str) -> int:
        return sum(each.spec.client == client for each in self._waiting.values())

    def is_waiting(self, standby: Standby) -> bool:
        return standby.id in self._waiting

    def take(self, standby: Standby) -> PiProcess:
        """Its lease and its process are now the caller's."""
        del self._waiting[standby.id]
        standby.expiry.cancel()
        standby.claim.release()
        return standby.pi

    def drop(self, lease_id: str) -> None:
        if standby := self._waiting.pop(lease_id, None):
            standby.expiry.cancel()
            self._tasks.start(self._discard(standby))

    def drop_all(self, client: str | None = None) -> None:
        for standby in list(self._waiting.values()):
            if client in (None, standby.spec.client):
                self.drop(standby.id)

    async def _discard(self, standby: Standby) -> None:
        with standby.claim:
            try:
                await self._processes.abandon(standby.id, standby.pi)
            finally:
                await self._processes.give_back(standby.id)
