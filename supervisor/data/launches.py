"""A launch as clients see it: its row, its questions and its result."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from pi_subagents.supervisor import text
from pi_subagents.supervisor.data.base import Data
from pi_subagents.supervisor.data.states import ENDED, FAILURES, State, needs_once_ended
from pi_subagents.supervisor.data.worktrees import Worktree

Sandbox = Literal["none", "workspace", "read-only"]


AskKind = Literal["question", "select", "confirm", "input", "editor"]


class Ask(Data, frozen=True):
    """A child's question, or another extension's dialog in it. Times are Unix seconds."""

    id: str
    kind: AskKind
    question: str
    options: tuple[str, ...] = ()
    prefill: str = ""
    blocking: bool = True
    expires_at: float = 0
    parent_at: float | None = None
    """When the human's head start ends; None once it has, or if only a human may answer."""
    with_parent: bool = False
    for_user: bool = False
    """Only a person may answer, and it never expires."""


class Ran(Data, frozen=True):
    """How a check or a set-up script ended."""

    exit_code: int | None
    """None if it was not allowed to run."""
    output: str


class CheckResult(Data, frozen=True):
    passed: bool
    attempts: int
    exit_code: int | None


class Finding(Data, frozen=True):
    text: str
    file: str = ""
    """From the top of the checkout or the worktree."""
    line: int | None = None


class ReviewResult(Data, frozen=True):
    approved: bool
    rounds: int
    findings: tuple[Finding, ...] = ()
    """Those of the last round."""


class Validated(Data, frozen=True):
    """A child's `data`, and why it does not match its schema, if it does not."""

    value: Any
    faults: str


class Unattended(Data, frozen=True):
    """What a program says of how its launches are to get on without it."""

    no_ask: bool = False
    max_cost: float | None = None
    is_awaited: bool = False
    """A command blocks until they end, so they are not parked for long."""


class Fork(Data, frozen=True):
    """The conversation that a child starts from."""

    session: str
    leaf: str
    """The id of its last entry."""
    session_id: str
    keeps_cache: bool = False


