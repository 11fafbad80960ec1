"""Profiles for launches that come from no Pi. Starting Pi to ask is slow, so answers are kept."""

import asyncio
import os
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile

FRESH_SECONDS = 60
_PI_FILES = ("settings.json", "models.json", "auth.json", "trust.json", "extensions")


class Probes:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._asked: dict[object, asyncio.Task[Profile]] = {}

    async def of_caller(self, cwd: str, env: Mapping[str, str]) -> Profile:
        """Pi as it would start for this caller: its default model and its saved trust."""
        env = {**env, "PI_CODING_AGENT_DIR": str(self._home.agent_dir)}
        profile = await self._ask(program.command_for(env), cwd, env, ())
        # With nobody to ask, Pi distrusts a project; that is not the user's refusal.
        unasked = program.saved_trust(self._home.agent_dir, cwd) == "unasked"
        trust = "unasked" if unasked and profile.trust == "declined" else profile.trust
        return replace(profile, session_id="", trust=trust)

    async def tools_of(self, extensions: Sequence[str], parent: Profile) -> tuple[str, ...]:
        flags = ["--no-extensions", "--no-approve", *(w for e in extensions for w in ("-e", e))]
        command = program.command_for(parent.env, parent.command)
        profile = await self._ask(command, parent.cwd, parent.env, flags)
        return tuple(name for name, source in profile.tools.items() if os.path.isabs(source))

    async def _ask(
        self, command: Sequence[str], cwd: str, env: Mapping[str, str], flags: Sequence[str]
    ) -> Profile:
        files = [*(f"{self._home.agent_dir}/{name}" for name in _PI_FILES), f"{cwd}/.pi", *flags]
        stamps = tuple(os.stat(file).st_mtime_ns for file in files if os.path.exists(file))
        key = (tuple(command), cwd, frozenset(env.items()), tuple(flags), stamps)
        if key not in self._asked:
            self._asked[key] = asyncio.create_task(program.probe(command, cwd, env, flags))
            asyncio.get_running_loop().call_later(FRESH_SECONDS, self._asked.pop, key, None)
        try:
            return await asyncio.shield(self._asked[key])
        except Refusal:
            self._asked.pop(key, None)
            raise
