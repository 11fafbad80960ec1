"""The four actions of the `subagent` tool, in the words that the parent's model reads."""

import time
from collections.abc import Collection, Sequence

import msgspec

from pi_subagents.supervisor import text
from pi_subagents.supervisor.children import results
from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.children.outcome import Cause
from pi_subagents.supervisor.children.plan import Origin
from pi_subagents.supervisor.data import Data, Json, Result, Row, State
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.parents import calls, launching, letters
from pi_subagents.supervisor.parents.calls import Call
from pi_subagents.supervisor.parents.parent import Parent
from pi_subagents.supervisor.store import Launch

_WAIT_RULE = (
    "Each report will arrive as a message that wakes you. Keep working or answer; do not poll."
)


class Wait(Data, frozen=True):
    """The extension sends this back as a request of its own, so that Esc ends only the wait."""

    ids: tuple[str, ...]
    ms: float | None
    details: Json


class Reply(Data, frozen=True):
    text: str
    details: Json
    wait: Wait | None = None


async def call(
    parent: Parent, arguments: Json, confirmed: Collection[str], metadata: dict[str, str]
) -> Reply:
    asked = calls.parse(arguments)
    if asked.action == "start":
        return await _start(parent, asked, confirmed, metadata)
    async with parent.admission:
        pass  # Pi runs one turn's calls side by side, and an earlier one may be this child's start.
    child = next((c for c in parent.visible if asked.id in (c.id, c.name)), None)
    if asked.id and child is None:
        return _not_found(parent, asked)
    if asked.action == "status" or child is None:
        return _status(parent, asked, [child] if child else parent.visible)
    details: Json = {"action": asked.action, "id": child.id, "name": child.name}
    if asked.action == "stop":
        child.handle(Cause.PARENT)
        return Reply(
            f"Stopping {child.name}. Its result will follow.", details | {"status": "stopping"}
        )
    delivery, words = _send(parent, child, asked.message)
    details |= {"status": "sent", "delivery": delivery}
    again = Wait(tuple(c.id for c in parent.visible), None, details)
    return Reply(words, details, again if parent.profile.headless and delivery == "ask" else None)


async def _start(
    parent: Parent, asked: Call, confirmed: Collection[str], metadata: dict[str, str]
) -> Reply:
    waits = asked.wait or parent.profile.headless
    origin = Origin(awaited=waits, metadata=metadata)
    children = await launching.start(
        parent, parent.profile, asked.entries, origin, confirmed, asked.batch
    )
    lines, records = [], []
    for child in children:
        if result := _result(parent, child.id):
            lines.append(f"{results.headline(result)} {result.error_message}")
            records.append(msgspec.to_builtins(result))
        else:
            lines.append(_started_line(child))
            records.append(_started_record(child.row(), child.plan.notes))
    live = any(child.id in parent.children for child in children)
    details = _container(records) if asked.batch else records[0]
    details = {"action": "start", **details}
    wait = Wait(tuple(child.id for child in children), asked.wait_ms, details)
    return Reply("\n".join(lines + [_WAIT_RULE] * live), details, wait if waits and live else None)


def _container(records: list[Json]) -> Json:
    statuses = {record["status"] for record in records}
    whole = (
        "started"
        if "started" in statuses
        else "completed"
        if statuses == {"completed"}
        else "failed"
    )
    return {"status": whole, "children": records}


def _started_line(child: Child) -> str:
    verb = "Started" if child.admitted.is_set() else "Queued"
    place = f" Worktree: {child.worktree.path}" if child.worktree else ""
    return " ".join(
        (f"{verb} {child.name} ({child.id}): {child.seat.path}{place}", *child.plan.notes)
    )


def _started_record(row: Row, notes: Sequence[str]) -> Json:
    shown = ("id", "name", "title", "agent", "model", "thinking", "sessionFile", "worktree")
    fields = {
        key: value for key, value in msgspec.to_builtins(row).items() if key in shown and value
    }
    return {"status": "started", **fields, "queued": row.state is State.QUEUED, "notes": notes}


def _status(parent: Parent, asked: Call, children: list[Child]) -> Reply:
    jobs = [_job(parent, child) for child in children]
    details = {"action": "status", "jobs": [job for job, _ in jobs]}
    wait = Wait(tuple(child.id for child in children), asked.wait_ms, details)
    words = "\n".join(line for _, line in jobs) or "No child is live."
    return Reply(words, details, wait if asked.wait and children else None)


