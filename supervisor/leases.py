"""Which session files are in use, and the processes that work in each: finding and ending them."""

import asyncio
import os
import secrets
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import (
    Deadlines,
    Identity,
    Leftovers,
    NewSession,
    ProcessTree,
    SessionFile,
)
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.store.records import ProcessSpec, SessionLease
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings


def session_to_open(spec: ProcessSpec, lease_id: str, cwd: str) -> NewSession | str:
    path = os.path.join(spec.session_dir, f"{spec.name}-{lease_id}.jsonl")
    return spec.resume or NewSession(path, cwd, spec.parent_session, spec.fork)


class Leases:
    def __init__(self, store: Store, runners: Runners, timings: Timings) -> None:
        self._store, self._runners, self._timings = store, runners, timings
        self._by_id = {lease.id: lease for lease in store.leases()}
        self._released: Publisher[None] = Publisher()

    def __len__(self) -> int:
        return len(self._by_id)

    def __contains__(self, lease_id: str) -> bool:
        return lease_id in self._by_id

    def __getitem__(self, lease_id: str) -> SessionLease:
        return self._by_id[lease_id]

    def all(self) -> list[SessionLease]:
        return list(self._by_id.values())

    def on(self, path: str) -> SessionLease | None:
        return next((each for each in self._by_id.values() if each.file.path == path), None)

    def new_id(self, taken: Container[str] = ()) -> str:
        """An id that no launch has had."""
        while True:
            launch_id = secrets.token_hex(6)
            in_use = launch_id in taken or launch_id in self._by_id
            if not in_use and not self._store.has_id(launch_id):
                return launch_id

    # Session files.

    def add(self, lease_id: str, client: str, file: SessionFile, spared: tuple[str, ...]) -> None:
        self._save(SessionLease(client, file, ProcessTree(lease_id), spared))

    async def open_sessions(
        self, client: str, wanted: Mapping[str, NewSession | str], spared: tuple[str, ...]
    ) -> dict[str, SessionFile]:
        """By lease id, all or none. A new file is leased before it is made, in case of a crash."""
        new = {key: each for key, each in wanted.items() if isinstance(each, NewSession)}
        with self._store.database.one_commit():
            for lease_id, each in new.items():
                self.add(lease_id, client, SessionFile(each.path, "", 0, 0, created=True), spared)
        try:
            opened = await self._runners.run(client, jobs.OpenSessions(tuple(wanted.values())))
        except Refusal:
            for lease_id in new:
                await self.give_back(lease_id)
            raise
        return dict(zip(wanted, opened, strict=True))

    async def give_back(self, lease_id: str) -> None:
        """Leave the session file as it was before a lease that never became a launch."""
        lease = self._by_id[lease_id]
        try:
            await self._runners.run_or_do_here(lease.client, jobs.RestoreSession(lease.file))
        finally:
            self.release(lease_id)

    def hand_to(self, lease_id: str, client: str) -> None:
        self._save(replace(self._by_id[lease_id], client=client))

    def release(self, lease_id: str) -> None:
        self._by_id.pop(lease_id, None)
        self._store.drop_lease(lease_id)
        self._released.publish(None)

    async def until_free(self, path: str, seconds: float) -> None:
        await self._released.until(lambda: self.on(path) is None, seconds)

    async def until_released(self, lease_id: str) -> None:
        await self._released.until(lambda: lease_id not in self._by_id)

    # Processes.

    def note_processes(
        self, lease_id: str, seen: Iterable[Identity], keeper: Identity | None = None
    ) -> None:
        lease, seen = self._by_id.get(lease_id), tuple(seen)
        if lease and (keeper or not set(seen) <= set(lease.tree.seen)):
            tree = replace(lease.tree, seen=seen, keeper=keeper or lease.tree.keeper)
            self._save(replace(lease, tree=tree))

    def note_sessions(
        self, lease_id: str, news: Iterable[ProcessSession] = (), empty: Container[object] = ()
    ) -> tuple[ProcessSession, ...]:
        if (lease := self._by_id.get(lease_id)) is None:
            return ()
        latest = {(each.id, each.since): each for each in (*lease.tree.sessions, *news)}
        sessions = tuple(each for each in latest.values() if each not in empty)
        self._save(replace(lease, tree=replace(lease.tree, sessions=sessions)))
        return sessions

    def set_spared(self, lease_id: str, spared: tuple[str, ...]) -> None:
        self._save(replace(self._by_id[lease_id], spared=spared))

    def leave_running(self, lease_id: str, names: tuple[str, ...]) -> None:
        lease = self._by_id[lease_id]
        self._save(replace(lease, tree=replace(lease.tree, wanted=names)))

    async def leftovers(self, lease_id: str, pid: int) -> Leftovers:
        """What the commands of this process left, apart from what ends with it."""
        lease = self._by_id[lease_id]
        job = jobs.ListLeftovers(lease.tree, lease.spared, pid)
        try:
            return await self._runners.run_or_do_here(lease.client, job)
        except Refusal:
            return Leftovers()  # The sweep will name them.

    async def take_census(self, lease_ids: Iterable[str]) -> None:
        """Record what is under each child now, in case its keeper dies or cannot adopt orphans."""
        by_client: dict[str, list[SessionLease]] = defaultdict(list)
        for lease in filter(None, map(self._by_id.get, lease_ids)):
            by_client[lease.client].append(lease)

        async def count(client: str, leases: list[SessionLease]) -> None:
            job = jobs.Census(tuple(lease.tree for lease in leases))
            with suppress(Refusal):
                found = await self._runners.run(client, job)
                for lease, tree in zip(leases, found, strict=True):
                    self.note_processes(lease.id, tree.seen)
                    self.note_sessions(lease.id, empty={*lease.tree.sessions} - {*tree.sessions})

        await asyncio.gather(*(count(*each) for each in by_client.items()))

    async def sweep(self, lease_id: str, grace: float) -> Leftovers:
        """End every process of a lease. Each has `grace` seconds to exit by itself."""
        lease = self._by_id[lease_id]
        job = jobs.Sweep(lease.tree, lease.spared, Deadlines.after(max(0, grace), self._timings))
        return await self._runners.run_or_do_here(lease.client, job)

    def _save(self, lease: SessionLease) -> None:
        if lease != self._by_id.get(lease.id):
            self._by_id[lease.id] = lease
            self._store.save_lease(lease)
