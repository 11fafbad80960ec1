"""What the supervisor and our extension in a child tell each other, through that child's Pi."""

from typing import Literal

from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import Data, Fork, Json, ReviewResult, Sandbox
from pi_subagents.supervisor.text import one_line


class LaunchEntry(Data, frozen=True):
    """The `subagent_launch` entry of a child's session file."""

    name: str = ""
    agent: str = ""
    model: str = ""
    thinking: str = ""
    cwd: str = ""
    session: str = ""
    title: str = ""
    tools: Tools = Tools()
    sandbox: Sandbox = "none"
    version: int = 1


class Task(Data, frozen=True):
    id: str = ""
    name: str = ""


class PendingWork(Data, frozen=True):
    """What will wake a child that has answered."""

    tasks: tuple[Task, ...] = ()
    subagents: int = 0
    commands: tuple[str, ...] = ()
    """Those that it asked another extension to run. One may never end."""

    def names(self) -> tuple[str, ...]:
        own = (f"{self.subagents} of its own subagents",) if self.subagents else ()
        return (*(task.name or task.id for task in self.tasks), *own, *map(one_line, self.commands))


class Confinement(Data, frozen=True):
    mode: Sandbox
    command: tuple[str, ...]
    """That of `supervisor/sandbox`."""


class Check(Data, frozen=True):
    command: str
    by_user: bool
    """A user's runs in the runner, and any other in the child, through its gates."""


class CheckEntry(Data, frozen=True):
    """The `subagent_check` entry, written as each try begins and ends."""

    state: Literal["running", "retrying", "passed", "failed"]
    command: str
    attempt: int
    exit_code: int | None
    output: str


class ReviewEntry(Data, frozen=True):
    """The `subagent_review` entry. The supervisor decides each round, and the child records it."""

    state: Literal["approved", "retrying", "failed"]
    result: ReviewResult
    text: str
    """What the child is told if it is to try again, and otherwise how the round ended."""
    reviewer: str = ""
    """Its name."""
    launch: str = ""
    """The reviewer's."""


class Isolation(Data, frozen=True):
    checkout: str
    worktree: str
    instructions_from: str | None
    """The folder whose `AGENTS.md` files it is to have, unless it has none."""
    may_push: bool


class Orders(Data, frozen=True):
    """What must be in every request of a child."""

    shared: str
    """Its siblings have the same. It goes into the system prompt."""
    own: tuple[str, ...]
    """Paragraphs of its first prompt, to be put back if its context has lost them."""


class Prefix(Data, frozen=True):
    """What a child's requests begin with, on a model that has a price for cache reads."""

    digest: str
    size: int
    """In bytes."""
    lifetime_seconds: float
    """In the provider's cache, from its last use."""


class Assignment(Data, frozen=True):
    """What a child is told just before its task."""

    entry: LaunchEntry
    max_turns: int | None
    confinement: Confinement | None
    read_only: bool
    check: Check | None
    is_reviewed: bool
    schema: Json | None
    orders: Orders
    isolation: Isolation | None
    fork: Fork | None
    servers: tuple[str, ...]
    """The namespaces of the MCP servers that it should have."""


RESTARTING = b"pi-subagents-tui: restarting"


class ProcessSession(Data, frozen=True):
    """A session in the system's sense, and the times between which its id was surely a child's."""

    id: int
    since: float
    until: float


class Control(Data, frozen=True):
    """The argument of the child's `/subagent-control` command."""

    launch: Assignment | None = None
    reports_sessions: bool = False
    """With `launch`: it is to tell each `ProcessSession`, as a status."""
    asks_for_slots: bool = False
    """From now on, before each request. It is told this once."""
    pending: PendingWork | None = None
    may_send: bool = False
    """The answer to the status with which it has held a request."""
    closing: bool = False
    restart: bool = False
    """Start anew in the same process. Just before that it writes `RESTARTING` to stderr."""
    restart_if_outdated: bool = False
    """The same, if a file that it has read has changed since."""


class SettleReport(Data, frozen=True):
    """The `subagent_settle` entry, written after each run."""

    state: str
    waiting_on: PendingWork = PendingWork()


class ProviderAnswer(Data, frozen=True):
    """The `subagent_provider` entry: what came back for a request that then failed."""

    status: int = 0
    retry_after: str = ""
    retry_after_ms: str = ""
    event: str = ""
    """The stream's error event, as JSON."""
    is_unanswered: bool = False
