"""Has spares ready for the call that a parent's model is writing, or is likely to write."""

import time
from collections import Counter
from contextlib import suppress

from pi_subagents.supervisor.agents import models
from pi_subagents.supervisor.calls import parsing
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.drivers.pi.pool import NEXT_IN_LINE_SECONDS
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.parents.pis import Caller
from pi_subagents.supervisor.planning.call_plan import CallPlanner
from pi_subagents.supervisor.planning.entry_plan import LaunchOrigin, Plan
from pi_subagents.supervisor.planning.submitting import Submitter
from pi_subagents.supervisor.store.records import Attachment, Nobody, ParentSession

MOST_AHEAD = 4
LONG_TASK_CHARACTERS = 800
"""A task this long gets one more spare, in case a later field makes its early session useless."""
_ORIGIN = LaunchOrigin(Nobody(), Attachment.OPEN)


class CallPreviews:
    def __init__(self, core: Core, submitter: Submitter) -> None:
        self._core, self._submitter = core, submitter
        self._streaming: set[str] = set()
        """The clients whose model is writing a call now."""
        self._last_reply: dict[str, str] = {}
        self._unforeseen = Counter[str]()
        """By project, how many launches of its last reply came with no warning."""
        core.launches.events.subscribe(self._on_event)

    async def turn_began(self, caller: Caller) -> None:
        """Some providers give no sign of a call until it is whole, and a short one is soon over."""
        if caller.parent_launch:
            return
        last = self._core.store.history(caller.project, 1, 0, only="newest")
        lately = time.time() - self._core.timings.lately
        if any(each.ending and each.ending.at > lately for each in last):
            async with self._submitter.turn(caller.parent):
                if not self._running(caller):
                    count = min(max(self._unforeseen[caller.project], 1), MOST_AHEAD)
                    await self._prepare(caller, count, "", [])

    async def call_grew(self, caller: Caller, arguments: Json) -> None:
        self._streaming.add(caller.client)
        try:
            call = parsing.parse(arguments)
        except Refusal:  # Such as half of a word.
            return
        # What a launch hook adds may change how a session opens.
        has_hook = self._core.hooks.has_listener(caller.client)
        entries = [] if has_hook else parsing.streamed_entries(call)
        agent = call.entries[-1].agent if call.entries else ""
        async with self._submitter.turn(caller.parent):
            await self._prepare(caller, parsing.streamed_count(call), agent, entries)

    async def turn_ended(self, caller: Caller) -> None:
        async with self._submitter.turn(caller.parent):
            self._streaming.discard(caller.client)
            self._core.pool.drop_early(caller.client)
            if self._running(caller):
                self._core.pool.let_go(caller.client, NEXT_IN_LINE_SECONDS)

    def forget(self, client: str) -> None:
        self._streaming.discard(client)
        self._core.pool.drop_early(client)
        self._core.pool.let_go(client)

    async def _prepare(
        self, caller: Caller, count: int, agent: str, entries: list[CallEntry]
    ) -> None:
        """The call itself reports any fault."""
        if not count and not entries:
            return
        with suppress(Refusal, OSError), self._core.runners.claim(caller.client):
            planner = await self._submitter.planner(caller)
            self._submitter.require_room(planner, 1)
            room = max(0, planner.settings.max_concurrent - self._running(caller))
            checker = CallPlanner(self._core, planner, _ORIGIN)
            with suppress(Refusal):
                for entry in entries[:room]:
                    plan = await checker.plan(entry)
                    if _must_queue(plan, len(checker.plans)):
                        room = len(checker.plans) - 1
                        break
                    if not plan.spec.isolated and not plan.confirmation:
                        spared = planner.settings.keep_processes
                        await self._core.pool.open_early(plan.spec.process, spared)
            lacking = min(count, room) - self._core.pool.count_early(caller.client)
            if count and room and entries and len(entries[-1].task) >= LONG_TASK_CHARACTERS:
                lacking = max(lacking, 1)
            if lacking > 0:
                # The agent's name may be only half written.
                known = agent if agent in planner.catalog.definitions else ""
                spec = (await checker.plan(CallEntry("Any task", known))).spec.process
                self._core.pool.load(spec, lacking, self._core.timings.spare, isolated=False)

    def _running(self, caller: Caller) -> int:
        return sum(each.has_slot for each in self._core.launches.live_where(parent=caller.parent))

    def _on_event(self, event: events.LaunchEvent) -> None:
        spec = event.launch.spec
        if isinstance(event, events.Submitted) and isinstance(spec.report_to, ParentSession):
            if self._last_reply.get(spec.project) != spec.report_to.reply:
                self._last_reply[spec.project] = spec.report_to.reply
                self._unforeseen[spec.project] = 0
            if event.launch.client not in self._streaming and not spec.step.awaited:
                self._unforeseen[spec.project] += 1


def _must_queue(plan: Plan, place: int) -> bool:
    """Behind the entries before it, for its model's slot. Its Pi would sit idle all that time."""
    slots, model = plan.spec.limits.model_slots, plan.spec.process.model
    return any(place > most for pattern, most in slots.items() if models.matches(pattern, model))
