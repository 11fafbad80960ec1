"""Has a caller's entries checked, and submits them to the launch service, all or none."""

import asyncio
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakValueDictionary

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.agents import catalog
from pi_subagents.supervisor.agents.catalog import Catalog
from pi_subagents.supervisor.calls.parsing import ToolCall
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.locations import NAME, Home
from pi_subagents.supervisor.parents.pis import Caller
from pi_subagents.supervisor.pi.profile import Trust, require_supported
from pi_subagents.supervisor.planning.call_plan import CallPlanner
from pi_subagents.supervisor.planning.entry_plan import EntryPlanner, LaunchOrigin
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.queue.slots import MAX_LIVE_CHILDREN
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.settings import Settings, SettingsSource
from pi_subagents.supervisor.store.records import PROJECT_PARENT, Launch, Stage
from pi_subagents.supervisor.text import dollars

QUICK_SET_UP_SECONDS = 0.5
HOOK_SECONDS = 10
"""A Pi that is suspended does not run its launch hook."""


def settings_source(home: Home, caller: Caller) -> SettingsSource:
    """A child that delegates has the settings of the topmost parent."""
    if caller.parent_launch:
        return caller.parent_launch.spec.limits.source
    return settings.source_for(home, caller.profile.env, caller.profile.concurrency)


async def catalog_for(
    home: Home, cwd: str, trust: Trust, env: Mapping[str, str], chosen: Settings
) -> Catalog:
    added, user_home = chosen.agent_folders, env.get("HOME", "~")
    found = await asyncio.to_thread(catalog.load, home.definitions, cwd, trust, added, user_home)
    return found.pinned(chosen.agents)


class Submitter:
    def __init__(self, core: Core, probes: Probes) -> None:
        self._core, self._probes = core, probes
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn(self, parent: str) -> asyncio.Lock:
        """Held while one parent's launches are checked and recorded, so that names stay unique."""
        return self._turns.setdefault(parent, asyncio.Lock())

    async def start(
        self, caller: Caller, call: ToolCall, origin: LaunchOrigin, confirmed: Collection[str]
    ) -> dict[str, tuple[str, ...]]:
        """Gives each launch's id and notes once it runs, is queued, is slow or has failed."""
        core, origin = self._core, self._charged_above(caller, origin)
        prefix = "subagent start: " if origin.by_tool else ""
        async with self.turn(caller.parent):
            with core.runners.claim(caller.client):
                with _refusing_with(prefix):
                    planner = await self.planner(caller)
                    count = sum(len(e.each) or 1 for e in call.entries)
                    self.require_room(planner, count, origin.account)
                plans = await CallPlanner(core, planner, origin).check(call)
                for plan in plans:
                    if plan.confirmation and plan.confirmation not in confirmed:
                        raise NeedsConfirmation(plan.confirmation)
                with _refusing_with(prefix):
                    specs = [spec for plan in plans for spec in plan.members]
                    self.require_room(planner, len(specs), origin.account)
                    launches = await core.launches.submit(specs, planner.settings.keep_processes)
        await self._until_under_way({each.id for each in launches})
        notes = {plan.members[0].process.name: plan.notes for plan in plans}
        return {each.id: notes.get(each.name, ()) for each in launches}

    async def planner(self, caller: Caller) -> EntryPlanner:
        home, profile = self._core.home, caller.profile
        require_supported(profile.version)
        if not os.path.isdir(profile.cwd):
            raise Refusal(
                f"The supervisor cannot see {profile.cwd}, so it cannot read what restricts a child"
                f" there. If it was started inside a sandbox, open `{NAME}` outside it."
            )
        loaded = self._core.launches.settings.load(source := settings_source(home, caller))
        if loaded.refusal:
            raise Refusal(loaded.refusal)
        found = await catalog_for(home, profile.cwd, profile.trust, profile.env, loaded.settings)
        return EntryPlanner(home, caller, source, loaded.settings, found, self._probes)

    def require_room(self, planner: EntryPlanner, count: int, account: str = "") -> None:
        caller, limit = planner.caller, planner.settings.max_cost_usd
        account = account or caller.account
        if limit is not None and (spent := self._core.launches.ledger.spent(account)) >= limit:
            when = " today" if account.startswith(PROJECT_PARENT) else ""
            raise Refusal(
                f"The children have cost {dollars(spent)}{when}, which reaches maxCostUsd."
                " Ask the user."
            )
        if len(self._core.launches.live_where(parent=caller.parent)) + count > MAX_LIVE_CHILDREN:
            raise Refusal(f"A parent can have {MAX_LIVE_CHILDREN:,} children running or queued.")
        if caller.parent_launch and not self._core.launches.is_listening(caller.parent_launch.id):
            raise Refusal("You are ending, so you cannot start children.")

    def _charged_above(self, caller: Caller, origin: LaunchOrigin) -> LaunchOrigin:
        """What a child's command starts counts as the child does. That command may be a Pi."""
        run_by = caller.profile.env.get(MARKER, "") if origin.by_tool else origin.run_by
        above = self._core.launches.find(run_by) if run_by else None
        return replace(origin, run_by=run_by, account=above.spec.account) if above else origin

    async def _until_under_way(self, ids: Collection[str]) -> None:
        """A quick failure to start then belongs to the caller's own reply."""

        def preparing() -> list[Launch]:
            live = self._core.launches.live()
            return [each for each in live if each.stage is Stage.PREPARING and each.id in ids]

        events = self._core.launches.events
        await events.until(lambda: not preparing(), QUICK_SET_UP_SECONDS)
        await events.until(lambda: all(each.workplace for each in preparing()), HOOK_SECONDS)


@contextmanager
def _refusing_with(prefix: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise Refusal(f"{prefix}{error}") from error
    except OSError as error:
        raise Refusal(f"{prefix}{error.filename}: {error.strerror}.") from error
