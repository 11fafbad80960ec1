"""What goes into a child's lifecycle, and what comes out."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.launches.outcome import Cause, Outcome
from pi_subagents.supervisor.pi import events as pi


class LifecycleEvent(Enum):
    """Inputs that carry nothing."""

    SPAWNED = auto()
    READY = auto()
    TICK = auto()


@dataclass(frozen=True)
class Send:
    text: str


@dataclass(frozen=True)
class Interrupt:
    """Abort what the child is doing, and then send this."""

    text: str


@dataclass(frozen=True)
class Pending:
    """Whether the supervisor knows of work that will wake the child."""

    any: bool


@dataclass(frozen=True)
class Failed:
    """It could not be started."""

    message: str


@dataclass(frozen=True)
class Exited:
    code: int
    stderr: str = ""
    unfinished_text: str = ""


Input = LifecycleEvent | Send | Interrupt | Pending | Cause | Failed | Exited | pi.Event


@dataclass(frozen=True)
class Write:
    command: Json


@dataclass(frozen=True)
class Conclude:
    outcome: Outcome


Effect = Write | Conclude | Literal["close", "SIGTERM", "SIGKILL"]
