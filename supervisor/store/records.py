"""The stored records. Changing one changes the store's format; none may hold a secret."""

from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from msgspec import field
from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.data import (
    Ask,
    CheckResult,
    Data,
    Fork,
    Json,
    ReviewResult,
    State,
    Worktree,
    Writer,
    needs_once_ended,
)
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.pi.profile import DEFAULT_TOOLS, Model, Trust
from pi_subagents.supervisor.protocol.child import Check
from pi_subagents.supervisor.protocol.events import Mail
from pi_subagents.supervisor.runner.jobs import LastingProcess, ProcessTree, SessionFile
from pi_subagents.supervisor.settings import Pin, SettingsSource

DEFAULT_ASK_TIMEOUT_MS = 600_000
MEMBER_TASK_CHARACTERS = 16_000
PLACEHOLDER = "{item}"
NO_CLIENT = ""
"""That of a launch from format 1, which stored too little to start it."""
PROJECT_PARENT = "project:"
"""Starts the `parent` of a launch that belongs to a project and to no Pi session."""


class ProcessSpec(Data, frozen=True):
    """All that shapes the child's process. An early session serves any launch with an equal one."""

    client: str
    """Whose runner starts it, and so whose confinement and secrets it has."""
    name: str
    agent: str
    model: Model
    thinking: str
    restrictions: Restrictions
    cwd: str
    """Its folder, unless it has a worktree."""
    resume: str | None = None
    """The session file that it goes on from. None starts a fresh one in `session_dir`."""
    session_dir: str = ""
    parent_session: str | None = None
    command: tuple[str, ...] = ()
    trust: Trust = "unasked"
    delegates: bool = False
    skills: tuple[str, ...] = ()
    found_extensions: tuple[str, ...] | None = None
    """In place of those that its Pi would find by itself."""
    excluded_extensions: tuple[str, ...] = ()
    ask_timeout_ms: int = DEFAULT_ASK_TIMEOUT_MS
    credential: str = ""
    """A short digest of its keys, which tells two accounts apart."""
    fork: Fork | None = None
    item: str | None = None
    """What it works on, as one of a group."""


