"""Adds folders of definitions to the user's settings."""

import shlex
from collections.abc import Mapping, Sequence

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import NAME, Home


def add_agent_folders(home: Home, env: Mapping[str, str], folders: Sequence[str]) -> None:
    loaded = settings.load(settings.source_for(home, env))
    if causes := [cause for cause in loaded.causes if "agentFolders" in cause]:
        raise Refusal(causes[0])
    together = dict.fromkeys((*loaded.settings.agent_folders, *folders))
    settings.save(home.settings(env), "agentFolders", list(together))


def offer(folders: Sequence[str]) -> str:
    options = " ".join(f"--add {shlex.quote(folder)}" for folder in folders)
    return f"Other products' definitions can be used too: {NAME} agents {options}"
