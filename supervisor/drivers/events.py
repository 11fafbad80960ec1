"""What a child does, in words that no one program owns."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from pi_subagents.supervisor.data import Ask, Validated
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.child import CheckEntry, PendingWork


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


@dataclass(frozen=True)
class Ready:
    model: Model
    thinking: str


@dataclass(frozen=True)
class StartFailed:
    message: str


@dataclass(frozen=True)
class Exited:
    code: int | None
    """None if its keeper died, so that it may still be running."""
    last_words: str = ""


@dataclass(frozen=True)
class Rejected:
    error: str


@dataclass(frozen=True)
class Queued:
    prompts: tuple[str, ...]
    """Those that were accepted, and that the model has yet to read."""


@dataclass(frozen=True)
class Settled:
    """After a turn, the child says whether other work will wake it."""

    is_done: bool
    work: PendingWork


# The conversation.


@dataclass(frozen=True)
class Read:
    """The model has been given a message."""

    text: str
    from_extension: bool = False


@dataclass(frozen=True)
class ReplyBegan:
    at: float


@dataclass(frozen=True)
class TextGrew:
    text: str
    kind: Literal["text", "thinking", "call"]


@dataclass(frozen=True)
class CallBegan:
    id: str
    tool: str
    arguments: object = None


@dataclass(frozen=True)
class CallGrew:
    id: str
    output: str


@dataclass(frozen=True)
class CallEnded:
    id: str
    is_error: bool = False


@dataclass(frozen=True)
class CallResult:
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


@dataclass(frozen=True)
class ProviderError:
    text: str
    status: int | None = None
    codes: frozenset[str] = frozenset()
    """In lower case."""
    wait_seconds: float | None = None
    resets_at: float | None = None
    is_unanswered: bool = False
    """The request was made, and nothing came back."""


@dataclass(frozen=True)
class Replied:
    text: str
    end: ReplyEnd | None
    calls: tuple[CallBegan, ...] = ()
    context_tokens: int = 0
    error: ProviderError | None = None


@dataclass(frozen=True)
class Spent:
    usage: Usage


@dataclass(frozen=True)
class Retrying:
    words: str


# What a child wants of us, or tells us.


@dataclass(frozen=True)
class Reported:
    """Its own word that it has finished. It is void if this call ends in an error."""

    call: str
    report: str
    ping: str | None = None
    keep_running: tuple[str, ...] = ()


@dataclass(frozen=True)
class Asked:
    ask: Ask
    seconds: float | None = None
    """After which the asker gives up by itself."""


@dataclass(frozen=True)
class CheckWanted:
    id: str
    arguments: str = ""
    """Those of `subagent_done`, if it is their data that is to be checked."""


@dataclass(frozen=True)
class CheckEdge:
    """A child in a worktree is about to have its check run, or has just had it."""

    id: str
    has_ended: bool


@dataclass(frozen=True)
class StatusSet:
    key: str
    text: str


@dataclass(frozen=True)
class Remarked:
    """An extension's notice or error, which may explain an odd ending."""

    text: str


@dataclass(frozen=True)
class Noted:
    """Something that its result must say."""

    text: str


Event = (
    Mark | Ready | StartFailed | Exited | Rejected | Queued | Settled
    | Read | ReplyBegan | TextGrew | CallBegan | CallGrew | CallEnded | CallResult | Replied
    | Spent | Retrying | Reported | Asked | CheckWanted | CheckEdge | CheckEntry | Validated
    | StatusSet | Remarked | Noted
)  # fmt: skip
