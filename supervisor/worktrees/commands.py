"""Runs a set-up script or a check, and keeps the end of its output."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pi_subagents.supervisor.data import Ran

CHECK_SECONDS = 600
OUTPUT_BYTES = 16_000


def run(argv: Sequence[str], folder: str, env: Mapping[str, str], seconds: float | None) -> Ran:
    """What it leaves in its process group is stopped, unless it has all the time that it needs."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            code, ending = process.wait(seconds), ""
        except subprocess.TimeoutExpired:
            code, ending = 124, f"\n[Stopped after {seconds:g} seconds.]"
        if seconds is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        skipped = output.seek(max(0, os.fstat(output.fileno()).st_size - OUTPUT_BYTES))
        text = output.read(OUTPUT_BYTES).decode(errors="replace").strip()
    return Ran(code, f"{'[…]' if skipped else ''}{text}{ending}")
