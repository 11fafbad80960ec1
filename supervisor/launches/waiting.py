"""Launches that wait for others: each goes on, is skipped, becomes a group or falls dormant."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from pi_subagents.supervisor.batches import groups
from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.live_launch import LiveLaunch
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.queue import budgets
from pi_subagents.supervisor.store.records import Launch, LaunchSpec, Stage
from pi_subagents.supervisor.worktrees.worktree import source_of

_FanOut = Callable[[Launch, Sequence[LaunchSpec]], Awaitable[None]]
_Members = Callable[[str], list[Launch]]


class Waiting:
    def __init__(self, parts: Parts, live: Mapping[str, LiveLaunch], fan_out: _FanOut) -> None:
        self._store, self._records, self._worktrees = parts.store, parts.records, parts.worktrees
        self._live, self._fan_out = live, fan_out
        self._handled: set[str] = set()
        """Those that are becoming groups, or ending."""
        self._tasks, self._last_judge = Tasks(), ""
        self._records.events.subscribe(self._on_event)

    def review(self) -> None:
        live, members = self._records.live(), cache(self._store.members)
        public = [each for each in live if not each.spec.private]
        busy = {each.spec.step.label for each in public}
        awake = {each.spec.step.label for each in public if not each.checkpoint.is_dormant}
        for launch in live:
            is_due = launch.stage is Stage.WAITING and not launch.is_put_aside
            if is_due and launch.id not in self._handled:
                awaited = [each.label for each in launch.spec.step.awaited]
                if busy.isdisjoint(awaited):
                    self._release(launch, members)
                elif awake.isdisjoint(awaited):
                    self._live[launch.id].make_dormant()
            # A session file blocks only later launches, or two could wait for each other.
            if not launch.spec.private:
                busy.add(launch.session.path)
                if not launch.checkpoint.is_dormant:
                    awake.add(launch.session.path)

    def _release(self, launch: Launch, members: _Members) -> None:
        step = launch.spec.step
        if not all(any(e.has_completed for e in members(each.label)) for each in step.awaited):
            self._live[launch.id].stop(Cause.SKIPPED)
        elif not step.each:
            self._records.release(launch.id, launch.spec)
        elif items := _items(launch, members):
            self._handled.add(launch.id)
            self._tasks.start(self._become_group(launch, items))
        else:
            self._live[launch.id].stop(Cause.NO_ITEMS)

    async def _become_group(self, launch: Launch, items: list[str]) -> None:
        """The others get sessions of their own, also when this launch is a resume."""
        spec, taken = launch.spec, (each.name for each in self._records.live())
        worktree = self._worktrees.of(launch)
        cwd = str(source_of(worktree)) if worktree else spec.process.cwd
        fresh = replace(spec, process=replace(spec.process, resume=None, cwd=cwd), earlier=None)
        try:
            if len(items) > groups.MAX_ITEMS or max(map(len, items)) > groups.MAX_ITEM_CHARACTERS:
                raise Refusal(
                    f"Its list has over {groups.MAX_ITEMS:,} items,"
                    f" or one of over {groups.MAX_ITEM_CHARACTERS:,} characters."
                )
            first, *others = groups.members(fresh, items, taken)
            process = replace(first.process, resume=spec.process.resume)
            for own in (each for each in spec.limits.budgets if each.scope == "agent"):
                others = [budgets.rekeyed(each, own.key, "") for each in others]
            await self._fan_out(launch, [replace(first, process=process), *others])
        except Exception as error:  # Whatever it is, the launch must not wait for ever.
            if live := self._live.get(launch.id):
                live.fail(str(error))
        else:
            self._handled.discard(launch.id)

    def _on_event(self, event: LaunchEvent) -> None:
        if isinstance(event, events.Submitted) and len(event.launch.spec.step.after) > 1:
            self._mark_rivals(event.launch)
        elif isinstance(event, events.Ended):
            self._handled.discard(event.launch.id)

    def _mark_rivals(self, judge: Launch) -> None:
        if judge.spec.step.label and judge.spec.step.label == self._last_judge:
            return  # Another member of the same group.
        self._last_judge = judge.spec.step.label
        labels = {step.label for step in judge.spec.step.after}
        # Those of its own call are not in the store before this transaction ends.
        judged = [each for label in labels for each in self._store.members(label)]
        judged += [each for each in self._records.live() if each.spec.step.label in labels]
        paths = {e.workplace.worktree for e in judged if e.workplace and not e.spec.step.group}
        if len(paths) > 1:
            for path in paths:
                self._worktrees.note_rivals(path, judge)


def _items(launch: Launch, members: _Members) -> list[str]:
    """Two children on one item would only be in each other's way."""
    items: list[object] = []
    for item in launch.spec.step.each:
        if isinstance(item, str):
            items.append(item)
            continue
        for lister in members(item.label):
            if lister.has_completed and lister.ending and isinstance(lister.ending.data, list):
                items += lister.ending.data
    texts = (item if isinstance(item, str) else dumps(item) for item in items)
    return list(dict.fromkeys(text for text in texts if text.strip()))
