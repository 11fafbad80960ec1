"""`changes`, `merge`, `discard`, `open` and `search`: a child's work, after or while it runs."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pi_subagents.app.cli.output import (
    Exit,
    all_option,
    json_option,
    report,
    table,
    warn,
    with_client,
)
from pi_subagents.app.cli.results import confirming
from pi_subagents.supervisor.client import Client, left_out, mergeable
from pi_subagents.supervisor.data import MergeReport
from pi_subagents.supervisor.errors import NotMerged, Refusal, listing
from pi_subagents.supervisor.text import dollars, moment


@click.command()
@click.argument("child")
@json_option
@with_client
async def changes(client: Client, /, *, child: str, as_json: bool) -> None:
    """Print what a child has changed in its worktree."""
    files = await client.changes(child)
    sections = [
        f"=== {f.renamed_from and f'{f.renamed_from} → '}{f.path}"
        f" ({'binary' if f.added is None else f'+{f.added} -{f.removed}'})\n{f.patch}"
        for f in files
    ]
    report(files, "\n".join(sections) or "No changes.", as_json=as_json)


@click.command(epilog="Example: pi-subagents-tui merge --all --check 'npm test' --remove")
@click.argument("children", nargs=-1)
@click.option(
    "--all",
    "takes_all",
    is_flag=True,
    help="Every ready worktree that is not merged. Waits for live children.",
)
@click.option("--file", "files", multiple=True, metavar="PATH", help="Only this file or folder.")
@click.option("--commit", is_flag=True, help="Keep their commits, on your branch.")
@click.option("--remove", is_flag=True, help="Then remove their worktrees.")
@click.option("--check", default="", metavar="COMMAND", help="Test the combined work first.")
@click.option("--markers", is_flag=True, help="Apply a conflict with its markers.")
@click.option("--send-to", metavar="CHILD", help="Have it mend a conflict or a failed check.")
@click.option(
    "--yes", is_flag=True, help="Also if it is not ready, or to commit on another branch."
)
@click.option("--undo", is_flag=True, help="Take back the last merge.")
@json_option
@with_client
async def merge(
    client: Client,
    /,
    *,
    children: Sequence[str],
    takes_all: bool,
    files: Sequence[str],
    send_to: str | None,
    undo: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> Exit | None:
    """Apply children's worktrees to your checkout, all or none, as uncommitted changes."""
    if [bool(children), takes_all, undo].count(True) != 1:
        raise click.UsageError("Name the children to merge, or give --all or --undo.")
    if takes_all:
        children = await _all_ready(client)
    paths = [os.path.relpath(os.path.join(client.cwd, each), client.project) for each in files]
    try:
        with confirming("Nothing was merged", yes=yes) as confirm:
            if undo:
                done = await client.undo_merge()
            else:
                done = await client.merge(*children, files=paths, confirm=confirm, **options)
    except NotMerged as stopped:
        warn(f"{stopped}\n\n{await _way_on(client, stopped.report, send_to)}")
        return Exit.REFUSED
    report({"message": done}, done, as_json=as_json)
    return None


async def _all_ready(client: Client) -> list[str]:
    while live := [row for row in await client.status() if row.worktree]:
        warn(f"Waiting for {listing(row.name for row in live)}.")
        await asyncio.gather(*(client.wait(row.id) for row in live))
    ready = mergeable(rows := await client.unmerged())
    if others := left_out(rows):
        warn(others)
    return [row.id for row in ready]


async def _way_on(client: Client, stopped: MergeReport, send_to: str | None) -> str:
    if send_to:
        row = (await client.send_back(stopped, send_to)).row
        return f"{row.name} is at work on it. The same merge waits for it."
    if not stopped.conflicting:
        return "Add --send-to CHILD to have one of them fix it."
    name = (await client.find(stopped.conflicting)).name
    return f"Add --send-to {name} to have it resolve this, or --markers to do so yourself."


@click.command()
@click.argument("child")
@click.confirmation_option(prompt="Unmerged work in it is lost. Delete it?")
@json_option
@with_client
async def discard(client: Client, /, *, child: str, as_json: bool) -> None:
    """Delete a child's worktree and branch."""
    done = await client.discard(child)
    report({"message": done}, done, as_json=as_json)


@click.command("open")
@click.argument("child")
@click.option("--pause", is_flag=True, hidden=True)  # A tmux pane would vanish with its error.
@with_client
async def open_in_pi(client: Client, /, *, child: str, pause: bool) -> Exit:
    """Open a finished child as an interactive Pi, with its restrictions."""
    from pi_subagents.supervisor.pi.program import command_for
    from pi_subagents.supervisor.runner.sessions import lock

    try:
        reopening = await client.reopening(child)
        await client.link.close()
        command = [*command_for(client.env, client.cwd), *reopening.options]
        signal.signal(signal.SIGINT, lambda *_: None)
        with lock(Path(reopening.session_file)) as held:
            done = subprocess.run(command, env=client.env, pass_fds=[held.fileno()])
        code = Exit.FAILED if done.returncode else Exit.OK
    except Refusal as refusal:
        warn(str(refusal))
        code = Exit.REFUSED
    if pause and code:
        click.pause()
    return code


@click.command("search")
@click.argument("text")
@all_option
@json_option
@with_client
async def search_transcripts(
    client: Client, /, *, text: str, everywhere: bool, as_json: bool
) -> Exit:
    """Find text in the transcripts of children, past and present."""
    from pi_subagents.supervisor.transcripts.search import search

    found = [hit async for hit in search(client.every_row(everywhere=everywhere), text)]
    now = time.time()
    cells = [
        (e.id, e.name, e.agent, moment(e.started_at, now), dollars(e.cost), e.match) for e in found
    ]
    heading = ("ID", "NAME", "AGENT", "BEGAN", "COST", "MATCH")
    report(found, table(heading, cells) if found else "No match.", as_json=as_json)
    return Exit.OK if found else Exit.FAILED