class Budget(Data, frozen=True):
    """What some launches, with their own children and reviewers, may cost together."""

    id: str
    """The keys of those that it is within, and its own, with slashes between them."""
    dollars: float
    within: "Budget | None" = None
    scope: Literal["call", "entry", "agent", "above"] = "call"
    """It is for a whole call, for one entry, for one child, or that of a launch above this one."""
    by_model: bool = False

    @property
    def key(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def outermost_first(self) -> tuple["Budget", ...]:
        return (*self.within.outermost_first, self) if self.within else (self,)


class Limits(Data, frozen=True):
    """Its caller's limits when it was launched. A saved change to `source` outranks them."""

    source: SettingsSource
    max_concurrent: int
    max_cost_usd: float | None
    idle_seconds: float
    time_seconds: float | None
    max_turns: int | None = None
    park_seconds: float = 0
    budget: Budget | None = None
    model_slots: dict[str, int] = {}
    overrides: Pin = Pin()
    """What a person chose for this child. It outranks `agents`, and binds a model's resume."""
    users_seconds: float | None = None
    """The time limit that a person gave it, which binds a model's resume too."""

    @property
    def budgets(self) -> tuple[Budget, ...]:
        return self.budget.outermost_first if self.budget else ()


class Nobody(Data, frozen=True, tag="nobody"):
    """Its result only stays in the history, and its questions go only to people."""


class ParentSession(Data, frozen=True, tag="session"):
    session_id: str
    awaited: bool = False
    reply: str = ""
    """The model's reply that started it. The children of one wake their parent together."""


class Attachment(StrEnum):
    """How a launch depends on the Pi that is its parent."""

    NONE = "none"
    OPEN = "open"
    """It needs that Pi's launch hook, and is an orphan without it."""
    KEPT = "kept"
    """It outlives that Pi, and starts with what the launch hook last added."""
    ONE_SHOT = "one-shot"
    """Like OPEN, but that Pi exits once it has answered, so the launch stops when it is gone."""


class Earlier(Data, frozen=True):
    """The launch of the same session file that this one replaces."""

    output_tokens: int
    cost: float
    """Both with those of the launches before it."""
    status: State
    summary: str
    """Both as its row showed them, which a side chat leaves standing."""
    reported_by: str
    """The last launch that was no side chat."""
    seconds: float = 0
    review_cost: float = 0


class Awaited(Data, frozen=True):
    name: str
    label: str
    """That of a step's launches, or the session file of one child."""


class Step(Data, frozen=True):
    """A launch's place among others."""

    batch: str = ""
    """An id. A call that starts one child makes no batch."""
    batch_name: str = ""
    label: str = ""
    """The launches of one entry share it."""
    group: str = ""
    """The entry's name, if it has `each`."""
    after: tuple[Awaited, ...] = ()
    each: tuple[str | Awaited, ...] = ()
    """Items and lists to come. Once they have, this launch is the first of its group."""
    worktree_of: Awaited | None = None
    branches: bool = False
    """It gets a copy of that worktree's work, and does not work there."""
    resumed_singly: bool = field(default=False, name="alone")
    """It was resumed by itself, so it waits for nothing and ends no batch."""
    has_begun: bool = False
    """An earlier launch of its session has read the reports that were there then."""

    @property
    def awaited(self) -> tuple[Awaited, ...]:
        lists = (item for item in self.each if isinstance(item, Awaited))
        return () if self.resumed_singly else tuple(dict.fromkeys((*self.after, *lists)))


class Reviewer(Data, frozen=True):
    """Who is to judge a child's work, as planned with that child."""

    process: ProcessSpec
    color: str = ""
    max_turns: int | None = None
    time_seconds: float | None = None
    priced: bool = True
    parents_tools: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    began_in: str = ""
    """An earlier launch of the child, whose rounds this one goes on with."""
    max_cost_usd: float | None = None
    """For each round, within the child's budgets."""


class Round(Data, frozen=True):
    """What a reviewer's launch is for."""

    number: int
    label: str
    """The rounds of one review share it."""
    caller: str
    """The `parent` of the child. It grants the reviewer its rights, and hears nothing of it."""
    digest: str = ""
    """Of the work that it judges. It is empty if that cannot be known."""
    snapshot: str = ""
    """The state of the worktree, from which the next round's diff starts."""


class LaunchSpec(Data, frozen=True):
    """Everything that was decided before anything started."""

    process: ProcessSpec
    title: str
    limits: Limits
    parent: str
    """The parent's session file, or `PROJECT_PARENT` and the project."""
    project: str
    account: str
    """The topmost parent, whose cost limit it counts against."""
    report_to: Nobody | ParentSession
    template: str = field(default="", name="task")
    """Its task. The members of a group share one, in which `PLACEHOLDER` stands for their item."""
    placeholders: int = 0
    """How many of those stand for it. Any further ones are plain text."""
    unseen_tasks: tuple[str, ...] = ()
    """Those of earlier launches that ended before the child had read them."""
    silence: tuple[str, ...] = ()
    """The questions for the user that earlier launches left with no answer."""
    users_words: tuple[str, ...] = ()
    """The user's answer and messages that earlier launches ended without reading."""
    role: str = ""
    """The definition's body, and the skills that it is to read."""
    color: str = ""
    check: Check | None = None
    reviewer: Reviewer | None = None
    reviewers_role: str = ""
    round: Round | None = None
    """It is a reviewer, and its `parent` and `parent_launch` are the child that it judges."""
    schema: Json | None = None
    step: Step = Step()
    key: str = ""
    """A digest of the caller's key and request."""
    fallback: Model | None = None
    parent_title: str = ""
    moved_from: str = ""
    narrowed: str = ""
    """What it lost between its launch and its start, as a note for its result."""
    parents_tools: tuple[str, ...] = DEFAULT_TOOLS
    """Those that its parent could call when it was launched."""
    servers: tuple[str, ...] = ()
    """The namespaces of its parent's MCP servers that it may use."""
    no_ask: bool = False
    priced: bool = True
    isolated: bool = False
    project_skills: tuple[str, ...] = ()
    """The files of its parent's skills that lie in the project, which its worktree must have."""
    attachment: Attachment = Attachment.NONE
    parent_launch: str | None = field(default=None, name="above")
    """The launch that is its parent, if that is itself a child."""
    run_by: str = ""
    """The launch that asked for it, if that was with a command, and so is not its parent."""
    depth: int = 1
    by_human: bool = False
    """A person typed its task."""
    private: bool = False
    earlier: Earlier | None = None
    metadata: dict[str, str] = {}

    @property
    def caller(self) -> str:
        """The parent whose rights bind it."""
        return self.round.caller if self.round else self.parent

    @property
    def is_judged(self) -> bool:
        """Whether it can complete only through `subagent_done`."""
        return bool(self.check or self.reviewer) or self.schema is not None

    @property
    def task(self) -> str:
        """A member's is made anew each time, so nothing should keep it."""
        return filled(self.template, self.process.item, self.placeholders)

    @property
    def task_in_result(self) -> str:
        """A group's results would otherwise repeat its task thousands of times."""
        return self.task[:MEMBER_TASK_CHARACTERS] if self.placeholders else self.task


def filled(template: str, item: str | None, placeholders: int) -> str:
    return template.replace(PLACEHOLDER, item or "", placeholders)


class Stage(StrEnum):
    WAITING = "waiting"
    """For other launches to end."""
    QUEUED = "queued"
    PREPARING = "preparing"
    """It has a slot. Its worktree is made, the launch hook runs and its process is spawned."""
    RUNNING = "running"
    PARKED = "parked"
    """It waits for its provider or for the user, with no process and no slot."""
    ENDED = "ended"


class Checkpoint(Data, frozen=True):
    """What a live child's session file does not show."""

    unread: tuple[str, ...] = ()
    unanswered: tuple[str, ...] = ()
    """Questions that are open, or that closed with no answer."""
    stopped_by: str | None = None
    """The name of a `Cause`."""
    decisions: tuple[str, ...] = ()
    for_user: Ask | None = None
    """The open question that only the user may answer."""
    silence: tuple[str, ...] = ()
    """Those of `unanswered` that were for the user."""
    is_dormant: bool = False
    """The client that was to start it is gone. It stays as it is until another has it go on."""
    lost_tools: tuple[str, ...] = ()
    """Those of its own that its parent could no longer call, when that was last seen."""
    review: ReviewResult | None = None
    """As its last round ended."""
    told: tuple[str, ...] = ()
    """The messages and answers that it has had since its task, if a reviewer is to know them."""


class RunStats(Data, frozen=True):
    model: str
    thinking: str
    usage: Usage = Usage()
    context_tokens: int | None = 0
    context_window: int | None = None
    last_event_at: float = 0
    elapsed: float = 0
    active: float = 0
    turns: int = 0


class Outage(Data, frozen=True):
    error: str
    since: float
    until: float
    tries: int
    """How often in a row it has come back only to fail."""
    own_failures: int = 0
    """How many of its failures may be those of its own request, and not of the provider."""
    is_own: bool = False
    """Whether the latest is one of them."""


class Parking(Data, frozen=True):
    """Why it was last parked, and what its next process goes on from."""

    at: float
    stats: RunStats = field(name="figures")
    findings: str
    outage: Outage | None = None
    ask: Ask | None = None
    answer: str = ""
    holds_an_answer: bool = False
    """Its findings hold a text with which it meant to end."""
    woke_at_size: int = 0
    """That of its session file when its next process started."""


class Ending(Data, frozen=True):
    at: float
    status: State
    exit_code: int
    stats: RunStats = field(name="figures")
    summary: str
    report: str = ""
    report_file: str | None = None
    """Where a report that is too long for a model is kept whole."""
    ping: str | None = None
    error: str | None = None
    error_message: str | None = None
    check: CheckResult | None = None
    data: Any = None
    passed_to: str = ""
    unseen: bool = False
    uncollected: bool = False
    """It has no parent, and no program has waited for it."""
    processes: tuple[LastingProcess, ...] = ()
    notes: tuple[str, ...] = ()
    ran_without: tuple[str, ...] = ()
    """The notes on tools and servers that it lacked, which go wherever its report does not, too."""
    worktree: Worktree | None = None
    """As this launch left it."""


class Workplace(Data, frozen=True):
    worktree: str
    """Its path, by which its own record is found."""
    subfolder: str = ""
    copy_of: str = ""
    """The worktree whose work its own begins with."""


class Launch(Data, frozen=True):
    id: str
    spec: LaunchSpec
    session: SessionFile
    """Its entries start at `session.size`."""
    started_at: float
    """When its process started, and until then when it was submitted."""
    stage: Stage = Stage.QUEUED
    admitted_at: float = 0
    """When it last left the queue; 0 if it never has, or was sent back before it first ran."""
    workplace: Workplace | None = None
    checkpoint: Checkpoint = Checkpoint()
    parking: Parking | None = None
    delegated: Usage = Usage()
    """What its own children and theirs have used."""
    review_cost: float = 0
    """The part of that which its reviewers cost."""
    ending: Ending | None = None
    stages: tuple[tuple[Stage, float, bool], ...] = ()
    """Once it has moved: each that it entered, when, and whether for its provider's outage."""

    @property
    def name(self) -> str:
        return self.spec.process.name

    @property
    def client(self) -> str:
        return self.spec.process.client

    @property
    def has_slot(self) -> bool:
        return self.stage in (Stage.PREPARING, Stage.RUNNING)

    @property
    def outage(self) -> Outage | None:
        """The one that it is parked for now."""
        return self.parking.outage if self.parking and self.stage is Stage.PARKED else None

    @property
    def parked_question(self) -> Ask | None:
        return self.parking.ask if self.parking and self.stage is Stage.PARKED else None

    @property
    def last_outage(self) -> Outage | None:
        """The one that it was last parked for, also once it has gone on."""
        return self.parking.outage if self.parking else None

    @property
    def stats_so_far(self) -> RunStats:
        """Those of its processes before the present one."""
        model, thinking = self.spec.process.model, self.spec.process.thinking
        none_yet = RunStats("", thinking, last_event_at=self.started_at)
        stats = self.parking.stats if self.parking else none_yet
        return replace(stats, model=model.reference, context_window=model.context_window)

    @property
    def is_put_aside(self) -> bool:
        """It has been stopped, or is dormant, and so is not to start."""
        return bool(self.checkpoint.stopped_by) or self.checkpoint.is_dormant

    @property
    def has_a_pi(self) -> bool:
        """Whether it belongs to a Pi's session, and goes on only there."""
        if self.spec.round:
            return not self.spec.caller.startswith(PROJECT_PARENT)
        return isinstance(self.spec.report_to, ParentSession)

    @property
    def review_began_in(self) -> str:
        return (self.spec.reviewer and self.spec.reviewer.began_in) or self.id

    def needs(self, worktree: Worktree | None) -> str:
        """As its row says, once it has ended."""
        if self.ending is None:
            return ""
        to_review = worktree is not None and worktree.is_to_review_in(self.session.path)
        return needs_once_ended(self.ending.status, to_review=to_review, unseen=self.ending.unseen)

    @property
    def has_completed(self) -> bool:
        return self.ending is not None and self.ending.status is State.COMPLETED

    def as_writer(self) -> Writer:
        state = self.ending.status if self.ending else State.RUNNING
        return Writer(self.id, self.name, self.session.path, state)

    def takes_over_from(self, last: Writer) -> bool:
        """When it starts in a worktree. A side chat has no check, so it makes up for no failure."""
        if self.spec.process.restrictions.is_read_only:
            return False
        return not self.spec.private or last.state is State.COMPLETED

    @property
    def cwd(self) -> str:
        place = self.workplace
        return str(Path(place.worktree, place.subfolder)) if place else self.spec.process.cwd


class SessionLease(Data, frozen=True):
    """A session file in use, and the processes that work in it.

    An early session has one before it is a launch, and a launch has it until its sweep is done.
    So it is how the next supervisor finds what this one leaves behind.
    """

    client: str
    file: SessionFile
    tree: ProcessTree = field(name="family")
    spared: tuple[str, ...] = field(name="keep")
    """The `keepProcesses` setting."""

    @property
    def id(self) -> str:
        return self.tree.launch


class Envelope(Data, frozen=True):
    parent: str
    client: str
    """Which Pi gets it if two have that session open."""
    mail: Mail
    join: str = ""
    """It wakes the parent only once the other launches with this key have ended."""
