"""Puts text on the system's clipboard, through the system's own program for that."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Sequence
from contextlib import suppress

from pi_subagents.supervisor import system

PATIENCE_SECONDS = 3


async def put(text: str) -> bool:
    """Whether a program took it."""
    for command in system.clipboard_commands(os.environ):
        with suppress(OSError, TimeoutError):
            if await _feed(command, text.encode(errors="replace")) == 0:
                return True
    return False


async def _feed(command: Sequence[str], data: bytes) -> int | None:
    # On Linux a fork of it stays to serve the text, and must outlive our terminal and our pipes.
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        env=os.environ | system.CLIPBOARD_LOCALE,
        start_new_session=True,
    )
    try:
        await asyncio.wait_for(process.communicate(data), PATIENCE_SECONDS)
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    return process.returncode
