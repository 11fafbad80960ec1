"""Where the time and the money of a child or a batch went. What is not known is None."""

from typing import Literal

from pi_subagents.supervisor.data.base import Data
from pi_subagents.supervisor.data.states import ENDED, State

Phase = Literal[
    "steps",
    "queue",
    "preparing",
    "starting",
    "model",
    "tools",
    "compaction",
    "provider",
    "answer",
    "children",
    "background",
    "check",
    "review",
    "finishing",
    "unexplained",
]
"""A launch is in exactly one at any moment."""
Stretch = Literal["waited", "prepared", "ran", "held", "checked", "reviewed"]
"""The phases as a timeline groups them."""


class Span(Data, frozen=True):
    kind: Stretch
    start: float
    end: float


class Used(Data, frozen=True):
    input_tokens: int | None
    """Those that were neither read from the cache nor written to it."""
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int
    cost: float | None
    cached: float | None
    """The share of all input that was read from the cache."""
    without_input: int = 0
    """How many launches have input that is not known, and so is in none of the above."""
    without_price: int = 0


class ToolCall(Data, frozen=True):
    tool: str
    argument: str
    seconds: float | None = None
    characters: int | None = None
    """Of its result. None if it has none."""
    images: int = 0
    failed: bool = False
    is_largest: bool = False
    """Its result is one of the child's few largest."""


class Turn(Data, frozen=True):
    """A request with the calls of its reply, or anything else that the child paid for."""

    kind: str
    """`reply`, `compaction`, or another use of a model, such as `cache_warm`."""
    launch: str
    at: float | None
    model: str
    model_seconds: float | None
    tool_seconds: float | None
    """From the reply to its last result, so calls that ran together count once."""
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost: float | None
    context_tokens: int | None
    calls: tuple[ToolCall, ...] = ()
    error: str = ""


class Told(Data, frozen=True):
    system_prompt: dict[str, str]
    """Its sections by name, as they last stood. It is empty if the transcript lacks them."""
    tools: dict[str, str]
    """Each one's declaration, as JSON."""
    tasks: tuple[str, ...]
    """The first message of each launch."""


class Member(Data, frozen=True):
    """One child over all its launches, without its reviewers and its own children."""

    id: str
    name: str
    agent: str
    model: str
    state: State
    session_file: str
    batch: str
    depth: int
    """0 for one that was asked about. A deeper one follows the child that it is under."""
    is_reviewer: bool
    launches: int
    seconds: dict[Phase, float]
    row_seconds: float
    """The time that its row shows."""
    spans: tuple[Span, ...]
    used: Used
    context_window: int | None


class Inspection(Data, frozen=True):
    name: str
    is_batch: bool
    members: tuple[Member, ...]
    seconds: dict[Phase, float]
    """Summed over the members of depth 0, whose time covers that of the others."""
    used: Used
    """By the members of depth 0."""
    total: Used
    """By all members."""
    costs: dict[str, float]
    """The parts of `total.cost`."""
    turns: tuple[Turn, ...] = ()
    cost_in_no_turn: float = 0
    """It is negative if the turns hold more than the row does."""
    told: Told | None = None
    notes: tuple[str, ...] = ()

    @property
    def live(self) -> bool:
        return any(each.state not in ENDED for each in self.members)
