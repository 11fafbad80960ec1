"""Finding the Pi program, and asking one for its profile when no Pi session is there to tell."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import EXTENSION
from pi_subagents.supervisor.pi.profile import Profile, Trust, require_supported
from pi_subagents.supervisor.pi.secrets import redact

PROBE_SECONDS = 60
_MARK = b"pi-subagents-tui profile:"


def command_for(env: Mapping[str, str], own: Sequence[str] = ()) -> tuple[str, ...]:
    """`PI_SUBAGENT_PI_COMMAND`, else the parent's own command, else `pi` on its PATH."""
    try:
        words = shlex.split(env.get("PI_SUBAGENT_PI_COMMAND", "")) or list(own) or ["pi"]
    except ValueError as error:
        raise Refusal(f"PI_SUBAGENT_PI_COMMAND cannot be read: {error}.") from error
    program = shutil.which(words[0], path=env.get("PATH", os.defpath))
    if program is None:
        raise Refusal(
            f'Cannot find Pi: "{words[0]}" is no program on PATH. Install it with `npm install -g'
            " @earendil-works/pi-coding-agent`, or set PI_SUBAGENT_PI_COMMAND."
        )
    return (program, *words[1:])


def saved_trust(agent_dir: Path, cwd: str) -> Trust:
    """The decision that Pi has saved for the nearest folder."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        content = json.loads((agent_dir / "trust.json").read_bytes())
        saved = msgspec.convert(content, dict[str, bool | None])
        for folder in (real := Path(cwd).resolve(), *real.parents):
            if (decision := saved.get(str(folder))) is not None:
                return "granted" if decision else "declined"
    return "unasked"


async def probe(
    command: Sequence[str], cwd: str, env: Mapping[str, str], flags: Sequence[str] = ()
) -> Profile:
    """Start Pi with no session and no prompt, and let it describe itself."""
    arguments = ["--mode", "rpc", "--no-session", "-e", str(EXTENSION / "probe.ts"), *flags]
    # The variable keeps our installed extension from taking this Pi for a parent.
    _, mark, output = (
        said := await _output([*command, *arguments], cwd, {**env, "PI_SUBAGENT_SESSION": "probe"})
    ).partition(_MARK)
    if not mark:
        version = (await _output([*command, "--version"], cwd, env)).decode(errors="replace")
        if version[:1].isdigit():
            require_supported(version.strip())
        words = redact(said[-2000:].decode(errors="replace").strip(), env)
        raise Refusal(f"Pi did not start ({shlex.join(command)}): {words or 'it said nothing'}")
    profile = msgspec.convert(json.loads(output.partition(b"\n")[0]), Profile)
    require_supported(profile.version)
    return replace(profile, env=dict(env), command=tuple(command), session_file=None)


async def _output(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> bytes:
    # A file, not a pipe: an extension's subprocess could hold a pipe open for ever.
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                cwd=cwd,
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise Refusal(f"Cannot run {argv[0]} in {cwd}: {error.strerror}.") from error
        try:
            await asyncio.wait_for(process.wait(), PROBE_SECONDS)
        except TimeoutError:
            raise Refusal(f"Pi did not start within {PROBE_SECONDS} s.") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return output.read()
