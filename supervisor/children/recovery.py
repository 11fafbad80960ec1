"""Finishes what a dead supervisor left: its processes end, and each launch gets its one result."""

import asyncio
import logging
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from pi_subagents.supervisor.children import results, seat, sweep
from pi_subagents.supervisor.children.outcome import Cause, Facts, judge
from pi_subagents.supervisor.children.progress import Progress
from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.children.vocabulary import settle_report
from pi_subagents.supervisor.data import Result, Row
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.events import MessageEnded
from pi_subagents.supervisor.pi.messages import Usage, parts_of
from pi_subagents.supervisor.store import Launch, Lease

log = logging.getLogger(__name__)


async def clear(lease: Lease, launched: bool, keep: Collection[str], timings: Timings) -> None:
    """The child saw its input close and is exiting; the sweep's first wait gives it time."""
    now = asyncio.get_running_loop().time()
    _, left = await sweep.sweep(lease.id, set(lease.processes), keep, timings, now)
    if left.doomed:
        log.warning(
            "[subagents] Cleanup of %s is unconfirmed: %s", lease.id, results.survivors(left)
        )
    if not launched:
        seat.undo(lease)


async def reconstruct(launch: Launch) -> tuple[Row, Result, str | None, Usage]:
    """The row, result, ping and usage that the launch's part of its session file shows."""
    facts, progress, unanswered = await asyncio.to_thread(_replay, launch)
    row = msgspec.structs.replace(
        launch.row,
        output_tokens=int(progress.usage.output),
        context_tokens=progress.context_tokens,
        cost=None if launch.row.cost is None else progress.usage.cost.total,
    )
    elapsed = 0.0
    with suppress(OSError):
        elapsed = max(0, os.stat(row.session_file).st_mtime - row.started_at)
    outcome = judge(facts)
    notes = results.closing_notes(unanswered, sweep.Leftovers())
    outcome = replace(outcome, notes=outcome.notes + notes)
    clock = results.Stopwatch(elapsed, elapsed)
    row, result = await results.conclude(row, launch.task, outcome, clock, False, os.environ)
    return row, result, outcome.ping, progress.usage


def _replay(launch: Launch) -> tuple[Facts, Progress, list[str]]:
    facts, progress = Facts(cause=Cause.CRASH), Progress(launch.row.cwd)
    questions: dict[str, str] = {}
    with suppress(OSError):
        for entry in session_file.entries_from(Path(launch.row.session_file), launch.offset):
            if message := entry.message:
                progress.update(MessageEnded(message))
                facts.hear(message)
                facts.cause = Cause.CRASH
                if message.text.startswith(("The user answered", "The parent answered")):
                    questions.pop(message.tool_call_id, None)
                if message.is_error:
                    facts.hear_failed_call(message.tool_call_id)
                for part in parts_of(message.content):
                    facts.hear_call(part.id, part.name, part.arguments)
                    if part.name == "caller_ask" and isinstance(part.arguments, dict):
                        questions[part.id] = str(part.arguments.get("question"))
            elif (
                entry.custom_type == "subagent_settle" and settle_report(entry.data).state == "done"
            ):
                facts.cause = None
    return facts, progress, list(questions.values())
