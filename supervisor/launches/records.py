"""The one owner of launch records: each change is stored and published here, and nowhere else.

    WAITING -> QUEUED -> PREPARING -> RUNNING -> ENDED

A launch can end at any stage. A running one can be PARKED, and then starts again. It also goes back
to the queue if its parent makes it wait, or its supervisor died before the child had read its task.
"""

import os
import time
from collections.abc import Collection

from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.data import FAILURES, Ask, State
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.child.asks import Closed
from pi_subagents.supervisor.launches.events import LaunchEvent, RowChanged
from pi_subagents.supervisor.locations import moved
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store import totals
from pi_subagents.supervisor.store.ledger import Ledger
from pi_subagents.supervisor.store.records import (
    Ending,
    Launch,
    LaunchSpec,
    Nobody,
    Outage,
    Parking,
    Stage,
)
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line

_TRANSITIONS: dict[tuple[Stage, Stage], type[LaunchEvent]] = {
    (Stage.WAITING, Stage.QUEUED): events.Released,
    (Stage.WAITING, Stage.ENDED): events.Ended,
    (Stage.QUEUED, Stage.PREPARING): events.Admitted,
    (Stage.PREPARING, Stage.RUNNING): events.ProcessStarted,
    (Stage.PREPARING, Stage.QUEUED): events.Requeued,
    (Stage.RUNNING, Stage.QUEUED): events.Requeued,
    (Stage.RUNNING, Stage.PARKED): events.Parked,
    (Stage.PARKED, Stage.QUEUED): events.Requeued,
    (Stage.PARKED, Stage.PREPARING): events.Admitted,
    (Stage.PARKED, Stage.ENDED): events.Ended,
    (Stage.QUEUED, Stage.ENDED): events.Ended,
    (Stage.PREPARING, Stage.ENDED): events.Ended,
    (Stage.RUNNING, Stage.ENDED): events.Ended,
}


