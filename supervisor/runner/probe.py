"""Asks a Pi for its profile, when no Pi session is there to tell."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from pi_subagents.supervisor.data import loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import EXTENSION
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.pi.profile import Profile, require_supported
from pi_subagents.supervisor.runner.jobs import Probe

PROBE_SECONDS = 60
_MARK = b"pi-subagents-tui profile:"


def probe(job: Probe) -> Profile:
    arguments = ["--mode", "rpc", "--no-session", "-e", str(EXTENSION / "probe.ts"), *job.flags]
    # The variable keeps our installed extension from taking this Pi for a parent.
    said = _output([*job.command, *arguments], job.cwd, job.env | {"PI_SUBAGENT_SESSION": "probe"})
    _, mark, output = said.partition(_MARK)
    if not mark:
        version = _output([*job.command, "--version"], job.cwd, job.env).decode(errors="replace")
        if version[:1].isdigit():
            require_supported(version.strip())
        words = said[-2000:].decode(errors="replace").strip() or "it said nothing"
        words = secrets.mask_error(words, secrets.in_environment(job.env))
        raise Refusal(f"Pi did not start ({shlex.join(job.command)}): {words}")
    profile = loads(output.partition(b"\n")[0], Profile)
    require_supported(profile.version)
    return replace(profile, env=job.env, command=job.command, session_file=None)


def _output(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> bytes:
    # A file, not a pipe: an extension's subprocess could hold a pipe open for ever.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise Refusal(f"Cannot run {argv[0]} in {cwd}: {error.strerror}.") from error
        try:
            process.wait(PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Refusal(f"Pi did not start within {PROBE_SECONDS} s.") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return output.read()
