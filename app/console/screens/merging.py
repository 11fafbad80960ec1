"""Merging and discarding from the console. The coroutines are for the app's workers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from textual.dom import DOMNode

from pi_subagents.app.console.base import BaseApp
from pi_subagents.app.console.screens.dialogs import Confirm, app_of, showing_refusal
from pi_subagents.app.console.screens.merge_dialogs import (
    MergeChoice,
    MergeRequest,
    MergeUnderWay,
    RunningMerge,
    WaysOn,
    message_draft,
)
from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import MergeOptions, MergeProgress, MergeReport, Row
from pi_subagents.supervisor.errors import NeedsConfirmation, NotMerged, listing
from pi_subagents.supervisor.text import counted
from pi_subagents.widgets.plain import say

_running: WeakKeyDictionary[BaseApp, RunningMerge] = WeakKeyDictionary()
"""A merge outlives the screen that began it."""


async def merge_now(
    node: DOMNode, client: Client, rows: Sequence[Row], files: tuple[str, ...] = ()
) -> None:
    """This worktree, or the ready ones of these, as uncommitted changes."""
    if shows_running(app := app_of(node)):
        return
    with showing_refusal(app):
        chosen = choosing.mergeable(rows) if rows[1:] else rows
        others = choosing.left_out([row for row in rows if row not in chosen])
        request = MergeRequest([row.id for row in chosen], MergeOptions(files))
        await _merge(app, client, request, others)


async def ship(
    node: DOMNode,
    client: Client,
    rows: Sequence[Row],
    files: tuple[str, ...] = (),
    *,
    pull_request: bool = False,
) -> None:
    """Asks which of these worktrees go where, and takes them there."""
    if shows_running(app := app_of(node)):
        return
    request = await app.push_screen_wait(MergeChoice(rows, files, pull_request=pull_request))
    if request is None:
        return
    others = [row for row in rows if row.id not in request.children]
    if request.options.pull_request and (cautions := _cautions(app, rows, others)):
        question = f"{cautions} Open the pull request all the same?"
        if not await app.push_screen_wait(Confirm(question, "Open")):
            return
    with showing_refusal(app):
        if await _merge(app, client, request, choosing.left_out(others)):
            app.keep_draft(message_draft(rows[0]), "")


async def discard(node: DOMNode, client: Client, rows: Sequence[Row], reason: str = "") -> None:
    app, question = app_of(node), f"{reason} {choosing.before_discarding(rows)}".strip()
    if await app.push_screen_wait(Confirm(question, "Discard")):
        with showing_refusal(app):
            say(app, await client.discard(*(row.id for row in rows)))


def _cautions(app: BaseApp, rows: Sequence[Row], left_out: Sequence[Row]) -> str:
    """What the human may have overlooked, before something is published."""
    words = []
    if busy := [row.name for row in left_out if row.worktree and row.worktree.in_use]:
        words.append(f"Still at work, and so left out: {listing(busy, 10)}.")
    reviews = (app.preferences.progress(row.worktree.path) for row in rows if row.worktree)
    if unsent := sum(not comment.is_sent for each in reviews for comment in each.comments):
        words.append(f"You have not sent {counted(unsent, 'comment')}.")
    return " ".join(words)


async def _merge(app: BaseApp, client: Client, request: MergeRequest, left_out: str = "") -> bool:
    """Returns whether it has landed."""
    confirmed = set[str]()

    async def confirm(question: str) -> bool:
        """Another way on would ask again."""
        if question in confirmed:
            return True
        if answer := await app.push_screen_wait(Confirm(question, "Merge")):
            confirmed.add(question)
        return bool(answer)

    options: MergeOptions | None = request.options
    with suppress(NeedsConfirmation):
        while options:
            try:
                report = await _watched(app, client, request.children, options, confirm)
            except NotMerged as stopped:
                options = await _way_on(app, client, stopped.report, options)
                continue
            if report is None:
                say(app, "The merge was stopped.", "warning")
                return False
            needs_a_look = left_out or options.markers or report.skipped
            words = f"{report.message} {left_out}".strip()
            say(app, words, "warning" if needs_a_look else "information")
            if rivals := [await client.find(each) for each in report.rivals]:
                await discard(app, client, rivals, "It is merged, and had rivals.")
            return True
    return False


async def _watched(
    app: BaseApp,
    client: Client,
    children: Sequence[str],
    options: MergeOptions,
    confirm: Callable[[str], Awaitable[bool]],
) -> MergeReport | None:
    """None if the human has stopped it."""

    def hear(progress: MergeProgress) -> None:
        is_first = not running.step
        running.hear(progress)
        if is_first:
            _running[app] = running
            app.push_screen(MergeUnderWay(running))

    merging = client.merge_with(children, options, confirm, hear if options.runs_commands else None)
    running = RunningMerge(asyncio.create_task(merging))
    try:
        await asyncio.wait([running.task])
    finally:
        running.task.cancel()
    if isinstance(app.screen, MergeUnderWay):
        app.screen.follow()
    return None if running.task.cancelled() else running.task.result()


def shows_running(app: BaseApp) -> bool:
    """One merge runs at a time, so its keys lead back to it."""
    if (running := _running.get(app)) is None or running.task.done():
        return False
    app.push_screen(MergeUnderWay(running))
    return True


async def _way_on(
    app: BaseApp, client: Client, report: MergeReport, options: MergeOptions
) -> MergeOptions | None:
    """Those with which to try again, if any."""
    ids = [report.conflicting] if report.conflicting else report.children
    rows = [await client.find(each) for each in ids]
    ways: dict[str, MergeOptions | Row] = {f"Send it to {row.name}": row for row in rows}
    plain_merge = replace(options, skip_conflicts=False, keep_mine=False)
    if report.conflicting:
        if report.children[1:]:
            ways["Skip what conflicts, and merge the rest"] = replace(
                plain_merge, skip_conflicts=True
            )
        ways["Keep mine where they conflict"] = replace(plain_merge, keep_mine=True)
        if not options.branch:
            markers = MergeOptions(options.files, markers=True)
            ways["Apply it with conflict markers: unchecked and uncommitted"] = markers
    if report.by_git:
        ways["Commit without your hooks"] = replace(options, no_verify=True)
        ways["Commit without a signature"] = replace(options, no_gpg_sign=True)
    if (index := await app.push_screen_wait(WaysOn(report, list(ways)))) is None:
        return None
    if isinstance(way := list(ways.values())[index], MergeOptions):
        return way
    await client.send_back(report, way.id)
    say(app, f"{way.name} is at work on it. Merge again when it has ended.")
    return None
