"""The words and details of the tool's replies. Nothing here has an effect."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from pi_subagents.supervisor import text
from pi_subagents.supervisor.calls.parsing import ToolCall
from pi_subagents.supervisor.data import Json, Result, Row, State
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.mail.messages import result_for_model
from pi_subagents.supervisor.mail.result_words import headline
from pi_subagents.supervisor.protocol.replies import ToolReply, ToolWait
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.text import counted

WAIT_RULE = (
    "Each report will arrive as a message that wakes you. Keep working or answer; do not poll."
)
BATCH_RULE = "You are woken once, when all have ended. Keep working or answer; do not poll."
_MOST_LINES = 40
_MOST_HEADLINES = 8
_QUESTION_CHARACTERS = 500
"""A question's own message has all of it."""
_STARTED_FIELDS = (
    "id",
    "name",
    "title",
    "agent",
    "model",
    "thinking",
    "sessionFile",
    "worktree",
    "group",
)


def started(
    launches: Sequence[tuple[Launch, Row, Sequence[str]]],
    asked: ToolCall,
    remark: str,
    *,
    waits: bool,
) -> ToolReply:
    """Each launch comes with its row and its notes. `remark` is on the call as a whole."""
    lines, records = started_lines([row for _, row, _ in launches if row.live]), []
    for launch, row, own_notes in launches:
        if launch.ending:
            result = result_for_model(launch, launch.ending)
            lines.append(f"{headline(result)} {result.error_message or ''}")
            records.append(msgspec.to_builtins(result))
        else:
            records.append(started_record(row, own_notes))
    noted = defaultdict[str, list[str]](list)
    for _, row, own_notes in launches:
        for note in own_notes:
            noted[note].append(row.group or row.name)
    notes = bounded([f"{listing(names, 10)}: {note}" for note, names in noted.items()])
    notes += [remark] if remark else []
    step = launches[0][0].spec.step
    in_batch = bool(step.batch) and not step.resumed_singly
    details = {"action": "start"} | (batch(records) if asked.batch or in_batch else records[0])
    if in_batch:
        details |= {"id": step.batch, "name": step.batch_name}
        lines.insert(0, f"Batch {step.batch_name}:")
    words = "\n".join([*bounded(lines), *notes])
    if not any(row.live for _, row, _ in launches):
        return ToolReply(words, details)
    ids, labels = tuple(row.id for _, row, _ in launches), growing(each for each, _, _ in launches)
    wait = ToolWait(ids, asked.wait_ms, details, tuple(notes), labels) if waits else None
    return ToolReply(f"{words}\n{BATCH_RULE if in_batch else WAIT_RULE}", details, wait)


def growing(launches: Iterable[Launch]) -> tuple[str, ...]:
    """The labels of those that are yet to become groups."""
    return tuple(each.spec.step.label for each in launches if each.spec.step.each)


def batch(records: list[Json]) -> Json:
    statuses = {record["status"] for record in records}
    if "started" in statuses:
        return {"status": "started", "children": records}
    return {"status": "completed" if statuses == {"completed"} else "failed", "children": records}


def with_results(
    details: Json, results: Sequence[Result], live: Sequence[Row], awaited: Sequence[Result]
) -> Json:
    """A child's started record gives way to its result."""
    records = {result.id: msgspec.to_builtins(result) for result in results}

    def latest(started: Json) -> Json:
        result = records.get(started["id"], {})
        notes = [*started.get("notes", ()), *result.get("notes", ())]
        return result | {"notes": list(dict.fromkeys(notes))} if result else started

    details = details | {"jobs": list(map(job_record, live)), "results": list(records.values())}
    if "children" in details:
        started = {each["id"]: each for each in details["children"]}
        started |= {each.id: {"id": each.id} for each in awaited if each.id not in started}
        return details | batch(list(map(latest, started.values())))
    return details | latest(details) if details["action"] == "start" else details


def overview(ready: Sequence[Result], seen: Sequence[Result], live: Sequence[Row]) -> str:
    lines = [f"{headline(each)} Its report follows." for each in ready if not each.passed_to]
    if not lines and ready:
        lines = [f"{counted(len(ready), 'report')} went to later steps."]
    if len(ready) > _MOST_HEADLINES:
        lines = [f"{len(ready):,} children have ended. Their results follow."]
    lines += [f"{headline(e)} You have had its result. send gives it more work." for e in seen]
    asking = [job_line(row) for row in live if row.question]
    others = [job_line(row) for row in live if not row.question]
    return "\n".join([*bounded(lines), *asking, *bounded(others)]) or "No child is live."


def bounded(lines: list[str]) -> list[str]:
    more = [f"And {len(lines) - _MOST_LINES} more."] if len(lines) > _MOST_LINES else []
    return lines[:_MOST_LINES] + more


def started_lines(rows: Sequence[Row]) -> list[str]:
    """A group takes one line, and so do all that simply started, or were queued."""
    sizes, lines = Counter(row.group for row in rows), {}
    plain = defaultdict[str, list[str]](list)
    begun = {row.group for row in rows if row.group and row.state is not State.QUEUED}
    for row in rows:
        if row.waiting_on and row.state is State.QUEUED and row.group not in begun:
            waits = f"{row.group or row.name} waits for {', '.join(row.waiting_on)}."
            lines[row.group or row.id] = waits
        elif row.group:
            lines[row.group] = f"Started {row.group}, a group of {sizes[row.group]:,}."
        else:
            plain["Queued" if row.state is State.QUEUED else "Started"].append(row.name)
    return [*(f"{verb} {listing(names)}." for verb, names in plain.items()), *lines.values()]


def started_record(row: Row, notes: Sequence[str]) -> Json:
    fields = {k: v for k, v in msgspec.to_builtins(row).items() if k in _STARTED_FIELDS and v}
    return {"status": "started", **fields, "queued": row.state is State.QUEUED, "notes": notes}


def job_record(row: Row) -> Json:
    question = row.question
    if row.state in (State.QUEUED, State.STOPPING, State.PARKED):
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
        "ask": question.question if question and not question.for_user else None,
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
    if row.loop:
        facts.append(row.loop)
    if row.waiting_on:
        facts.append(f"waits on {', '.join(row.waiting_on)}")
    line = f"{row.name}: {row.state}, {', '.join(facts)}."
    if row.latest:
        line += f"\n  Latest: {row.latest}"
    if (question := row.question) and question.for_user:
        line += "\n  It waits for an answer that only the user can give."
    elif question:
        who = "Answer with send. It asks" if question.with_parent else "The user is being asked"
        line += f"\n  {who}: {text.one_line(question.question, _QUESTION_CHARACTERS)}"
    return line


def _quiet_seconds(row: Row) -> float:
    return max(0, time.time() - row.last_event_at)
