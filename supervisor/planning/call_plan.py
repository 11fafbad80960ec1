"""Plans all the entries of one call, and finds all their faults. It starts nothing."""

import asyncio
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.models import NO_WISH
from pi_subagents.supervisor.batches import groups
from pi_subagents.supervisor.calls import faults
from pi_subagents.supervisor.calls.faults import BadField, mended_as
from pi_subagents.supervisor.calls.parsing import CallEntry, ToolCall
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.errors import Refusal, listing, nearest
from pi_subagents.supervisor.launches.lookup import Lookup
from pi_subagents.supervisor.planning import limit_words, resuming
from pi_subagents.supervisor.planning.entry_plan import EntryPlanner, LaunchOrigin, Plan
from pi_subagents.supervisor.planning.resuming import ResumedSession
from pi_subagents.supervisor.planning.wiring import Wiring
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Launch, LaunchSpec, filled
from pi_subagents.supervisor.text import one_line

_RECENT_CHILDREN = 100
_DISTURBED = (
    "Its check would judge the half-made edits of others in its folder."
    ' Give it isolation "worktree", or use after.'
)


@dataclass(frozen=True)
class CallPlanner:
    core: Core
    planner: EntryPlanner
    origin: LaunchOrigin
    plans: list[Plan] = field(default_factory=list)
    """Of the entries so far."""
    _names: set[str] = field(default_factory=set)
    """Those that they have taken."""
    _good_schemas: set[str] = field(default_factory=set)

    async def check(self, call: ToolCall) -> Sequence[Plan]:
        """The plans are in an order in which each follows those that it waits for."""
        entries, wiring = list(call.entries), None
        self._names.update(name for each in self._lookup.live() for name in _names_of(each.spec))
        if entries[0].step is None:  # Otherwise it resumes a batch.
            name = self._free_name(call.id, self._names) if call.id else ""
            self._names.add(name)
            wiring = Wiring(entries, name, self._lookup)
            entries = wiring.placed(self.planner.is_isolated)
        for index, entry in enumerate(entries):
            entries[index] = await self._plan_mending(entry)
            await asyncio.sleep(0)  # A long batch must not hold up other clients.
        would_work = len(self.plans) == len(entries) and (wiring is None or wiring.is_mended)
        if wiring and would_work:
            specs = [plan.spec for plan in self.plans]
            for index in wiring.disturbed_checks(specs, self.planner.caller.profile.cwd):
                entries[index] = entries[index].with_fault(_DISTURBED, isolation="worktree")
        if not call.faults and not any(entry.faults for entry in entries):
            return [self.plans[index] for index in wiring.order] if wiring else self.plans
        raise faults.FaultyCall(replace(call, entries=tuple(entries)), would_work=would_work)

    async def plan(self, entry: CallEntry) -> Plan:
        entry, notes = self._with_session_file(self._with_agent(entry))
        resumed = await self._recall(entry) if entry.session_file else None
        wanted = entry.name or (resumed.name if resumed else naming.from_task(entry.task))
        taken = self._names | {child.name for child in self._lookup.live()}
        name = self._free_name(wanted, taken, entry.session_file if resumed else "")
        name = wanted if entry.step and entry.step.group else name
        task = filled(entry.task, resumed.item if resumed else None, entry.placeholders)
        plan = await self.planner.plan(
            replace(entry, task=task), name, resumed, self._origin(resumed)
        )
        limit_words.require_money(plan.spec, self.core.launches)
        if entry.placeholders:  # It keeps the text that it shares with the rest of its group.
            spec = structs.replace(plan.spec, template=entry.task, placeholders=entry.placeholders)
            plan = replace(plan, spec=spec)
        if name != wanted and not self.origin.by_tool and not plan.spec.step.batch:
            raise Refusal(f'A live child is already named "{wanted}". Choose another name.')
        if name != wanted and entry.name:
            notes += (f'It has this name because "{wanted}" is taken.',)
        await self._require_good_schema(entry, plan.spec)
        step = plan.spec.step
        items = [item for item in step.each if isinstance(item, str)]
        is_known = items and len(items) == len(step.each)
        specs = groups.members(plan.spec, items, taken) if is_known else [plan.spec]
        if self.origin.by_tool and not resumed:
            self._require_no_twin(wanted, plan.spec, specs[0])
        client = self.planner.caller.client
        self.core.runners.keep_originals(client, plan.originals)
        plan.spec.process.restrictions.unmasked(self.core.runners.secrets(client).originals)
        self._names.update((name, *(spec.process.name for spec in specs)))
        notes += plan.notes + self._limits_of(plan.spec, entry)
        self.plans.append(replace(plan, notes=notes, members=tuple(specs)))
        return self.plans[-1]

    def _origin(self, resumed: ResumedSession | None) -> LaunchOrigin:
        """With the launches whose limits bind this one."""
        caller, origin, run_by = self.planner.caller, self.origin, self.origin.run_by
        above = caller.parent_launch or (self.core.launches.find(run_by) if run_by else None)
        earlier = next(iter(self.core.store.members(resumed.path)), None) if resumed else None
        return replace(origin, enclosing=above, earlier=earlier)

    def _limits_of(self, spec: LaunchSpec, entry: CallEntry) -> tuple[str, ...]:
        words = limit_words.echo(
            spec,
            self.core.launches,
            asked_seconds=entry.timeout_ms / 1000,
            asked_turns=entry.max_turns,
        )
        return (words,) if words and not spec.private else ()

    async def _plan_mending(self, entry: CallEntry) -> CallEntry:
        """Mends one field at a time until the entry can be planned. Returns it with its faults."""
        found = list(entry.faults)
        while True:
            try:
                await self.plan(entry)
            except OSError as error:
                found.append(f"{error.filename}: {error.strerror}.")
            except Refusal as error:
                found.append(str(error))
                if isinstance(error, BadField) and error.mended != entry:
                    entry = error.mended
                    continue
            return replace(entry, faults=tuple(dict.fromkeys(found)))

    def _free_name(self, wanted: str, taken: set[str], own_session: str = "") -> str:
        """A model was told commands that name unmerged work, and they must go on meaning that."""
        name = naming.numbered(wanted, taken)
        while self.origin.by_tool and self._names_unmerged_work(name, own_session):
            taken = taken | {name}
            name = naming.numbered(wanted, taken)
        return name

    def _names_unmerged_work(self, name: str, own_session: str) -> bool:
        store, worktrees = self.core.store, self.core.launches.worktrees
        if not worktrees.existing():
            return False
        named = (*store.named(name), *store.members(labels.of_set(name)))
        if any(each.session.path == own_session and each.workplace for each in named):
            return False  # It goes on with that work.
        trees = (worktrees.of(e) for e in named if e.spec.project == self.planner.caller.project)
        return any(each and not each.pruned and not each.merged for each in trees)

    def _with_agent(self, entry: CallEntry) -> CallEntry:
        defined = self.planner.catalog.definitions
        if entry.agent.lower() in (*NO_WISH, "none") and entry.agent.lower() not in defined:
            entry = replace(entry, agent="")
        is_new = not entry.agent and not entry.id and not entry.session_file
        return replace(entry, agent=entry.name) if is_new and entry.name in defined else entry

    def _with_session_file(self, entry: CallEntry) -> tuple[CallEntry, tuple[str, ...]]:
        """Either field may name a child or a file. Models also use `id` to label a new child."""
        if not (reference := entry.session_file or entry.id):
            return entry, ()
        child = self._lookup.child(reference)
        if child and not entry.session_file:
            agent = child.spec.process.agent
            if entry.agent.lower() not in ("", agent.lower()):
                fault = f'id "{child.name}" would resume your {agent}.'
                raise BadField(f"{fault} For a new child, leave it out.", replace(entry, id=""))
        if child:
            return replace(entry, session_file=child.session.path), ()
        if entry.session_file or reference.endswith(".jsonl"):
            return replace(entry, session_file=reference), ()
        names = [each.name for each in (*self._lookup.live(), *self._recent_children())]
        label = naming.tidy(reference)
        unlike = (name for name in names if naming.unnumbered(name) != naming.unnumbered(label))
        near = nearest(label, unlike, cutoff=0.8)
        if entry.agent and not near:
            note = f'You had no child "{one_line(reference, 80)}", so this is a new one.'
            return replace(entry, name=entry.name or label), (note,)
        fault = f'There is no child "{one_line(reference, 80)}" to resume. Yours: {listing(names)}.'
        raise BadField(fault, replace(entry, id=near))

    async def _recall(self, entry: CallEntry) -> ResumedSession:
        profile = self.planner.caller.profile
        as_new_child = replace(entry, session_file="", id="")
        with mended_as(as_new_child):
            path = resuming.real_path(entry.session_file, profile.cwd, profile.env)
        last, standing = self.core.store.latest_in(path), self.core.store.members(path)
        session = f"The session of {last.name}" if last else f"The session file {path}"
        self._require_free(path, session)
        if not os.path.isfile(path):
            raise BadField(f"{session} does not exist. For a new child, name none.", as_new_child)
        worktree = self.core.launches.worktrees.of(last) if last else None
        return await asyncio.to_thread(resuming.recall, path, worktree, last, *standing)

    def _require_free(self, path: str, session: str) -> None:
        if any(plan.spec.process.resume == path for plan in self.plans):
            raise Refusal(f"{session} is resumed twice in this batch.")
        for launch in (each for each in self.core.launches.live() if each.session.path == path):
            if launch.checkpoint.is_dormant:
                cause = self.core.launches.why_wait(launch)
                raise Refusal(f"{launch.name} has not ended. It waits on {cause}")
            if launch in self._lookup.live():
                raise Refusal(f'{launch.name} is still running. Use send, id "{launch.name}".')
            raise Refusal(f"{session} is in use by {launch.name}, which is not your child.")
        if any(pi.caller.parent_launch is None for pi in self.core.pis.on_session(path)):
            raise Refusal(f"{session} is open in a Pi. Close that one first.")

    async def _require_good_schema(self, entry: CallEntry, spec: LaunchSpec) -> None:
        if not spec.schema or spec.schema == groups.LIST_SCHEMA:
            return
        if (written := dumps(spec.schema)) not in self._good_schemas:
            with mended_as(replace(entry, schema=None)):
                await self.core.runners.run(spec.process.client, jobs.Validate(spec.schema))
            self._good_schemas.add(written)

    def _require_no_twin(self, name: str, template: LaunchSpec, first: LaunchSpec) -> None:
        """Some models repeat a call many times, and each copy would be paid for."""
        new, namesake = first.process, re.compile(rf"{name}(-\d+)?")
        tasks = (template.task, first.task)
        for child in self._lookup.live():
            own = child.spec
            alike = own.process.agent == new.agent and own.process.model == new.model
            is_namesake = namesake.fullmatch(own.step.group or child.name) is not None
            if alike and is_namesake and own.task in tasks:
                raise Refusal(
                    f"{child.name} is already running with this task, and its report will follow."
                    " To run the task twice, put it in children, with another name."
                )

    @property
    def _lookup(self) -> Lookup:
        return self.core.lookup(parent=self.planner.caller.parent)

    def _recent_children(self) -> list[Launch]:
        caller = self.planner.caller
        recent = self.core.store.history(caller.project, _RECENT_CHILDREN, 0)
        return [each for each in recent if each.spec.parent == caller.parent]


def _names_of(spec: LaunchSpec) -> tuple[str, ...]:
    return spec.process.name, spec.step.group, spec.step.batch_name
