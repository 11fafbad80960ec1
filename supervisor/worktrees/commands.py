"""Runs a set-up script, a check or a notification, and keeps the end of its output."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from pi_subagents.supervisor.data import Ran

CHECK_SECONDS = 600
NOTIFY_SECONDS = 60
OUTPUT_BYTES = 16_000
_TIMED_OUT = 124


def set_up(argv: Sequence[str], folder: str, env: Mapping[str, str]) -> Ran:
    """It has all the time that it needs, and what it starts may serve the child."""
    with tempfile.TemporaryFile() as output:
        return Ran(start(argv, folder, env, output).wait(), _end_of(output))


def check(
    argv: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    is_called_off: Callable[[], bool],
    stdin: IO[bytes] | None = None,
) -> Ran:
    """What it leaves in its process group is stopped."""
    with tempfile.TemporaryFile() as output:
        process = start(argv, folder, env, output, stdin)
        deadline = time.monotonic() + CHECK_SECONDS
        while process.returncode is None and time.monotonic() < deadline and not is_called_off():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        code = process.returncode
        kill_group(process)
        process.wait()
        if code is None:
            return Ran(_TIMED_OUT, f"{_end_of(output)}\n[It took too long, and was stopped.]")
        return Ran(code, _end_of(output))


def notify(command: str, line: str, env: Mapping[str, str]) -> Ran:
    """In the home folder, so that no project decides what a relative path runs."""
    deadline = time.monotonic() + NOTIFY_SECONDS
    with tempfile.TemporaryFile() as stdin:
        stdin.write(line.encode())
        stdin.seek(0)
        argv, home = ["sh", "-c", command], env.get("HOME", "/")
        return check(argv, home, env, lambda: time.monotonic() > deadline, stdin)


def start(
    argv: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    output: IO[bytes],
    stdin: IO[bytes] | None = None,
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        cwd=folder,
        env=env,
        stdin=stdin or subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _end_of(output: IO[bytes]) -> str:
    skipped = output.seek(max(0, os.fstat(output.fileno()).st_size - OUTPUT_BYTES))
    return ("[…]" if skipped else "") + output.read(OUTPUT_BYTES).decode(errors="replace").strip()
