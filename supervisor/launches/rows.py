"""A launch as people and programs see it: its row and its result. Neither is stored."""

import os
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from pi_subagents.supervisor.data import Result, ReviewResult, Row, State
from pi_subagents.supervisor.runner.sweep import is_running
from pi_subagents.supervisor.store.records import (
    Attachment,
    Earlier,
    Ending,
    Launch,
    ParentSession,
    RunStats,
)

NOT_REVIEWED = ReviewResult(approved=False, rounds=0)
_QUEUED_MESSAGE_CHARACTERS = 500


def ended_row(launch: Launch, ending: Ending) -> Row:
    state, latest = ending.status, ending.summary
    if launch.spec.private and (earlier := launch.spec.earlier):
        state, latest = earlier.status, earlier.summary  # A side chat leaves the outcome standing.
    check = ""
    if ending.check and ending.check.attempts:
        check = "passed" if ending.check.passed else "failed"
    return replace(
        row(launch, state, ending.stats),
        ended_at=ending.at,
        latest=latest,
        check=check,
        unseen=ending.unseen,
        worktree=ending.worktree,
        processes=tuple(e.name for e in ending.processes if is_running(e.identity)),
    )


def as_earlier(last: Launch) -> Earlier | None:
    """For the launch that replaces it."""
    if last.ending is None:
        return None
    own = ended_row(last, last.ending)
    seconds = own.earlier_seconds + last.ending.stats.elapsed
    reported_by = own.reported_by or last.id
    return Earlier(*own.spent, own.state, own.latest, reported_by, seconds, own.review_cost)


def result(launch: Launch, ending: Ending) -> Result:
    stats, report_to = ending.stats, launch.spec.report_to
    awaited = isinstance(report_to, ParentSession) and report_to.awaited
    own_row = row(launch, ending.status, stats)
    total = own_row.total_cost
    return Result(
        id=launch.id,
        name=launch.name,
        task=launch.spec.task_in_result,
        agent=launch.spec.process.agent,
        status=ending.status,
        exit_code=ending.exit_code,
        elapsed=round(stats.elapsed * 1000),
        active=round(stats.active * 1000),
        output_tokens=int(stats.usage.output),
        session_file=launch.session.path,
        report=ending.report,
        mode="background",
        delivery_state="awaited" if awaited else "detached",
        is_async=not awaited,
        notes=ending.notes,
        model=stats.model,
        cost=own_row.cost,
        total_cost=None if total is None else total + own_row.review_cost,
        review_cost=own_row.review_cost,
        context_tokens=stats.context_tokens,
        context_window=stats.context_window,
        error=ending.error,
        error_message=ending.error_message,
        check=ending.check,
        review=own_row.review or (NOT_REVIEWED if launch.spec.reviewer else None),
        data=ending.data,
        decisions=launch.checkpoint.decisions,
        processes=tuple(each.name for each in ending.processes),
        item=launch.spec.process.item,
        batch=launch.spec.step.batch_name,
        passed_to=ending.passed_to,
        timed_out=ending.status is State.TIMED_OUT,
        worktree=ending.worktree,
    )


def overlaps(edits: Iterable[tuple[Launch, Iterable[str]]]) -> dict[str, str]:
    """For each launch that edits a file which another edits too, words that say so."""
    editors: dict[str, list[Launch]] = defaultdict(list)
    for launch, paths in edits:
        for path in paths:
            editors[path].append(launch)
    found = {}
    for path, (first, *others) in sorted(editors.items()):
        for other in others:
            found[other.id] = f"{os.path.basename(path)} is also edited by {first.name}"
            found[first.id] = f"{os.path.basename(path)} is also edited by {other.name}"
    return found


def row(launch: Launch, state: State, stats: RunStats) -> Row:
    spec, earlier = launch.spec, launch.spec.earlier
    restrictions, usage = spec.process.restrictions, stats.usage
    read = usage.input + usage.cache_read + usage.cache_write
    return Row(
        id=launch.id,
        name=launch.name,
        title=spec.title,
        agent=spec.process.agent,
        model=stats.model,
        thinking=stats.thinking,
        state=state,
        session_file=launch.session.path,
        parent=spec.parent,
        project=spec.project,
        cwd=launch.cwd,
        started_at=launch.started_at,
        last_event_at=stats.last_event_at,
        color=spec.color,
        private=spec.private,
        reported_by=earlier.reported_by if earlier and spec.private else "",
        context_tokens=stats.context_tokens,
        context_window=stats.context_window,
        output_tokens=int(stats.usage.output),
        cost=stats.usage.cost.total if spec.priced else None,
        earlier=(earlier.output_tokens, earlier.cost) if earlier else (0, 0),
        queued_messages=tuple(t[:_QUEUED_MESSAGE_CHARACTERS] for t in launch.checkpoint.unread),
        sandbox=restrictions.sandbox if restrictions.is_confined else "",
        review=launch.checkpoint.review,
        review_cost=launch.review_cost + (earlier.review_cost if earlier else 0),
        reviews=spec.parent if spec.round else "",
        batch=spec.step.batch,
        batch_name=spec.step.batch_name,
        group=spec.step.group,
        session=spec.parent_title,
        earlier_seconds=earlier.seconds if earlier else 0,
        kept=launch.ending is None
        and spec.attachment in (Attachment.NONE, Attachment.KEPT)
        and isinstance(spec.report_to, ParentSession),
        decisions=launch.checkpoint.decisions,
        cached=usage.cache_read / read if spec.process.fork and read else None,
        metadata=spec.metadata,
    )