def _job(parent: Parent, child: Child) -> tuple[Json, str]:
    row, question = child.row(), child.asks.question
    quiet = max(0, time.time() - row.last_event_at)
    plain = row.state in (State.QUEUED, State.STOPPING)
    job = {
        "id": row.id,
        "name": row.name,
        "title": row.title,
        "agent": row.agent,
        "status": row.state if plain else "waiting" if question else "active",
        "state": row.state,
        "currentTool": row.tool or None,
        "sinceLastEventMs": round(quiet * 1000),
        "outputTokens": row.output_tokens,
        "contextTokens": row.context_tokens,
        "contextWindow": row.context_window,
        "ask": question and question.question,
        "waitingOn": row.waiting_on,
        "latest": row.latest,
        "sessionFile": row.session_file,
    }
    facts = [
        f"quiet {text.duration(quiet)}",
        f"{row.output_tokens} output tokens",
        f"context {row.context}",
    ]
    facts += [f"in {row.tool} {row.tool_argument}"] * bool(row.tool)
    facts += [f"waits on {', '.join(row.waiting_on)}"] * bool(row.waiting_on)
    line = f"{row.name} ({row.id}): {row.state}, {', '.join(facts)}."
    if row.latest:
        line += f"\n  Latest: {row.latest}"
    if question and question.with_parent:
        parent.shown[child.id] = question.id
        line += f"\n  Answer with send. It asks: {question.question}"
    elif question:
        line += f"\n  The user is being asked: {question.question}"
    return job, line


def _send(parent: Parent, child: Child, message: str) -> tuple[str, str]:
    """A message answers only the question that the model was last shown."""
    shown = parent.shown.pop(child.id, "")
    if shown in child.asks:
        child.answer(shown, message, "parent")
        return "ask", f"Answered {child.name}'s question."
    if (closed := child.asks.closed.get(shown)) and closed.by != "parent":
        raise Refusal(
            f"subagent send: not sent. {closed} Send again if {child.name} still needs it."
        )
    delivery = child.send(message)
    blocked = " It will read it once its open question is answered." if child.asks.blocking else ""
    return delivery, f"Sent to {child.name} as a {delivery}.{blocked}"


def _not_found(parent: Parent, asked: Call) -> Reply:
    details = {"action": asked.action, "id": asked.id, "error": "not-found"}
    launch = _finished(parent, asked.id)
    if launch is None:
        live = listing(child.name for child in parent.visible)
        return Reply(f'No live child "{text.one_line(asked.id, 80)}". Live: {live}.', details)
    row = launch.row
    if asked.action == "status" and asked.wait:
        return Reply("", details, Wait((row.id,), None, {"action": "status"}))
    how = f"To give it more work, call start with sessionFile {row.session_file} and a task."
    return Reply(f"{row.name} has ended ({row.state}). {how}", details)


def _finished(parent: Parent, name_or_id: str) -> Launch | None:
    store = parent.shared.store
    found = [by_id[0]] if (by_id := store.by_id(name_or_id)) else store.by_name(name_or_id)
    return next((each for each in found if each.row.parent == parent.key), None)


def _result(parent: Parent, launch_id: str) -> Result | None:
    found = None if launch_id in parent.children else parent.shared.store.by_id(launch_id)
    return results.for_model(found[1]) if found and found[1] else None


async def wait(parent: Parent, asked: Wait) -> Reply:
    """Ends when the children have, when one asks, or when the time is up.

    The reports themselves are placed as messages at the end of this turn, so each is read once.
    """

    def is_over() -> bool:
        questions = [q for c in parent.visible if (q := c.asks.question) and q.with_parent]
        needed = any(q.blocking or letters.ASK + q.id in parent.line.held for q in questions)
        return needed or not any(each in parent.children for each in asked.ids)

    await parent.shared.until(is_over, asked.ms and asked.ms / 1000)
    parent.line.deliver()
    ended = [result for each in asked.ids if (result := _result(parent, each))]
    live = [c for c in parent.visible if c.id in asked.ids or c.asks.question]
    jobs = [_job(parent, child) for child in live]
    lines = [
        f"{results.headline(result)} Its report follows."
        if result.id in parent.line.held
        else results.worded(result)
        for result in ended
    ]
    lines += [line for _, line in jobs]
    records = {result.id: msgspec.to_builtins(result) for result in ended}
    details = asked.details | {"jobs": [job for job, _ in jobs], "results": list(records.values())}
    if "children" in details:
        details |= _container([records.get(each["id"], each) for each in details["children"]])
    elif details["action"] == "start":
        details |= records.get(asked.ids[0], {})
    return Reply("\n".join(lines + [_WAIT_RULE] * (bool(live) and not is_over())), details)


async def hold_exit(parent: Parent, wakeable: bool) -> None:
    """A one-shot parent may exit only when it has no live child and no unread mail."""
    held = parent.line.held
    await parent.shared.until(
        lambda: not parent.visible or (wakeable and any(mail.wake for mail in held.values()))
    )
    parent.line.deliver()
