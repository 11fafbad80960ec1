"""Asks a Pi for its profile, when no Pi session is there to tell, and tries the sandbox."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.data import loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import EXTENSION
from pi_subagents.supervisor.pi import program, secrets
from pi_subagents.supervisor.pi.profile import Profile, require_supported
from pi_subagents.supervisor.runner.jobs import CheckSandbox, Probe
from pi_subagents.supervisor.worktrees import commands

PROBE_SECONDS = 60
_MARK = b"pi-subagents-tui profile:"


def probe(job: Probe) -> Profile:
    arguments = ["--mode", "rpc", "--no-session", "-e", str(EXTENSION / "probe.ts"), *job.flags]
    # The variable keeps our installed extension from taking this Pi for a parent.
    env = job.env | {"PI_SUBAGENT_SESSION": "probe"}
    for _attempt in range(program.STARTS):
        said = _output([*job.command, *arguments], job.cwd, env)
        if program.LOCKED.encode() not in said:
            break
    _, mark, output = said.partition(_MARK)
    if unread := program.UNREAD_SETTINGS.search(said.decode(errors="replace")):
        raise Refusal(f"Pi could not read its settings, which may hold a gate. {unread[0]}")
    if not mark:
        version = _output([*job.command, "--version"], job.cwd, job.env).decode(errors="replace")
        if version[:1].isdigit():
            require_supported(version.strip())
        words = said[-2000:].decode(errors="replace").strip() or "it said nothing"
        words = secrets.mask_error(words, secrets.in_environment(job.env))
        advice = f" {program.EXCLUDING}" if "extension" in words.lower() else ""
        raise Refusal(f"Pi did not start ({job.command[0]}): {words}{advice}")
    profile = loads(output.partition(b"\n")[0], Profile)
    require_supported(profile.version)
    return replace(profile, env=job.env, command=job.command, session_file=None)


def sandbox_problem(job: CheckSandbox) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        said = _output([*daemon.command(daemon.SANDBOX), "run", job.mode, "echo"], folder, job.env)
    if said == b"\n":
        return None
    last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line or "The sandbox does not start."


def _output(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> bytes:
    # A file, not a pipe: an extension's subprocess could hold a pipe open for ever.
    with tempfile.TemporaryFile() as output:
        try:
            process = commands.start(argv, cwd, env, output)
        except OSError as error:
            raise Refusal(f"Cannot run {argv[0]} in {cwd}: {error.strerror}.") from error
        try:
            process.wait(PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Refusal(f"Pi did not start within {PROBE_SECONDS} s.") from None
        finally:
            commands.kill_group(process)
        output.seek(0)
        return output.read()
