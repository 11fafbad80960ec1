"""The call that resumes a batch: only what did not complete, each child from its own session."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache

from msgspec.structs import replace

from pi_subagents.supervisor.batches.steps import with_waiters
from pi_subagents.supervisor.calls.parsing import SOME_TASK, CallEntry, ToolCall
from pi_subagents.supervisor.launches.child import replay
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store

GO_ON = "You did not complete your task. Go on with it from where you stopped."


async def call_for(chosen: Sequence[Launch], asked: CallEntry, store: Store) -> ToolCall | None:
    """With the unfinished steps before and after them. What is `asked` applies to each."""
    batch = store.batch_of(chosen[0])
    unfinished = [each for each in chosen if each.ending and not each.has_completed]
    others = [each for each in batch if each.ending and not each.has_completed]
    launches = with_waiters(_with_awaited(unfinished, others), others)
    message = "" if asked.task == SOME_TASK else asked.task

    @cache  # So that the members of a group still share one text.
    def with_message(task: str) -> str:
        return "\n\n".join(filter(None, (task, message)))

    entries = await asyncio.to_thread(tuple, (_entry(e, asked, with_message) for e in launches))
    return ToolCall("start", entries=entries, batch=True) if entries else None


def _with_awaited(chosen: list[Launch], among: Sequence[Launch]) -> list[Launch]:
    """What one was skipped for must run first."""
    found, new = {each.id: each for each in chosen}, chosen
    while new:
        wanted = {step.label for e in new if not e.admitted_at for step in e.spec.step.awaited}
        new = [each for each in among if each.spec.step.label in wanted and each.id not in found]
        found |= {each.id: each for each in new}
    return list(found.values())


def _entry(launch: Launch, asked: CallEntry, with_message: Callable[[str], str]) -> CallEntry:
    spec, has_begun = launch.spec, replay.has_begun(launch)
    return CallEntry(
        model=asked.model,
        thinking=asked.thinking,
        tools=asked.tools,
        check=asked.check,
        review=asked.review,
        task=with_message(GO_ON if has_begun else spec.template),
        is_rerun=True,
        placeholders=0 if has_begun else spec.placeholders,
        session_file=launch.session.path,
        timeout_ms=asked.timeout_ms or (spec.limits.time_seconds or 0) * 1000,
        max_turns=asked.max_turns or spec.limits.max_turns or 0,
        total_cost=asked.total_cost,
        step=replace(spec.step, resumed_singly=False, has_begun=has_begun or spec.step.has_begun),
    )
