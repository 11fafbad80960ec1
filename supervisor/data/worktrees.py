"""A worktree, and the work that it holds."""

import msgspec

from pi_subagents.supervisor import text
from pi_subagents.supervisor.data.base import Data
from pi_subagents.supervisor.data.states import State


class Diffstat(Data, frozen=True):
    files: int
    added: int
    removed: int

    def __str__(self) -> str:
        return f"{text.counted(self.files, 'file')} changed (+{self.added:,} -{self.removed:,})"


class Writer(Data, frozen=True):
    """The last launch that could write in a worktree, and until there is one, its first."""

    id: str = ""
    name: str = ""
    session_file: str = ""
    state: State = State.QUEUED


class Worktree(Data, frozen=True):
    """A worktree's stored record. Times are Unix seconds."""

    path: str
    branch: str
    base: str
    """The commit that the branch started from."""
    checkout: str
    """The top of the parent's checkout, where a merge lands."""
    subfolder: str = ""
    """Where in it a launch works."""
    primary: str = ""
    """The top of the repository's first checkout."""
    store: str = ""
    """The folder that holds what it began with. The worktrees of a checkout share one."""
    began_on: str | None = None
    """The user's branch when it was made: empty if HEAD was detached, and None if unknown."""
    has_users_edits: bool = False
    """It began with uncommitted changes to tracked files."""
    differences: tuple[str, ...] = ()
    """Sentences on what is not as it is in the checkout."""

    # Who works there.
    writer: Writer = Writer()
    in_use: bool = False
    """A launch works there, or waits to."""
    ready: bool = False
    """Its writer completed, and it is not in use."""
    has_rivals: bool = False
    """A later step was to choose between this work and another's."""
    judge: str = ""
    """The session file of that step. Rivals have the same one."""

    # What it holds.
    commits: int = 0
    dirty: bool = False
    diffstat: Diffstat | None = None
    files: tuple[str, ...] = ()
    """The first ten of those that the diffstat counts."""
    undone: tuple[str, ...] = ()
    """Files in which it undid the user's uncommitted work. A merge takes that only if asked."""
    ignored: tuple[str, ...] = ()
    """Some of the ignored files that were made or changed there, which no merge takes."""
    patched: tuple[str, ...] = ()
    """The files among its dependencies and caches that `write` or `edit` was called for."""
    named_checkout: str = ""
    """The first command that named the checkout, and so may have worked there instead."""

    # Its fate.
    merged: bool = False
    """All of its work has landed."""
    merged_at: float | None = None
    merged_into: str = ""
    """The branch that its last merge was on, or made."""
    branched_to: str = ""
    """The last branch that a merge has made for it."""
    pull_request: str = ""
    """The address of the one that was opened for that branch."""
    discarded_at: float | None = None
    pruned: bool = False
    """Its folder and branch are removed."""
    removal_began: bool = False
    """Nobody has heard how that ended."""

    def used(self, *, in_use: bool) -> "Worktree":
        ready = not in_use and self.writer.state is State.COMPLETED
        return msgspec.structs.replace(self, in_use=in_use, ready=ready)

    def is_shown_in(self, session_file: str) -> bool:
        """Of all the children that have worked there, one row stands for it."""
        return not self.pruned and self.writer.session_file == session_file

    def is_to_review_in(self, session_file: str) -> bool:
        return self.is_shown_in(session_file) and not self.merged and not self.in_use


class Checkout(Data, frozen=True):
    """Where a new worktree would start from."""

    top: str
    primary: str
    subfolder: str
    head: str
    branch: str
    worktrees_folder: str


class FileChange(Data, frozen=True):
    path: str
    added: int | None
    """None for a binary file."""
    removed: int | None
    patch: str
    renamed_from: str = ""


class Diff(Data, frozen=True):
    """One worktree's work, as it was at one moment."""

    child: str
    """The id of the launch that stands for the worktree."""
    name: str
    snapshot: str = ""
    """Names the state of its files, so that a later diff, or a rival's, can start from it."""
    files: tuple[FileChange, ...] = ()
    error: str = ""
    """Why it could not be read."""


class LastLook(Data, frozen=True):
    """At a worktree whose work was merged."""

    is_landed: bool
    left: tuple[str, ...]
    """Sentences on what else it holds, which no merge takes."""

    @property
    def may_go(self) -> bool:
        return self.is_landed and not self.left
