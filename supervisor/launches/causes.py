"""Who or what ends a child that has not finished."""

from enum import Enum

from pi_subagents.supervisor.data import State


class Cause(Enum):
    """Each has the status, the error code and the words of its result."""

    PARENT = State.CANCELLED, "stopped", "The parent stopped it."
    COMMAND = State.CANCELLED, "stopped", "A model's command stopped it."
    HUMAN = State.CANCELLED, "stopped", "The user stopped it."
    SKIPPED = State.CANCELLED, "skipped", "It was skipped: what it waited for did not complete."
    NO_ITEMS = State.CANCELLED, "skipped", "It was skipped: the list that it waited for is empty."
    PARKED = State.CANCELLED, "interrupted", "It was being parked."
    OUTAGE = State.FAILED, "provider-error", "Its provider is down for longer than it may wait."
    BUDGET = State.CANCELLED, "cost-limit", "It reached the cost that its caller allowed."
    COST = State.CANCELLED, "cost-limit", "The children's total cost reached maxCostUsd."
    PARENT_CLOSED = State.CANCELLED, "interrupted", "Its parent's session closed."
    WITHDRAWN = State.CANCELLED, "interrupted", "The child that it reviewed ended or went on."
    ORPHANED = State.CANCELLED, "interrupted", "Its parent went away and did not come back."
    SHUTDOWN = State.CANCELLED, "interrupted", "The supervisor was shut down."
    CRASH = State.FAILED, "interrupted", "The supervisor died while it ran."
    RUNNER_LOST = State.FAILED, "interrupted", "The runner that was to look after it died."
    LOOP = State.FAILED, "loop", "It kept making the same calls, also after it was told so."
    IDLE = State.TIMED_OUT, "idle-timeout", "It did nothing for its whole idle budget."
    TIME = State.TIMED_OUT, "timeout", "It reached its time limit."
