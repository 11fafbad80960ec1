"""Profiles for launches that come from no Pi. Starting Pi to ask is slow, so answers are kept."""

import asyncio
import os
from collections.abc import Sequence

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.runner.jobs import Probe

FRESH_SECONDS = 60
_PI_FILES = ("settings.json", "models.json", "auth.json", "trust.json", "extensions")


class Probes:
    def __init__(self, home: Home, runners: Runners) -> None:
        self._home, self._runners = home, runners
        self._asking: dict[object, asyncio.Task[Profile]] = {}

    async def of_client(self, client: str, cwd: str) -> Profile:
        """Pi as it would start for this client: its default model and its saved trust."""
        env = self._runners.secrets(client).env
        profile = await self._ask(client, Probe(program.command_for(env, cwd), cwd, env))
        # With nobody to ask, Pi distrusts a project; that is not the user's refusal.
        unasked = program.saved_trust(self._home.agent_dir, cwd) == "unasked"
        trust = "unasked" if unasked and profile.trust == "declined" else profile.trust
        return replace(profile, session_id="", trust=trust)

    async def tools_of(
        self, client: str, extensions: Sequence[str], like: Profile
    ) -> tuple[str, ...]:
        flags = ("--no-extensions", "--no-approve", *(w for e in extensions for w in ("-e", e)))
        command = program.command_for(like.env, like.cwd, like.command)
        profile = await self._ask(client, Probe(command, like.cwd, like.env, flags))
        return tuple(name for name, source in profile.tools.items() if os.path.isabs(source))

    async def _ask(self, client: str, job: Probe) -> Profile:
        files = [
            *(f"{self._home.agent_dir}/{name}" for name in _PI_FILES),
            f"{job.cwd}/.pi",
            *job.flags,
        ]
        stamps = tuple(os.stat(file).st_mtime_ns for file in files if os.path.exists(file))
        key = (job.command, job.cwd, frozenset(job.env.items()), job.flags, stamps)
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._runners.run(client, job))
            asyncio.get_running_loop().call_later(FRESH_SECONDS, self._asking.pop, key, None)
        try:
            return await asyncio.shield(self._asking[key])
        except Refusal:
            self._asking.pop(key, None)
            raise
