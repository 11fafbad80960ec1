"""The main screen's actions on whole batches and on the history. Each is for a worker."""

import time
from functools import partial

from textual.dom import DOMNode

from pi_subagents.app.console.screens.dialogs import (
    Confirm,
    Prompt,
    app_of,
    launch,
    showing_refusal,
)
from pi_subagents.app.console.screens.parked import RetryDialog
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.text import counted, seconds_in
from pi_subagents.widgets.plain import say


async def retry(node: DOMNode, client: Client, row: Row, *, whole_batch: bool) -> None:
    with showing_refusal(node):
        if row.retry_at is not None:
            dialog = RetryDialog(row.batch_name or row.name, row, await client.models())
            if (model := await node.app.push_screen_wait(dialog)) is not None:
                await client.retry(row.batch or row.id, model)
        elif started := await launch(
            node, partial(client.resume_batch, row.batch if whole_batch else row.id)
        ):
            say(node, f"Resumed {counted(len(started.rows), 'subagent')}.")


async def keep(node: DOMNode, client: Client, row: Row) -> None:
    with showing_refusal(node):
        kept = await client.keep(row.batch or row.id)
        say(node, f"{counted(len(kept), 'subagent')} will outlive Pi.")


async def stop_batch(node: DOMNode, client: Client, member: Row) -> None:
    question = f"Stop all of {member.batch_name}? A resume runs only what did not complete."
    if await node.app.push_screen_wait(Confirm(question, "Stop")):
        with showing_refusal(node):
            await client.stop(member.batch)


async def mark_all_seen(node: DOMNode, client: Client, *, everywhere: bool) -> None:
    with showing_refusal(node):
        rows = await client.history(1_000_000, everywhere=everywhere, only="needing")
        await client.mark_seen([row.id for row in rows if row.unseen])


async def prune(node: DOMNode, client: Client, *, everywhere: bool) -> None:
    prompt = Prompt("Delete old history", "prune", "Older than what? Such as 12h, 30d or 8w")
    if (given := await node.app.push_screen_wait(prompt)) is None:
        return
    app_of(node).keep_draft("prune", "")
    if (seconds := seconds_in(given[0])) is None:
        say(node, "Give a number of hours, days or weeks, such as 30d.", "warning")
        return
    with showing_refusal(node):
        before = time.time() - seconds
        found = await client.prune(before, deletes=False, everywhere=everywhere)
        if not found.children and not found.worktrees:
            say(node, f"There is nothing to delete: {found}.")
        elif await node.app.push_screen_wait(Confirm(f"Delete {found}?", "Delete")):
            say(node, f"Deleted {await client.prune(before, deletes=True, everywhere=everywhere)}.")
