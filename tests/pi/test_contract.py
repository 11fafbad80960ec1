"""Each story is told to real Pi and to its doubles, and the same must be seen of all."""

import asyncio
import json
import queue

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.app.demo.sandbox import RpcPi
from pi_subagents.supervisor.drivers.pi.wire import Lines, parse
from pi_subagents.supervisor.locations import EXTENSION
from tests.support.clock import fake_the_clock
from tests.support.folders import entries, entry
from tests.support.imitated_pi import ImitatedPi, text_of
from tests.support.rig_link import LinkedRig
from tests.support.world import until

NAME = "test-worker"
FAILS_ONCE = "echo looked; rm tried 2>/dev/null || { touch tried; exit 3; }"


class ModelledChild:
    """The verbs of a `FakeChild`, for a process that follows the scripted model."""

    def __init__(self, world, cue):
        self._world, self.replies = world, queue.SimpleQueue()
        world.model.on(cue, *[lambda _: self.replies.get()] * 5)

    async def says(self, text, *calls):
        self.replies.put(Reply(text, calls))

    async def streams(self, text):
        self.replies.put(self._world.hang(text))

    async def uses(self, tool, _result, **arguments):
        self.replies.put(call(tool, **arguments))

    async def asks(self, question):
        self.replies.put(call("caller_ask", question=question))

    async def gives(self, data):
        self.replies.put(call("subagent_done", data=data))

    async def finishes(self, text, stop="stop", error=""):
        if stop == "error":
            status, _, body = error.partition(": ")
            self.replies.put(Reply(json.loads(body)["message"], status=int(status)))
        else:
            self.replies.put(text)


class Stage:
    """Where a story is told. A child's task is its name."""

    async def launch(self, **more):
        await self.api.start("worker", NAME, name=NAME, **more)
        return await self.child()

    async def row(self, condition):
        async def matching():
            return condition(row := await self.api.find(NAME)) and row

        return await until(matching)

    async def seen(self, parent, count):
        """The parent's mail once it has this much, and how often that woke it."""
        await until(lambda: len(self.mail(parent)) >= count)
        wakes = await self.wakes(parent)
        return self.mail(parent), wakes


class InWorld(Stage):
    def __init__(self, world):
        self.world, self.api = world, world.api
        self.children = {name: ModelledChild(world, name) for name in (NAME, "other-worker")}

    async def child(self, name=NAME):
        return self.children[name]

    async def pi(self, reopening=None):
        return await self.world.pi(*(("--session", reopening.file) if reopening else ()))

    def mail(self, parent):
        placed = (each for each in entries(parent.file) if "mailId" in (each.get("details") or ()))
        return [(each["customType"], each["details"].get("status")) for each in placed]

    async def wakes(self, parent):
        if parent.process.takes_commands:
            await parent.idle()
        prompts = [e for e in parent.of_type("message_end") if e["message"]["role"] == "user"]
        return len(parent.of_type("agent_start")) - len(prompts)

    async def tell(self, story):
        try:
            return await story(self)
        finally:
            await self.world.end_supervisor()
            for child in self.children.values():
                child.replies.put("")  # The model may still be waiting for a reply to give.


class InRig(Stage):
    def __init__(self, rig):
        self.rig, self.api = rig, rig.api

    async def child(self, name=NAME):
        return await self.rig.at_work(name)

    async def pi(self, reopening=None):
        return await self.rig.pi("parent")

    def mail(self, parent):
        return [(mail.custom_type, mail.details.get("status")) for mail in parent.placed]

    async def wakes(self, parent):
        return parent.wakes


async def tell_in_a_rig(story, folder):
    """On a loop of its own, whose clock is fake."""

    async def tell():
        with pytest.MonkeyPatch.context() as patch:
            fake_the_clock(patch)
            async with LinkedRig(folder.resolve()) as rig:
                return await story(InRig(rig))

    return await asyncio.to_thread(asyncio.run, tell())


