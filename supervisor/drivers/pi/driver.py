"""Pi as a launch sees it."""

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.drivers.interface import Abilities, Additions
from pi_subagents.supervisor.drivers.pi.pool import NEXT_IN_LINE_SECONDS, WarmPool
from pi_subagents.supervisor.drivers.pi.session import PiSession
from pi_subagents.supervisor.store.records import Launch, ProcessSpec


class PiDriver:
    def __init__(self, pool: WarmPool) -> None:
        self._pool = pool

    def abilities(self, spec: ProcessSpec) -> Abilities:
        """A fork that keeps its parent's cache must have its parent's very tools."""
        return Abilities("Pi", has_child_tools=not (spec.fork and spec.fork.keeps_cache))

    async def open(self, launch: Launch, added: Additions, worktree: Worktree | None) -> PiSession:
        return await self._pool.take(launch.id, launch.spec.process, added, worktree)

    def expect(self, spec: ProcessSpec, count: int, *, isolated: bool) -> None:
        self._pool.load(spec, count, NEXT_IN_LINE_SECONDS, isolated=isolated)

    def claim(self, spec: ProcessSpec) -> str | None:
        return self._pool.claim(spec)

    async def discard(self, lease_id: str) -> None:
        await self._pool.discard(lease_id)
