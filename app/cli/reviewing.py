"""`changes`, `merge`, `discard`, `open` and `search`: a child's work, after or while it runs."""

import signal
import subprocess
from contextlib import suppress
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
async def changes(client: Client, child: str, as_json: bool) -> None:
    """Print what a child has changed in its worktree."""
    files = await client.changes(child)
    sections = [
        f"=== {f.path} ({'binary' if f.added is None else f'+{f.added} -{f.removed}'})\n{f.patch}"
        for f in files
    ]
    report(as_json, files, "\n".join(sections) or "No changes.")


@click.command()
@click.argument("child")
@json_option
@with_client
async def merge(client: Client, child: str, as_json: bool) -> None:
    """Apply a child's worktree to your checkout, as uncommitted changes."""
    done = await client.merge(child)
    report(as_json, {"message": done}, done)


@click.command()
@click.argument("child")
@click.confirmation_option(prompt="Unmerged work in it is lost. Delete it?")
@json_option
@with_client
async def discard(client: Client, child: str, as_json: bool) -> None:
    """Delete a child's worktree and branch."""
    done = await client.discard(child)
    report(as_json, {"message": done}, done)


@click.command("open")
@click.argument("child")
@click.option("--pause", is_flag=True, hidden=True)  # A tmux pane would vanish with its error.
@with_client
async def open_in_pi(client: Client, child: str, pause: bool) -> Exit:
    """Open a finished child as an interactive Pi, with its restrictions."""
    from pi_subagents.supervisor.children.seat import lock
    from pi_subagents.supervisor.pi.program import command_for

    try:
        file, options = await client.reopening(child)
        await client.link.close()
        env = client.env | {"PI_CODING_AGENT_DIR": str(client.home.agent_dir)}
        signal.signal(signal.SIGINT, lambda *_: None)
        with lock(Path(file)) as held:
            done = subprocess.run([*command_for(env), *options], env=env, pass_fds=[held.fileno()])
        code = Exit.FAILED if done.returncode else Exit.OK
    except Refusal as refusal:
        warn(str(refusal))
        code = Exit.REFUSED
    if pause and code:
        click.pause()
    return code


@click.command()
@click.argument("text")
@all_option
@json_option
@with_client
async def search(client: Client, text: str, everywhere: bool, as_json: bool) -> Exit:
    """Find text in the transcripts of children, past and present."""
    from pi_subagents.supervisor.pi.transcript import last_match

    live, past = await client.status(everywhere=everywhere), list[Row]()
    while page := await client.history(_PAGE, len(past), everywhere=everywhere):
        past += page
    found = []
    for row in live + past:
        with suppress(OSError, Refusal):  # Its transcript was deleted.
            if match := last_match(Path(row.session_file), text):
                found.append(
                    {
                        "id": row.id,
                        "name": row.name,
                        "match": match,
                        "sessionFile": row.session_file,
                    }
                )
    cells = [(each["id"], each["name"], each["match"]) for each in found]
    report(as_json, found, table(("ID", "NAME", "MATCH"), cells) if found else "No match.")
    return Exit.OK if found else Exit.FAILED
