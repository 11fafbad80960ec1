"""What a child does, in words that no one program owns."""

from enum import Enum, auto
from typing import Literal

from pi_subagents.supervisor.data import Ask, Data, Validated
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.child import CheckEntry, PendingWork, Prefix, ReviewEntry


class Mark(Enum):
    """The events that carry nothing."""

    ACCEPTED = auto()
    """A prompt has started a turn, or has joined one."""
    INTERCEPTED = auto()
    """An extension has taken a prompt, and may start a turn or not."""
    CANCELLED = auto()
    TURN_BEGAN = auto()
    TURN_ENDED = auto()
    """The last `Replied` says why."""
    COMPACTION_BEGAN = auto()
    COMPACTION_ENDED = auto()
    COMPACTED = auto()
    OUT_OF_TURNS = auto()
    ORPHANED = auto()
    """Only a session file tells of this: its supervisor had died."""


# The process.


class Ready(Data, frozen=True):
    model: Model
    thinking: str


class StartFailed(Data, frozen=True):
    message: str


class Exited(Data, frozen=True):
    code: int | None
    """None if its keeper died, so that it may still be running."""
    last_words: str = ""


class Rejected(Data, frozen=True):
    error: str


class Queued(Data, frozen=True):
    prompts: tuple[str, ...]
    """Those that were accepted, and that the model has yet to read."""


class Settled(Data, frozen=True):
    """After a turn, the child says whether other work will wake it."""

    is_done: bool
    work: PendingWork


# The conversation.


class MessageRead(Data, frozen=True):
    """The model has been given a message."""

    text: str
    from_extension: bool = False


class ReplyBegan(Data, frozen=True):
    at: float


class TextGrew(Data, frozen=True):
    text: str
    kind: Literal["text", "thinking", "call"]


class CallBegan(Data, frozen=True):
    id: str
    tool: str
    arguments: object = None


class CallGrew(Data, frozen=True):
    id: str
    output: str


class CallEnded(Data, frozen=True):
    id: str
    is_error: bool = False


class CallResult(Data, frozen=True):
    """As the model reads it. Those of one reply come in the order of its calls."""

    id: str
    tool: str
    text: str
    is_error: bool = False
    has_image: bool = False
    milliseconds: float | None = None


class ReplyEnd(Enum):
    ANSWERED = auto()
    CUT_OFF = auto()
    CALLS = auto()
    ABORTED = auto()
    ERROR = auto()


class ProviderError(Data, frozen=True):
    text: str
    status: int | None = None
    codes: frozenset[str] = frozenset()
    """In lower case."""
    wait_seconds: float | None = None
    resets_at: float | None = None
    is_unanswered: bool = False
    """The request was made, and nothing came back."""


class Replied(Data, frozen=True):
    text: str
    end: ReplyEnd | None
    calls: tuple[CallBegan, ...] = ()
    context_tokens: int = 0
    error: ProviderError | None = None


class Spent(Data, frozen=True):
    usage: Usage


class Retrying(Data, frozen=True):
    words: str


# What a child wants of us, or tells us.


class Reported(Data, frozen=True):
    """Its own word that it has finished. It is void if this call ends in an error."""

    call: str
    report: str
    ping: str | None = None
    keep_running: tuple[str, ...] = ()


class Asked(Data, frozen=True):
    ask: Ask
    seconds: float | None = None
    """After which the asker gives up by itself."""


class CheckWanted(Data, frozen=True):
    id: str
    arguments: str = ""
    """Those of `subagent_done`, if it is their data that is to be checked."""


class CheckEdge(Data, frozen=True):
    """A child in a worktree is about to have its check run, or has just had it."""

    id: str
    has_ended: bool


class ReviewWanted(Data, frozen=True):
    """Its data and its check have passed. The answer is a `ReviewEntry`."""

    id: str
    may_retry: bool
    """It has a turn left."""


class AboutToSend(Data, frozen=True):
    """A request, which waits for `let_send`."""

    prefix: Prefix | None = None
    """What a cache could serve of its first one. With none, it asks for its model's slot."""


class StatusSet(Data, frozen=True):
    key: str
    text: str


class Remarked(Data, frozen=True):
    """An extension's notice or error, which may explain an odd ending."""

    text: str


class Noted(Data, frozen=True):
    """What it has to do without, as its result must say."""

    text: str


Event = (
    Mark | Ready | StartFailed | Exited | Rejected | Queued | Settled
    | MessageRead | ReplyBegan | TextGrew | CallBegan | CallGrew | CallEnded | CallResult | Replied
    | Spent | Retrying | Reported | Asked | CheckWanted | CheckEdge | CheckEntry | Validated
    | ReviewWanted | ReviewEntry | AboutToSend | StatusSet | Remarked | Noted
)  # fmt: skip
