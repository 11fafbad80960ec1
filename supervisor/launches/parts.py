"""The parts of the supervisor that every live launch works with."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.drivers.interface import Additions, Driver
from pi_subagents.supervisor.launches.answerers import Answerers
from pi_subagents.supervisor.launches.isolation import WorktreeSteps
from pi_subagents.supervisor.launches.prompt_caches import PromptCaches
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.launches.worktrees import Worktrees
from pi_subagents.supervisor.leases import Leases
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.queue.model_slots import ModelSlots
from pi_subagents.supervisor.queue.providers import Providers
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings


@dataclass(frozen=True)
class Permit:
    added: Additions
    restrictions: Restrictions
    note: str
    """What it has lost since its launch, if anything."""


class StartGate(Protocol):
    """Its parent's say, just before each process of a launch starts."""

    def lost_tools(self, launch: Launch) -> tuple[str, ...]:
        """Those of its own that its parent can no longer call."""

    async def refresh(self, launch: Launch) -> None:
        """Learn how its parent stands now."""

    def why_wait(self, launch: Launch) -> str:
        """What it waits for, if anything."""

    async def permit(self, launch: Launch) -> Permit:
        """What it may start with now. Raises `Refusal` if it never may."""


@dataclass(frozen=True)
class Parts:
    store: Store
    settings: CurrentSettings
    records: Records
    worktrees: Worktrees
    leases: Leases
    runners: Runners
    driver: Driver
    gate: StartGate
    providers: Providers
    answerers: Answerers
    worktree_steps: WorktreeSteps
    timings: Timings
    prompt_caches: PromptCaches = field(default_factory=PromptCaches)
    model_slots: ModelSlots = field(default_factory=ModelSlots)
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def take_turn(self) -> None:
        """Of many launches that end at once, only one does in each pass of the event loop."""
        async with self._turn:
            await asyncio.sleep(0)
