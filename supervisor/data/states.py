"""The states of a launch."""

from enum import StrEnum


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


def needs_once_ended(status: State, *, to_review: bool, unseen: bool) -> str:
    """Why an ended launch should be looked at, if it should."""
    if unseen and status in FAILURES:
        return "failed"
    if to_review:
        return "to review"
    return "unread" if unseen else ""
