"""A live child as its row."""

import asyncio
import time
from typing import TYPE_CHECKING

from pi_subagents.supervisor.children.lifecycle import WORKING, Phase
from pi_subagents.supervisor.data import Row, State

if TYPE_CHECKING:
    from pi_subagents.supervisor.children.child import Child

_STATES = {Phase.STARTING: State.STARTING, Phase.WAITING: State.WAITING}


def _state(child: "Child") -> State:
    phase = child.lifecycle.phase
    if phase is Phase.QUEUED:
        return State.STARTING if child.admitted.is_set() else State.QUEUED
    if phase not in WORKING:
        return State.STOPPING
    if child.asks.blocking or (phase is Phase.WAITING and child.asks.question):
        return State.ASKING
    if child.lifecycle.compacting:
        return State.COMPACTING
    return State.RETRYING if child.progress.retry else _STATES.get(phase, State.RUNNING)


def describe(child: "Child") -> Row:
    plan, progress, process = child.plan, child.progress, child.seat.process
    model = (process and process.state.model) or plan.boot.model
    tool, argument = next(reversed(progress.tools.values()), ("", ""))
    waiting, before = child.lifecycle.phase is Phase.WAITING, plan.replaces
    return Row(
        id=child.id,
        name=child.name,
        title=plan.title,
        agent=plan.boot.agent,
        model=model.reference,
        thinking=process.state.thinking_level if process else plan.boot.thinking,
        state=_state(child),
        session_file=str(child.seat.path),
        parent=child.owner.key,
        project=child.owner.project,
        cwd=child.seat.cwd,
        started_at=child.started_at,
        last_event_at=child.last_event_at,
        color=plan.color,
        private=child.origin.private,
        reported_by=(before.reported_by or before.id) if before and child.origin.private else "",
        pid=process.pid if process else None,
        tool=tool,
        tool_argument=argument,
        latest=plan.boot.redact(progress.latest) if progress.retry else progress.latest,
        context_tokens=progress.context_tokens,
        context_window=model.context_window,
        output_tokens=int(progress.usage.output),
        cost=progress.usage.cost.total if plan.priced else None,
        earlier=before.spent if before else (0, 0),
        asks=child.asks.shown(time.time() - asyncio.get_running_loop().time()),
        waiting_on=(child.lifecycle.facts.waiting_on or ("other work",)) if waiting else (),
        queued_messages=tuple(text[:500] for text in child.lifecycle.unread),
        statuses=tuple(progress.statuses.values()),
        overlap=child.overlap,
        worktree=child.worktree,
        metadata=child.origin.metadata,
    )
