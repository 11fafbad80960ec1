"""Finding the Pi program, and the trust that it has saved."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.profile import Trust


def command_for(env: Mapping[str, str], cwd: str, own: Sequence[str] = ()) -> tuple[str, ...]:
    """`PI_SUBAGENT_PI_COMMAND`, else the parent's own command, else `pi` on its PATH."""
    return (*program_for(env, cwd, own), *chosen_command(env)[1:])


def chosen_command(env: Mapping[str, str]) -> list[str]:
    try:
        return shlex.split(env.get("PI_SUBAGENT_PI_COMMAND", ""))
    except ValueError as error:
        raise Refusal(f"PI_SUBAGENT_PI_COMMAND cannot be read: {error}.") from error


def program_for(env: Mapping[str, str], cwd: str, own: Sequence[str]) -> tuple[str, ...]:
    """The part of the command that may be stored: the user's arguments may hold a key."""
    words = chosen_command(env)
    if own and not words:
        return tuple(own)
    name = words[0] if words else "pi"
    path = os.pathsep.join(os.path.join(cwd, each) for each in os.get_exec_path(env))
    program = shutil.which(os.path.join(cwd, name) if os.sep in name else name, path=path)
    if program is None:
        raise Refusal(
            f'Cannot find Pi: "{name}" is no program on PATH. Install it with `npm install -g'
            " @earendil-works/pi-coding-agent`, or set PI_SUBAGENT_PI_COMMAND."
        )
    return (program,)


def saved_trust(agent_dir: Path, cwd: str) -> Trust:
    """The decision that Pi has saved for the nearest folder."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        content = json.loads((agent_dir / "trust.json").read_bytes())
        saved = msgspec.convert(content, dict[str, bool | None])
        for folder in (real := Path(cwd).resolve(), *real.parents):
            if (decision := saved.get(str(folder))) is not None:
                return "granted" if decision else "declined"
    return "unasked"
