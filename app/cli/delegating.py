"""`start`, `status`, `send`, `stop`, `wait` and `agents`."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from pi_subagents.app.cli.output import (
    Exit,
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
from pi_subagents.supervisor.data import Result, Row, State
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.protocol import MAX_REQUEST_BYTES
from pi_subagents.supervisor.worktrees.worktree import describe


def _given_or_stdin(words: str | None, what: str) -> str:
    if words not in (None, "-"):
        return words or ""
    try:
        piped = (
            b""
            if words is None and sys.stdin.isatty()
            else sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1)
        )
        words = piped.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f"The {what} on stdin is not UTF-8 (byte {error.start}).") from error
    if not words.strip():
        raise click.UsageError(f"Give the {what} as an argument, or on stdin.")
    return words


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
@click.option("--model", help="A model, a family such as sonnet, or a class.")
@click.option("--thinking", help="A thinking level.")
@click.option("--tools", help="Narrow its tools, as in read,grep.")
@click.option("--worktree", is_flag=True, help="Give it a git worktree of its own.")
@click.option(
    "--check", metavar="COMMAND", help="A shell command that must pass. It has three tries."
)
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), help="Stop it after this many seconds."
)
@click.option(
    "--resume", metavar="FILE", help="Resume this session file, name or id; AGENT may be left out."
)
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
    if options["resume"] and not os.path.exists(options["resume"]) and "/" not in options["resume"]:
        options["resume"] = (await client.find(options["resume"])).session_file

    async def confirm(question: str) -> bool:
        return yes or (sys.stdin.isatty() and click.confirm(question, err=True))

    try:
        started = await client.start(
            agent, _given_or_stdin(task, "task"), confirm=confirm, **options
        )
    except NeedsConfirmation as question:
        raise Refusal(f"Not started: {question} Agree with --yes.") from None
    row = started.row
    warn(" ".join((f"{row.label}: {row.state}.", *started.notes)))
    if waits:
        return _print_results(await _gather(client, [row]), as_json=as_json, single=True)
    report(row, row.id, as_json=as_json)
    return None if row.live else Exit.FAILED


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
    """List this project's live children, or show one by name or id."""
    if line:
        with suppress(Refusal):  # A status bar must not start a supervisor.
            async with Client(agent_dir=client.home.agent_dir, start_supervisor=False) as quiet:
                show(_one_line(await quiet.status(everywhere=True)))
        return
    rows = [await client.find(child)] if child else await client.status(everywhere=everywhere)
    if history:
        rows += await client.history(history, everywhere=everywhere)
    now = time.time()
    cells = [
        (
            r.id,
            r.name,
            r.state,
            r.model,
            text.duration(r.elapsed(now)),
            r.context,
            text.dollars(r.cost),
            r.activity,
        )
        for r in rows
    ]
    words = table(("ID", "NAME", "STATE", "MODEL", "TIME", "CONTEXT", "COST", "NOW"), cells)
    for row in rows:
        words += "".join(f"\n\n{_question(row, index)}" for index in range(len(row.asks)))
    if child:
        words += f"\n\nSession: {rows[0].session_file}"
    report(
        rows,
        words
        if rows
        else f"No child is live.{'' if history else ' --history 10 lists finished ones.'}",
        as_json=as_json,
    )


def _one_line(rows: Sequence[Row]) -> str:
    asking = sum(bool(row.asks) for row in rows)
    queued = sum(row.state is State.QUEUED for row in rows)
    counts = {"asking": asking, "running": len(rows) - asking - queued, "queued": queued}
    return " · ".join(f"{count} {word}" for word, count in counts.items() if count)


def _question(row: Row, index: int) -> str:
    ask = row.asks[index]
    options = "".join(f"\n  - {option}" for option in ask.options)
    return (
        f'{row.name} asks: {ask.question}{options}\nAnswer: {NAME} send {row.id} --ask {ask.id} "…"'
    )


@click.command(epilog='Example: pi-subagents-tui send auth-reviewer "Skip the tests folder."')
@click.argument("child")
@click.argument("message", required=False)
@click.option(
    "--ask", metavar="ID", help="Answer this question or dialog, and never anything else."
)
@json_option
@with_client
async def send(
    client: Client, /, *, child: str, message: str | None, ask: str | None, as_json: bool
) -> None:
    """Answer a child's question, or steer it. MESSAGE may come from stdin."""
    message, delivery = _given_or_stdin(message, "message"), "ask"
    if ask:
        await client.answer(ask, message)
    else:
        delivery = await client.send(child, message)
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
    named = [await client.find(child) for child in children]
    rows = await client.stop_all() if all_live else [await client.stop(row.id) for row in named]
    report(
        rows,
        "\n".join(f"Stopping {row.name}." for row in rows) or "No child is live.",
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
    """Wait for children, by default all live ones, and print their reports."""
    rows = [await client.find(child) for child in children] or await client.status()
    try:
        results = await asyncio.wait_for(
            _gather(client, rows), timeout if any(r.live for r in rows) else None
        )
    except TimeoutError:
        warn("The time is up. The children keep running.")
        return Exit.STILL_RUNNING
    return _print_results(results, as_json=as_json, single=False)


async def _gather(client: Client, rows: Sequence[Row]) -> list[Result]:
    progress = asyncio.create_task(_tell_progress(client, {row.id for row in rows}))
    try:
        return await asyncio.gather(*(client.wait(row.id) for row in rows))
    finally:
        progress.cancel()


async def _tell_progress(client: Client, ids: set[str]) -> None:
    told: dict[str, str] = {}
    with suppress(Refusal):
        async for row in client.events(everywhere=True):
            doing = (
                _question(row, 0)
                if row.asks
                else f"{row.name}: {row.tool or row.state} {row.tool_argument}"
            )
            if row.id in ids and row.live and told.get(row.id) != doing:
                warn(doing.rstrip())
                told[row.id] = doing


def _print_results(results: Sequence[Result], *, as_json: bool, single: bool) -> Exit:
    for result in results:
        worktree = result.worktree
        kept = describe(worktree, result.name) if worktree and not worktree.pruned else None
        figures = f"{text.duration(result.elapsed / 1000)}, {text.dollars(result.cost)}"
        remarks = (result.error_message, *result.notes, kept, f"Session: {result.session_file}")
        warn("\n  ".join([f"{result.name}: {result.status} ({figures}).", *filter(None, remarks)]))
    reports = [f"# {r.name}\n\n{r.report}" if len(results) > 1 else r.report for r in results]
    if as_json or any(reports):
        report(results[0] if single else results, "\n\n".join(reports), as_json=as_json)
    return Exit.OK if all(result.status is State.COMPLETED for result in results) else Exit.FAILED
