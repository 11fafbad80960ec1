"""Spares: Pis that load their code ahead of need, and have no session until a launch takes one."""

import asyncio
import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import command_line
from pi_subagents.supervisor.launches.command_line import Preload
from pi_subagents.supervisor.launches.pi_process import PiProcess
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.store.records import ProcessSpec

MOST_SPARES = 8
"""For one client."""
_AT_ONCE = jobs.Deadlines(term=1, kill=3, abandon=5)


@dataclass(eq=False)
class _Spare:
    client: str
    preload: Preload
    spawning: asyncio.Task[PiProcess | None]
    marker: str
    expiry: asyncio.TimerHandle | None = None

    @property
    def has_died(self) -> bool:
        if not self.spawning.done():
            return False
        return (pi := self.spawning.result()) is None or pi.gone.is_set()


class Spares:
    def __init__(self, runners: Runners) -> None:
        self._runners = runners
        self._spares: list[_Spare] = []
        self._tasks = Tasks()

    def keep(self, spec: ProcessSpec, count: int, seconds: float, *, isolated: bool) -> None:
        """Have this many ready for launches like this one, for at least this long.

        One that has died counts until it expires, so a Pi that cannot start is seldom tried.
        """
        if (preload := self._preload(spec, isolated=isolated)) is None:
            return
        fitting = [e for e in self._of(spec.client) if e.preload == preload][:count]
        for _ in range(min(count, MOST_SPARES) - len(fitting)):
            if len(own := self._of(spec.client)) >= MOST_SPARES:
                self._drop(next(each for each in own if each not in fitting))
            marker = f"spare-{secrets.token_hex(6)}"
            spawning = asyncio.create_task(self._spawn(spec, preload, marker))
            fitting.append(_Spare(spec.client, preload, spawning, marker))
            self._spares.append(fitting[-1])
        until = asyncio.get_running_loop().time() + seconds
        for spare in fitting:
            if spare.expiry is None or (spare.expiry.when() < until and not spare.has_died):
                self._expire_at(spare, until)

    async def take(self, spec: ProcessSpec, *, isolated: bool) -> PiProcess | None:
        """The oldest that fits. Its process is now the caller's."""
        preload = self._preload(spec, isolated=isolated)
        fitting = (e for e in self._of(spec.client) if e.preload == preload and not e.has_died)
        if (spare := next(fitting, None)) is None:
            return None
        self._remove(spare)
        try:
            pi = await asyncio.shield(spare.spawning)
        except asyncio.CancelledError:
            self._tasks.start(self._end(spare))
            raise
        if spare.has_died:
            self._tasks.start(self._end(spare))
            return None
        return pi

    def let_go(self, client: str, seconds: float = 0) -> None:
        """Unless they are wanted again within this time."""
        for spare in self._of(client):
            self._expire_at(spare, asyncio.get_running_loop().time() + seconds)

    async def close(self) -> None:
        """A console's process goes on after its supervisor, so no pipe would close by itself."""
        for spare in self._of(None):
            self._drop(spare)
        await self._tasks.finish(_AT_ONCE.kill)

    def _of(self, client: str | None) -> list[_Spare]:
        return [each for each in self._spares if client in (None, each.client)]

    def _preload(self, spec: ProcessSpec, *, isolated: bool) -> Preload | None:
        known = self._runners.secrets(spec.client)
        if not known.env:  # After a crash, until its client or its runner is back.
            return None
        try:
            return command_line.preload(spec, known, isolated=isolated)
        except Refusal:
            return None

    async def _spawn(self, spec: ProcessSpec, preload: Preload, marker: str) -> PiProcess | None:
        pi, known = PiProcess(), replace(self._runners.secrets(spec.client), api_key=None)
        try:
            job = jobs.SpawnPi(
                launch=marker,
                argv=command_line.spare_arguments(spec, known, preload),
                cwd=spec.cwd,
                env=command_line.environment(spec, marker, marker, known, command_line.Additions()),
                session_file=None,
                spared=(),
                deadlines=_AT_ONCE,
            )
            pi.process = await self._runners.spawn(spec.client, job, pi)
        except Refusal:
            return None  # The launch will start cold, and say what is wrong.
        return pi

    def _expire_at(self, spare: _Spare, when: float) -> None:
        if spare.expiry:
            spare.expiry.cancel()
        spare.expiry = asyncio.get_running_loop().call_at(when, self._drop, spare)

    def _drop(self, spare: _Spare) -> None:
        self._remove(spare)
        self._tasks.start(self._end(spare))

    def _remove(self, spare: _Spare) -> None:
        self._spares.remove(spare)
        if spare.expiry:
            spare.expiry.cancel()

    async def _end(self, spare: _Spare) -> None:
        if (pi := await spare.spawning) is None:
            return
        may_have_lost_its_keeper = pi.gone.is_set()
        await pi.process.release()
        if may_have_lost_its_keeper:
            sweep = jobs.Sweep(jobs.ProcessTree(spare.marker), (), _AT_ONCE)
            await self._runners.run_or_do_here(spare.client, sweep)
