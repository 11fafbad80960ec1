"""`start`, `send`, `stop`, `retry` and `wait`."""

import asyncio
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import click

from pi_subagents.app.cli.output import (
    Exit,
    json_option,
    report,
    unattended_options,
    warn,
    with_client,
)
from pi_subagents.app.cli.piped import is_stdin, stdin_option, text_from
from pi_subagents.app.cli.results import confirming, gather, print_results
from pi_subagents.app.cli.status import dormant_counts
from pi_subagents.supervisor import naming, tally
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row, State, Unattended
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import NAME

_MOST_COLLECTED = 10_000


@click.command(
    epilog="""\b
Examples:
  pi-subagents-tui start explore "Where is the config read?" --wait
  git diff | pi-subagents-tui start worker --name diff-reviewer
  pi-subagents-tui start --resume SESSION_FILE "Now add a test" --wait"""
)
@click.argument("agent", required=False)
@click.argument("task", required=False)
@click.option("--name", help="Two to four words, such as auth-reviewer.")
@click.option("--title", help="What its row says.")
@click.option("--model", help="A model, a family such as sonnet, or a class. It outranks a pin.")
@click.option("--thinking", help="A thinking level.")
@click.option("--tools", help="Narrow its tools, as in read,grep.")
@click.option("--worktree", is_flag=True, help="Give it a git worktree of its own.")
@click.option(
    "--check", metavar="COMMAND", help="A shell command that must pass. It has three tries."
)
@click.option(
    "--review", metavar="AGENT", help="An agent that must approve its work, in up to three rounds."
)
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), help="Stop it after this many seconds."
)
@click.option("--max-turns", type=click.IntRange(1), help="Have it report after this many turns.")
@click.option(
    "--each",
    multiple=True,
    metavar="ITEM",
    help="One child for each, with {item} in TASK replaced.",
)
@click.option(
    "--each-line",
    type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
    help="The same for each line of a file, or of - for stdin.",
)
@click.option(
    "--after",
    multiple=True,
    metavar="NAME",
    help="Wait for this child or group, and get its reports.",
)
@click.option("--cwd", metavar="FOLDER", help="Work in this folder of the project.")
@click.option(
    "--schema", metavar="FILE", help="A JSON Schema for its data: a file, or the JSON itself."
)
@click.option("--fork", metavar="FILE", help="Start from the conversation in this session file.")
@click.option("--key", default="", help="With the same key and arguments, it is not started twice.")
@click.option(
    "--resume",
    metavar="FILE",
    help="Resume this session file, child or batch; AGENT may be left out.",
)
@unattended_options
@stdin_option
@click.option("--wait", "waits", is_flag=True, help="Wait, and print its report.")
@click.option("--yes", is_flag=True, help="Agree to start a project's definition.")
@json_option
@with_client
async def start(
    client: Client,
    /,
    *,
    agent: str | None,
    task: str | None,
    each: Sequence[str],
    each_line: TextIO | None,
    no_ask: bool,
    reads: bool | None,
    waits: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> Exit | None:
    """Launch a child and print its id. TASK may come from stdin."""
    if options["resume"] and task is None:
        agent, task = None, agent
    elif agent is None:
        raise click.UsageError(f"Name an agent; `{NAME} agents` lists them.")
    client.unattended = Unattended(no_ask=no_ask, is_awaited=waits)
    resume, is_batch = options["resume"], False
    if resume and not os.path.exists(resume) and "/" not in resume:
        first, *others = await client.members(resume)
        options["resume"] = first.session_file
        is_batch = bool(others or (first.group and first.group == naming.tidy(resume)))
    if each or each_line:
        options["each"] = [
            *each,
            *filter(str.strip, each_line.read().splitlines() if each_line else ()),
        ]
    if options["schema"]:
        options["schema"] = _schema_in(options["schema"])
    if each_line and is_stdin(each_line):
        reads = False
    # A batch may go on with no new words.
    task = text_from((task or "") if is_batch else task, "task", reads=reads)
    with confirming(yes=yes) as confirm:
        if is_batch:
            started = await client.resume_batch(
                resume, task, max_cost=options["max_cost"], confirm=confirm
            )
        else:
            started = await client.start(agent, task, confirm=confirm, **options)
    row, is_one = started.row, started.batch == started.id
    heading = f"{row.label}: {row.state}." if is_one else f"{tally.of(started.rows)}."
    warn(" ".join((heading, *started.notes)))
    if waits:
        return print_results(await gather(client, [started.batch]), as_json=as_json, single=is_one)
    report(row if is_one else started.rows, started.batch, as_json=as_json)
    return None if any(r.live or r.state is State.COMPLETED for r in started.rows) else Exit.FAILED


def _schema_in(given: str) -> object:
    try:
        return json.loads(given if given.lstrip().startswith("{") else Path(given).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"--schema cannot be read as JSON: {error}") from error


@click.command(epilog='Example: pi-subagents-tui send auth-reviewer "Skip the tests folder."')
@click.argument("child")
@click.argument("message", required=False)
@click.option(
    "--ask", metavar="ID", help="Answer this question or dialog, and never anything else."
)
@click.option("--interrupt", is_flag=True, help="First abort what it is doing.")
@stdin_option
@json_option
@with_client
async def send(
    client: Client,
    /,
    *,
    child: str,
    message: str | None,
    ask: str | None,
    interrupt: bool,
    reads: bool | None,
    as_json: bool,
) -> None:
    """Answer a child's question, or steer it. MESSAGE may come from stdin."""
    if ask and message not in (None, "-"):
        reads = bool(reads)  # An answer must match an option, and a hook's stdin holds its event.
    message, delivery = text_from(message, "message", reads=reads), "ask"
    if ask:
        await client.answer(ask, message)
    else:
        delivery = await client.send(child, message, interrupt=interrupt)
    report(
        {"delivery": delivery},
        "Answered." if delivery == "ask" else f"Sent as a {delivery}.",
        as_json=as_json,
    )


@click.command(epilog="Example: pi-subagents-tui stop auth-reviewer")
@click.argument("children", nargs=-1)
@click.option("--all", "all_live", is_flag=True, help="Every live child of this project.")
@json_option
@with_client
async def stop(
    client: Client, /, *, children: Sequence[str], all_live: bool, as_json: bool
) -> None:
    """Stop children. Each keeps its findings and can be resumed."""
    if bool(children) == all_live:
        raise click.UsageError("Name the children to stop, or give --all.")
    rows, refusals = await client.stop_all() if all_live else [], []
    for child in dict.fromkeys(children):
        members: list[Row] = []
        try:
            members = await client.members(child)
            stopped = await client.stop(child)
            rows += [row for row in members if row.live] if members[1:] else [stopped]
        except Refusal as refusal:
            if members and not any(row.live for row in await client.members(child)):
                warn(f"{child} has already ended.")
            else:
                refusals.append(str(refusal))
    if refusals:
        raise Refusal("\n".join([*(f"Stopping {row.name}." for row in rows), *refusals]))
    report(
        rows,
        "\n".join(
            f"Stopping {row.name}." if row.live else f"Stopped what {row.name} left running."
            for row in rows
        )
        or "No child is live.",
        as_json=as_json,
    )


@click.command(epilog="Example: pi-subagents-tui retry convert --model haiku")
@click.argument("child")
@click.option("--model", default="", help="Move it to this model.")
@json_option
@with_client
async def retry(client: Client, /, *, child: str, model: str, as_json: bool) -> None:
    """Try a parked child or batch now."""
    rows = await client.retry(child, model)
    report(
        rows,
        f"Trying {rows[0].model} for {listing((row.name for row in rows), 5)}.",
        as_json=as_json,
    )


@click.command(epilog="Example: pi-subagents-tui wait auth-reviewer > review.md")
@click.argument("children", nargs=-1)
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    help="Give up after this many seconds; they keep running.",
)
@json_option
@with_client
async def wait(
    client: Client, /, *, children: Sequence[str], timeout: float | None, as_json: bool
) -> Exit:
    """Print children's reports: by default of all that are live, or that nobody has waited for."""
    rows = [row for child in children for row in await client.members(child)]
    if not children:
        rows = await client.status() + await client.history(_MOST_COLLECTED, only="uncollected")
        if dormant := dormant_counts(rows):
            warn(dormant)
        aside = {row.batch or row.id for row in rows if row.dormant}
        rows = [row for row in rows if (row.batch or row.id) not in aside and not row.reviews]
    names = children or list(dict.fromkeys(row.batch or row.id for row in rows))
    try:
        results = await asyncio.wait_for(
            gather(client, names), timeout if any(r.live for r in rows) else None
        )
    except TimeoutError:
        warn("The time is up. The children keep running.")
        return Exit.STILL_RUNNING
    return print_results(results, as_json=as_json, single=False)