def outline(record):
    """What matters of an event or an entry, or None if the doubles need not have it."""
    match record:
        case {"type": "entry_appended", "entry": saved}:
            return outline(saved)
        case {"type": "custom", "customType": "subagent_launch"}:
            return "subagent_launch"
        case {"type": "custom", "customType": kind, "data": data}:
            return kind, data
        case {"message": {"role": "system"}}:
            return None
        case {"type": "message_start", "message": message}:
            return "message_start", message["role"]
        case {"type": kind, "message": message}:
            calls = [(e["name"], e["arguments"]) for e in message["content"] if "name" in e]
            fields = (message.get(name) for name in ("role", "stopReason", "toolName", "isError"))
            return kind, *fields, text_of(message), calls
        case {"type": "message_update", "assistantMessageEvent": grown}:
            return grown["delta"] if grown["type"] == "text_delta" else None
        case {"type": "tool_execution_start" | "tool_execution_end" as kind}:
            return kind, record["toolName"], record.get("args"), record.get("isError")
        case {"statusKey": "pi-subagents-tui:sessions"}:
            return None  # Only a Mac has these, and real Pi repeats them as time passes.
        case {"type": "extension_ui_request"}:
            return record["method"], record["title"], record["placeholder"]
        case {"type": "queue_update", "steering": texts}:
            return "queue_update", texts
        case {"type": "response", "command": "get_state"} | {"data": {"disposition": "handled"}}:
            return None  # These race with the rest, as the process starts and exits.
        case {"type": "response", "command": command}:
            return command, record["success"], record.get("data", {}).get("disposition")
        case {"type": "session" | "model_change" | "thinking_level_change"}:
            return None
        case {"type": "tool_execution_update"}:
            return None  # How many there are depends on timing.
    return record["type"]


def outlines(records):
    return list(filter(None, map(outline, records)))


@pytest.fixture
def wire(monkeypatch):
    """The events that reach the supervisor from its children, of the kinds that it uses."""
    heard, feed = [], Lines.feed

    def listening(self, chunk):
        lines = feed(self, chunk)
        heard.extend(json.loads(line) for line in lines if parse(line))
        return lines

    monkeypatch.setattr(Lines, "feed", listening)
    return heard


@pytest.fixture
def children_agree(world, wire, tmp_path):
    """Tells a story to real Pi, a stand-in and a `FakeChild`. Returns real Pi's result."""
    fields = ("status", "exit_code", "report", "notes", "error", "error_message", "check", "data")

    async def agree(story):
        async def observed(stage):
            wire.clear()
            await story(stage)
            result = await stage.api.wait(NAME)
            saved = entries(result.session_file)
            is_real = any(each["type"] == "model_change" for each in saved)
            seen = {name: getattr(result, name) for name in fields}
            return is_real, seen | {"events": outlines(wire), "entries": outlines(saved)}

        is_real, real = await InWorld(world).tell(observed)
        assert is_real
        assert await tell_in_a_rig(observed, tmp_path) == (False, real)
        world.use_stand_ins()
        await world.host()
        assert await InWorld(world).tell(observed) == (False, real)
        return real

    return agree


@pytest.fixture
def parents_agree(world, tmp_path):
    """Tells a story to real Pi and a `FakeParent`. Returns what it saw of real Pi."""

    async def agree(story):
        world.use_stand_ins()
        real = await InWorld(world).tell(story)
        assert await tell_in_a_rig(story, tmp_path) == real
        return real

    return agree


async def test_a_plain_answer_is_the_report(children_agree):
    async def story(stage):
        await (await stage.launch()).finishes("The answer.")

    assert (await children_agree(story))["report"] == "The answer."


async def test_an_answer_follows_a_tool_call(children_agree):
    async def story(stage):
        child = await stage.launch()
        await child.uses("bash", "found\n", command="echo found")
        await child.finishes("The answer.")

    assert (await children_agree(story))["status"] == "completed"


async def test_the_answer_to_a_question_is_its_calls_result(children_agree):
    async def story(stage):
        child = await stage.launch()
        await child.asks("Which one?")
        (ask,) = (await stage.row(lambda row: row.asks)).asks
        await stage.api.answer(ask.id, "Blue")
        await child.finishes("It is blue.")

    assert "The user answered: Blue" in str((await children_agree(story))["entries"])


async def test_a_message_waits_for_the_turn_to_end(children_agree, wire):
    async def story(stage):
        child = await stage.launch()
        await child.asks("Which one?")
        (ask,) = (await stage.row(lambda row: row.asks)).asks
        await stage.api.send(NAME, "Hurry.", may_answer=False)
        await until(lambda: any(event["type"] == "queue_update" for event in wire))
        await stage.api.answer(ask.id, "Blue")
        await child.finishes("It is blue.")

    assert ("prompt", True, "queued") in (await children_agree(story))["events"]


