"""Which session files are in use, and by which processes."""

import os
import secrets
from collections.abc import Container, Iterable

from msgspec.structs import replace

from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.runner.jobs import Identity, NewSession
from pi_subagents.supervisor.store.records import ProcessSpec, SessionLease
from pi_subagents.supervisor.store.store import Store


def session_to_open(spec: ProcessSpec, lease_id: str, cwd: str) -> NewSession | str:
    path = os.path.join(spec.session_dir, f"{spec.name}-{lease_id}.jsonl")
    return spec.resume or NewSession(path, cwd, spec.parent_session, spec.fork)


class SessionLeases:
    def __init__(self, store: Store) -> None:
        self._store = store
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

    def save(self, *leases: SessionLease) -> None:
        with self._store.database.one_commit():
            for lease in leases:
                self._by_id[lease.id] = lease
                self._store.save_lease(lease)

    def note_processes(
        self, lease_id: str, seen: Iterable[Identity], keeper: Identity | None = None
    ) -> None:
        lease, seen = self._by_id.get(lease_id), tuple(seen)
        if lease and (keeper or not set(seen) <= set(lease.tree.seen)):
            tree = replace(lease.tree, seen=seen, keeper=keeper or lease.tree.keeper)
            self.save(replace(lease, tree=tree))

    def set_spared(self, lease_id: str, spared: tuple[str, ...]) -> None:
        if spared != self._by_id[lease_id].spared:
            self.save(replace(self._by_id[lease_id], spared=spared))

    def release(self, lease_id: str) -> None:
        self._by_id.pop(lease_id, None)
        self._store.drop_lease(lease_id)
        self._released.publish(None)

    async def until_free(self, path: str, seconds: float) -> None:
        await self._released.until(lambda: self.on(path) is None, seconds)
