"""What a runner can be asked to do. Each job names the type of its result."""

from typing import Any, ClassVar, Generic, TypeVar

from pi_subagents.supervisor import data
from pi_subagents.supervisor.data import Data, Fork, Json, Worktree, union_of
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.timings import Timings

T = TypeVar("T")
Env = dict[str, str]

Identity = tuple[int, float]
"""A pid and a creation time, since pids are reused."""

# The supervisor sends one of these bytes, with descriptors attached. The first descriptor is a
# socket for that job alone: the job goes down it as a line of JSON, and the result comes back.
RUN, HOLD_SECRETS, DISMISS = b"j", b"h", b"q"


class Job(Data, Generic[T], frozen=True, tag_field="job", tag=True):
    interruptible: ClassVar[bool] = False
    """Whether it ends as soon as the supervisor hangs up. Any other job runs to its end."""

    def __repr__(self) -> str:
        return type(self).__name__  # Its environment holds keys.

    def result(self, value: T) -> T:
        """Has the type checker hold the work to this job's result."""
        return value


class Probe(Job[Profile], frozen=True):
    """Start Pi with no session and no prompt, and let it describe itself."""

    command: tuple[str, ...]
    cwd: str
    env: Env
    flags: tuple[str, ...] = ()


class CheckSandbox(Job[str | None], frozen=True):
    """Why no command can be confined in this mode, or None if one can."""

    mode: str
    env: Env


class Validate(Job[data.Validated], frozen=True):
    """With no candidates, only the schema itself is judged."""

    interruptible = True
    schema: Json
    candidates: tuple[Any, ...] = ()


# Session files.


class NewSession(Data, frozen=True):
    path: str
    cwd: str
    parent_session: str | None
    fork: Fork | None = None


class SessionFile(Data, frozen=True):
    """A session file as it was before a launch wrote to it."""

    path: str
    session_id: str
    size: int
    modified: int
    created: bool


class OpenSessions(Job[list[SessionFile]], frozen=True):
    """Create the new files, and check that those given as a path are free. All or none."""

    files: tuple[NewSession | str, ...]


class RestoreSession(Job[None], frozen=True):
    """Undo what a Pi that was never prompted has written."""

    file: SessionFile


class PruneSessions(Job[dict[str, int]], frozen=True):
    """Gives the bytes of each that goes. One that is open, or was written to since, stays."""

    files: dict[str, list[str]]
    """For each session file, those that go with it."""
    before: float
    deletes: bool


class SaveReports(Job[None], frozen=True):
    by_path: dict[str, str]


# Processes.


class ProcessTree(Data, frozen=True):
    """How the processes of one launch are known."""

    launch: str
    """The marker in their environment."""
    keeper: Identity | None = None
    seen: tuple[Identity, ...] = ()
    wanted: tuple[str, ...] = ()
    """The pids, or parts of command lines, of those that are to go on."""
    sessions: tuple[ProcessSession, ...] = ()
    """Those of Pi and its commands, where keepers cannot adopt orphans."""


class LastingProcess(Data, frozen=True):
    name: str
    identity: Identity
    is_piped: bool = False
    """Its output goes to Pi, which stops reading when the command that started it returns."""


class Leftovers(Data, frozen=True):
    """Processes by name and pid."""

    stopped: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()
    survivors: tuple[str, ...] = ()
    """Those that outlived SIGKILL."""
    lasting: tuple[LastingProcess, ...] = ()
    unmatched: tuple[str, ...] = ()
    """What the child named to keep running, and is no process of its own."""


class Deadlines(Data, frozen=True):
    """Seconds from now."""

    term: float
    kill: float
    abandon: float

    @classmethod
    def after(cls, grace: float, timings: Timings) -> "Deadlines":
        kill = grace + timings.kill - timings.term
        return cls(grace, kill, kill + timings.abandon)


class SpawnPi(Job[None], frozen=True):
    """Comes with Pi's three standard streams. The fork stays, as that Pi's keeper."""

    launch: str
    argv: tuple[str, ...]
    cwd: str
    env: Env
    session_file: str | None
    """None for a spare, whose keeper is later sent the job that a cold start would have had."""
    spared: tuple[str, ...]
    deadlines: Deadlines
    """For the sweep that the keeper makes by itself if the supervisor dies."""


class Spawned(Data, frozen=True):
    """A keeper's first line. Its second is Pi's exit code."""

    pi: Identity
    keeper: Identity


RELEASE = 0
"""A keeper is sent signal numbers for Pi, one a line, and this once the sweep is done.

A list in between is of the sessions for its own sweep.
"""


class ListLeftovers(Job[Leftovers], frozen=True):
    """What a sweep would stop and spare, apart from Pi and what is still under it."""

    tree: ProcessTree
    spared: tuple[str, ...]
    pi: int


