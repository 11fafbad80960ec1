"""The words and details of the tool's replies. Nothing here has an effect."""

import time
from collections.abc import Sequence

import msgspec

from pi_subagents.supervisor import text
from pi_subagents.supervisor.data import Ask, Json, Row, State

WAIT_RULE = (
    "Each report will arrive as a message that wakes you. Keep working or answer; do not poll."
)
_STARTED_FIELDS = ("id", "name", "title", "agent", "model", "thinking", "sessionFile", "worktree")


def batch(records: list[Json]) -> Json:
    statuses = {record["status"] for record in records}
    if "started" in statuses:
        return {"status": "started", "children": records}
    return {"status": "completed" if statuses == {"completed"} else "failed", "children": records}


def started_line(row: Row, notes: Sequence[str]) -> str:
    verb = "Queued" if row.state is State.QUEUED else "Started"
    place = f" Worktree: {row.worktree.path}" if row.worktree else ""
    return " ".join((f"{verb} {row.name} ({row.id}): {row.session_file}{place}", *notes))


def started_record(row: Row, notes: Sequence[str]) -> Json:
    fields = {k: v for k, v in msgspec.to_builtins(row).items() if k in _STARTED_FIELDS and v}
    return {"status": "started", **fields, "queued": row.state is State.QUEUED, "notes": notes}


def job_record(row: Row) -> Json:
    question = question_in(row)
    if row.state in (State.QUEUED, State.STOPPING):
        status = row.state.value
    else:
        status = "waiting" if question else "active"
    return {
        "id": row.id,
        "name": row.name,
        "title": row.title,
        "agent": row.agent,
        "status": status,
        "state": row.state,
        "currentTool": row.tool or None,
        "sinceLastEventMs": round(_quiet_seconds(row) * 1000),
        "outputTokens": row.output_tokens,
        "contextTokens": row.context_tokens,
        "contextWindow": row.context_window,
        "ask": question.question if question else None,
        "waitingOn": row.waiting_on,
        "latest": row.latest,
        "sessionFile": row.session_file,
    }


def job_line(row: Row) -> str:
    facts = [
        f"quiet {text.duration(_quiet_seconds(row))}",
        f"{row.output_tokens} output tokens",
        f"context {row.context}",
    ]
    if row.tool:
        facts.append(f"in {row.tool} {row.tool_argument}")
    if row.waiting_on:
        facts.append(f"waits on {', '.join(row.waiting_on)}")
    line = f"{row.name} ({row.id}): {row.state}, {', '.join(facts)}."
    if row.latest:
        line += f"\n  Latest: {row.latest}"
    if (question := question_in(row)) and question.with_parent:
        line += f"\n  Answer with send. It asks: {question.question}"
    elif question:
        line += f"\n  The user is being asked: {question.question}"
    return line


def question_in(row: Row) -> Ask | None:
    return next((ask for ask in row.asks if ask.kind == "question"), None)


def _quiet_seconds(row: Row) -> float:
    return max(0, time.time() - row.last_event_at)
