"""Judges a launch whose supervisor died, by feeding its session file to the live machines."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.launches import reminders
from pi_subagents.supervisor.launches.lifecycle import Lifecycle
from pi_subagents.supervisor.launches.lifecycle_events import Conclude, Exited, LifecycleEvent
from pi_subagents.supervisor.launches.outcome import Cause, Expected, Outcome
from pi_subagents.supervisor.launches.progress import Progress
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.messages import Entry
from pi_subagents.supervisor.store.records import Launch, RunStats
from pi_subagents.supervisor.timings import Timings

_NEVER_EXECUTED = ("aborted", "error", "length")
"""Pi saves the calls of such a message, half streamed, and runs none of them."""


def expected_of(launch: Launch) -> Expected:
    spec, fork = launch.spec, launch.spec.process.fork
    has_tools = not (fork and fork.keeps_cache)
    return Expected(check=spec.check is not None, data=spec.schema is not None, done_call=has_tools)


def entries_of(launch: Launch) -> Iterator[Entry]:
    with suppress(OSError):
        yield from session_file.entries_from(Path(launch.session.path), launch.session.size)


def has_begun(launch: Launch) -> bool:
    """Whether the child has read its task."""
    return any(map(_is_conversation, entries_of(launch)))


def has_gone_on(launch: Launch) -> bool:
    """Whether its latest process has read its first prompt."""
    if launch.parking is None:
        return has_begun(launch)
    later = replace(launch, session=replace(launch.session, size=launch.parking.woke_at_size))
    return has_begun(later)


def _is_conversation(entry: Entry) -> bool:
    return entry.message is not None and entry.message.role in ("user", "assistant")


def replay(launch: Launch) -> tuple[Outcome, RunStats]:
    """It reads a whole session file."""
    checkpoint = launch.checkpoint
    cause = Cause[checkpoint.stopped_by] if checkpoint.stopped_by else Cause.CRASH
    lifecycle, progress = Lifecycle("", Timings(), idle=0, limit=None), Progress(launch.cwd)
    lifecycle.facts.expected = expected_of(launch)
    lifecycle.facts.unread += _still_unread(launch)
    started = (LifecycleEvent.SPAWNED, LifecycleEvent.READY, pi.Response("prompt", success=True))
    effects = [effect for event in started for effect in lifecycle.handle(event, now=0)]
    # What comes before the task may be from a process that died unprompted.
    entries = dropwhile(lambda entry: not _is_conversation(entry), entries_of(launch))
    for event in _events(entries, cause):
        if not isinstance(event, Cause):
            progress.update(event)
        effects += lifecycle.handle(event, now=0)
    effects += lifecycle.handle(Exited(0), now=0)
    (outcome,) = (effect.outcome for effect in effects if isinstance(effect, Conclude))
    return outcome, _stats(launch, progress)


def _events(entries: Iterable[Entry], cause: Cause) -> Iterator[pi.Event | Cause]:
    """The events that Pi sent while it wrote these entries, as far as they bear on the result."""
    settled: list[pi.Event] = []  # Held back, since a message may have crossed the report.
    for entry in entries:
        if message := entry.message:
            if message.role == "user" and message.text in reminders.ALL:
                yield from (*settled, pi.Response("prompt", success=True))
            if settled:
                yield pi.RunStarted()
                settled = []
            if message.role == "toolResult":
                yield pi.ToolEnded(message.tool_call_id, message.tool_name, message.is_error)
            yield pi.MessageEnded(message)
            if message.stop_reason not in _NEVER_EXECUTED:
                yield from (
                    pi.ToolStarted(call.id, call.name, call.arguments) for call in message.calls
                )
        elif entry.type == "compaction":
            yield pi.CompactionEnded(pi.Compaction(entry.usage))
        elif entry.custom_type == "subagent_orphaned":
            yield from (*settled, cause)
            settled = []
        else:
            yield pi.EntryAppended(entry)
            if entry.custom_type == "subagent_settle" and cause is Cause.CRASH:
                settled = [pi.RunSettled(), pi.EntryAppended(entry)]
    yield from (*settled, cause)


def _still_unread(launch: Launch) -> list[str]:
    unread = list(launch.checkpoint.unread)
    for entry in entries_of(launch) if unread else ():
        if entry.message and entry.message.role == "user":
            unread = [text for text in unread if text.strip() != entry.message.text.strip()]
    return unread


def _stats(launch: Launch, progress: Progress) -> RunStats:
    spec, last_event_at = launch.spec.process, launch.started_at
    with suppress(OSError):
        last_event_at = max(last_event_at, os.stat(launch.session.path).st_mtime)
    return RunStats(
        model=spec.model.reference,
        thinking=spec.thinking,
        usage=progress.usage,
        turns=progress.turns,
        context_tokens=progress.context_tokens,
        context_window=spec.model.context_window,
        last_event_at=last_event_at,
        elapsed=last_event_at - launch.started_at,
        active=last_event_at - launch.started_at,
    )
