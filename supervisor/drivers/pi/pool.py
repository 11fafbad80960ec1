"""Starts each child's Pi, and has some warm ahead of need.

A spare has two stages. At first it has only loaded code, and serves any launch that loads the same.
It may then open a session early, under a lease, and serves only a launch with that very spec.
"""

import asyncio
import secrets
import signal
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.drivers.interface import Additions
from pi_subagents.supervisor.drivers.pi import command_line
from pi_subagents.supervisor.drivers.pi.command_line import Preload
from pi_subagents.supervisor.drivers.pi.session import PiSession
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.leases import Leases, session_to_open
from pi_subagents.supervisor.protocol.requests import Secrets
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.registry import Claim, Runners
from pi_subagents.supervisor.store.records import ProcessSpec
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.worktrees.making import dependencies
from pi_subagents.supervisor.worktrees.worktree import folder_of

MOST_SPARES = 8
"""In the first stage, for one client."""
NEXT_IN_LINE_SECONDS = 1
"""Each review of the queue renews the spares that it still needs."""
_AT_ONCE = jobs.Deadlines(term=1, kill=3, abandon=5)


@dataclass(eq=False)
class _Spare:
    id: str
    """The marker of its processes, which in the second stage is its lease's id."""
    client: str
    serves: Preload | tuple[ProcessSpec, Secrets]
    starting: asyncio.Future[PiSession | None]
    claim: Claim | None = None
    """On its runner. It has one in the second stage."""
    expiry: asyncio.TimerHandle | None = None

    @property
    def has_died(self) -> bool:
        if not self.starting.done():
            return False
        return (pi := self.starting.result()) is None or pi.gone.is_set() or pi.has_failed


