"""Learns what a child did with no supervisor, by feeding its session file to the live machines."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.entries import EntryReader
from pi_subagents.supervisor.drivers.events import Event, Mark
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child import reminders
from pi_subagents.supervisor.launches.child.lifecycle import Lifecycle
from pi_subagents.supervisor.launches.child.outcome import Facts
from pi_subagents.supervisor.launches.child.progress import Progress
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.messages import Entry
from pi_subagents.supervisor.store.records import Launch, RunStats
from pi_subagents.supervisor.timings import Timings


def has_begun(launch: Launch) -> bool:
    """Whether the child has read its task."""
    return any(map(_is_conversation, _entries(launch, launch.session.size)))


def has_gone_on(launch: Launch) -> bool:
    """Whether its latest process has read its first prompt."""
    start = launch.parking.woke_at_size if launch.parking else launch.session.size
    return any(map(_is_conversation, _entries(launch, start)))


def replay(launch: Launch, facts: Facts) -> RunStats:
    """Fills in the facts. It reads a whole session file."""
    checkpoint, before = launch.checkpoint, replace(launch, parking=None).stats_so_far
    cause = Cause[checkpoint.stopped_by] if checkpoint.stopped_by else Cause.CRASH
    lifecycle, progress = Lifecycle(facts, [""], Timings(), now=0), Progress(launch.cwd, before)
    lifecycle.handle(events.Ready(launch.spec.process.model, before.thinking), now=0)
    lifecycle.handle(Mark.ACCEPTED, now=0)
    # What comes before the task may be from a process that died unprompted.
    entries = dropwhile(lambda e: not _is_conversation(e), _entries(launch, launch.session.size))
    recorded = EntryReader(has_schema=launch.spec.schema is not None).recorded(entries)
    unread = list(checkpoint.unread)
    for event in _as_heard_live(recorded, cause):
        if isinstance(event, events.MessageRead):
            paragraphs = f"\n\n{event.text.strip()}\n\n"
            unread = [text for text in unread if f"\n\n{text.strip()}\n\n" not in paragraphs]
        if not isinstance(event, Cause):
            progress.update(event)
        lifecycle.handle(event, now=0)
    lifecycle.handle(events.Exited(0), now=0)
    facts.unread += unread
    last_event_at = launch.started_at
    with suppress(OSError):
        last_event_at = max(last_event_at, os.stat(launch.session.path).st_mtime)
    return replace(
        before,
        usage=progress.usage,
        turns=progress.turns,
        context_tokens=progress.context_tokens,
        last_event_at=last_event_at,
        elapsed=last_event_at - launch.started_at,
        active=last_event_at - launch.started_at,
    )


def _as_heard_live(recorded: Iterable[Event], cause: Cause) -> Iterator[Event | Cause]:
    """With the beginnings and ends of its turns, which no file records."""
    settled: list[Event] = []  # Held back, since a message may have crossed it.
    for event in recorded:
        if isinstance(event, events.MessageRead) and event.text in reminders.ALL:
            yield from (*settled, Mark.ACCEPTED)
        if settled and isinstance(event, events.MessageRead | events.Replied | events.CallEnded):
            yield Mark.TURN_BEGAN
            settled = []
        if event is Mark.ORPHANED:
            yield from (*settled, cause)
            settled = []
        yield event
        if isinstance(event, events.Settled) and cause is Cause.CRASH:
            settled = [Mark.TURN_ENDED, event]
    yield from (*settled, cause)


def _entries(launch: Launch, start: int) -> Iterator[Entry]:
    with suppress(OSError):
        yield from session_file.entries_from(Path(launch.session.path), start)


def _is_conversation(entry: Entry) -> bool:
    return entry.message is not None and entry.message.role in ("user", "assistant")
