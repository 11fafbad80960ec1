"""Tries in a sandbox what most commands need, as a child's shell would."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.sandbox.paths import SCRATCH

TRIAL_SECONDS = 30
_TRIALS = {
    "git": 'git init -q "$TMPDIR/trial" && git -C "$TMPDIR/trial" status',
    "mktemp": 'file=$(mktemp) && echo >"$file" && rm "$file"',
    "a redirection": 'echo >/dev/null && echo >/dev/stdout && echo >/dev/stderr && : >"$TMPDIR/x"',
}


def faults(mode: str, env: Mapping[str, str]) -> Iterator[str]:
    """What goes just as badly outside, such as a git that is missing, is not the sandbox's."""
    sandbox = (*daemon.command(daemon.SANDBOX), "run", mode)
    for name, script in _TRIALS.items():
        if (complaint := _complaint(sandbox, script, env)) and not _complaint((), script, env):
            yield f"{name} fails ({complaint})"


def _complaint(sandbox: Sequence[str], script: str, env: Mapping[str, str]) -> str:
    """Apple's git may complain of its cache and still succeed."""
    # In a git hook, such variables would point the trial at the user's repository.
    env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        try:
            done = subprocess.run(
                [*sandbox, "/bin/sh", "-c", script],
                cwd=folder,
                env=env | {SCRATCH: scratch, "TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TRIAL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"no end within {TRIAL_SECONDS} s"
    last_line = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
    return last_line or (f"exit code {done.returncode}" if done.returncode else "")