async def test_a_plain_answer_has_the_users_check_run(children_agree):
    async def story(stage):
        await (await stage.launch(check="echo looked")).finishes("The answer.")

    assert (await children_agree(story))["check"].passed


async def test_a_models_check_that_fails_sends_the_answer_back(children_agree):
    async def story(stage):
        await (await stage.pi()).tool("start", **entry(task=NAME, check=FAILS_ONCE))
        child = await stage.child()
        await child.finishes("The answer.")
        await child.finishes("The better answer.")

    assert (await children_agree(story))["check"].attempts == 2


async def test_a_plain_answer_that_fits_no_schema_is_sent_back(children_agree):
    async def story(stage):
        child = await stage.launch(schema={"type": "array"})
        await child.finishes("There is one.")
        await child.gives([1])

    assert (await children_agree(story))["data"] == [1]


async def test_a_providers_refusal_fails_the_launch(children_agree):
    async def story(stage):
        await (await stage.launch()).finishes("", stop="error", error='400: {"message":"Bad"}')

    assert (await children_agree(story))["error"] == "provider-error"


async def test_a_stop_in_mid_reply_keeps_the_words_so_far(children_agree):
    async def story(stage):
        await (await stage.launch()).streams("Partial finding.")
        await stage.row(lambda row: row.latest)
        await stage.api.stop(NAME)

    assert (await children_agree(story))["report"] == "Partial finding."


async def test_a_stop_aborts_a_running_command(children_agree, wire):
    async def story(stage):
        await (await stage.launch()).says("Waiting.", ("bash", {"command": "sleep 300"}))
        await until(lambda: any(event["type"] == "tool_execution_start" for event in wire))
        await stage.api.stop(NAME)

    assert (await children_agree(story))["status"] == "cancelled"


async def test_a_control_is_answered_by_its_id_whatever_its_fields(world):
    command = {"type": "prompt", "message": '/subagent-control {"unheardOf": true}'}
    real = await RpcPi.open(world.project, world.env, "-e", f"{EXTENSION}/child.ts", "-ne")
    try:
        response = await real.command("prompt", message=command["message"])
    finally:
        await real.close()
    lines, imitated = [], ImitatedPi()
    imitated._output = lines.append
    imitated._read(command | {"id": response["id"]})
    assert list(map(json.loads, lines)) == [response]


async def test_a_result_wakes_its_parent_once(parents_agree):
    async def story(stage):
        parent = await stage.pi()
        await parent.tool("start", **entry(task=NAME))
        await (await stage.child()).finishes("The answer.")
        return await stage.seen(parent, 1)

    assert await parents_agree(story) == ([("subagent_result", "completed")], 1)


async def test_a_batch_wakes_its_parent_once(parents_agree):
    async def story(stage):
        parent, names = await stage.pi(), (NAME, "other-worker")
        await parent.tool("start", children=[entry(name, name) for name in names])
        for name in names:
            await (await stage.child(name)).finishes("The answer.")
            await stage.api.wait(name)
        return await stage.seen(parent, 3)  # With the batch's summary.

    assert (await parents_agree(story))[1] == 1


async def test_a_note_is_placed_and_wakes_nobody(parents_agree):
    async def story(stage):
        parent = await stage.pi()
        await parent.tool("start", **entry(task=NAME))
        await stage.api.send(NAME, "Skip the tests.")
        return await stage.seen(parent, 1)

    assert await parents_agree(story) == ([("subagent_note", None)], 0)


async def test_a_parent_that_quits_places_its_results_and_is_not_woken(parents_agree):
    async def story(stage):
        parent = await stage.pi()
        await parent.tool("start", **entry(task=NAME))
        await parent.close()
        return await stage.seen(parent, 1)

    assert await parents_agree(story) == ([("subagent_result", "cancelled")], 0)


async def test_mail_waits_for_its_session_to_be_reopened(parents_agree):
    async def story(stage):
        parent = await stage.pi()
        await parent.tool("start", **entry(task=NAME))
        await stage.api.keep(NAME)
        await parent.close()
        await (await stage.child()).finishes("The answer.")
        await stage.api.wait(NAME)
        before = stage.mail(parent)
        return before, await stage.seen(await stage.pi(reopening=parent), len(before) + 1)

    before, (after, wakes) = await parents_agree(story)
    assert (after[len(before) :], wakes) == ([("subagent_result", "completed")], 1)
