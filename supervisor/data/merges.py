"""What is asked of a merge, and what comes of it."""

from pi_subagents.supervisor.data.base import Data
from pi_subagents.supervisor.data.worktrees import LastLook


class MergeOptions(Data, frozen=True):
    files: tuple[str, ...] = ()
    """Only these files or folders, from the top of the checkout."""
    commit: bool = False
    branch: str = ""
    """The work goes there, and the checkout stays as it is."""
    pull_request: bool = False
    message: str = ""
    """With one, all the work is one commit."""
    no_verify: bool = False
    no_gpg_sign: bool = False
    remove: bool = False
    check: str = ""
    markers: bool = False
    keep_mine: bool = False
    skip_conflicts: bool = False
    confirmed: tuple[str, ...] = ()
    """The questions that a person has agreed to."""

    @property
    def makes_commits(self) -> bool:
        return self.commit or bool(self.branch)

    @property
    def runs_commands(self) -> bool:
        """The user's check or hooks, which may take long."""
        return self.makes_commits or bool(self.check)


class MergeProgress(Data, frozen=True):
    step: str = ""
    """What it is doing, as a sentence."""
    output: str = ""
    """What its commands have printed since the last time."""
    offset: int = 0
    """Where the next output begins."""


class MergeReport(Data, frozen=True):
    message: str
    landed: bool
    children: tuple[str, ...] = ()
    conflicting: str = ""
    """The child whose work conflicts, if that is what stopped the merge."""
    details: str = ""
    """The conflict's hunks, or the output of the check or the hook."""
    branch: str = ""
    """The one that the work was to go to, if not into the checkout."""
    by_git: bool = False
    """`git commit` stopped it, as for a hook or a signature."""
    skipped: tuple[str, ...] = ()
    """The children whose work did not fit."""
    rivals: tuple[str, ...] = ()
    """Those whose work was passed over for this, and is still there."""
    pull_request: str = ""
    """Its address."""


class MergeOutcome(Data, frozen=True):
    report: MergeReport
    looks: dict[str, LastLook] = {}
    """For each that has landed, by name, as it was when the merge began."""
    carried: tuple[str, ...] = ()
    """The other worktrees, whose work has landed with a copy of it."""
    has_markers: bool = False


class Destination(Data, frozen=True):
    """What a merge must know of the checkout before it asks its questions."""

    checked_out: str
    """Its branch. Empty if HEAD is detached."""
    has_branch: bool = False
    """An earlier merge has made the branch that is wanted."""
    unpushed: tuple[str, ...] = ()
    """The user's commits that a push of that branch would take along."""


class Patch(Data, frozen=True):
    text: str
    """Its bytes, as `os.fsdecode` reads them."""
    notes: tuple[str, ...] = ()