class Sweep(Job[Leftovers], frozen=True):
    tree: ProcessTree
    spared: tuple[str, ...]
    deadlines: Deadlines


class Census(Job[list[ProcessTree]], frozen=True):
    """Each tree with its living members as `seen`, and without the sessions that are over."""

    trees: tuple[ProcessTree, ...]


# Worktrees.


class WorktreeJob(Job[T], frozen=True):
    """One that runs git, or a command of the user's."""


class LocateCheckout(WorktreeJob[data.Checkout], frozen=True):
    cwd: str
    env: Env
    agent_dir: str


class PrepareWorktree(WorktreeJob[tuple[Worktree, str]], frozen=True):
    """Make it if it is not there. Gives it as it then is, and what its child must be told."""

    interruptible = True
    worktree: Worktree
    env: Env
    session_file: str
    copy_of: Worktree | None
    skills: tuple[str, ...]
    trusted: bool


class NoteCheck(WorktreeJob[None], frozen=True):
    """Just before a child's check and just after, so that what the check makes is no work."""

    worktree: Worktree
    env: Env
    has_ended: bool


class InspectWorktree(WorktreeJob[Worktree], frozen=True):
    """Report on an ended launch's worktree, and remove it if it holds nothing."""

    worktree: Worktree
    env: Env
    session_file: str
    used: bool
    """Whether a child has started in it."""
    stays: bool = False
    """Something else goes on in it."""


class WantedDiff(Data, frozen=True):
    child: str
    name: str
    worktree: Worktree
    since: str


class ListChanges(WorktreeJob[list[data.Diff]], frozen=True):
    interruptible = True
    wanted: tuple[WantedDiff, ...]
    env: Env


class MakePatch(WorktreeJob[data.Patch], frozen=True):
    interruptible = True
    children: dict[str, Worktree]
    """By name."""
    env: Env
    binary: bool


class ReadDestination(WorktreeJob[data.Destination], frozen=True):
    worktree: Worktree
    env: Env
    options: data.MergeOptions


class FinishedWork(Data, frozen=True):
    name: str
    worktree: Worktree
    session_files: tuple[str, ...]
    title: str = ""


class ScratchSpec(Data, frozen=True):
    """For the worktree in which a merge runs the user's commands."""

    sibling: Worktree
    env: Env
    trusted: bool
    spared: tuple[str, ...]
    deadlines: Deadlines
    """Both for the sweep afterwards."""
    progress: str
    """The folder in which it tells what it is doing."""


class MergeWorktrees(WorktreeJob[data.MergeOutcome], frozen=True):
    children: tuple[FinishedWork, ...]
    scratch: ScratchSpec
    options: data.MergeOptions
    checked_out: str
    check: tuple[str, ...]
    """The command that runs `options.check`."""
    merged_before: tuple[str, ...]
    """The merged worktrees that one of these is a copy of."""


class OpenPullRequest(WorktreeJob[str], frozen=True):
    """Gives its address."""

    scratch: ScratchSpec
    options: data.MergeOptions
    title: str
    """For several commits with no message."""


class LookLast(WorktreeJob[data.LastLook], frozen=True):
    child: FinishedWork
    env: Env
    removes: bool
    """If the look finds nothing."""
    is_later: bool = False
    """Its work must also still be in the checkout, or on a branch."""


class CatchUpWorktree(WorktreeJob[list[str]], frozen=True):
    """Gives the files in conflict."""

    child: FinishedWork
    others: tuple[FinishedWork, ...]
    env: Env
    branch: str


class ReadLastMerge(WorktreeJob[tuple[list[str], list[str]]], frozen=True):
    """Gives its files and its worktrees."""

    checkout: str
    env: Env


class UndoLastMerge(WorktreeJob[tuple[str, dict[str, str]]], frozen=True):
    """Gives what was done, and for each worktree that had been merged, any branch that has it."""

    checkout: str
    env: Env
    worktrees: tuple[Worktree, ...]
    """All that it may concern."""


class RecoverMerge(WorktreeJob[None], frozen=True):
    """Roll back a merge that was killed halfway."""

    worktree: Worktree
    env: Env


class Notify(WorktreeJob[data.Ran], frozen=True):
    command: str
    line: str
    env: Env


class RunCheck(WorktreeJob[data.Ran], frozen=True):
    interruptible = True
    argv: tuple[str, ...]
    cwd: str
    env: Env
    is_read_only: bool
    """It can then write only in a temp folder that is made for it."""


class DiscardWorktree(WorktreeJob[None], frozen=True):
    child: FinishedWork
    env: Env


class ClearUp(WorktreeJob[None], frozen=True):
    halfway: tuple[Worktree, ...]
    """Those whose removal was cut off."""
    stores: tuple[str, ...]
    """Those that no worktree needs."""
    env: Env


ANY_JOB = union_of(Job)
