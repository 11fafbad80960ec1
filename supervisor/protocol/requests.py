"""What a client can ask. Each request names the type of its reply."""

from typing import Generic, Literal, TypeVar

from pi_subagents.supervisor import data
from pi_subagents.supervisor.data import Data, Json, MergeOptions, Row, Unattended, union_of
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.protocol import replies
from pi_subagents.supervisor.protocol.events import Mail

T = TypeVar("T")
Delivery = Literal["ask", "steer", "prompt"]
Selection = Literal["all", "newest", "needing", "uncollected"]
Grouping = Literal["day", "agent", "model"]
MAX_HISTORY_PAGE = 250


class Request(Data, Generic[T], frozen=True, tag_field="op", tag=str.lower):
    def reply(self, value: T) -> T:
        """Has the type checker hold a handler to this request's reply."""
        return value


class ClientInfo(Data, frozen=True):
    id: str
    """It stays the same through reconnections and reloads. A Pi's is `pid-namespace-random`."""
    cwd: str
    env: dict[str, str]
    is_model: bool = False
    """It is a command that a model ran, so what it does is not the user's act."""

    @property
    def actor(self) -> str:
        return "A model's command" if self.is_model else "The user"

    def __repr__(self) -> str:
        return f"ClientInfo({self.id} in {self.cwd})"


class Hello(Request[replies.Welcome], frozen=True):
    """The first request. It only ever gains optional fields, so that any two versions can meet."""

    protocol: int
    version: str
    hosts: bool = False
    """The client is a console that would host the supervisor itself."""
    client: ClientInfo | None = None


class Cancel(Request[None], frozen=True):
    """Stop waiting for an earlier request's reply."""

    request: int


class RunnerFailed(Request[None], frozen=True):
    """The client could not start the runner that was wanted of it."""

    cause: str


# From a runner.


class Secrets(Data, frozen=True):
    """What a client's children need and the store must not hold. Its runner keeps a copy."""

    env: dict[str, str] = {}
    api_key: tuple[str, str] | None = None
    originals: dict[str, str] = {}
    """The true values of flags and extension sources that are stored masked."""

    def __repr__(self) -> str:
        return "Secrets()"


class OfferRunner(Request[None], frozen=True):
    """Its only request, in place of a hello. The connection then carries jobs."""

    protocol: int
    client: str
    secrets: Secrets | None


class PiRequest(Request[T], frozen=True):
    """From a Pi, about itself and its own children."""


class Describe(PiRequest[tuple[str, ...]], frozen=True):
    """The reply lists what is wrong with the settings or the store."""

    profile: Profile


class Brief(PiRequest[replies.Briefing], frozen=True):
    pass


class Call(PiRequest[replies.ToolReply], frozen=True):
    arguments: Json
    confirmed: tuple[str, ...] = ()
    metadata: dict[str, str] = {}
    turn: str = ""
    """The same for all calls of one reply of the model."""
    leaf: str | None = None
    """The last entry of the session, from which a fork starts."""


class Wait(PiRequest[replies.ToolReply], frozen=True):
    wait: replies.ToolWait


class HoldExit(PiRequest[None], frozen=True):
    wakeable: bool
    """False after a failed run, which Pi will not continue."""


class Preview(PiRequest[None], frozen=True):
    sign: Literal["turn", "call", "end"]
    """A turn is under way, a call is streaming, or the turn has ended."""
    arguments: Json = {}
    """The call so far."""


class HookRan(PiRequest[None], frozen=True):
    launch: str
    data: Json


class Fit(PiRequest[list[Mail]], frozen=True):
    """As much of this mail as fits `room` bytes, cut if need be, and always the first message."""

    ids: tuple[str, ...]
    room: int


class Placed(PiRequest[None], frozen=True):
    saved: tuple[str, ...]
    """Mail that the session file holds."""
    unsaved: tuple[str, ...] = ()
    """Mail that the model has and the file lacks. It is sent again when the session reopens."""


class Menu(PiRequest[list[replies.MenuItem]], frozen=True):
    pass


class Reloading(PiRequest[None], frozen=True):
    """This Pi is about to disconnect, and will be back."""


class Leave(PiRequest[str], frozen=True):
    """The reply tells the user what was cancelled."""


class AtStake(PiRequest[int], frozen=True):
    """How many children would be stopped if this Pi left."""


class GoOn(PiRequest[None], frozen=True):
    """With its dormant children."""


class KeepAll(PiRequest[str], frozen=True):
    pass


class HumanRequest(Request[T], frozen=True):
    """Or a program's. `child` is a name or a launch id; no `project` means every project."""


