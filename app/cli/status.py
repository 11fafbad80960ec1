"""`status`: what is live, and what needs a look."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

import click

from pi_subagents.app.cli.output import (
    all_option,
    json_option,
    report,
    show,
    table,
    with_client,
)
from pi_subagents.app.cli.results import question
from pi_subagents.supervisor import tally, text
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol.requests import MAX_HISTORY_PAGE, Selection
from pi_subagents.supervisor.store import glance
from pi_subagents.supervisor.worktrees.worktree import command

_NAMED = 10
_ON_THE_LINE = ("asking", "failed", "to review", "running", "parked", "queued", glance.UNFINISHED)


@click.command(
    epilog="\b\nIn ~/.tmux.conf:\n  set -g status-right '#(pi-subagents-tui status --line)'"
)
@click.argument("child", required=False)
@click.option(
    "--history",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Add the last N finished ones.",
)
@click.option("--line", is_flag=True, help="One short line on all projects, for a status bar.")
@all_option
@json_option
@with_client
async def status(
    client: Client,
    /,
    *,
    child: str | None,
    history: int,
    line: bool,
    everywhere: bool,
    as_json: bool,
) -> None:
    """List this project's live children, or show one by name or id.

    It counts the work to review, and the failures that you have not looked at. Name one to look.
    """
    if line:
        if counts := await _line(client):
            show(counts)
        return
    rows = await client.members(child) if child else await client.status(everywhere=everywhere)
    if history:
        rows += await client.history(history, everywhere=everywhere, only="newest")
    words = "\n\n".join(filter(None, (_grouped(rows), dormant_counts(rows))))
    for row in rows:
        words += "".join(f"\n\n{question(row, index)}" for index in range(len(row.asks)))
    if child:
        words += (
            f"\n\n{tally.of(rows)}"
            if rows[1:] and rows[0].batch
            else f"\n\nSession: {rows[0].session_file}"
        )
    if not rows:
        words = f"No child is live.{'' if history else ' --history 10 lists finished ones.'}"
    if not child and not as_json:
        words = "\n\n".join(filter(None, (words, await _waiting(client, everywhere=everywhere))))
    report(rows, words, as_json=as_json)
    failed = [row.id for row in rows if row.needs == "failed"]
    if child and failed and not as_json and not client.is_model:
        await client.mark_seen(failed)


async def _waiting(client: Client, *, everywhere: bool) -> str:
    """What has ended and needs a person."""
    needs, lines = (await client.overview(everywhere=everywhere)).needs, []
    # One selection begins with the failures, and the other with the kept worktrees.
    kinds: tuple[tuple[str, Selection, str], ...] = (
        ("failed", "needing", "status"),
        ("to review", "all", "changes"),
    )
    for need, selection, verb in kinds:
        if count := needs.get(need):
            page = await client.history(MAX_HISTORY_PAGE, everywhere=everywhere, only=selection)
            rows = [row for row in page if row.needs == need][:_NAMED]
            names = ", ".join(row.name for row in rows)
            more = f" and {count - len(rows):,} more" if count > len(rows) else ""
            line = f"{count:,} {need}"
            if rows:
                line += f": {names}{more}. {command(verb, rows[0].id)} shows {rows[0].name}."
            lines.append(line)
    return "\n".join(lines)


async def _line(client: Client) -> str:
    """A status bar must not start a supervisor, and work waits on after an idle one has exited."""
    try:
        async with Client(agent_dir=client.home.agent_dir, start_supervisor=False) as quiet:
            rows = await quiet.status(everywhere=True)
            counts = _live_counts(rows) | (await quiet.overview(everywhere=True)).needs
    except Refusal:
        counts = glance.counts(client.home.database)
    return " · ".join(f"{counts[word]} {word}" for word in _ON_THE_LINE if counts.get(word))


def _grouped(rows: Sequence[Row]) -> str:
    """By Pi session and batch, each under a line with its tally."""
    now, groups = time.time(), defaultdict[tuple[str, str], list[Row]](list)
    for row in rows:
        groups[row.parent, row.batch].append(row)
    sessions = {parent: place for place, (parent, _) in reversed(list(enumerate(groups)))}
    ordered = sorted(groups.values(), key=lambda group: sessions[group[0].parent])
    cells = [
        (
            r.id,
            r.name,
            r.agent,
            r.state,
            r.model,
            text.moment(r.started_at, now),
            r.total_time(now),
            r.context,
            text.dollars(r.total_cost),
            r.activity,
        )
        for group in ordered
        for r in group
    ]
    heading = ("ID", "NAME", "AGENT", "STATE", "MODEL", "BEGAN", "TIME", "CONTEXT", "COST", "NOW")
    lines = iter(table(heading, cells).split("\n"))
    words = [next(lines)]
    for group in ordered:
        if len(groups) > 1:
            name = ", ".join(filter(None, (tally.session_of(group[0]), group[0].batch_name)))
            words.append(f"\n# {tally.of(group, name)}")
        words += islice(lines, len(group))
    return "\n".join(words)


def dormant_counts(rows: Sequence[Row]) -> str:
    counts = Counter(row.waiting_on[0] for row in rows if row.dormant)
    return "\n".join(f"{count:,} dormant, waiting on {what}" for what, count in counts.items())


def _live_counts(rows: Sequence[Row]) -> dict[str, int]:
    rows = [row for row in rows if row.asks or not row.reviews]  # Its child counts already.
    asking = sum(bool(row.asks) for row in rows)
    queued = sum(row.state is State.QUEUED for row in rows)
    parked = sum(row.state is State.PARKED and not row.asks for row in rows)
    running = len(rows) - asking - queued - parked
    return {"asking": asking, "running": running, "parked": parked, "queued": queued}
