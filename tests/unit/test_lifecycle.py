"""The pure machine: whatever happens, in whatever order, there is one result and no timer left."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.launches.lifecycle import Lifecycle, Phase
from pi_subagents.supervisor.launches.lifecycle_events import (
    Conclude,
    Exited,
    Failed,
    Interrupt,
    LifecycleEvent,
    Pending,
    Send,
    Write,
)
from pi_subagents.supervisor.launches.outcome import Cause
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi.messages import Entry, Message
from pi_subagents.supervisor.timings import Timings

HOUR = 3600
ACCEPTED = pi.Response("prompt", True, data={"disposition": "started"})
VERDICT = pi.ToolStarted("v", "subagent_done", {"report": "Final."})


def said(text, stop_reason="stop", role="assistant"):
    return pi.MessageEnded(Message(role, text, stop_reason=stop_reason))


def report(state, *tasks):
    data = {"state": state, "waitingOn": {"tasks": [{"name": task} for task in tasks]}}
    return pi.EntryAppended(Entry("custom", custom_type="subagent_settle", data=data))


class Life:
    def __init__(self, *events, limit=None):
        self.machine, self.now, self.log = Lifecycle("Task", Timings(), HOUR, limit), 0, []
        self.hear(*events)

    @classmethod
    def running(cls, *events, **options):
        return cls(
            LifecycleEvent.SPAWNED,
            LifecycleEvent.READY,
            ACCEPTED,
            pi.RunStarted(),
            *events,
            **options,
        )

    def hear(self, *events):
        for event in events:
            self.log += [(self.now, effect) for effect in self.machine.handle(event, self.now)]
        return self

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.machine.deadline) is not None and deadline <= end:
            self.now = max(self.now, deadline)
            self.hear(LifecycleEvent.TICK)
        self.now = end
        return self

    @property
    def outcomes(self):
        return [effect.outcome for _, effect in self.log if isinstance(effect, Conclude)]

    @property
    def commands(self):
        writes = (effect.command for _, effect in self.log if isinstance(effect, Write))
        return [command.get("message", command["type"]) for command in writes]

    @property
    def signals(self):
        return [(at, effect) for at, effect in self.log if isinstance(effect, str)]


EVENTS = [
    *LifecycleEvent,
    *Cause,
    *(Pending(True), Pending(False), Failed("no"), Exited(0), Exited(-9, "oops", "half")),
    *(ACCEPTED, pi.Response("prompt", False, "no"), pi.Response("abort", True)),
    pi.Response("prompt", True, data={"disposition": "handled"}),
    *(pi.RunStarted(), pi.RunSettled(), pi.CompactionStarted(), pi.CompactionEnded()),
    *(said("Text", reason) for reason in ("stop", "error", "aborted", "toolUse", "length")),
    *(VERDICT, pi.ToolEnded("v", "subagent_done", True), pi.ToolStarted("b", "bash")),
    *(
        report("done"),
        report("waiting", "job"),
        pi.UiRequest("d", "confirm"),
        pi.QueueChanged(("x",)),
    ),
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
            self.life.hear(Send(self.sent[-1]))

    @invariant()
    def at_most_one_result_and_always_a_way_to_it(self):
        machine, outcomes = self.life.machine, self.life.outcomes
        assert len(outcomes) == (machine.phase in (Phase.CLOSING, Phase.GONE))
        if machine.phase is not Phase.QUEUED:
            assert (machine.deadline is None) == (machine.phase is Phase.GONE)

    @invariant()
    def messages_go_in_order_or_are_named_in_the_result(self):
        written = list(dict.fromkeys(each for each in self.life.commands if each in self.sent))
        assert written == self.sent[: len(written)]
        for outcome in self.life.outcomes:
            assert all(each in str(outcome.notes) for each in self.sent[max(1, len(written)) :])

    def teardown(self):
        if life := getattr(self, "life", None):
            life.hear(LifecycleEvent.SPAWNED).wait(2 * HOUR)
            assert len(life.outcomes) == 1
            assert life.machine.phase == Phase.GONE
            assert life.machine.deadline is None
            assert [effect for _, effect in life.signals].count("SIGTERM") <= 1


TestAnyLife = AnyLife.TestCase
TestAnyLife.settings = settings(max_examples=300, stateful_step_count=40)


def test_a_stop_aborts_then_escalates_at_two_and_seven_seconds():
    life = Life.running(Cause.PARENT, pi.Response("abort", True)).wait(11)
    assert life.commands == ["Task", "clear_queue", "abort"]
    assert life.signals == [(0, "close"), (2, "SIGTERM"), (7, "SIGKILL")]
    assert life.outcomes == []
    assert life.wait(1).outcomes[0].status is State.CANCELLED


def test_a_finished_child_gets_ten_seconds_to_exit_after_its_result_has_gone():
    life = Life.running(said("Answer"), pi.RunSettled(), report("done"))
    assert life.outcomes[0].report == "Answer"
    assert life.wait(60).signals == [(0, "close"), (10, "SIGTERM"), (15, "SIGKILL")]


def test_an_abort_waits_for_the_prompts_response():
    life = Life(LifecycleEvent.SPAWNED, LifecycleEvent.READY, Cause.HUMAN)
    assert life.commands == ["Task"]
    assert life.hear(ACCEPTED).commands[-1] == "abort"


def test_a_message_that_crosses_the_done_report_still_runs():
    life = Life.running(said("First"), pi.RunSettled(), Send("More"), report("done"), ACCEPTED)
    assert not life.outcomes
    assert (
        life.hear(said("Second"), pi.RunSettled(), report("done")).outcomes[0].report
        == "First\n\nSecond"
    )


def test_a_silent_child_ends_after_thirty_seconds_and_a_waiting_one_does_not():
    silent = Life.running(said("Answer"), pi.RunSettled())
    assert not silent.wait(29).outcomes
    assert silent.wait(1).outcomes[0].status is State.COMPLETED
    assert not Life.running(pi.RunSettled(), report("waiting")).wait(HOUR - 1).outcomes


@pytest.mark.parametrize(
    ("event", "counts"),
    [
        *((e, True) for e in (pi.RunStarted(), said("x"), said("x", role="toolResult"))),
        *((e, True) for e in (pi.ToolStarted("b", "bash"), pi.ToolEnded("b", "bash"))),
        *((e, False) for e in (pi.ToolGrew("b"), report("waiting"), said("x", role="custom"))),
    ],
)
def test_only_the_childs_own_work_resets_the_idle_budget(event, counts):
    life = Life.running().wait(HOUR - 1).hear(event).wait(60)
    assert [outcome.status for outcome in life.outcomes] == ([] if counts else [State.TIMED_OUT])


def test_time_in_the_queue_does_not_count_towards_a_limit():
    life = Life(limit=10).wait(HOUR).hear(LifecycleEvent.SPAWNED, LifecycleEvent.READY, ACCEPTED)
    assert life.wait(9).machine.phase is Phase.RUNNING
    assert life.wait(1).machine.phase is Phase.STOPPING


@pytest.mark.parametrize(
    ("reason", "status"),
    [("aborted", State.CANCELLED), ("error", State.FAILED), ("toolUse", State.FAILED)],
)
def test_a_bad_settle_still_waits_for_the_report_and_is_judged_by_its_stop_reason(reason, status):
    life = Life.running(said("Text", reason), pi.RunSettled())
    assert not life.outcomes
    assert life.hear(report("done")).outcomes[0].status is status


@pytest.mark.parametrize("order", [(VERDICT, Cause.TIME), (Cause.TIME, VERDICT)])
def test_a_verdict_outranks_a_stop(order):
    (outcome,) = Life.running(*order, said("Later", "aborted"), Exited(143)).outcomes
    assert outcome.status == State.COMPLETED
    assert outcome.exit_code == 0
    assert outcome.report == "Final."


def test_a_blocked_verdict_is_no_verdict_and_a_new_run_clears_the_waiting_report():
    life = Life.running(VERDICT, pi.ToolEnded("v", "subagent_done", True), pi.RunSettled())
    (outcome,) = life.hear(
        report("waiting", "job"), pi.RunStarted(), Cause.PARENT, Exited(0)
    ).outcomes
    assert outcome.status == State.CANCELLED
    assert outcome.notes == ()


def test_an_interruption_aborts_and_then_says_all_that_was_unread_in_one_prompt():
    life = Life.running(Send("First"), ACCEPTED, pi.QueueChanged(("First",)), Interrupt("Now"))
    life.hear(said("", "aborted"), pi.RunSettled(), pi.Response("abort", True))
    written = [effect.command for _, effect in life.log if isinstance(effect, Write)]
    assert [each["type"] for each in written[-2:]] == ["abort", "prompt"]
    assert written[-1]["message"] == "First\n\nNow"
