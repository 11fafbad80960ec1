"""What the supervisor tells a client unasked."""

from typing import Literal

from pi_subagents.supervisor.data import Data, Json, Update, union_of
from pi_subagents.supervisor.pi.messages import Usage

AgentStatus = Literal["queued", "running", "completed", "failed", "stopped", "interrupted"]


class AgentLifecycle(Data, frozen=True):
    """What other extensions hear as `pi:agent:lifecycle`."""

    version: int
    event_id: str
    run_id: str
    agent_id: str
    parent_session_id: str
    status: AgentStatus
    timestamp: str
    metadata: dict[str, str]


class UsageEntry(Data, frozen=True):
    """A child's cost, as Pi adds it to its own total."""

    kind: str
    provider: str
    model: str
    usage: Usage
    note: str


class Mail(Data, frozen=True):
    """One message for a parent's session."""

    id: str
    custom_type: Literal["subagent_result", "subagent_ping", "subagent_note", "subagent_batch"]
    content: str
    details: Json
    wake: bool = True
    steer: bool = False
    """It joins a busy parent at its next turn, rather than after its answer."""
    usage: UsageEntry | None = None
    lifecycle: AgentLifecycle | None = None


class Event(Data, frozen=True, tag_field="event"):
    pass


class Bye(Event, frozen=True, tag="bye"):
    """The supervisor leaves, and promises that it acted on no unanswered request."""


class RunnerWanted(Event, frozen=True, tag="runner"):
    """The client is to start a runner."""


class Updated(Event, frozen=True, tag="update"):
    update: Update


class MailDue(Event, frozen=True, tag="mail"):
    items: tuple[Mail, ...]
    held: tuple[str, ...]
    """The ids of all its unplaced mail, so that it can forget a question that has closed."""
    waiting: tuple[str, ...] = ()
    """Those that wait for the rest of their batch. They join a turn, and start none."""


class LifecycleChanged(Event, frozen=True, tag="lifecycle"):
    data: AgentLifecycle


class HookDue(Event, frozen=True, tag="hook"):
    """The parent is to run the launch hook for a child that is about to start."""

    launch: str


class WidgetChanged(Event, frozen=True, tag="widget"):
    lines: tuple[str, ...]
    unfolded: tuple[str, ...]


class Problem(Event, frozen=True, tag="problem"):
    text: str


class Notice(Event, frozen=True, tag="notice"):
    """Unlike a problem, it is shown each time."""

    text: str


class DormantFound(Event, frozen=True, tag="dormant"):
    """The user is to be asked whether this many of the session's children shall go on."""

    count: int


class ProfileWanted(Event, frozen=True, tag="profile"):
    """Pi has no event for a change of tools, as by `/plan`."""


ANY_EVENT = union_of(Event)
