"""Runs the user's `notify` command for what needs them, once each, and waits for it nowhere."""

import asyncio
import logging

from pi_subagents.supervisor import tally
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import FAILURES, Ask, dumps
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.mail.waking import FirstOfEach, first_parked
from pi_subagents.supervisor.publisher import Tasks
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.registry import Claim
from pi_subagents.supervisor.store.records import Ending, Launch
from pi_subagents.supervisor.text import one_line

log = logging.getLogger(__name__)

GATHER_SECONDS = 5


def _has_failed(ending: Ending | None) -> bool:
    return ending is not None and (ending.status in FAILURES or ending.error == "cost-limit")


class Notifying:
    def __init__(self, core: Core) -> None:
        self._core, launches = core, core.launches
        self._first_parked, self._first_failed = first_parked(launches), FirstOfEach(launches)
        self._failures: dict[str, list[Launch]] = {}
        """By parent, those that will be told together."""
        self._tasks = Tasks()
        launches.events.subscribe(self._on_event)

    def _on_event(self, event: LaunchEvent) -> None:
        launch = event.launch
        match event:
            case events.AskOpened(ask=ask, for_people_only=True):
                self._ask(launch, ask)
            case events.QuestionForParent(ask=ask) if not self._core.pis.parent_of(launch):
                self._ask(launch, ask)
            case events.Parked() if launch.last_outage and self._first_parked(launch):
                self._send(launch, "parked", launch.name, launch.last_outage.error)
            case events.Ended() if launch.spec.round:
                pass  # A reviewer's failure becomes its child's.
            case events.Ended() if _has_failed(launch.ending) and self._command(launch):
                self._gather(launch)
            case events.BatchEnded() if self._command(launch):
                members = self._core.store.batch_of(launch)
                total = tally.of([self._core.launches.row_of(each) for each in members or [launch]])
                self._send(launch, "batch", total.name, f"{total.counts} ({total.cost})")

    def _ask(self, launch: Launch, ask: Ask) -> None:
        self._send(launch, "question", launch.name, ask.question, askId=ask.id, options=ask.options)

    def _gather(self, launch: Launch) -> None:
        """A batch's later failures are in its tally."""
        is_first, parent = self._first_failed(launch), launch.spec.parent
        if parent in self._failures:
            self._failures[parent].append(launch)
        elif is_first:
            self._failures[parent] = [launch]
            claim, loop = self._core.runners.claim(launch.client), asyncio.get_running_loop()
            loop.call_later(GATHER_SECONDS, self._send_failures, parent, claim)

    def _send_failures(self, parent: str, claim: Claim) -> None:
        with claim:
            failed = self._failures.pop(parent)
            causes = dict.fromkeys(each.ending.summary for each in failed if each.ending)
            names = listing((each.name for each in failed), 10)
            self._send(failed[0], "failure", names, listing(causes, 3))

    def _command(self, launch: Launch) -> str:
        return self._core.settings_of(launch).notify

    def _send(self, launch: Launch, event: str, name: str, text: str, **more: object) -> None:
        if command := self._command(launch):
            about = {"event": event, "name": name, "text": one_line(text, 2_000), "id": launch.id}
            line = dumps(about | more | {"project": launch.spec.project}) + "\n"
            claim = self._core.runners.claim(launch.client)
            self._tasks.start(self._run(launch.client, command, line, claim))

    async def _run(self, client: str, command: str, line: str, claim: Claim) -> None:
        with claim:
            try:
                await self._core.runners.ready(client)
                job = jobs.Notify(command, line, self._core.runners.secrets(client).env)
                ran = await self._core.runners.run(client, job)
            except Refusal as error:
                log.warning("notify could not be run: %s", error)
                return
        if ran.exit_code:
            log.warning("notify exited with status %s: %s", ran.exit_code, one_line(ran.output))
