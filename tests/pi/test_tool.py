"""The four actions, with a real Pi parent and real children."""

from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.support.folders import custom, entries, entry
from tests.support.world import bash, until


async def test_a_launch_returns_at_once_and_its_report_wakes_the_parent_once(world):
    gate, parent = world.gate(), await world.pi()
    world.define("scout", body="Be thorough.")
    started = await parent.start(gate.before("Found it."), agent="scout")
    assert started["action"] == "start"
    assert started["status"] == "started"
    line, rule = started["text"].split("\n")
    assert line == "Started test-worker."
    assert "do not poll" in rule
    runs = len(parent.of_type("agent_start"))

    gate.set()
    result = await parent.result(started)
    await parent.idle()
    assert len(parent.of_type("agent_start")) == runs + 1
    assert world.model.requests[-1].text.count("Found it.") == 1
    (request,) = world.model.asked(started["cue"])
    assert request.last == started["cue"]
    assert "Be thorough." in request.messages[0][1]
    expected = {
        "name": "test-worker",
        "task": started["cue"],
        "agent": "scout",
        "mode": "background",
        "status": "completed",
        "deliveryState": "detached",
        "async": True,
        "exitCode": 0,
        "outputTokens": 2,
        "contextWindow": 200_000,
        "sessionFile": started["sessionFile"],
    }
    assert result.items() >= expected.items()
    assert min(result["elapsed"], result["contextTokens"]) > 0
    assert not {"error", "errorMessage", "timedOut"} & result.keys()


async def test_a_childs_session_names_its_parent_and_records_the_launch(world):
    parent = await world.pi()
    result = await parent.delegate(
        bash("env | grep -E '^(PI_SUBAGENT|NODE_OPTIONS|MALLOC)'"), "Done.", thinking="high"
    )
    path = Path(result["sessionFile"])
    assert path == Path(parent.file).parent / "subagents" / f"test-worker-{result['id']}.jsonl"
    assert entries(path)[0].items() >= {"version": 3, "parentSession": parent.file}.items()
    (launch,) = custom(path, "subagent_launch")
    recorded = {"name": "test-worker", "agent": "worker", "model": "scripted/large"}
    recorded |= {"thinking": "high", "cwd": str(world.project), "session": str(path)}
    assert launch["data"].items() >= recorded.items()
    (settle,) = custom(path, "subagent_settle")
    nothing = {"tasks": [], "subagents": 0, "commands": []}
    assert settle["data"] == {"state": "done", "waitingOn": nothing}
    env = dict(line.split("=", 1) for line in result["requests"][1].last.split("\n") if line)
    assert env.pop("PI_SUBAGENT_LAUNCH") == result["id"]
    assert env == {
        "PI_SUBAGENT_SESSION": str(path),
        "PI_SUBAGENT_NAME": "test-worker",
        "PI_SUBAGENT_AGENT": "worker",
        "PI_SUBAGENT_PARENT_SESSION": parent.file,
        "PI_SUBAGENT_ASK_TIMEOUT_MS": "600000",
    }
    own = {"subagent_done", "caller_ping", "caller_ask"}
    assert set(result["requests"][0].tools) == {"read", "bash", "edit", "write"} | own
    await until(lambda: not world.processes())
    assert not custom(path, "subagent_orphaned")


@pytest.mark.stand_ins
async def test_continuing_reopens_the_parent_and_not_a_child(world):
    parent = await world.pi()
    started = await parent.start(world.hang())
    await parent.close()
    Path(started["sessionFile"]).touch()
    assert (await world.pi("--continue")).file == parent.file


async def test_status_send_and_stop_reach_a_child_by_name_or_id(world):
    parent = await world.pi()
    wait = "until [ -e go ]; do sleep 0.05; done"
    started = await parent.start(Reply("So far.", [("bash", {"command": wait})]), world.hang())
    await world.row(started, lambda row: row.tool == "bash")
    assert "already running" in await parent.refusal(**entry(task=started["cue"]))
    status = await parent.tool("status")
    (job,) = status["jobs"]
    assert job["status"] == "active"
    assert job["currentTool"] == "bash"
    assert job["latest"] == "So far."
    assert min(job["outputTokens"], job["contextTokens"], job["sinceLastEventMs"]) > 0
    assert wait in status["text"]

    sent = await parent.tool("send", id="test-worker", message="/not-a-command Also this.")
    assert sent["delivery"] == "steer"
    (world.project / "go").touch()
    await world.row(started, lambda row: row.latest == "Partial finding.")
    assert world.model.asked(started["cue"])[1].last == " /not-a-command Also this."

    assert (await parent.tool("stop", id=started["id"]))["status"] == "stopping"
    result = await parent.result(started)
    assert result["status"] == "cancelled"
    assert result["report"] == "So far.\n\nPartial finding."
    assert "The parent stopped it." in result["text"]