class Start(HumanRequest[replies.Started], frozen=True):
    entry: Json
    parent: str | None = None
    private: bool = False
    confirmed: tuple[str, ...] = ()
    metadata: dict[str, str] = {}
    for_caller: bool = False
    """The Pi that asks is the parent."""
    fork: str = ""
    """The session file that its forks start from."""
    key: str = ""
    run: str = ""
    """What the key belongs to, in place of the project."""
    unattended: Unattended = Unattended()


class Rerun(HumanRequest[replies.Started], frozen=True):
    """Resume what did not complete of a batch, a group or, by its id, one child."""

    name: str
    message: str = ""
    confirmed: tuple[str, ...] = ()
    unattended: Unattended = Unattended()


class Members(HumanRequest[list[Row]], frozen=True):
    """Of a batch or a group. A child's name gives that child."""

    name: str
    project: str | None = None


class WaitForAll(HumanRequest[list[data.Result]], frozen=True):
    name: str
    project: str | None = None


class Status(HumanRequest[list[Row]], frozen=True):
    project: str | None


class History(HumanRequest[list[Row]], frozen=True):
    project: str | None
    limit: int
    """At most `MAX_HISTORY_PAGE` come at once."""
    offset: int = 0
    only: Selection = "all"
    words: str = ""
    """Each must be somewhere in its record."""


class Summarise(HumanRequest[data.Overview], frozen=True):
    project: str | None


class SumSpending(HumanRequest[list[data.Spending]], frozen=True):
    project: str | None
    by: Grouping
    days: int


class Inspect(HumanRequest[data.Inspection], frozen=True):
    """A child, a group or a batch."""

    name: str
    project: str | None = None


class Prune(HumanRequest[data.Pruning], frozen=True):
    project: str | None
    before: float
    deletes: bool
    """Otherwise it only says what would go."""


class MarkSeen(HumanRequest[None], frozen=True):
    ids: tuple[str, ...]
    collected: bool = False
    """A program has its result."""


class Find(HumanRequest[Row], frozen=True):
    child: str
    project: str | None = None


class Send(HumanRequest[Delivery], frozen=True):
    child: str
    message: str
    project: str | None = None
    interrupt: bool = False
    may_answer: bool = True
    """False for words that were begun before any question that is open now."""


class Stop(HumanRequest[Row], frozen=True):
    child: str
    project: str | None = None


class Retry(HumanRequest[list[Row]], frozen=True):
    """Try a parked child or batch now, on its own model or on another."""

    name: str
    model: str = ""
    project: str | None = None


class Keep(HumanRequest[list[Row]], frozen=True):
    """Let a child or a batch outlive its Pi."""

    name: str
    project: str | None = None


class StopAll(HumanRequest[list[Row]], frozen=True):
    project: str | None


class WaitForResult(HumanRequest[data.Result], frozen=True):
    child: str
    project: str | None = None


class Reopen(HumanRequest[replies.Reopening], frozen=True):
    child: str
    project: str | None = None


class Diffs(HumanRequest[list[data.Diff]], frozen=True):
    """One for each worktree of these children, groups and batches."""

    names: tuple[str, ...]
    project: str | None = None
    since: dict[str, str] = {}
    """By a diff's `child`, the snapshot that it starts from in place of its beginning."""


class MakePatch(HumanRequest[data.Patch], frozen=True):
    names: tuple[str, ...]
    project: str | None = None
    binary: bool = True


class Merge(HumanRequest[data.MergeReport], frozen=True):
    children: tuple[str, ...]
    options: MergeOptions = MergeOptions()
    ticket: str = ""
    """Any text by which the client can watch it."""


class WatchMerge(HumanRequest[data.MergeProgress], frozen=True):
    ticket: str
    offset: int


class CatchUp(HumanRequest[list[str]], frozen=True):
    """Bring a worktree up to date with the checkout and the others. Gives the files in conflict."""

    child: str
    others: tuple[str, ...] = ()
    branch: str = ""
    """If this exists, its commits count in place of the checkout's."""


class LastMerge(HumanRequest[str], frozen=True):
    """Says what an undo would take back."""


class UndoMerge(HumanRequest[str], frozen=True):
    pass


class Discard(HumanRequest[str], frozen=True):
    names: tuple[str, ...]
    project: str | None = None


class Answer(HumanRequest[None], frozen=True):
    ask: str
    text: str | None


class Hold(HumanRequest[None], frozen=True):
    ask: str


class Pass(HumanRequest[None], frozen=True):
    ask: str


class Agents(HumanRequest[data.Roster], frozen=True):
    check: bool = False


class Models(HumanRequest[list[str]], frozen=True):
    pass


class Watch(HumanRequest[None], frozen=True):
    project: str | None
    answers: bool = False


class Follow(HumanRequest[None], frozen=True):
    child: str | None


ANY_REQUEST = union_of(Request)