class Row(Data, frozen=True):
    """A view of one launch, live or finished. A resume of its `session_file` replaces it."""

    id: str
    name: str
    title: str
    agent: str
    model: str
    thinking: str
    state: State
    session_file: str
    parent: str
    """The parent's session file, so a nested child names the row above it."""
    project: str
    cwd: str
    started_at: float
    last_event_at: float = 0
    ended_at: float | None = None
    color: str = ""
    private: bool = False
    reported_by: str = ""
    """For a side chat: the launch whose result, and so whose outcome, still stands."""
    pid: int | None = None
    tool: str = ""
    tool_argument: str = ""
    latest: str = ""
    """The start of its latest text, or of the error that ended it."""
    context_tokens: int | None = None
    context_window: int | None = None
    output_tokens: int = 0
    cost: float | None = None
    earlier: tuple[int, float] = (0, 0)
    """The output tokens and cost of the launches that this one replaces."""
    asks: tuple[Ask, ...] = ()
    waiting_on: tuple[str, ...] = ()
    queued_messages: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    overlap: str = ""
    """Names a file that another live child edits too."""
    check: str = ""
    """`running`, `passed` or `failed`, once its check has begun."""
    review: ReviewResult | None = None
    """Once a reviewer has judged its work."""
    reviews: str = ""
    """For a reviewer, the session file of the child whose work it judges."""
    batch: str = ""
    """The id of its batch."""
    batch_name: str = ""
    group: str = ""
    cached: float | None = None
    """For a fork, the share of its input that was read from the provider's cache."""
    session: str = ""
    """What its parent's Pi session is called."""
    earlier_seconds: float = 0
    unseen: bool = False
    """It has ended, and no person has looked at it."""
    steps: tuple[str, ...] = ()
    """Its latest calls."""
    retry_at: float | None = None
    """When its provider is next tried, if that holds it back; 0 once that time has come."""
    kept: bool = False
    """It outlives its Pi."""
    decisions: tuple[str, ...] = ()
    """The questions that the parent's model answered for the user, with the answers."""
    processes: tuple[str, ...] = ()
    """Those that it left running on purpose, and that still run."""
    sandbox: str = ""
    loop: str = ""
    """Says which calls it keeps repeating."""
    worktree: Worktree | None = None
    metadata: dict[str, str] = {}
    dormant: bool = False
    """Its client has gone, as in a reboot, and it never goes on by itself."""
    review_cost: float = 0
    """That of its reviewers in all its launches. Their own rows show it."""

    @property
    def live(self) -> bool:
        return self.state not in ENDED

    @property
    def label(self) -> str:
        effort = f" ({self.thinking})" if self.thinking else ""
        sandbox = f" [{self.sandbox}]" if self.sandbox else ""
        return f"{self.name}{sandbox} {self.model}{effort}"

    @property
    def context(self) -> str:
        return f"{text.tokens(self.context_tokens)}/{text.tokens(self.context_window)}"

    @property
    def question(self) -> Ask | None:
        """Its own, as against another extension's dialog."""
        return next((ask for ask in self.asks if ask.kind == "question"), None)

    @property
    def existing_worktree(self) -> Worktree | None:
        return self.worktree if self.worktree and not self.worktree.pruned else None

    @property
    def shown_worktree(self) -> Worktree | None:
        """Its worktree, if this is the row that stands for it."""
        tree = self.worktree
        return tree if tree and tree.is_shown_in(self.session_file) else None

    @property
    def activity(self) -> str:
        """What the child is doing, as one printable line."""
        if self.asks:
            return text.one_line(self.asks[0].question)
        if self.state is State.PARKED and not self.waiting_on:
            at = self.retry_at
            when = f"at {datetime.fromtimestamp(at):%H:%M:%S}" if at else "next"
            return text.one_line(f"retries {when} · {self.latest}")
        if self.waiting_on:
            return text.one_line("waits on " + ", ".join(self.waiting_on))
        doing = f"{self.tool} {self.tool_argument}" if self.tool else self.latest.lstrip("# ")
        return text.one_line(doing)

    @property
    def spent(self) -> tuple[int, float]:
        """Output tokens and cost, with those of the launches that it replaces."""
        return self.earlier[0] + self.output_tokens, self.earlier[1] + (self.cost or 0)

    @property
    def total_cost(self) -> float | None:
        return None if self.cost is None else self.spent[1]

    @property
    def has_failed(self) -> bool:
        return self.state in FAILURES

    @property
    def needs(self) -> str:
        """Why it should be looked at, if it should."""
        if self.asks or self.state is State.PARKED:
            return "asking" if self.asks else "parked"
        if self.live:
            return ""
        to_review = self.worktree is not None and self.worktree.is_to_review_in(self.session_file)
        return needs_once_ended(self.state, to_review=to_review, unseen=self.unseen)

    def total_time(self, now: float) -> str:
        return text.duration(self.earlier_seconds + self.elapsed(now))

    def elapsed(self, now: float) -> float:
        return (self.ended_at or now) - self.started_at


class Result(Data, frozen=True, omit_defaults=True):
    """How one launch ended: the `details` of its `subagent_result`."""

    id: str
    name: str
    task: str
    agent: str
    status: State
    exit_code: int
    elapsed: int
    """Milliseconds from its start, not counting time queued."""
    active: int
    """Milliseconds of `elapsed` in which it waited neither for an answer nor for other work."""
    output_tokens: int
    session_file: str
    report: str
    mode: Literal["background"]
    delivery_state: Literal["detached", "awaited"]
    is_async: bool = msgspec.field(name="async")
    notes: tuple[str, ...] = ()
    model: str = ""
    cost: float | None = None
    total_cost: float | None = None
    """With that of the child's earlier launches, and with `review_cost`."""
    context_tokens: int | None = None
    context_window: int | None = None
    error: str | None = None
    error_message: str | None = None
    timed_out: bool = False
    check: CheckResult | None = None
    review: ReviewResult | None = None
    data: Any = None
    item: str | None = None
    decisions: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    batch: str = ""
    passed_to: str = ""
    """The step that is given its report."""
    worktree: Worktree | None = None
    review_cost: float = 0
    """That of the child's reviewers, in all its launches."""


class RunningTool(Data, frozen=True):
    id: str
    output: str


class Live(Data, frozen=True):
    """What a child's session file does not hold yet: one message and its running tools."""

    id: str
    timestamp: float = 0
    """That of the message, by which its saved form replaces it."""
    thinking: str = ""
    text: str = ""
    tools: tuple[RunningTool, ...] = ()


class OpenPi(Data, frozen=True):
    """A Pi session that is connected now."""

    parent: str
    project: str
    label: str


class Update(Data, frozen=True):
    """What has changed for a watcher."""

    rows: tuple[Row, ...] = ()
    complete: bool = False
    """`rows` holds every live child, so any other has ended."""
    live: Live | None = None
    pis: tuple[OpenPi, ...] | None = None
    problems: tuple[str, ...] = ()
