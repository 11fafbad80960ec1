"""What goes into a child's lifecycle, and what comes out."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import msgspec

from pi_subagents.supervisor.children.outcome import Cause, Outcome
from pi_subagents.supervisor.data import Data, Json
from pi_subagents.supervisor.pi import events as pi


class Moment(Enum):
    """Inputs that carry nothing."""

    SPAWNED = auto()
    READY = auto()
    PARENT_LOST = auto()
    PARENT_BACK = auto()
    TICK = auto()


@dataclass(frozen=True)
class Send:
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


Input = Moment | Send | Pending | Cause | Failed | Exited | pi.Event


@dataclass(frozen=True)
class Write:
    command: Json


@dataclass(frozen=True)
class Conclude:
    outcome: Outcome


Effect = Write | Conclude | Literal["close", "SIGTERM", "SIGKILL"]


class Task(Data, frozen=True):
    id: str = ""
    name: str = ""


class Work(Data, frozen=True):
    tasks: tuple[Task, ...] = ()
    subagents: int = 0

    def names(self) -> tuple[str, ...]:
        own = (f"{self.subagents} of its own subagents",) if self.subagents else ()
        return (*(task.name or task.id for task in self.tasks), *own)


class SettleReport(Data, frozen=True):
    state: str
    waiting_on: Work = Work()


def settle_report(data: object) -> SettleReport:
    try:
        return msgspec.convert(data, SettleReport)
    except msgspec.ValidationError:
        return SettleReport("waiting")
