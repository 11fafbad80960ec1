"""`open` and `search`: a child's conversation, after or while it runs."""

import signal
import subprocess
import time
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
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import dollars, moment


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
