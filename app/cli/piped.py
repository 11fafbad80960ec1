"""A task or a message, from the command line, from stdin, or from both.

Input that is piped straight to this command is meant for it. Input that it only inherits, as in a
`while read` loop, is not, and is left unread.
"""

import fcntl
import os
import select
import stat
import sys
import termios
from contextlib import suppress

import click

from pi_subagents.app.cli.output import warn
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import MAX_REQUEST_BYTES

PATIENCE_SECONDS = 0.5
_HOW = "Add --stdin to have it read, or --no-stdin to say that it is not meant."

stdin_option = click.option(
    "--stdin/--no-stdin", "reads", default=None, help="Whether stdin is added to the text."
)


def text_from(words: str | None, what: str, *, reads: bool | None) -> str:
    if words is not None and words != "-":
        more = _read(what) if reads or (reads is None and _is_meant()) else ""
        return f"{words}\n\n{more}" if more.strip() else words
    is_absent = reads is False or (words is None and os.isatty(0))
    words = "" if is_absent else _read(what)
    if not words.strip():
        raise click.UsageError(f"Give the {what} as an argument, or on stdin.")
    return words


def _read(what: str) -> str:
    try:
        return sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f"The {what} on stdin is not UTF-8 (byte {error.start}).") from error


def _is_meant() -> bool:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):
        return False
    if not select.select([0], [], [], PATIENCE_SECONDS)[0]:
        warn(f"Nothing had come on stdin, so it was not read. {_HOW}")
        return False
    if not _may_be_inherited():
        return True
    if int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder):
        warn(f"Text is waiting on stdin, and was left there. {_HOW}")
    return False


def _may_be_inherited() -> bool:
    """Without /proc, nothing can tell."""
    with suppress(OSError):
        return os.path.samestat(os.fstat(0), os.stat(f"/proc/{os.getppid()}/fd/0"))
    return True
