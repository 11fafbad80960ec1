"""How a long job tells what it is doing, and hears that it is to stop.

A job answers only once, so its steps and its commands' output go to files for the supervisor.
"""

import codecs
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pi_subagents.supervisor.data import MergeProgress
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import write_atomically

_MOST_BYTES = 256_000


@dataclass(frozen=True)
class Watcher:
    is_called_off: Callable[[], bool] = lambda: False
    folder: Path | None = None

    def begin(self, step: str) -> None:
        self.require_wanted()
        if self.folder:
            write_atomically(self.folder / "step", step.encode(errors="replace").decode())

    def require_wanted(self) -> None:
        if self.is_called_off():
            raise Refusal("it was called off.")

    def output(self) -> IO[bytes]:
        """A command's own output begins where this file now is."""
        return (self.folder / "output").open("a+b") if self.folder else tempfile.TemporaryFile()


def progress_in(folder: Path, offset: int) -> MergeProgress:
    """A reader that has fallen far behind gets the end."""
    step, new = "", b""
    with suppress(OSError):
        step = (folder / "step").read_text("utf-8")
        with (folder / "output").open("rb") as file:
            offset = file.seek(max(offset, os.fstat(file.fileno()).st_size - _MOST_BYTES))
            new = file.read(_MOST_BYTES)
    output, whole_bytes = codecs.utf_8_decode(new, "replace", False)
    return MergeProgress(step, output, offset + whole_bytes)
