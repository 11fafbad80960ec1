import pytest

from pi_subagents.supervisor.data import Ask
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.child.asks import Asks, Closed, ToParent

QUESTION = Ask("q", "question", "Which?")


def opened(ask=QUESTION, head_start=20, seconds=None):
    asks = Asks(timeout=600)
    assert kinds(asks.open(ask, 0, head_start, seconds)) == []
    return asks


def kinds(effects):
    return [type(effect) for effect in effects if isinstance(effect, ToParent | Closed)]


def test_typing_holds_the_countdown_but_never_past_the_timeout():
    asks = opened()
    for now in range(15, 600, 15):
        assert asks.tick(now) == []
        asks.hold("q", now)
    assert asks.deadline == 600
    assert kinds(asks.tick(600)) == [Closed]
    assert asks.deadline is None


def test_the_parent_is_asked_once_the_human_pauses():
    asks = opened()
    asks.hold("q", 10)
    assert kinds(asks.tick(29)) == []
    assert kinds(asks.tick(30)) == [ToParent]
    assert kinds(asks.tick(31)) == []


def test_a_question_for_humans_only_never_goes_to_a_parent():
    asks = opened(head_start=None)
    assert asks.pass_on(1) == asks.tick(599) == []


def test_an_empty_answer_is_refused_and_the_question_stays_open():
    asks = opened()
    with pytest.raises(Refusal, match="empty"):
        asks.answer("q", " ", "user")
    assert asks.question == QUESTION


@pytest.mark.parametrize(("own_timeout", "waits"), [(None, 600), (45, 45)])
def test_a_dialog_waits_as_a_question_does_but_not_past_its_own_timeout(own_timeout, waits):
    assert opened(Ask("d", "confirm", "Sure?"), None, own_timeout).deadline == waits
