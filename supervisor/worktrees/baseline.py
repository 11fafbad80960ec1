"""What a worktree began with, so that only the child's own work counts. It lies beside it."""

from pathlib import Path
from typing import TypeVar

import msgspec

from pi_subagents.supervisor.data import Data, dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import write_atomically
from pi_subagents.supervisor.worktrees.files.listing import Modes
from pi_subagents.supervisor.worktrees.files.snapshots import Snapshot

T = TypeVar("T")


class Merged(Data, frozen=True):
    """How much of a child's work the user has taken."""

    tree: str = ""
    commit: str = ""
    modes: Modes = {}


class Branched(Data, frozen=True):
    """How much of a child's work has gone to a branch, and not into the checkout."""

    name: str
    tip: str
    work: Merged


class Source(Data, frozen=True):
    """The worktree whose work another began with."""

    path: str
    work: Merged
    """That work, as a merge of it would have taken it."""
    taken_over: str
    """The other's own tree once it had that."""


class Baseline(Data, frozen=True):
    """Each tree is one of raw files, in the worktree's store."""

    head: str
    """The user's commit."""
    committed: str
    """The user's files without their uncommitted work."""
    users: str
    """The user's files."""
    copied: str
    """The same, and once it has caught up, with the work of `others`."""
    ready: str
    """The same after the set-up."""
    ignored: dict[str, tuple[int, int]] = {}
    """The time and size of each ignored file, dependencies apart."""
    merged: Merged = Merged()
    merged_before: Merged = Merged()
    """For an undo."""
    branched: Branched | None = None
    given_up: tuple[str, ...] = ()
    """The files in which the user has let the child undo their uncommitted work."""
    source: Source | None = None
    caught_up_at: float = 0
    others: dict[str, str] = {}
    """Worktrees, by name."""
    own_modes: tuple[str, ...] = ()
    """The paths whose mode the child had changed when it caught up."""
    conflicts: tuple[str, ...] = ()
    """The files that were given markers for the child to resolve."""
    version: int = 2


def data_folder(worktree_path: str) -> str:
    return f"{worktree_path}.data"


def read(worktree_path: str) -> Baseline | None:
    return read_file(worktree_path, "baseline.json", Baseline)


def write(worktree_path: str, baseline: Baseline) -> None:
    write_file(worktree_path, "baseline.json", baseline)


def read_files(worktree_path: str) -> Snapshot:
    """Its files when it was ready, or had caught up."""
    return read_file(worktree_path, "files.json", Snapshot) or Snapshot()


def write_files(worktree_path: str, files: Snapshot) -> None:
    write_file(worktree_path, "files.json", files)


def read_file(worktree_path: str, name: str, kind: type[T]) -> T | None:
    path = Path(data_folder(worktree_path), name)
    try:
        return loads(path.read_bytes(), kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"{path} cannot be read ({error}). Take the work by hand.") from error


def write_file(worktree_path: str, name: str, content: Data) -> None:
    write_atomically(Path(data_folder(worktree_path), name), dumps(content))
