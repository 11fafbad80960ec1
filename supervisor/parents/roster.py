"""The definitions as a person sees them, each tried against the Pi that would launch it."""

import asyncio

from msgspec.structs import replace

from pi_subagents.supervisor.agents.catalog import Catalog
from pi_subagents.supervisor.data import Agent
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents.calls import Entry
from pi_subagents.supervisor.parents.planning import Planner, Terms
from pi_subagents.supervisor.store.records import Attachment, Nobody


async def agents_in(catalog: Catalog, planner: Planner | None) -> tuple[Agent, ...]:
    known = planner.caller.profile.tools if planner else ()
    agents = await asyncio.to_thread(catalog.agents, known)
    if planner is None:
        return agents
    return tuple([await _tried(each, planner) if each.usable else each for each in agents])


async def _tried(agent: Agent, planner: Planner) -> Agent:
    await asyncio.sleep(0)  # A long roster must not hold up other clients.
    try:
        terms = Terms(Nobody(), Attachment.NONE)
        plan = await planner.plan(Entry("", agent.name), "trial", None, terms)
    except Refusal as refusal:
        return replace(agent, problems=(str(refusal),), usable=False)
    return replace(agent, problems=plan.notes)
