"""What only a process of the client's own can tell. Starting one is slow, so answers are kept."""

import asyncio
import os
from collections.abc import Collection, Sequence
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile, Trust
from pi_subagents.supervisor.runner.jobs import CheckSandbox, Job, Probe
from pi_subagents.supervisor.runner.registry import Runners

FRESH_SECONDS = 60

T = TypeVar("T")


class Probes:
    def __init__(self, home: Home, runners: Runners) -> None:
        self._home, self._runners = home, runners
        self._asking: dict[object, asyncio.Task[Any]] = {}

    async def of_client(self, client: str, cwd: str, excluded: Collection[str] = ()) -> Profile:
        """Pi as it would start for this client: its default model and its saved trust."""
        env = self._runners.secrets(client).env
        saved = program.saved_trust(self._home.agent_dir, cwd)
        job = Probe(program.command_for(env, cwd), cwd, env)
        if excluded:
            sources = await self._discovered(client, job, saved)
            job = replace(job, flags=program.only(program.without(sources, excluded)))
        profile = await self._probe(client, job)
        # With nobody to ask, Pi distrusts a project; that is not the user's refusal.
        is_unasked = profile.trust == "unasked" or (saved, profile.trust) == ("unasked", "declined")
        flags = replace(profile.flags, extensions=(), no_extensions=False) if excluded else None
        trust = saved if is_unasked else profile.trust
        return replace(profile, session_id="", trust=trust, flags=flags or profile.flags)

    async def tools_of(
        self, client: str, extensions: Sequence[str], like: Profile
    ) -> tuple[str, ...]:
        job = replace(_like(like), flags=("--no-approve", *program.only(extensions)))
        profile = await self._probe(client, job)
        return tuple(name for name, source in profile.tools.items() if os.path.isabs(source))

    async def extensions_in(
        self, client: str, folder: str, trust: Trust, like: Profile
    ) -> tuple[str, ...]:
        """Those that Pi would find by itself there."""
        return await self._discovered(client, replace(_like(like), cwd=folder), trust)

    async def sandbox_problem(self, client: str, mode: str, like: Profile) -> str | None:
        return await self._ask(client, CheckSandbox(mode, like.env), (client, mode))

    async def _discovered(self, client: str, job: Probe, trust: Trust) -> tuple[str, ...]:
        """None of them is loaded for this."""
        flags = ("--no-extensions", "--approve" if trust == "granted" else "--no-approve")
        return (await self._probe(client, replace(job, flags=flags))).discovered

    async def _probe(self, client: str, job: Probe) -> Profile:
        stamps = program.set_up_times(self._home.agent_dir, job.cwd, job.flags)
        key = (job.command, job.cwd, frozenset(job.env.items()), job.flags, stamps)
        return await self._ask(client, job, key)

    async def _ask(self, client: str, job: Job[T], key: object) -> T:
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._runners.run(client, job))
            asyncio.get_running_loop().call_later(FRESH_SECONDS, self._asking.pop, key, None)
        try:
            return cast(T, await asyncio.shield(self._asking[key]))
        except Refusal:
            self._asking.pop(key, None)
            raise


def _like(profile: Profile) -> Probe:
    command = program.command_for(profile.env, profile.cwd, profile.command)
    return Probe(command, profile.cwd, profile.env)
