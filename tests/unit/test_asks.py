import json

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.asks import ASK_TITLE, Asks, Closed, ToParent
from pi_subagents.supervisor.pi.events import UiRequest

QUESTION = UiRequest("q", "input", ASK_TITLE, placeholder=json.dumps({"question": "Which?"}))


def opened(request=QUESTION, head_start=20):
    asks = Asks(timeout=600)
    assert asks.open(request, 0, head_start) == []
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
    assert "q" in asks


@pytest.mark.parametrize(("own_timeout", "waits"), [(None, 600), (45_000, 45)])
def test_a_dialog_waits_as_a_question_does_but_not_past_its_own_timeout(own_timeout, waits):
    assert opened(UiRequest("d", "confirm", "Sure?", timeout=own_timeout)).deadline == waits
