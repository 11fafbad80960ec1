"""The pure machine: whatever happens, in whatever order, there is one result and no timer left."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from pi_subagents.supervisor.data import Ask, State
from pi_subagents.supervisor.drivers import events
from pi_subagents.supervisor.drivers.events import Exited, Mark, ReplyEnd
from pi_subagents.supervisor.drivers.interface import Abilities
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child.lifecycle import Deliver, Lifecycle, Pending, Phase, Say
from pi_subagents.supervisor.launches.child.outcome import Facts, judge
from pi_subagents.supervisor.protocol.child import PendingWork, Task
from pi_subagents.supervisor.store.records import LaunchSpec, Limits, RunStats
from pi_subagents.supervisor.timings import Timings

HOUR = 3600
READY = events.Ready(None, "off")
VERDICT = events.Reported("v", "Final.")


def said(text, end=ReplyEnd.ANSWERED):
    error = events.ProviderError("No.") if end is ReplyEnd.ERROR else None
    return events.Replied(text, end, error=error)


def report(state, *tasks):
    return events.Settled(state == "done", PendingWork(tuple(Task(name=task) for task in tasks)))


class Life:
    def __init__(self, *events, limit=None):
        spec = LaunchSpec(None, "", Limits(None, 1, None, HOUR, limit), "", "", "", None)
        self.machine = Lifecycle(Facts(spec, Abilities("Pi", True)), ["Task"], Timings(), now=0)
        self.now, self.log, self.outcomes = 0, [], []
        self.hear(*events)

    @classmethod
    def running(cls, *events, **options):
        return cls(READY, Mark.ACCEPTED, Mark.TURN_BEGAN, *events, **options)

    def hear(self, *events):
        for event in events:
            effects = self.machine.handle(event, self.now)
            self.log += [(self.now, effect) for effect in effects]
            self.outcomes += [self.judged() for effect in effects if effect == "conclude"]
        return self

    def judged(self):
        return judge(self.machine.facts, RunStats("", ""))

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.machine.deadline) is not None and deadline <= end:
            self.now = max(self.now, deadline)
            self.hear("tick")
        self.now = end
        return self

    @property
    def commands(self):
        sent = (e for _, e in self.log if isinstance(e, Deliver) or e == "cancel")
        return [each if each == "cancel" else each.text for each in sent]

    @property
    def signals(self):
        return [(at, e) for at, e in self.log if e in ("close", "SIGTERM", "SIGKILL")]


EVENTS = [
    *Mark,
    *Cause,
    *(READY, "tick", Pending(True), Pending(False), events.StartFailed("no")),
    *(Exited(0), Exited(-9, "oops"), Exited(None), events.Rejected("no")),
    *(said("Text", end) for end in ReplyEnd),
    *(VERDICT, events.CallEnded("v", True), events.CallBegan("b", "bash")),
    *(report("done"), report("waiting", "job"), events.Queued(("x",))),
    events.Asked(Ask("d", "confirm", "Sure?")),
]


class AnyLife(RuleBasedStateMachine):
    @initialize(limit=st.sampled_from([None, 5]), under_way=st.booleans())
    def begin(self, limit, under_way):
        self.life, self.sent = (Life.running if under_way else Life)(limit=limit), ["Task"]

    @rule(event=st.sampled_from(EVENTS))
    def happen(self, event):
        self.life.hear(event)

    @rule(seconds=st.sampled_from([0.5, 2, 7, 30, 120, HOUR]))
    def time_passes(self, seconds):
        self.life.wait(seconds)

    @rule()
    def send(self):
        if self.life.machine.listening:
            self.sent.append(f"message {len(self.sent)}")
            self.life.hear(Say(self.sent[-1]))

    @invariant()
    def at_most_one_result_and_always_a_way_to_it(self):
        machine, outcomes = self.life.machine, self.life.outcomes
        assert len(outcomes) == (machine.phase in (Phase.CLOSING, Phase.GONE))
        assert outcomes in ([], [self.life.judged()])
        assert (machine.deadline is None) == (machine.phase is Phase.GONE)

    @invariant()
    def messages_go_in_order_or_are_named_in_the_result(self):
        written = list(dict.fromkeys(each for each in self.life.commands if each in self.sent))
        assert written == self.sent[: len(written)]
        for outcome in self.life.outcomes:
            assert all(each in str(outcome.notes) for each in self.sent[max(1, len(written)) :])

    def teardown(self):
        if life := getattr(self, "life", None):
            life.wait(2 * HOUR)
            assert len(life.outcomes) == 1
            assert life.machine.phase == Phase.GONE
            assert life.machine.deadline is None
            assert [effect for _, effect in life.signals].count("SIGTERM") <= 1


TestAnyLife = AnyLife.TestCase
TestAnyLife.settings = settings(max_examples=300, stateful_step_count=40)


def test_a_stop_aborts_then_escalates_at_two_and_seven_seconds():
    life = Life.running(Cause.PARENT, Mark.CANCELLED).wait(11)
    assert life.commands == ["Task", "cancel"]
    assert life.signals == [(0, "close"), (2, "SIGTERM"), (7, "SIGKILL")]
    assert life.outcomes == []
    assert life.wait(1).outcomes[0].status is State.CANCELLED


def test_a_finished_child_gets_ten_seconds_to_exit_after_its_result_has_gone():
    life = Life.running(said("Answer"), Mark.TURN_ENDED, report("done"))
    assert life.outcomes[0].report == "Answer"
    assert life.wait(60).signals == [(10, "SIGTERM"), (15, "SIGKILL")]


def test_an_abort_waits_for_the_prompts_response():
    life = Life(READY, Cause.HUMAN)
    assert life.commands == ["Task"]
    assert life.hear(Mark.ACCEPTED).commands[-1] == "cancel"


def test_a_message_that_crosses_the_done_report_still_runs():
    life = Life.running(said("First"), Mark.TURN_ENDED, Say("More"), report("done"), Mark.ACCEPTED)
    assert not life.outcomes
    assert (
        life.hear(said("Second"), Mark.TURN_ENDED, report("done")).outcomes[0].report
        == "First\n\nSecond"
    )


def test_a_silent_child_ends_after_thirty_seconds_and_a_waiting_one_does_not():
    silent = Life.running(said("Answer"), Mark.TURN_ENDED)
    assert not silent.wait(29).outcomes
    assert silent.wait(1).outcomes[0].status is State.COMPLETED
    assert not Life.running(Mark.TURN_ENDED, report("waiting")).wait(HOUR - 1).outcomes


@pytest.mark.parametrize(
    ("event", "counts"),
    [
        *((e, True) for e in (Mark.TURN_BEGAN, said("x"), events.CallResult("b", "bash", "x"))),
        *((e, True) for e in (events.CallBegan("b", "bash"), events.CallEnded("b"))),
        *(
            (e, False)
            for e in (events.CallGrew("b", "x"), report("waiting"), events.MessageRead("x", True))
        ),
    ],
)
def test_only_the_childs_own_work_resets_the_idle_budget(event, counts):
    life = Life.running().wait(HOUR - 1).hear(event).wait(60)
    assert [outcome.status for outcome in life.outcomes] == ([] if counts else [State.TIMED_OUT])


def test_a_time_limit_counts_from_the_start_of_the_process():
    life = Life.running(limit=10)
    assert life.wait(9).machine.phase is Phase.RUNNING
    assert life.wait(1).machine.phase is Phase.STOPPING


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        (ReplyEnd.ABORTED, State.CANCELLED),
        (ReplyEnd.ERROR, State.FAILED),
        (ReplyEnd.CALLS, State.FAILED),
    ],
)
def test_a_bad_settle_still_waits_for_the_report_and_is_judged_by_its_stop_reason(reason, status):
    life = Life.running(said("Text", reason), Mark.TURN_ENDED)
    assert not life.outcomes
    assert life.hear(report("done")).outcomes[0].status is status


@pytest.mark.parametrize("order", [(VERDICT, Cause.TIME), (Cause.TIME, VERDICT)])
def test_a_verdict_outranks_a_stop(order):
    (outcome,) = Life.running(*order, said("Later", ReplyEnd.ABORTED), Exited(143)).outcomes
    assert outcome.status == State.COMPLETED
    assert outcome.exit_code == 0
    assert outcome.report == "Final."


def test_a_blocked_verdict_is_no_verdict_and_a_new_run_clears_the_waiting_report():
    life = Life.running(VERDICT, events.CallEnded("v", True), Mark.TURN_ENDED)
    (outcome,) = life.hear(
        report("waiting", "job"), Mark.TURN_BEGAN, Cause.PARENT, Exited(0)
    ).outcomes
    assert outcome.status == State.CANCELLED
    assert outcome.notes == ()


def test_an_interruption_aborts_and_then_says_all_that_was_unread_in_one_prompt():
    life = Life.running(
        Say("First"), Mark.ACCEPTED, events.Queued(("First",)), Say("Now", interrupts=True)
    )
    life.hear(said("", ReplyEnd.ABORTED), Mark.TURN_ENDED, Mark.CANCELLED)
    assert life.commands[-2:] == ["cancel", "First\n\nNow"]
