"""`inspect`, `usage` and `prune`."""

import shutil
import sys
import textwrap
import time

import click

from pi_subagents.app.cli.output import (
    all_option,
    json_option,
    report,
    show,
    table,
    warn,
    with_client,
)
from pi_subagents.supervisor import text
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Spending, dumps
from pi_subagents.supervisor.protocol.requests import Grouping
from pi_subagents.widgets.figures import cost_of, partly, percent

_GROUPINGS: tuple[Grouping, ...] = ("day", "agent", "model")
_COLUMNS = ("LAUNCHES", "NEW INPUT", "CACHED", "WRITTEN", "CACHE", "OUTPUT", "COST")
_PIPED_WIDTH = 100


@click.command(epilog="Example: pi-subagents-tui inspect api-scout --full")
@click.argument("child")
@click.option("--full", is_flag=True, help="With all that it was told, and each call.")
@json_option
@with_client
async def inspect(client: Client, /, *, child: str, full: bool, as_json: bool) -> None:
    """Show where the time and the money of a child, a group or a batch went."""
    found = await client.inspect(child)
    if as_json:
        show(dumps(found))
        return
    from pi_subagents.widgets.inspection_page import Page  # Other commands start without Rich.

    page = Page(found, shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH)
    lines = [page.title, ""]
    for line in map(page.__getitem__, range(len(page))):
        lines.append(line.text.rstrip())
        if full and line.detail:
            lines.append(textwrap.indent(text.printable(line.detail), "  │ ", lambda _: True))
    show("\n".join(lines))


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
        table((name.upper(), *_COLUMNS), list(map(_cells, rows)))
        for name, rows in found.items()
        if rows
    )
    report(found, "\n\n".join(tables) or "Nothing was spent.", as_json=as_json)


def _cells(spent: Spending) -> tuple[str, ...]:
    inputs = (spent.input_tokens, spent.cache_read_tokens, spent.cache_write_tokens)
    whole = sum(each or 0 for each in inputs)
    return (
        spent.name,
        f"{spent.launches:,}",
        *(partly(text.tokens(each), spent.without_input) for each in inputs),
        percent((spent.cache_read_tokens or 0) / whole if whole else None),
        text.tokens(spent.output_tokens),
        cost_of(spent.cost, spent.without_price),
    )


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
