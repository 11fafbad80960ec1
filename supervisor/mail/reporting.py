"""Follows the launch service, and tells each parent of its own children."""

import asyncio

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Ask
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.mail import messages, waking
from pi_subagents.supervisor.mail.outbox import Outbox
from pi_subagents.supervisor.parents.pis import ConnectedPi
from pi_subagents.supervisor.protocol.events import LifecycleChanged, Notice
from pi_subagents.supervisor.store.records import PROJECT_PARENT, Ending, Launch, Nobody, Stage
from pi_subagents.supervisor.text import one_line


class Reporting:
    def __init__(self, core: Core, outbox: Outbox) -> None:
        self._core, self._outbox = core, outbox
        self._first_parked = waking.first_parked(core.launches)
        self._announced_to: dict[str, ConnectedPi] = {}
        self._counting: asyncio.Handle | None = None
        core.launches.events.subscribe(self._on_event)
        core.launches.forgotten.subscribe(outbox.forget)
        core.pis.changes.subscribe(lambda _: self._on_connections_changed())
        outbox.placements.subscribe(lambda _: self._count_subagents())

    def tell_parent(self, launch: Launch, words: str) -> None:
        """Tell a child's parent what the human did, now or when its session is reopened."""
        if not launch.spec.parent.startswith(PROJECT_PARENT) and not launch.spec.round:
            self._outbox.post(waking.NOTE, launch, messages.note(launch, words))

    def _on_event(self, event: LaunchEvent) -> None:
        launch = event.launch
        if isinstance(event, events.AskOpened) and launch.spec.round:
            self._tell_user(launch, event.ask)
        if isinstance(launch.spec.report_to, Nobody):
            return
        match event:
            case events.Submitted() | events.Admitted() | events.Requeued():
                self._announce(launch)
            case events.AskOpened(ask=ask, for_people_only=True):
                self._tell_user(launch, ask)
            case events.QuestionForParent(ask=ask):
                # It does not outlive its child, nor a child its supervisor.
                mail = messages.question(launch, ask)
                self._outbox.post(waking.QUESTION, launch, mail, stored=False)
            case events.QuestionClosed(closed=closed):
                self._outbox.withdraw(launch.spec.parent, messages.question_id(closed.ask.id))
                timed_out = closed.by is None and closed.ask.with_parent and event.child_goes_on
                if closed.by == "user" or timed_out:
                    self._outbox.post(waking.NOTE, launch, messages.question_closed(launch, closed))
            case events.Parked() if launch.last_outage and self._first_parked(launch):
                self.tell_parent(launch, messages.parked(launch, launch.last_outage))
            case events.BatchEnded():
                members = self._core.store.batch_of(launch) or [launch]
                ended = [self._core.launches.row_of(each) for each in members if each.ending]
                tally = messages.batch_ended(launch, members, ended)
                self._outbox.post(waking.TALLY, launch, tally)
            case events.StoppedLate(note=note):
                self.tell_parent(launch, f"Subagent {launch.name} has ended. {note}")
            case events.Ended() if launch.ending:
                self._announced_to.pop(launch.id, None)
                self._post_result(launch, launch.ending)
        # An ending changes no count, since an unread result takes the child's place.
        if isinstance(event, events.Submitted) and launch.spec.parent_launch and not self._counting:
            self._counting = asyncio.get_running_loop().call_soon(self._count_subagents)

    def _tell_user(self, launch: Launch, ask: Ask) -> None:
        pi = self._core.pis.parent_of(self._core.launches.topmost(launch))
        if pi and not pi.caller.profile.headless:
            words = f"{launch.name} needs you: {one_line(ask.question)} Answer with /agents."
            pi.peer.send(Notice(words))

    def _post_result(self, launch: Launch, ending: Ending) -> None:
        if ending.ping is not None:
            self._outbox.post(waking.PING, launch, messages.ping(launch, ending.ping))
        rule = waking.PASSED_ON if ending.passed_to else waking.RESULT
        self._outbox.post(rule, launch, messages.result(launch, ending))
        label = launch.spec.step.label
        is_last_reader = not label or not self._core.launches.live_where(step=label)
        if not launch.admitted_at and is_last_reader:
            self._post_unread_reports(launch)

    def _post_unread_reports(self, reader: Launch) -> None:
        """The parent had one line for each, since this launch was to read them."""
        for step in reader.spec.step.awaited:
            for each in self._core.store.members(step.label):
                if each.ending and each.ending.passed_to == (reader.spec.step.group or reader.name):
                    words = messages.worded(messages.result_for_model(each, each.ending))
                    mail = messages.note(each, f"{each.ending.passed_to} never ran. {words}")
                    self._outbox.post(waking.NEVER_READ, reader, mail)

    def _announce(self, launch: Launch) -> None:
        if pi := self._core.pis.parent_of(launch):
            self._announced_to[launch.id] = pi
            if not launch.admitted_at or launch.stage is Stage.QUEUED:
                event = messages.lifecycle(launch, "queued", launch.started_at)
            else:
                event = messages.lifecycle(launch, "running", launch.admitted_at)
            pi.peer.send(LifecycleChanged(event))

    def _on_connections_changed(self) -> None:
        for launch in self._core.launches.live():
            is_new = self._core.pis.parent_of(launch) is not self._announced_to.get(launch.id)
            if is_new and not isinstance(launch.spec.report_to, Nobody):
                self._announce(launch)
        self._count_subagents()

    def _count_subagents(self) -> None:
        """A child that delegates is not done while it has children or unread results."""
        self._counting = None
        for pi in self._core.pis.all():
            if parent_launch := pi.caller.parent_launch:
                unread = self._outbox.unread_results(pi)
                count = len(self._core.children_of(pi)) + len(unread)
                self._core.launches.count_subagents(parent_launch.id, count)