async def test_status_send_and_stop_work_in_the_turn_of_the_start(world):
    world.model.on("Work", world.hang())
    parent = await world.pi()
    steps = [entry() | {"action": "start"}, {"action": "status", "id": "test-worker"}]
    steps += [{"action": "send", "id": "test-worker", "message": "Too late"}]
    steps += [{"action": "stop", "id": "test-worker"}]
    await parent.run(Reply(calls=[("subagent", step) for step in steps]))
    details = [end["result"]["details"] for end in parent.of_type("tool_execution_end")]
    assert not any(each.get("error") == "not-found" for each in details)
    result = await parent.result(next(each for each in details if each["action"] == "start"))
    assert result["status"] == "cancelled"
    assert 'It never read this message: "Too late"' in result["notes"]


async def test_a_resume_keeps_its_record_and_takes_overrides(world):
    world.define("scout", body="The role.")
    parent = await world.pi()
    first = await parent.delegate("First answer.", agent="scout", model="small")
    path, header = first["sessionFile"], entries(first["sessionFile"])[0]

    second = await parent.delegate("Second answer.", sessionFile=path)
    (request,) = second["requests"]
    assert second["name"] == "test-worker"
    assert second["agent"] == "scout"
    assert request.body["model"] == "small"
    assert request.text.count("The role.") == request.text.count("First answer.") == 1
    assert second["report"] == "Second answer."

    overrides = {"name": "other-name", "model": "large", "thinking": "low", "agent": "worker"}
    await parent.result(await parent.tool("start", sessionFile=path, task="Again", **overrides))
    latest = custom(path, "subagent_launch")[-1]["data"]
    assert latest.items() >= (overrides | {"model": "scripted/large"}).items()
    assert entries(path)[0] == header
    assert [row.name for row in await world.api.history()] == ["other-name"]


async def test_the_roster_is_hidden_and_sent_again_only_when_it_changes(world):
    world.write("agent/agents/plain.md", "---\nmode: x\n---\nNo description.")
    parent = await world.pi()
    await parent.run("One.")
    await parent.run("Two.")
    (roster,) = parent.mail("subagent_roster")
    assert not roster["display"]
    assert roster["content"].startswith("<subagent-roster>")
    assert "plain" not in roster["content"]
    world.define("scout", folder="project/.pi/agents")
    (request,) = await parent.run("Three.")
    assert "scout: The scout." in request.last


@pytest.mark.stand_ins
async def test_a_wait_gives_each_report_once_and_no_extra_wake(world):
    world.model.on("Work", "The report.")
    parent = await world.pi()
    reply = await parent.tool("start", wait=True, children=[entry("a-one"), entry("a-two")])
    assert reply["status"] == "completed"
    assert [child["deliveryState"] for child in reply["children"]] == ["awaited"] * 2
    assert world.model.requests[-1].text.count("The report.") == 2
    assert len(parent.of_type("agent_start")) == 1
    assert len(parent.mail()) == 2


@pytest.mark.stand_ins
async def test_a_wait_ends_at_its_time_or_at_esc_and_the_child_goes_on(world):
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(gate.before("Late."), wait=True, waitMs=50)
    assert started["status"] == "started"
    before = len(parent.of_type("tool_execution_start"))
    await parent.begin(call("subagent", action="status", wait=True))
    await until(lambda: len(parent.of_type("tool_execution_start")) > before)
    await parent.command("abort")
    gate.set()
    assert (await parent.result(started))["report"] == "Late."


@pytest.mark.stand_ins
async def test_waiting_for_a_child_that_just_ended_returns_its_result(world):
    parent, gate = await world.pi(), world.gate()
    world.model.on("Work", "The report.")
    waiting = call("subagent", action="status", id="test-worker", wait=True)
    cue = await parent.begin(call("subagent", action="start", **entry()), gate.before(waiting))
    await until(world.api.history)
    gate.set()
    await parent.idle()
    assert len(requests := world.model.asked(cue)) == 3
    assert requests[2].text.count("The report.") == 1
    assert parent.of_type("tool_execution_end")[1]["result"]["details"]["results"][0]["report"]