class Records:
    def __init__(self, store: Store) -> None:
        self.events: Publisher[LaunchEvent] = Publisher()
        self.row_changes: Publisher[RowChanged] = Publisher()
        self.ledger = Ledger(store.database)
        self.spending: Publisher[None] = Publisher()
        self.forgotten: Publisher[set[str]] = Publisher()
        """The session files whose history and mail have been pruned."""
        self._store = store
        self._live: dict[str, Launch] = {}
        self._by_tie: dict[tuple[str, str], dict[str, Launch]] = {}
        for launch in store.unfinished():
            self._hold(launch)

    def __getitem__(self, launch_id: str) -> Launch:
        if launch := self.find(launch_id):
            return launch
        raise KeyError(launch_id)

    def find(self, launch_id: str) -> Launch | None:
        return self._live.get(launch_id) or self._store.launch(launch_id)

    def live(self) -> list[Launch]:
        """In the order of their submission."""
        return list(self._live.values())

    def is_live(self, launch_id: str) -> bool:
        return launch_id in self._live

    def live_where(self, **tie: str) -> Collection[Launch]:
        """Those with this one `parent`, `parent_launch`, `step` or `batch`. It is no copy."""
        (key,) = tie.items()
        return self._by_tie.get(key, {}).values()

    def reviewers_of(self, launch_id: str) -> list[Launch]:
        """The live ones, of which all but one are being stopped."""
        return [each for each in self.live_where(parent_launch=launch_id) if each.spec.round]

    def with_ancestors(self, launch: Launch) -> list[Launch]:
        """It, the launch that is its parent, and so on upwards."""
        parent = self.find(launch.spec.parent_launch) if launch.spec.parent_launch else None
        return [launch, *self.with_ancestors(parent)] if parent else [launch]

    def add(self, launch: Launch) -> None:
        self._hold(launch)
        self._store.add(launch)
        self.events.publish(events.Submitted(launch))
        self.row_changes.publish(RowChanged(launch, urgent=True))

    def release(self, launch_id: str, spec: LaunchSpec) -> None:
        """The spec changes only when the launch becomes the first of a group."""
        self._move(replace(self._live[launch_id], stage=Stage.QUEUED, spec=spec))

    def admit(self, launch_id: str) -> None:
        self._move(replace(self._live[launch_id], stage=Stage.PREPARING, admitted_at=time.time()))

    def start(self, launch_id: str) -> None:
        launch = replace(self._live[launch_id], stage=Stage.RUNNING)
        if launch.parking is None:
            self._move(replace(launch, started_at=time.time()))
            return
        size = os.path.getsize(launch.session.path) if os.path.exists(launch.session.path) else 0
        self._move(replace(launch, parking=replace(launch.parking, woke_at_size=size)))

    def park(self, launch_id: str, parking: Parking) -> None:
        self._move(replace(self._live[launch_id], stage=Stage.PARKED, parking=parking))

    def answer_parked(self, launch_id: str, answer: str) -> None:
        launch = self._live[launch_id]
        if launch.stage is Stage.PARKED and launch.parking:
            parking = replace(launch.parking, ask=None, answer=answer)
            self._move(replace(launch, stage=Stage.QUEUED, parking=parking))

    def respecify(self, launch_id: str, spec: LaunchSpec) -> None:
        self._save(launch := replace(self._live[launch_id], spec=spec))
        self.events.publish(events.Respecified(launch))
        self.row_changes.publish(RowChanged(launch, urgent=True))

    def make_dormant(self, launch_id: str) -> None:
        if not self._live[launch_id].checkpoint.is_dormant:
            self.checkpoint(launch_id, urgent=True, is_dormant=True)
            self.events.publish(events.FellDormant(self._live[launch_id]))

    def hand_to(self, launch_id: str, client: str) -> None:
        """The time for which it had no client is not part of any outage."""
        launch = self._live[launch_id]
        if launch.parking and launch.outage:
            outage = replace(launch.outage, since=time.time())
            self._hold(replace(launch, parking=replace(launch.parking, outage=outage)))
        self.checkpoint(launch_id, is_dormant=False)
        process = replace(launch.spec.process, client=client)
        self.respecify(launch_id, replace(launch.spec, process=process))

    def narrow(self, launch_id: str, restrictions: Restrictions, note: str) -> None:
        spec = self._live[launch_id].spec
        process, note = replace(spec.process, restrictions=restrictions), f"{spec.narrowed} {note}"
        servers = tuple(each for each in spec.servers if restrictions.tools.permits(f"{each}__*"))
        spec = replace(spec, process=process, servers=servers, narrowed=note.strip())
        self.respecify(launch_id, spec)

    def move_to_model(self, launch_id: str, spec: LaunchSpec) -> None:
        """Its failures on the old one do not count there."""
        self.respecify(launch_id, spec)
        launch = self._live[launch_id]
        if launch.parking and launch.outage:
            afresh = Outage(launch.outage.error, time.time(), time.time(), tries=0)
            parking = replace(launch.parking, outage=afresh)
            self._move(replace(launch, stage=Stage.QUEUED, parking=parking))

    def mark_seen(self, launch_id: str, *, collected: bool) -> None:
        if (launch := self.find(launch_id)) and launch.ending:
            ending = replace(launch.ending, unseen=False)
            if collected:  # That a program has had a failure does not tell a person of it.
                is_unseen = launch.ending.unseen and ending.status in FAILURES
                ending = replace(ending, unseen=is_unseen, uncollected=False)
            if ending != launch.ending:
                self._save(launch := replace(launch, ending=ending))
                self.row_changes.publish(RowChanged(launch, urgent=False))

    def forget_processes(self, launch_id: str) -> None:
        if ending := (launch := self[launch_id]).ending:
            self._save(launch := replace(launch, ending=replace(ending, processes=())))
            self.row_changes.publish(RowChanged(launch, urgent=True))

    def forget(self, session_files: set[str]) -> None:
        if session_files:
            totals.forget(self._store.database, list(session_files))
            self.forgotten.publish(session_files)

    def requeue(self, launch_id: str) -> None:
        self._move(replace(self._live[launch_id], stage=Stage.QUEUED))

    def send_back(self, launch_id: str) -> None:
        """To the queue, as if it had not had this slot."""
        launch = self._live[launch_id]
        admitted_at = launch.admitted_at if launch.parking else 0
        self._move(replace(launch, stage=Stage.QUEUED, admitted_at=admitted_at))

    def end(self, launch_id: str, ending: Ending) -> None:
        launch = self._live[launch_id]
        if ending.status is State.COMPLETED and (reader := self._reader_of(launch)):
            ending = replace(ending, passed_to=reader.spec.step.group or reader.name)
        spec = launch.spec
        is_aside = bool(spec.private or spec.round)  # Another launch has the result that counts.
        is_news = not (is_aside or ending.passed_to or ending.error in ("stopped", "skipped"))
        has_no_parent = isinstance(spec.report_to, Nobody) and not is_aside
        ending = replace(ending, unseen=is_news, uncollected=has_no_parent)
        self._move(replace(launch, stage=Stage.ENDED, ending=ending))

    def checkpoint(self, launch_id: str, *, urgent: bool = False, **changes: object) -> None:
        launch = self._live[launch_id]
        checkpoint = replace(launch.checkpoint, **changes)
        urgent = urgent or checkpoint.stopped_by != launch.checkpoint.stopped_by
        if checkpoint != launch.checkpoint:
            self._save(launch := replace(launch, checkpoint=checkpoint))
        self.row_changes.publish(RowChanged(launch, urgent))

    def note_asked(self, launch_id: str, ask: Ask) -> None:
        before = self._live[launch_id].checkpoint
        unanswered = tuple(dict.fromkeys((*before.unanswered, ask.question)))
        self.checkpoint(launch_id, urgent=True, unanswered=unanswered)
        if ask.for_user:
            silence = tuple(dict.fromkeys((*before.silence, ask.question)))
            self.checkpoint(launch_id, for_user=ask, silence=silence)

    def note_closed(self, launch_id: str, closed: Closed) -> None:
        before, ask = self._live[launch_id].checkpoint, closed.ask
        decision = f'"{one_line(ask.question)}" with "{one_line(closed.answer)}"'
        self.checkpoint(
            launch_id,
            urgent=True,
            unanswered=tuple(e for e in before.unanswered if e != ask.question or not closed.by),
            silence=tuple(e for e in before.silence if e != ask.question or not closed.by),
            decisions=(*before.decisions, decision) if closed.by == "parent" else before.decisions,
            for_user=None if ask.for_user else before.for_user,
        )
        if closed.by and ask.kind == "question":
            self.note_told(launch_id, f"The {closed.by} answered its question {decision}.")

    def note_told(self, launch_id: str, words: str) -> None:
        if (launch := self._live[launch_id]).spec.reviewer:
            self.checkpoint(launch_id, told=(*launch.checkpoint.told, words))

    def spend(self, launch_id: str, usage: Usage) -> None:
        launch = self._live[launch_id]
        with self._store.database.one_commit():
            self.ledger.add(launch, usage)
            while parent := self._live.get(launch.spec.parent_launch or ""):
                if launch.id == launch_id and launch.spec.round:
                    parent = replace(parent, review_cost=parent.review_cost + usage.cost.total)
                self._save(launch := replace(parent, delegated=parent.delegated + usage))
        self.spending.publish(None)

    def move_project(self, launch_id: str, old: str, project: str) -> None:
        """The project of a launch with a worktree has been renamed."""
        launch = self[launch_id]
        place = launch.workplace and replace(
            launch.workplace, worktree=moved(launch.workplace.worktree, old, project)
        )
        process = replace(launch.spec.process, cwd=moved(launch.spec.process.cwd, old, project))
        spec = replace(launch.spec, project=project, process=process)
        self._save(replace(launch, workplace=place, spec=spec))

    def note_stopped_late(self, launch_id: str, note: str) -> None:
        launch = self[launch_id]
        if ending := launch.ending:
            launch = replace(launch, ending=replace(ending, notes=(*ending.notes, note)))
            with self._store.database.one_commit():
                self._save(launch)
                self.events.publish(events.StoppedLate(launch, note))

    def _reader_of(self, launch: Launch) -> Launch | None:
        labels = (launch.spec.step.label, launch.session.path)
        for each in self._live.values():
            is_waiting = each.stage is Stage.WAITING and not each.checkpoint.stopped_by
            if is_waiting and any(step.label in labels for step in each.spec.step.awaited):
                return each
        return None

    def _move(self, launch: Launch) -> None:
        before = self._live[launch.id]
        event = _TRANSITIONS[before.stage, launch.stage]
        stages = before.stages or ((before.stage, before.started_at, False),)
        launch = replace(launch, stages=(*stages, (launch.stage, time.time(), bool(launch.outage))))
        with self._store.database.one_commit():
            self._save(launch)
            self.events.publish(event(launch))
        is_urgent = launch.stage in (Stage.ENDED, Stage.PARKED)
        self.row_changes.publish(RowChanged(launch, is_urgent))

    def _save(self, launch: Launch) -> None:
        self._hold(launch)
        self._store.update(launch)

    def _hold(self, launch: Launch) -> None:
        spec = launch.spec
        ties = {
            "parent": spec.parent,
            "parent_launch": spec.parent_launch or "",
            "step": spec.step.label,
            "batch": spec.step.batch,
        }
        if launch.stage is not Stage.ENDED:
            self._live[launch.id] = launch
            for key in ties.items():
                self._by_tie.setdefault(key, {})[launch.id] = launch
        elif self._live.pop(launch.id, None):
            for key in ties.items():
                del self._by_tie[key][launch.id]
                if not self._by_tie[key]:
                    del self._by_tie[key]
