"""What is asked of a merge, and what comes of it."""

from pi_subagents.supervisor.data.base import Data
from pi_subagents.supervisor.data.worktrees import LastLook


class MergeOptions(Data, frozen=True):
    files: tuple[str, ...] = ()
    """Only these files or folders, from the top of the checkout."""
    commit: bool = False
    remove: bool = False
    check: str = ""
    markers: bool = False
    confirmed: tuple[str, ...] = ()
    """The questions that a person has agreed to."""


class MergeReport(Data, frozen=True):
    message: str
    landed: bool
    children: tuple[str, ...] = ()
    conflicting: str = ""
    """The child whose work conflicts, if that is what stopped the merge."""
    details: str = ""
    """The conflict's hunks, or the check's output."""


class MergeOutcome(Data, frozen=True):
    report: MergeReport
    looks: dict[str, LastLook] = {}
    """By name, as each was when the merge began."""
    carried: tuple[str, ...] = ()
    """The other worktrees, whose work has landed with a copy of it."""
    has_markers: bool = False