class WarmPool:
    def __init__(self, runners: Runners, leases: Leases, timings: Timings) -> None:
        self._runners, self._leases, self._timings = runners, leases, timings
        self._spares: list[_Spare] = []
        self._claimed: dict[str, _Spare] = {}
        """Those with a session whose launch is yet to start."""
        self._tasks = Tasks()

    # Getting ahead.

    def load(self, spec: ProcessSpec, count: int, seconds: float, *, isolated: bool) -> None:
        """Have this many loaded for launches like this one, for at least this long.

        One that has died counts until it expires, so a Pi that cannot start is seldom tried.
        """
        if (preload := self._preload(spec, isolated=isolated)) is None:
            return
        fitting = [e for e in self._of(spec.client) if e.serves == preload][:count]
        for _ in range(min(count, MOST_SPARES) - len(fitting)):
            if len(own := self._of(spec.client)) >= MOST_SPARES:
                self._drop(next(each for each in own if each not in fitting))
            marker = f"spare-{secrets.token_hex(6)}"
            starting = asyncio.create_task(self._spawn_spare(spec, preload, marker))
            fitting.append(_Spare(marker, spec.client, preload, starting))
            self._spares.append(fitting[-1])
        until = asyncio.get_running_loop().time() + seconds
        for spare in fitting:
            if spare.expiry is None or (spare.expiry.when() < until and not spare.has_died):
                self._expire_at(spare, until)

    async def open_early(self, spec: ProcessSpec, spared: tuple[str, ...]) -> None:
        """Only a Pi that runs on Node can tell later whether what it has read still holds."""
        leases, loop = self._leases, asyncio.get_running_loop()
        opened = (e.serves for e in self._of(spec.client, with_session=True))
        if any(isinstance(each, tuple) and each[0].name == spec.name for each in opened):
            return
        if self._preload(spec, isolated=False) is None:
            return
        if spec.resume:  # Its last launch may have reported and not yet been swept.
            await leases.until_free(spec.resume, self._timings.term)
        with self._runners.claim(spec.client):
            lease_id = leases.new_id()
            wanted = {lease_id: session_to_open(spec, lease_id, spec.cwd)}
            file = (await leases.open_sessions(spec.client, wanted, spared))[lease_id]
            if spec.resume and leases.on(file.path):
                return
            leases.add(lease_id, spec.client, file, spared)
            serves, started = (spec, self._runners.secrets(spec.client)), loop.create_future()
            try:
                started.set_result(await self._start(lease_id, spec, Additions(), is_early=True))
            except Refusal:
                await leases.give_back(lease_id)
                raise
            claim = self._runners.claim(spec.client)
            self._spares.append(spare := _Spare(lease_id, spec.client, serves, started, claim))
            self._expire_at(spare, loop.time() + self._timings.spare)

    def count_early(self, client: str) -> int:
        return len(self._of(client, with_session=True))

    def drop_early(self, client: str | None = None) -> None:
        for spare in self._of(client, with_session=True):
            self._drop(spare)

    def let_go(self, client: str, seconds: float = 0) -> None:
        """Those in the first stage, unless they are wanted again within this time."""
        for spare in self._of(client):
            self._expire_at(spare, asyncio.get_running_loop().time() + seconds)

    async def close(self) -> None:
        """A console's process goes on after its supervisor, so no pipe would close by itself."""
        for spare in list(self._spares):
            self._drop(spare)
        await self._tasks.finish(_AT_ONCE.kill)

    # Serving a launch.

    def claim(self, spec: ProcessSpec) -> str | None:
        wanted = (spec, self._runners.secrets(spec.client))
        for spare in self._of(spec.client, with_session=True):
            if spare.serves == wanted and not spare.has_died:
                self._remove(spare)
                self._claimed[spare.id] = spare
                return spare.id
            if spec.resume and self._leases[spare.id].file.path == spec.resume:
                self._drop(spare)  # It would keep the launch from its file.
        return None

    async def take(
        self, lease_id: str, spec: ProcessSpec, added: Additions, worktree: Worktree | None
    ) -> PiSession:
        spare, wanted = self._claimed.get(lease_id), (spec, self._runners.secrets(spec.client))
        is_usable = spare and spare.serves == wanted and added == Additions() and not spare.has_died
        if spare and is_usable and (pi := spare.starting.result()):
            self._unclaim(lease_id)
            return pi
        await self.discard(lease_id)
        return await self._start(lease_id, spec, added, worktree)

    async def discard(self, lease_id: str) -> None:
        if (spare := self._claimed.get(lease_id)) and (pi := spare.starting.result()):
            await self._end_unprompted(lease_id, pi)
            self._unclaim(lease_id)

    def _unclaim(self, lease_id: str) -> None:
        if claim := self._claimed.pop(lease_id).claim:
            claim.release()

    async def _start(
        self,
        lease_id: str,
        spec: ProcessSpec,
        added: Additions,
        worktree: Worktree | None = None,
        *,
        is_early: bool = False,
    ) -> PiSession:
        await self._runners.ready(spec.client)
        lease, known = self._leases[lease_id], self._runners.secrets(spec.client)
        # The next supervisor gets the time to sweep first, since it can tell the parent.
        grace = self._timings.term + self._timings.reconnect
        env = command_line.environment(spec, lease_id, lease.file.path, known, added)
        arguments = ("--session", lease.file.path, *command_line.arguments(spec, known, added))
        job = jobs.SpawnPi(
            launch=lease_id,
            argv=(*command_line.program_words(spec, known, notes_reads=is_early), *arguments),
            cwd=folder_of(worktree) if worktree else spec.cwd,
            env=dependencies.environment(worktree, env) if worktree else env,
            session_file=lease.file.path,
            spared=lease.spared,
            deadlines=jobs.Deadlines.after(grace, self._timings),
        )
        if pi := await self._take_loaded(spec, isolated=worktree is not None):
            pi.process.assign(replace(job, argv=arguments))
        else:
            pi = PiSession()
            pi.process = await self._runners.spawn(spec.client, job, pi)
        pi.note_sessions = partial(self._leases.note_sessions, lease_id)
        pi.require(spec.model, spec.thinking, is_early=is_early)
        self._leases.note_processes(lease_id, [pi.process.spawned.pi], pi.process.spawned.keeper)
        return pi

    async def _take_loaded(self, spec: ProcessSpec, *, isolated: bool) -> PiSession | None:
        """The oldest that fits."""
        preload = self._preload(spec, isolated=isolated)
        fitting = (e for e in self._of(spec.client) if e.serves == preload and not e.has_died)
        if (spare := next(fitting, None)) is None:
            return None
        self._remove(spare)
        try:
            pi = await asyncio.shield(spare.starting)
        except asyncio.CancelledError:
            self._tasks.start(self._end(spare))
            raise
        if spare.has_died:
            self._tasks.start(self._end(spare))
            return None
        return pi

    # One spare.

    def _of(self, client: str | None, *, with_session: bool = False) -> list[_Spare]:
        own = (each for each in self._spares if client in (None, each.client))
        return [each for each in own if bool(each.claim) == with_session]

    def _preload(self, spec: ProcessSpec, *, isolated: bool) -> Preload | None:
        known = self._runners.secrets(spec.client)
        if not known.env:  # After a crash, until its client or its runner is back.
            return None
        try:
            return command_line.preload(spec, known, isolated=isolated)
        except Refusal:
            return None

    async def _spawn_spare(
        self, spec: ProcessSpec, preload: Preload, marker: str
    ) -> PiSession | None:
        pi, known = PiSession(), replace(self._runners.secrets(spec.client), api_key=None)
        try:
            job = jobs.SpawnPi(
                launch=marker,
                argv=command_line.spare_arguments(spec, known, preload),
                cwd=spec.cwd,
                env=command_line.environment(spec, marker, marker, known, Additions()),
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
        if (pi := await spare.starting) is None:
            return
        if spare.claim:
            with spare.claim:
                try:
                    await self._end_unprompted(spare.id, pi)
                finally:
                    await self._leases.give_back(spare.id)
            return
        may_have_lost_its_keeper = pi.gone.is_set()
        await pi.release()
        if may_have_lost_its_keeper:
            sweep = jobs.Sweep(jobs.ProcessTree(spare.id), (), _AT_ONCE)
            await self._runners.run_or_do_here(spare.client, sweep)

    async def _end_unprompted(self, lease_id: str, pi: PiSession) -> None:
        """And undo what it wrote."""
        pi.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(TimeoutError):
                await asyncio.wait_for(pi.gone.wait(), self._timings.term)
            pi.signal(number)
        try:
            await self._leases.sweep(lease_id, grace=0)
        finally:
            await pi.release()
        lease = self._leases[lease_id]
        job = jobs.RestoreSession(replace(lease.file, created=False))
        await self._runners.run_or_do_here(lease.client, job)
