"""A launch as people and programs see it: its row and its result. Neither is stored."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from pi_subagents.supervisor.data import Result, Row, State
from pi_subagents.supervisor.launches.child import Child
from pi_subagents.supervisor.launches.lifecycle import WORKING, Phase
from pi_subagents.supervisor.runner.sweep import is_running
from pi_subagents.supervisor.store.records import (
    Attachment,
    Ending,
    Launch,
    ParentSession,
    RunStats,
    Stage,
)
from pi_subagents.supervisor.text import one_line

_QUEUED_MESSAGE_CHARACTERS = 500
_BY_PHASE = {Phase.STARTING: State.STARTING, Phase.WAITING: State.WAITING}


def ended_row(launch: Launch, ending: Ending) -> Row:
    state, latest = ending.status, ending.summary
    if launch.spec.private and (earlier := launch.spec.earlier):
        state, latest = earlier.status, earlier.summary  # A side chat leaves the outcome standing.
    check = ""
    if ending.check and ending.check.attempts:
        check = "passed" if ending.check.passed else "failed"
    return replace(
        _row(launch, state, ending.stats),
        ended_at=ending.at,
        latest=latest,
        check=check,
        unseen=ending.unseen,
        worktree=ending.worktree,
        processes=tuple(e.name for e in ending.processes if is_running(e.identity)),
    )


def live_row(launch: Launch, child: Child, overlap: str, mask: Callable[[str], str]) -> Row:
    progress, lifecycle = child.progress, child.lifecycle
    tool, argument = next(reversed(progress.tools.values()), ("", ""))
    waiting = lifecycle.phase is Phase.WAITING
    latest = mask(progress.latest) if progress.retry else progress.latest
    if launch.stage is Stage.PARKED and launch.parking and launch.parking.outage:
        latest = one_line(launch.parking.outage.error)
    return replace(
        _row(launch, _state(launch, child), child.stats),
        pid=child.pi.pid if child.pi else None,
        tool=tool,
        tool_argument=argument,
        latest=latest,
        asks=child.asks.shown(time.time() - asyncio.get_running_loop().time()),
        waiting_on=(lifecycle.facts.waiting_on or ("other work",)) if waiting else (),
        statuses=tuple(progress.statuses.values()),
        overlap=overlap,
        steps=tuple(progress.steps),
        check=tried.state.replace("retrying", "failed") if (tried := lifecycle.facts.check) else "",
        loop=lifecycle.facts.repetition.description,
    )


def result(launch: Launch, ending: Ending) -> Result:
    stats, report_to = ending.stats, launch.spec.report_to
    awaited = isinstance(report_to, ParentSession) and report_to.awaited
    return Result(
        id=launch.id,
        name=launch.name,
        task=launch.spec.task,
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
        cost=stats.usage.cost.total if launch.spec.priced else None,
        context_tokens=stats.context_tokens,
        context_window=stats.context_window,
        error=ending.error,
        error_message=ending.error_message,
        check=ending.check,
        data=ending.data,
        decisions=launch.checkpoint.decisions,
        processes=tuple(each.name for each in ending.processes),
        item=launch.spec.process.item,
        batch=launch.spec.step.batch_name,
        passed_to=ending.passed_to,
        timed_out=ending.status is State.TIMED_OUT,
        worktree=ending.worktree,
    )


def overlaps(live: Iterable[tuple[Launch, Child]]) -> dict[str, str]:
    """For each launch that edits a file which another edits too, words that say so."""
    editors: dict[str, list[Launch]] = defaultdict(list)
    for launch, child in live:
        for path in child.progress.edited:
            editors[path].append(launch)
    found = {}
    for path, (first, *others) in sorted(editors.items()):
        for other in others:
            found[other.id] = f"{os.path.basename(path)} is also edited by {first.name}"
            found[first.id] = f"{os.path.basename(path)} is also edited by {other.name}"
    return found


def _state(launch: Launch, child: Child) -> State:
    phase = child.lifecycle.phase
    if phase is Phase.QUEUED and launch.stage is Stage.PARKED:
        return State.PARKED
    if phase is Phase.QUEUED and not launch.has_slot:
        return State.QUEUED
    if phase is Phase.QUEUED and launch.stage is Stage.PREPARING:
        return State.PREPARING if launch.workplace else State.STARTING
    if phase not in WORKING:  # Or it ran under a supervisor that died.
        return State.STOPPING
    if child.asks.blocking or (phase is Phase.WAITING and child.asks.question):
        return State.ASKING
    if child.lifecycle.compacting:
        return State.COMPACTING
    return State.RETRYING if child.progress.retry else _BY_PHASE.get(phase, State.RUNNING)


def _row(launch: Launch, state: State, stats: RunStats) -> Row:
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
