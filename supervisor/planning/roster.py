"""The definitions as a person sees them, each tried against the Pi that would launch it."""

import asyncio

from msgspec.structs import replace

from pi_subagents.supervisor.agents.catalog import Catalog
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.data import Agent
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.planning.entry_plan import EntryPlanner, LaunchOrigin
from pi_subagents.supervisor.store.records import Attachment, Nobody


async def agents_in(catalog: Catalog, planner: EntryPlanner | None) -> tuple[Agent, ...]:
    known = planner.caller.profile.tools if planner else ()
    agents = await asyncio.to_thread(catalog.agents, known)
    if planner is None:
        return agents
    return tuple([await _tried(each, planner) if each.usable else each for each in agents])


async def _tried(agent: Agent, planner: EntryPlanner) -> Agent:
    await asyncio.sleep(0)  # A long roster must not hold up other clients.
    try:
        origin = LaunchOrigin(Nobody(), Attachment.NONE)
        plan = await planner.plan(CallEntry("", agent.name), "trial", None, origin)
    except Refusal as refusal:
        return replace(agent, problems=(str(refusal),), usable=False)
    return replace(agent, problems=plan.notes)
