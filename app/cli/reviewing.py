"""`changes`, `merge`, `discard`, `open` and `search`: a child's work, after or while it runs."""

import signal
import subprocess
from pathlib import Path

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
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.errors import Refusal

_PAGE = 1_000


@click.command()
@click.argument("child")
@json_option
@with_client
async def changes(client: Client, /, *, child: str, as_json: bool) -> None:
    """Print what a child has changed in its worktree."""
    files = await client.changes(child)
    sections = [
        f"=== {f.path} ({'binary' if f.added is None else f'+{f.added} -{f.removed}'})\n{f.patch}"
        for f in files
    ]
    report(files, "\n".join(sections) or "No changes.", as_json=as_json)


@click.command()
@click.argument("child")
@json_option
@with_client
async def merge(client: Client, /, *, child: str, as_json: bool) -> None:
    """Apply a child's worktree to your checkout, as uncommitted changes."""
    done = await client.merge(child)
    report({"message": done}, done, as_json=as_json)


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

    live, past = await client.status(everywhere=everywhere), list[Row]()
    while page := await client.history(_PAGE, len(past), everywhere=everywhere):
        past += page
    found = [hit async for hit in search(live + past, text)]
    cells = [(hit.id, hit.name, hit.match) for hit in found]
    report(found, table(("ID", "NAME", "MATCH"), cells) if found else "No match.", as_json=as_json)
    return Exit.OK if found else Exit.FAILED
