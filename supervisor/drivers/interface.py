"""What a launch asks of an agent program."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pi_subagents.supervisor.data import Data, Worktree
from pi_subagents.supervisor.drivers.events import Event
from pi_subagents.supervisor.protocol.child import Assignment, PendingWork
from pi_subagents.supervisor.store.records import Launch, ProcessSpec


class Additions(Data, frozen=True):
    """What one process gets beyond its spec, as from the launch hook. Never stored."""

    env: dict[str, str] = {}
    extensions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Abilities:
    program: str
    """Its name, for errors."""
    has_child_tools: bool
    """Whether the model can call `subagent_done`."""


class Session(Protocol):
    """One process of a child. No method waits: what comes of each is an event."""

    @property
    def pid(self) -> int: ...

    @property
    def last_words(self) -> str:
        """What may explain a failure to start."""

    def begin(self, assignment: Assignment, listener: Callable[[Event], None]) -> None:
        """It takes prompts once it is `Ready`. The last event is `Exited`."""

    def prompt(self, text: str) -> None:
        """Start a turn, or steer the one under way. It is `Accepted` or `Rejected`."""

    def answer(self, request_id: str, text: str | None) -> None:
        """To `Asked` or to a check's event. None dismisses it."""

    def let_send(self) -> None:
        """After `AboutToSend`, which a program that cannot hold a request never tells."""

    def cancel(self) -> None:
        """End the turn, and drop the prompts that are queued. `Cancelled` follows."""

    def note_pending(self, work: PendingWork) -> None:
        """The work that we know will wake it, so that it is not `Settled` as done."""

    def ask_for_slots(self) -> None:
        """From now on it is `AboutToSend` before each request. This may be repeated."""

    def close(self) -> None: ...

    def signal(self, number: signal.Signals) -> None: ...

    async def release(self) -> None:
        """After its sweep. The session file is then free."""


class Driver(Protocol):
    def abilities(self, spec: ProcessSpec) -> Abilities: ...

    async def open(self, launch: Launch, added: Additions, worktree: Worktree | None) -> Session:
        """Plans its process and starts it, or raises `Refusal`. This may be cancelled."""

    # A driver may get ahead of a launch. One that does not has nothing to do in these three.

    def expect(self, spec: ProcessSpec, count: int, *, isolated: bool) -> None:
        """This many launches like this one are next in line."""

    def claim(self, spec: ProcessSpec) -> str | None:
        """The id of a lease that it has opened ahead for this spec, and that is now a launch's."""

    async def discard(self, lease_id: str) -> None:
        """End whatever it had started for a claimed lease that was never opened."""
