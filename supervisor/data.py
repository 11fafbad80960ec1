"""The plain data that the supervisor shows its clients. On the wire, field names are camelCase."""

import json
from datetime import datetime
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import Any, Literal, TypeVar, get_args

import msgspec

from pi_subagents.supervisor import text

Json = dict[str, Any]
T = TypeVar("T")


class Data(msgspec.Struct, frozen=True, rename="camel"):
    """Immutable and typed; `msgspec.convert` makes one from parsed JSON."""


def dumps(value: object) -> str:
    # The standard encoder, since msgspec's rejects the lone surrogates that models produce.
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def loads(text: str | bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


def answer_type(asked: Data | type[Data]) -> Any:
    """The `T` of a `Request[T]` or a `Job[T]`."""
    return get_args(asked.__orig_bases__[0])[0]  # type: ignore[union-attr]


def union_of(family: type[Data]) -> Any:
    """Every kind of message that derives from this one, as a type that msgspec can read."""
    kinds = family.__subclasses__()
    return reduce(or_, map(union_of, kinds)) if kinds else family


class State(StrEnum):
    QUEUED = "queued"
    PREPARING = "preparing"
    STARTING = "starting"
    RUNNING = "running"
    RETRYING = "retrying"
    COMPACTING = "compacting"
    WAITING = "waiting"
    PARKED = "parked"
    ASKING = "asking"
    STOPPING = "stopping"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed-out"
    IDLE = "idle"


ENDED = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED, State.TIMED_OUT, State.IDLE})

FAILURES = frozenset({State.FAILED, State.TIMED_OUT, State.IDLE})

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

    # What it holds.
    commits: int = 0
    dirty: bool = False
    diffstat: Diffstat | None = None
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
    """The checkout's branch at its last merge."""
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


class Ran(Data, frozen=True):
    """How a check or a set-up script ended."""

    exit_code: int | None
    """None if it was not allowed to run."""
    output: str


class CheckResult(Data, frozen=True):
    passed: bool
    attempts: int
    exit_code: int | None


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


def needs_once_ended(status: State, *, to_review: bool, unseen: bool) -> str:
    """Why an ended launch should be looked at, if it should."""
    if unseen and status in FAILURES:
        return "failed"
    if to_review:
        return "to review"
    return "unread" if unseen else ""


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
    cost: float | None = None
    context_tokens: int | None = None
    context_window: int | None = None
    error: str | None = None
    error_message: str | None = None
    timed_out: bool = False
    check: CheckResult | None = None
    data: Any = None
    item: str | None = None
    decisions: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    batch: str = ""
    passed_to: str = ""
    """The step that is given its report."""
    worktree: Worktree | None = None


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


class Agent(Data, frozen=True):
    """A definition as the roster shows it."""

    name: str
    description: str
    scope: str
    path: str
    tools: str
    display_name: str = ""
    color: str = ""
    model: str = ""
    thinking: str = ""
    isolation: str = ""
    ignored: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    usable: bool = True
    disabled: bool = False
    sandbox: str = ""


class Roster(Data, frozen=True):
    agents: tuple[Agent, ...] = ()
    problems: tuple[str, ...] = ()
    """Files that gave no definition, and bad settings."""
    folders: tuple[str, ...] = ()
    """Where definitions are looked for, the user's own and the project's first."""
    offered_folders: tuple[str, ...] = ()
    """Other products' folders of definitions, which could be added."""


class OpenPi(Data, frozen=True):
    """A Pi session that is connected now."""

    parent: str
    project: str
    label: str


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


class LastLook(Data, frozen=True):
    """At a worktree whose work was merged."""

    is_landed: bool
    left: tuple[str, ...]
    """Sentences on what else it holds, which no merge takes."""

    @property
    def may_go(self) -> bool:
        return self.is_landed and not self.left


class MergeOutcome(Data, frozen=True):
    report: MergeReport
    looks: dict[str, LastLook] = {}
    """By name, as each was when the merge began."""
    carried: tuple[str, ...] = ()
    """The other worktrees, whose work has landed with a copy of it."""
    has_markers: bool = False


class Overview(Data, frozen=True):
    """The whole history, of which a console holds only some pages."""

    ended: int = 0
    needs: dict[str, int] = {}
    output_tokens: int = 0
    cost: float = 0
    cost_today: float = 0


class Spending(Data, frozen=True):
    name: str
    """Of a day, an agent or a model."""
    launches: int
    output_tokens: int
    cost: float


class Pruning(Data, frozen=True):
    children: int
    size: int
    """The bytes of their transcripts."""
    spared: int
    unopened: int = 0
    """Those of `children` that only their parent has heard from."""
    worktrees: int = 0
    """Merged ones."""

    def __str__(self) -> str:
        noun = "child" if self.children == 1 else "children"
        words = f"{self.children:,} {noun} with {self.size / 1e6:,.1f} MB of transcripts"
        if self.unopened:
            words += f" ({self.unopened:,} read in Pi and never opened in the console)"
        if self.worktrees:
            words += f" and {text.counted(self.worktrees, 'merged worktree')}"
        if self.spared:
            words += f", sparing {self.spared:,} that are unmerged, unread or in use"
        return words


class Update(Data, frozen=True):
    """What has changed for a watcher."""

    rows: tuple[Row, ...] = ()
    complete: bool = False
    """`rows` holds every live child, so any other has ended."""
    live: Live | None = None
    pis: tuple[OpenPi, ...] | None = None
    problems: tuple[str, ...] = ()
