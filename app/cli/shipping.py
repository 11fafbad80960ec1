"""`changes`, `merge` and `discard`: what becomes of the work in worktrees."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

import click

from pi_subagents.app.cli.output import Exit, json_option, report, show, warn, with_client
from pi_subagents.app.cli.results import confirming, question
from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import MergeOptions, MergeProgress, MergeReport, Row
from pi_subagents.supervisor.errors import NotMerged, Refusal, Unreachable, listing
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.text import printable

_MERGE_EXAMPLES = """\b
Examples:
  pi-subagents-tui merge --all --check 'npm test' --remove
  pi-subagents-tui merge convert --branch to-typescript -m 'Convert to TypeScript' --pr
"""


@click.command(epilog="Example: pi-subagents-tui changes convert | git apply")
@click.argument("children", nargs=-1, required=True)
@json_option
@with_client
async def changes(client: Client, /, *, children: Sequence[str], as_json: bool) -> None:
    """Print the combined work of children's worktrees, as a patch."""
    if as_json:
        report(await client.changes(*children), "", as_json=True)
        return
    patch = await client.patch(*children, binary=not sys.stdout.isatty())
    if not patch.text:
        warn("No changes.")
    elif sys.stdout.isatty():
        show(os.fsencode(patch.text).decode(errors="replace").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(os.fsencode(patch.text))
        sys.stdout.buffer.flush()
    for note in patch.notes:
        warn(note)


@click.command(epilog=_MERGE_EXAMPLES)
@click.argument("children", nargs=-1)
@click.option(
    "--all",
    "takes_all",
    is_flag=True,
    help="Every ready worktree that is not merged. Waits for live children.",
)
@click.option("--file", "files", multiple=True, metavar="PATH", help="Only this file or folder.")
@click.option("--commit", is_flag=True, help="Commit all their work on your branch.")
@click.option("--branch", default="", metavar="NAME", help="Commit it on a new branch instead.")
@click.option("--pr", "pull_request", is_flag=True, help="Push that, and open a pull request.")
@click.option(
    "-m", "--message", multiple=True, metavar="TEXT", help="Make one commit, with this message."
)
@click.option("--no-verify", is_flag=True, help="Pass over your git hooks, as git does.")
@click.option("--no-gpg-sign", is_flag=True, help="Do not sign the commits.")
@click.option("--remove", is_flag=True, help="Then remove their worktrees.")
@click.option("--check", default="", metavar="COMMAND", help="Test the combined work first.")
@click.option("--skip-conflicts", is_flag=True, help="Merge those that fit, and name the rest.")
@click.option("--keep-mine", is_flag=True, help="In a conflict, keep the lines that are there.")
@click.option("--markers", is_flag=True, help="Apply a conflict with its markers.")
@click.option("--send-to", metavar="CHILD", help="Have it mend a conflict or a failed check.")
@click.option("--yes", is_flag=True, help="Agree to what it would ask before it merges.")
@click.option("--undo", is_flag=True, help="Take back the last merge into your checkout.")
@json_option
@with_client
async def merge(
    client: Client,
    /,
    *,
    children: Sequence[str],
    takes_all: bool,
    files: Sequence[str],
    message: Sequence[str],
    send_to: str | None,
    undo: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> Exit | None:
    """Take children's work, all or none, to your checkout, a commit, a branch or a pull request."""
    if [bool(children), takes_all, undo].count(True) != 1:
        raise click.UsageError("Name the children to merge, or give --all or --undo.")
    if undo:
        undone = await client.undo_merge()
        report({"message": undone}, undone, as_json=as_json)
        return None
    children = await _all_ready(client) if takes_all else await _once_ended(client, children)
    paths = (os.path.relpath(os.path.join(client.cwd, each), client.project) for each in files)
    options = MergeOptions(tuple(paths), message="\n\n".join(message), **flags)
    try:
        with confirming("Nothing was merged", yes=yes) as confirm:
            done = await client.merge_with(children, options, confirm, _ProgressLines())
    except NotMerged as stopped:
        warn(f"{stopped}\n\n{await _way_on(client, stopped.report, options, send_to)}")
        return Exit.REFUSED
    except (asyncio.CancelledError, Unreachable):
        warn(_cut_off(children, options))
        raise
    facts = {"message": done.message, "skipped": done.skipped, "pullRequest": done.pull_request}
    report(facts, done.message, as_json=as_json)
    await _offer_to_discard(client, done.rivals)
    return None


@click.command(epilog="Example: pi-subagents-tui discard first-try second-try --yes")
@click.argument("children", nargs=-1, required=True)
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
@with_client
async def discard(client: Client, /, *, children: Sequence[str], yes: bool, as_json: bool) -> None:
    """Delete the worktrees of children or of a batch, with their branches."""
    rows = [row for name in children for row in await client.members(name)]
    if any(row.existing_worktree for row in rows) and not yes:
        words = choosing.before_discarding(rows)
        if not sys.stdin.isatty():
            raise Refusal(f"Nothing was discarded: {words} Agree with --yes.")
        click.confirm(printable(words), err=True, abort=True)
    done = await client.discard(*await _once_ended(client, children))
    report({"message": done}, done, as_json=as_json)


class _ProgressLines:
    """A command's output is for a person's terminal. Anyone else gets its end if it fails."""

    def __init__(self) -> None:
        self._step, self._is_in_a_line = "", False

    def __call__(self, progress: MergeProgress) -> None:
        if progress.step != self._step:
            self._step = progress.step
            warn(f"\n{progress.step}" if self._is_in_a_line else progress.step)
            self._is_in_a_line = False
        if progress.output and sys.stderr.isatty():
            click.echo(printable(progress.output), err=True, nl=False)
            self._is_in_a_line = not progress.output.endswith("\n")


async def _once_ended(client: Client, names: Sequence[str]) -> Sequence[str]:
    if live := [row for name in names for row in await client.members(name) if row.live]:
        await _wait_for(client, live, gives_up=client.is_model)
    return names


async def _all_ready(client: Client) -> list[str]:
    while live := [row for row in await client.status() if row.worktree]:
        await _wait_for(client, live, gives_up=True)
    ready = choosing.mergeable(rows := await client.unmerged())
    if others := choosing.left_out(rows):
        warn(others)
    return [row.id for row in ready]


async def _wait_for(client: Client, rows: Sequence[Row], *, gives_up: bool) -> None:
    warn(f"Waiting for {listing(row.name for row in rows)}.")
    ending: asyncio.Future[Any] = asyncio.gather(*(client.wait(row.id) for row in rows))
    asking = asyncio.create_task(_tell_questions(client, rows, gives_up=gives_up))
    try:
        done, _ = await asyncio.wait([ending, asking], return_when=asyncio.FIRST_COMPLETED)
        await (ending if ending in done else asking)
    finally:
        asking.cancel()
        ending.cancel()


async def _tell_questions(client: Client, awaited: Sequence[Row], *, gives_up: bool) -> None:
    """Those that no model will answer, of these, of their batches and of their own children."""
    sessions, batches = {row.session_file for row in awaited}, {row.batch for row in awaited}
    told = set()
    async with aclosing(client.updates()) as updates:
        async for update in updates:
            for row in update.rows:
                if row.parent in sessions or row.reviews in sessions or row.batch in batches - {""}:
                    sessions.add(row.session_file)
                for index, ask in enumerate(row.asks if row.session_file in sessions else ()):
                    # A model that runs this command cannot answer until it has ended.
                    goes_to_a_model = (ask.with_parent or ask.parent_at) and not client.is_model
                    if not ask.blocking or goes_to_a_model or ask.id in told:
                        continue
                    if gives_up:
                        cause = "This would wait until somebody has answered, so nothing was done."
                        raise Refusal(f"{cause}\n{question(row, index)}")
                    told.add(ask.id)
                    warn(question(row, index))


async def _way_on(
    client: Client, stopped: MergeReport, options: MergeOptions, send_to: str | None
) -> str:
    if send_to:
        row = (await client.send_back(stopped, send_to)).row
        return f"{row.name} is at work on it. The same merge waits for it."
    if stopped.by_git:
        return (
            "If a hook refused, add --send-to CHILD to have that fixed, or --no-verify."
            " If signing failed, unlock your key, or add --no-gpg-sign."
        )
    if not stopped.conflicting:
        return "Add --send-to CHILD to have one of them fix it."
    name = (await client.find(stopped.conflicting)).name
    ways = [f"--send-to {name} to have it resolve this", "--keep-mine to keep what is there"]
    if stopped.children[1:]:
        ways.append("--skip-conflicts to merge the others")
    if not options.runs_commands:
        ways.append("--markers to resolve it yourself")
    return "Add one of these:\n  " + "\n  ".join(ways)


def _cut_off(children: Sequence[str], options: MergeOptions) -> str:
    later = ", and the push may have been made" if options.pull_request else ""
    return (
        f"\nThe merge was cut off. It has landed whole or not at all{later}."
        f" To finish, merge {listing(children)} in the same way again."
    )


async def _offer_to_discard(client: Client, rivals: Sequence[str]) -> None:
    """`--yes` does not agree to this, since it loses work."""
    if not (rows := [await client.find(each) for each in rivals]):
        return
    if sys.stdin.isatty() and not client.is_model:
        words = printable(f"It had rivals. {choosing.before_discarding(rows)}")
        if click.confirm(words, err=True):
            warn(await client.discard(*rivals))
    else:
        warn(f"To discard its rivals: {NAME} discard {' '.join(row.name for row in rows)} --yes")
