"""Tells whether a child meant a process by what it wrote in `keepRunning`."""

import re
from collections.abc import Sequence

_PID = re.compile(r"^(\d+)$|\bpid\W*(\d+)", re.IGNORECASE)
_BEFORE_PROGRAM = re.compile(r"^(?:cd [^&;]+(?:&&|;)\s*|(?:\w+=\S*|nohup|setsid|exec|env)\s+)*")
_AFTER_ARGUMENTS = re.compile(r"(?:\s\d)?[<>&|;].*", re.DOTALL)


def is_named(name: str, pid: int, command_line: Sequence[str]) -> bool:
    """By its pid, or by words of its command line, without what the shell took away."""
    if found := _PID.search(name):
        return str(pid) in found.groups()
    words = _plain(_AFTER_ARGUMENTS.sub("", _BEFORE_PROGRAM.sub("", name)))
    pattern = rf"(?<![\w-]){re.escape(words)}(?![\w-])"
    return bool(words and re.search(pattern, _plain(" ".join(command_line))))


def _plain(command: str) -> str:
    return " ".join(word.strip("'\"`").removeprefix("./") for word in command.lower().split())
