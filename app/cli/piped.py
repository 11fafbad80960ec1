"""A task or a message, from the command line, from stdin, or from both.

Input that is piped straight to this command is meant for it. Input that it may only have inherited,
as in a `while read` loop, is neither taken nor dropped: the user has to say which.
"""

import fcntl
import os
import select
import signal
import stat
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

import click

from pi_subagents.app.cli.output import warn
from pi_subagents.supervisor import system
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import MAX_REQUEST_BYTES

QUIET_SECONDS = 2
"""How long a producer may be silent before the user is told what the command waits for."""

stdin_option = click.option(
    "--stdin/--no-stdin", "reads", default=None, help="Whether stdin is added to the text."
)


def text_from(words: str | None, what: str, *, reads: bool | None) -> str:
    if words is not None and words != "-":
        more = _read(what) if reads or (reads is None and _is_meant(what)) else ""
        return "\n\n".join(filter(None, (words, more))) if more.strip() else words
    is_absent = reads is False or (words is None and os.isatty(0))
    words = "" if is_absent else _read(what)
    if not words.strip():
        raise click.UsageError(f"Give the {what} as an argument, or on stdin.")
    return words


def is_stdin(file: TextIO) -> bool:
    return sys.stdin is not None and os.path.sameopenfile(file.fileno(), 0)


def _read(what: str) -> str:
    if sys.stdin is None:
        return ""
    try:
        with _interruptible():
            if not os.isatty(0) and not select.select([0], [], [], QUIET_SECONDS)[0]:
                warn(f"Waiting for stdin to end. If it is no part of the {what}, add --no-stdin.")
            return sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f"The {what} on stdin is not UTF-8 (byte {error.start}).") from error


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio's handler only cancels the task, which a read that blocks would never notice."""
    if callable(handler := signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _is_meant(what: str) -> bool:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode) or _has_ended():
        return False
    if system.may_share_stdin_with_parent():
        raise click.UsageError(
            "Stdin is a pipe or a file that may be meant for another command, so nothing was done."
            f" Add --stdin to have it added to the {what}, or --no-stdin to leave it unread."
        )
    return True


def _has_ended() -> bool:
    """Only at its end is a stream readable with nothing to read."""
    with suppress(OSError):
        is_readable = bool(select.select([0], [], [], 0)[0])
        return is_readable and not any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
