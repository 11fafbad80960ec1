"""`usage` and `prune`."""

import time

import click

from pi_subagents.app.cli.output import all_option, json_option, report, table, warn, with_client
from pi_subagents.supervisor import text
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.protocol.requests import Grouping

_GROUPINGS: tuple[Grouping, ...] = ("day", "agent", "model")


@click.command(epilog="Example: pi-subagents-tui usage --by model --days 7")
@click.option("--by", type=click.Choice(_GROUPINGS), help="Only this table.")
@click.option("--days", type=click.IntRange(1), default=30, show_default=True)
@all_option
@json_option
@with_client
async def usage(
    client: Client, /, *, by: Grouping | None, days: int, everywhere: bool, as_json: bool
) -> None:
    """Show what children have cost, by day, agent and model."""
    found = {
        each: await client.usage(each, days, everywhere=everywhere)
        for each in ([by] if by else _GROUPINGS)
    }
    tables = (
        table(
            (name.upper(), "LAUNCHES", "OUTPUT", "COST"),
            [
                (e.name, f"{e.launches:,}", text.tokens(e.output_tokens), text.dollars(e.cost))
                for e in rows
            ],
        )
        for name, rows in found.items()
        if rows
    )
    report(found, "\n\n".join(tables) or "Nothing was spent.", as_json=as_json)


@click.command(epilog="Example: pi-subagents-tui prune --older-than 30d")
@click.option("--older-than", "age", required=True, metavar="AGE", help="Such as 12h, 30d or 8w.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@all_option
@json_option
@with_client
async def prune(client: Client, /, *, age: str, yes: bool, everywhere: bool, as_json: bool) -> None:
    """Delete old history, transcripts and merged worktrees, but no unmerged or unread work."""
    if (seconds := text.seconds_in(age)) is None:
        raise click.UsageError("AGE is a number of hours, days or weeks, such as 30d.")
    before = time.time() - seconds
    found = await client.prune(before, deletes=False, everywhere=everywhere)
    if found.children or found.worktrees:
        warn(f"This deletes {found}.")
        if not yes:
            click.confirm("Delete them?", abort=True, err=True)
        found = await client.prune(before, deletes=True, everywhere=everywhere)
    report(found, f"Deleted {found}.", as_json=as_json)
