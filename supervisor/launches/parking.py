"""Parks a launch that can only wait: it keeps its session and worktree, and no process or slot."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from pi_subagents.supervisor.data import Ask, State
from pi_subagents.supervisor.launches.execution import Execution
from pi_subagents.supervisor.launches.outcome import Outcome
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.queue.providers import Providers
from pi_subagents.supervisor.queue.slots import could_start
from pi_subagents.supervisor.store.records import Launch, Parking, RunStats, Stage


class Parkings:
    def __init__(self, records: Records, execution: Execution) -> None:
        self._records, self._execution = records, execution
        self.providers = Providers(records.live())

    def for_outcome(self, launch: Launch, outcome: Outcome, stats: RunStats) -> Parking | None:
        """None if the launch is to end with it."""
        if outcome.status is not State.FAILED or outcome.error != "provider-error":
            return None
        has_progressed = stats.turns > (launch.parking.stats.turns if launch.parking else 0)
        outage = self.providers.failed(
            launch, outcome.error_message or "", has_progressed=has_progressed
        )
        if outage is None:
            return None
        outage = replace(outage, error=self._execution.mask(launch, outage.error))
        return Parking(time.time(), stats, outcome.report, outage=outage)

    def for_question(self, ask: Ask, stats: RunStats, findings: str) -> Parking:
        return Parking(time.time(), stats, findings, ask=ask)

    def review(self, live: Sequence[Launch]) -> list[str]:
        """Returns those that have waited for as long as they may."""
        self.providers.review(live)
        overdue = []
        for launch in (each for each in live if could_start(each) and self.providers.is_down(each)):
            if (fallback := launch.spec.fallback) and self.providers.has_fallback(launch):
                self.move(launch, fallback, priced=fallback.priced)
            elif self.providers.is_hopeless(launch):
                overdue.append(launch.id)
        return overdue

    def move(self, launch: Launch, model: Model, *, priced: bool) -> None:
        """To another model, for a launch that has no process."""
        spec = replace(
            launch.spec,
            process=replace(launch.spec.process, model=model),
            priced=priced,
            fallback=None,
        )
        self._records.respecify(
            launch.id, replace(spec, moved_from=launch.spec.process.model.reference)
        )
        if launch.stage is Stage.PARKED and launch.parking and launch.parking.outage:
            self._records.requeue(launch.id)
