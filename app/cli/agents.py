"""`agents`: the definitions, and the folders that they come from."""

from collections.abc import Sequence

import click

from pi_subagents.app.cli.output import json_option, report, table, warn, with_client
from pi_subagents.app.folders import add_agent_folders, offer
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Agent


@click.command()
@click.option(
    "--add", "folders", multiple=True, metavar="FOLDER", help="Also read this folder from now on."
)
@json_option
@with_client
async def agents(client: Client, /, *, folders: Sequence[str], as_json: bool) -> None:
    """List the definitions that this folder can use, and whether each can start."""
    if folders:
        add_agent_folders(client.home, client.env, folders)
    roster = await client.agents(check=True)
    headings = ("NAME", "SCOPE", "STARTS", "MODEL", "LIMITS", "TOOLS", "DESCRIPTION")
    report(roster, table(headings, list(map(_cells, roster.agents))), as_json=as_json)
    for problem in roster.problems:
        warn(problem)
    for agent in roster.agents:
        ignored = [f"Ignored keys: {', '.join(agent.ignored)}."] if agent.ignored else []
        for remark in (*agent.problems, *ignored):
            warn(f"{agent.name}: {remark}")
    if roster.offered_folders and not as_json:
        warn(offer(roster.offered_folders))


def _cells(agent: Agent) -> tuple[str, ...]:
    starts = "disabled" if agent.disabled else "yes" if agent.usable else "no"
    tools = f"{agent.tools} [{agent.sandbox}]" if agent.sandbox else agent.tools
    model = f"{agent.model} (pinned)" if "model" in agent.pinned else agent.model or "-"
    return agent.name, agent.scope, starts, model, agent.limits or "-", tools, agent.description
