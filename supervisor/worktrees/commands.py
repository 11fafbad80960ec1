"""Runs a set-up script or a check, and keeps the end of its output."""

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
OUTPUT_BYTES = 16_000
_TIMED_OUT = 124


def set_up(argv: Sequence[str], folder: str, env: Mapping[str, str]) -> Ran:
    """It has all the time that it needs, and what it starts may serve the child."""
    with tempfile.TemporaryFile() as output:
        return Ran(_start(argv, folder, env, output).wait(), _end_of(output))


def check(
    argv: Sequence[str], folder: str, env: Mapping[str, str], is_called_off: Callable[[], bool]
) -> Ran:
    """What it leaves in its process group is stopped."""
    with tempfile.TemporaryFile() as output:
        process, deadline = _start(argv, folder, env, output), time.monotonic() + CHECK_SECONDS
        while process.returncode is None and time.monotonic() < deadline and not is_called_off():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        code = process.returncode
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if code is None:
            return Ran(_TIMED_OUT, f"{_end_of(output)}\n[Stopped after ten minutes.]")
        return Ran(code, _end_of(output))


def _start(
    argv: Sequence[str], folder: str, env: Mapping[str, str], output: IO[bytes]
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def _end_of(output: IO[bytes]) -> str:
    skipped = output.seek(max(0, os.fstat(output.fileno()).st_size - OUTPUT_BYTES))
    return ("[…]" if skipped else "") + output.read(OUTPUT_BYTES).decode(errors="replace").strip()
