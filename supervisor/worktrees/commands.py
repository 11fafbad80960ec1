"""Runs a set-up script, a check, a commit or a notification, and keeps the end of its output."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from pi_subagents.supervisor.data import Ran
from pi_subagents.supervisor.worktrees.watching import Watcher

CHECK_SECONDS = 600
NOTIFY_SECONDS = 60
OUTPUT_BYTES = 16_000
_TIMED_OUT = 124


def set_up(argv: Sequence[str], folder: str, env: Mapping[str, str], watcher: Watcher) -> Ran:
    """It has all the time that it needs, and what it starts may serve the child."""
    with watcher.output() as output:
        began_at = output.tell()
        code = _wait(start(argv, folder, env, output), math.inf, watcher)
        watcher.require_wanted()
        return Ran(code, _end_of(output, began_at))


def check(
    argv: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    watcher: Watcher,
    text: str = "",
) -> Ran:
    """`text` is its input. What it leaves in its process group is stopped."""
    with watcher.output() as output, tempfile.TemporaryFile() as stdin:
        stdin.write(os.fsencode(text))
        stdin.seek(0)
        began_at = output.tell()
        process = start(argv, folder, env, output, stdin)
        code = _wait(process, CHECK_SECONDS, watcher)
        kill_group(process)
        process.wait()
        words = _end_of(output, began_at)
    if code is None:
        return Ran(_TIMED_OUT, f"{words}\n[It took too long, and was stopped.]")
    return Ran(code, words)


def notify(command: str, line: str, env: Mapping[str, str]) -> Ran:
    """In the home folder, so that no project decides what a relative path runs."""
    deadline = time.monotonic() + NOTIFY_SECONDS
    watcher = Watcher(lambda: time.monotonic() > deadline)
    return check(["sh", "-c", command], env.get("HOME", "/"), env, watcher, line)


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


def _wait(process: subprocess.Popen[bytes], seconds: float, watcher: Watcher) -> int | None:
    deadline = time.monotonic() + seconds
    while process.returncode is None and time.monotonic() < deadline:
        if watcher.is_called_off():
            break
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    return process.returncode


def _end_of(output: IO[bytes], began_at: int) -> str:
    start = output.seek(max(began_at, os.fstat(output.fileno()).st_size - OUTPUT_BYTES))
    words = output.read(OUTPUT_BYTES).decode(errors="replace").strip()
    return f"[…]{words}" if start > began_at else words
