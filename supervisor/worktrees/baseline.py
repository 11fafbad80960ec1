"""What a worktree began with, so that only the child's own work counts. It lies beside it."""

import os
from pathlib import Path

import msgspec

from pi_subagents.supervisor.data import Data, dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import write_atomically


class Merged(Data, frozen=True):
    """How much of a child's work the user has taken."""

    tree: str = ""
    commit: str = ""


class Baseline(Data, frozen=True):
    head: str
    """The user's commit."""
    copied: str
    """The tree of the user's files."""
    ready: str
    """The same after the set-up."""
    untracked: tuple[str, ...] = ()
    """The files in `ready` that git does not track. The worktree ignores them."""
    ignored: dict[str, tuple[int, int]] = {}
    """The time and size of each ignored file, dependencies apart."""
    merged: Merged = Merged()
    given_up: tuple[str, ...] = ()
    """The files in which the user has let the child undo their uncommitted work."""
    source: str = ""
    taken_over: str = ""
    """The worktree whose work it began with, and its own tree once it had that."""
    caught_up_at: float = 0
    users: str = ""
    others: dict[str, str] = {}
    """Once it has caught up, `copied` is the tree `users` with the work of these worktrees."""
    conflicts: tuple[str, ...] = ()
    """The files that were given markers for the child to resolve."""
    version: int = 1


def data_folder(worktree_path: str) -> str:
    return f"{worktree_path}.data"


def objects_of(worktree_path: str) -> str:
    return os.path.join(data_folder(worktree_path), "objects")


def read(worktree_path: str) -> Baseline | None:
    path = Path(data_folder(worktree_path), "baseline.json")
    try:
        return loads(path.read_bytes(), Baseline)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"{path} cannot be read ({error}). Take the work by hand.") from error


def write(worktree_path: str, baseline: Baseline) -> None:
    write_atomically(Path(data_folder(worktree_path), "baseline.json"), dumps(baseline))
