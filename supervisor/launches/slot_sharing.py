"""Decides when a running child gives up its model's slot: while it waits for another."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.launches.events import RowChanged
from pi_subagents.supervisor.launches.live_launch import LiveLaunch
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.store.records import Launch, Limits, Stage


class SlotSharing:
    def __init__(self, parts: Parts, live: Mapping[str, LiveLaunch]) -> None:
        self._slots, self._records, self._live = parts.model_slots, parts.records, live
        self._in_a_wait = Counter[str]()
        self._shown: dict[str, str] = {}
        """What each row was last published as waiting for."""

    @contextmanager
    def waiting(self, launch_id: str) -> Iterator[None]:
        """While a call of this child waits for its own children."""
        self._in_a_wait += Counter([launch_id])
        try:
            yield
        finally:
            self._in_a_wait -= Counter([launch_id])

    def review(self, live: Sequence[tuple[Launch, Limits]]) -> None:
        """Before the queue is looked at, so that a child which has begun goes first."""
        self._slots.review(live)
        for launch, row in self._running_holders():
            self._live[launch.id].ask_for_slots()
            is_asking = row.question and row.state is State.ASKING  # Its parent may need the slot.
            if is_asking or self._waits_for_others(row):
                self._slots.give_up(launch)
        self._slots.serve_the_wanting()

    def free_for_those_held_up(self) -> bool:
        """Whether any slot was freed. Any tool call may be a wait, as a command's `--wait` is."""
        in_a_call = [launch for launch, row in self._running_holders() if row.tool]
        above = self._above_those_held_up() if in_a_call else ()
        freed = [each for each in in_a_call if each.id in above]
        for launch in freed:
            self._slots.give_up(launch)
        self._slots.serve_the_wanting()
        return bool(freed)

    def cause(self, launch: Launch) -> str:
        """In the words of its row, if it waits for a slot."""
        is_due = launch.stage is Stage.QUEUED or self._slots.is_wanted_by(launch)
        pattern = is_due and self._slots.full_pattern(launch)
        return f"a slot on {pattern}" if pattern else ""

    def publish(self) -> None:
        """What a launch waits for changes with no event of its own."""
        before, self._shown = self._shown, {}
        for launch in self._records.live():
            if cause := self.cause(launch):
                self._shown[launch.id] = cause
            if cause != before.get(launch.id, ""):
                self._records.row_changes.publish(RowChanged(launch, urgent=False))
        stalled = self._only_waiting_for(self._shown.keys()) if self._shown else set()
        for launch in self._records.live():
            self._live[launch.id].note_slots_wanted_below(is_all_it_waits_for=launch.id in stalled)

    def _running_holders(self) -> list[tuple[Launch, Row]]:
        running = (each for each in self._records.live() if each.stage is Stage.RUNNING)
        return [(e, self._live[e.id].row()) for e in running if self._slots.is_held_by(e)]

    def _waits_for_others(self, row: Row) -> bool:
        return row.state is State.WAITING or bool(row.tool and self._in_a_wait[row.id])

    def _only_waiting_for(self, wanting: Collection[str]) -> set[str]:
        """Those above these that do no work, and have none done under them."""
        begun = (e.id for e in self._records.live() if e.has_slot and e.id not in wanting)
        at_work = {each for each in begun if not self._waits_for_others(self._live[each].row())}
        return self._above(wanting) - at_work - self._above(at_work)

    def _above_those_held_up(self) -> set[str]:
        live = self._records.live()
        return self._above(e.id for e in live if not e.has_slot or self._slots.is_wanted_by(e))

    def _above(self, ids: Iterable[str]) -> set[str]:
        """The live launches that started these, with the tool or a command, and those above."""
        live, found = {each.id: each for each in self._records.live()}, set()
        for below in (live[each] for each in ids):
            while above := live.get(below.spec.parent_launch or below.spec.run_by):
                found.add((below := above).id)
        return found
