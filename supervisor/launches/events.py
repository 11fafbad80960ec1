"""What the launch service publishes. Each event carries the record as it then stands."""

from dataclasses import dataclass

from pi_subagents.supervisor.data import Ask
from pi_subagents.supervisor.launches.child.asks import Closed
from pi_subagents.supervisor.store.records import Launch


@dataclass(frozen=True)
class LaunchEvent:
    launch: Launch


class Submitted(LaunchEvent):
    pass


class Released(LaunchEvent):
    """What it waited for has ended, and it is in the queue."""


class Admitted(LaunchEvent):
    """It has left the queue."""


class ProcessStarted(LaunchEvent):
    """Its process runs."""


class Requeued(LaunchEvent):
    """It is parked no more, or has given back a slot that it had not used."""


class Parked(LaunchEvent):
    pass


class FellDormant(LaunchEvent):
    pass


class Respecified(LaunchEvent):
    """It has another client or model, is to outlive its Pi, or has lost some of its rights."""


class BatchEnded(LaunchEvent):
    """This launch was its last. It comes in the same transaction as `Ended`."""


class Ended(LaunchEvent):
    """What a subscriber stores on hearing this is in one transaction with the result."""


@dataclass(frozen=True)
class AskOpened(LaunchEvent):
    ask: Ask
    for_people_only: bool


@dataclass(frozen=True)
class QuestionForParent(LaunchEvent):
    ask: Ask


@dataclass(frozen=True)
class QuestionClosed(LaunchEvent):
    closed: Closed
    child_goes_on: bool


@dataclass(frozen=True)
class StoppedLate(LaunchEvent):
    """The sweep stopped processes that its result had not named."""

    note: str


@dataclass(frozen=True)
class Trouble(LaunchEvent):
    """Something that the user should be told at once."""

    text: str


@dataclass(frozen=True)
class RowChanged:
    """Published apart from the events above, since each streamed token causes one."""

    launch: Launch
    urgent: bool
