"""The messages that a parent is sent, and the lifecycle events that its extensions hear."""

import secrets
from datetime import UTC, datetime

import msgspec

from pi_subagents.supervisor.children import results
from pi_subagents.supervisor.children.asks import Closed
from pi_subagents.supervisor.data import Ask, Json, Result, Row, State
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.store import Launch, Mail

ASK, CLOSED = "ask-", "closed-"


def ending(
    launch: Launch, result: Result, ping: str | None, bill: Usage, steer: bool
) -> list[Mail]:
    """A ping, if there was one, and then the result."""
    if not launch.mailed:
        return []
    row, result = launch.row, results.for_model(result)
    provider, _, model = row.model.partition("/")
    usage = {"kind": "subagent", "provider": provider, "model": model, "usage": bill}
    mail = Mail(
        row.id,
        "subagent_result",
        results.worded(result),
        msgspec.to_builtins(result),
        steer=steer,
        usage=(usage | {"note": f"{row.name} ({row.id})"}) if bill != Usage() else None,
        lifecycle=lifecycle(launch, _final_status(result), row.ended_at or 0),
    )
    if ping is None:
        return [mail]
    words = f"Subagent {row.name} sent a message and ended:\n\n{ping}"
    words += f"\n\nTo reply, resume {row.session_file}"
    return [
        Mail(f"ping-{row.id}", "subagent_ping", words, _about(row, message=ping), steer=True),
        mail,
    ]


def question(row: Row, ask: Ask) -> Mail:
    options = f"\nIt suggests: {' | '.join(ask.options)}" if ask.options else ""
    state = "It waits" if ask.blocking else "It keeps working meanwhile"
    words = (
        f"Subagent {row.name} asks:\n\n{ask.question}{options}\n\n"
        f'{state}. Answer with subagent send, id "{row.name}".'
    )
    details = _about(row, message=ask.question, expectsReply=True, askId=ask.id)
    return Mail(ASK + ask.id, "subagent_ping", words, details, steer=True)


def question_closed(row: Row, closed: Closed) -> Mail:
    answer = f"The user answered: {closed.answer}" if closed.by else "It closed with no answer."
    words = f"Subagent {row.name} asked: {closed.ask.question}\n{answer}"
    return note(row, words, CLOSED + closed.ask.id)


def note(row: Row, words: str, mail_id: str | None = None) -> Mail:
    """What the human did. The parent reads it at its next turn and is not woken for it."""
    mail_id = mail_id or f"note-{secrets.token_hex(4)}"
    return Mail(mail_id, "subagent_note", words, _about(row), wake=False, steer=True)


def lifecycle(launch: Launch, status: str, at: float) -> Json:
    return {
        "version": 2,
        "eventId": f"{launch.row.id}:{status}",
        "runId": launch.row.id,
        "agentId": launch.session_id,
        "parentSessionId": launch.parent_id,
        "status": status,
        "timestamp": datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds"),
        "metadata": launch.row.metadata,
    }


def _final_status(result: Result) -> str:
    if result.error == "interrupted":
        return "interrupted"
    if result.status in (State.CANCELLED, State.TIMED_OUT):
        return "stopped"
    return "completed" if result.status is State.COMPLETED else "failed"


def _about(row: Row, **more: object) -> Json:
    return {"id": row.id, "name": row.name, **more, "sessionFile": row.session_file}
