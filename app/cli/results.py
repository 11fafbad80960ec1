"""Waits for children, telling their progress, and prints their results."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import click

from pi_subagents.app.cli.output import Exit, report, warn
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Result, Row, State
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.mail.result_words import cause, figures, verdict
from pi_subagents.supervisor.worktrees import worktree as worktrees


@contextmanager
def confirming(
    otherwise: str = "Not started", *, yes: bool
) -> Iterator[Callable[[str], Awaitable[bool]]]:
    async def confirm(question: str) -> bool:
        return yes or (sys.stdin.isatty() and click.confirm(question, err=True))

    try:
        yield confirm
    except NeedsConfirmation as question:
        raise Refusal(f"{otherwise}: {question} Agree with --yes.") from None


def question(row: Row, index: int) -> str:
    ask = row.asks[index]
    options = "".join(f"\n  - {option}" for option in ask.options)
    return (
        f'{row.name} asks: {ask.question}{options}\nAnswer: {NAME} send {row.id} --ask {ask.id} "…"'
    )


async def gather(client: Client, names: Sequence[str]) -> list[Result]:
    """Of children, groups and batches."""
    rows = [row for name in names for row in await client.members(name)]
    ids = {each for row in rows for each in (row.id, row.group and f"{row.batch} {row.group}")}
    progress = asyncio.create_task(_tell_progress(client, ids))
    try:
        found = await asyncio.gather(*map(client.wait_all, names))
        return list({result.id: result for results in found for result in results}.values())
    finally:
        progress.cancel()


async def _tell_progress(client: Client, ids: set[str]) -> None:
    told: dict[str, str] = {}
    sessions: set[str] = set()
    with suppress(Refusal):
        async for row in client.events(everywhere=True):
            detail = row.activity if row.state is State.PARKED else row.tool_argument
            doing = (
                question(row, 0) if row.asks else f"{row.name}: {row.tool or row.state} {detail}"
            )
            if row.id in ids or f"{row.batch} {row.group}" in ids:
                sessions.add(row.session_file)
            is_ours = row.session_file in sessions or row.reviews in sessions
            if is_ours and row.live and told.get(row.id) != doing:
                warn(doing.rstrip())
                told[row.id] = doing


def _work(result: Result, *, is_alone: bool) -> list[str]:
    """Among several results, each has only its `merge`."""
    if (tree := result.worktree) is None:
        return []
    if tree.pruned and not worktrees.warnings(tree):
        return [] if tree.merged or tree.discarded_at else ["It changed no file."]
    lines, merges = (
        [worktrees.describe(tree, result.name)],
        tree.ready and worktrees.has_files(tree),
    )
    if tree.pruned or tree.merged or tree.in_use:
        return lines
    if is_alone:
        return lines + worktrees.commands(result.name, merges=merges).split("\n")
    return [f"{lines[0]} {worktrees.command('merge', result.name)} merges it."] if merges else lines


def print_results(results: Sequence[Result], *, as_json: bool, single: bool) -> Exit:
    is_whole = all(each.status is State.COMPLETED for each in results)
    last = [each for each in results if not (is_whole and each.passed_to)] or results
    for result in last:
        review, session = verdict(result.review), f"Session: {result.session_file}"
        work = _work(result, is_alone=not last[1:])
        remarks = filter(None, (cause(result), review, *result.notes, *work, session))
        warn("\n  ".join([f"{result.name}: {result.status} ({figures(result)}).", *remarks]))
    said = (r.report if r.data is None else json.dumps(r.data, ensure_ascii=False) for r in last)
    reports = [
        f"# {r.name}\n\n{words}" if last[1:] else words for r, words in zip(last, said, strict=True)
    ]
    if as_json or any(reports):
        report(results[0] if single else results, "\n\n".join(reports), as_json=as_json)
    # A step is skipped for a failure that is counted itself, or for an empty list.
    counted = [each for each in results if each.error != "skipped"] or results
    return Exit.OK if all(result.status is State.COMPLETED for result in counted) else Exit.FAILED
