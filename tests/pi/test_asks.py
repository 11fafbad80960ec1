"""Questions and other extensions' dialogs, from real children."""

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from pi_subagents.supervisor.errors import Refusal
from tests.support.world import until


def ask(question="Which one?", **more):
    return call("caller_ask", question=question, **more)


def echo(request):
    return request.last


async def open_ask(world, started, question="Which one?"):
    row = await world.row(started, lambda row: row.asks and row.asks[0].question == question)
    return row.asks[0]


async def test_with_no_console_the_parent_is_asked_at_once_and_send_answers(world):
    parent = await world.pi()
    started = await parent.start(ask(options=["A", "B"]), echo)
    (ping,) = await until(lambda: parent.mail("subagent_ping"))
    assert ping["details"].items() >= {"message": "Which one?", "expectsReply": True}.items()
    assert 'subagent send, id "test-worker"' in ping["content"]
    (job,) = (await parent.tool("status"))["jobs"]
    assert job["status"] == "waiting"
    assert job["ask"] == "Which one?"
    assert parent.mail() == []
    assert (await parent.tool("send", id="test-worker", message="B"))["delivery"] == "ask"
    assert (await parent.result(started))["report"] == "The parent answered: B"


async def test_one_question_is_open_at_a_time_and_it_times_out(world):
    parent = await world.pi(PI_SUBAGENT_ASK_TIMEOUT_MS="1000")
    both = Reply(calls=[("caller_ask", {"question": "One?"}), ("caller_ask", {"question": "Two?"})])
    result = await parent.delegate(both, "Went on.")
    first, second = (text for role, text in result["requests"][1].messages if role == "tool")
    assert first.startswith("No answer arrived")
    assert second.startswith("Not asked")
    assert 'Nobody answered its question: "One?"' in result["notes"]


async def test_a_question_that_does_not_block_is_pending_work_and_its_answer_a_steer(world):
    world.model.on("You asked:", echo)
    parent = await world.pi()
    started = await parent.start(ask(wait=False), "All I can do for now.")
    row = await world.row(started, lambda row: row.waiting_on)
    assert row.state == State.ASKING
    assert row.waiting_on == ("an answer",)
    assert parent.mail() == []
    await until(lambda: parent.mail("subagent_ping"))
    await parent.tool("send", id=started["id"], message="The blue one")
    assert (await parent.result(started))["report"].endswith("The parent answered: The blue one")


async def test_stopping_an_asking_child_keeps_its_question(world):
    parent = await world.pi()
    started = await parent.start(ask())
    await open_ask(world, started)
    await world.api.stop(started["id"])
    result = await parent.result(started)
    assert result["status"] == "cancelled"
    assert "Which one?" in result["text"]


DIALOGS = """
pi.registerTool({ name: "dialogs", label: "x", description: "x", parameters: { type: "object" },
  async execute(_id, _args, _signal, _update, { ui }) {
    ui.setStatus("gate", "\\x1b[31mgate on\\x1b[0m");
    const got = [await ui.select("Pick", ["a", "b"]), await ui.confirm("Sure", "Really?"),
                 await ui.input("Name"), await ui.editor("Edit", "draft")];
    return { content: [{ type: "text", text: JSON.stringify(got) }] };
  } });
"""


async def test_another_extensions_dialogs_go_to_the_human_and_never_to_the_parent(world):
    world.extension(DIALOGS)
    parent = await world.pi()
    started = await parent.start(call("dialogs"), echo)
    with pytest.raises(Refusal, match="one of: a, b"):
        await world.api.answer((await open_ask(world, started, "Pick")).id, "c")
    assert (await world.row(started)).statuses == ("gate on",)
    for question, answer in (
        ("Pick", "B"),
        ("Sure\n\nReally?", "yes"),
        ("Name", None),
        ("Edit", "x\ny"),
    ):
        await world.api.answer((await open_ask(world, started, question)).id, answer)
    assert (await parent.result(started))["report"] == '["b",true,null,"x\\ny"]'
    assert not parent.mail("subagent_ping")
