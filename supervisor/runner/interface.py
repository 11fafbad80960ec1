"""A runner as the supervisor uses it. `remote` is the real one; the tests have a fake."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.protocol.requests import Secrets
from pi_subagents.supervisor.runner.jobs import Job, Spawned, SpawnPi

T = TypeVar("T")


class RunnerLost(Refusal):
    """The work was cut off, or no runner is left to do it."""


class NotTaken(RunnerLost):
    """The runner was gone before it saw the job, so the next one may be given it."""


class ProcessListener(Protocol):
    def output(self, data: bytes) -> None: ...
    def errors(self, data: bytes) -> None: ...
    def exited(self, code: int | None) -> None:
        """Called once. None means that its keeper died, and Pi may still be running."""


class Process(Protocol):
    spawned: Spawned

    def write(self, data: bytes) -> None: ...
    def close_input(self) -> None: ...
    def signal(self, number: int) -> None: ...
    def note_sessions(self, sessions: tuple[ProcessSession, ...]) -> None:
        """For the sweep that its keeper makes if the supervisor dies."""

    def assign(self, job: SpawnPi) -> None:
        """Make a spare the Pi of this job, whose `argv` leaves out the program."""

    async def release(self) -> None:
        """Let its keeper go, and with it the session lock."""


class Runner(Protocol):
    async def run(self, job: Job[T]) -> T: ...
    async def spawn(self, job: SpawnPi, listener: ProcessListener) -> Process: ...
    async def hold(self, secrets: Secrets) -> None: ...
    def dismiss(self) -> None: ...
    def when_gone(self, callback: Callable[[], None]) -> None: ...
