"""The four actions, with a real Pi parent and real children."""

import json
from pathlib import Path

from pi_subagents.app.demo.model import Reply, call
from tests.support.world import bash, custom, entries, entry, until


async def test_a_launch_returns_at_once_and_its_report_wakes_the_parent_once(world):
    gate, parent = world.gate(), await world.pi()
    world.define("scout", body="Be thorough.")
    started = await parent.start(gate.before("Found it."), agent="scout")
    assert (started["action"], started["status"]) == ("start", "started")
    line, rule = started["text"].split("\n")
    assert all(started[field] in line for field in ("name", "id", "sessionFile"))
    assert "do not poll" in rule
    runs = len(parent.of_type("agent_start"))

    gate.set()
    result = await parent.result(started)
    await parent.idle()
    assert len(parent.of_type("agent_start")) == runs + 1
    assert world.model.requests[-1].text.count("Found it.") == 1
    assert world.model.asked(started["cue"])[0].last == f"{started['cue']}\n\nBe thorough."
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
    assert settle["data"] == {"state": "done", "waitingOn": {"tasks": [], "subagents": 0}}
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


async def test_continuing_reopens_the_parent_and_not_a_child(world):
    parent = await world.pi()
    started = await parent.start(world.hang())
    await parent.close()
    Path(started["sessionFile"]).touch()
    assert (await world.pi("--continue")).file == parent.file


async def test_the_session_folder_can_be_chosen(world):
    parent = await world.pi(PI_SUBAGENT_SESSION_DIR=str(world.root / "elsewhere"))
    result = await parent.delegate("Done.")
    assert Path(result["sessionFile"]).parent == world.root / "elsewhere"


async def test_a_batch_mixes_launches_and_resumes_and_ignores_top_level_fields(world):
    parent = await world.pi()
    first = await parent.delegate("First.")
    children = [
        entry("new-worker"),
        {"sessionFile": first["sessionFile"], "task": "More", "name": ""},
    ]
    batch = await parent.tool("start", children=children, agent="nobody", name="Not Valid")
    assert batch["status"] == "started"
    assert [child["name"] for child in batch["children"]] == ["new-worker", "test-worker"]
    assert len(batch["text"].split("\n")) == 3
    for child in batch["children"]:
        assert (await parent.result(child))["status"] == "completed"


async def test_bad_calls_name_the_action_and_field_and_start_nothing(world):
    parent = await world.pi()
    good = entry("good-worker")
    for arguments, words in [
        ({"action": "send", "message": "x"}, "subagent send needs id."),
        ({"action": "send", "id": "x", "message": " "}, "subagent send needs message."),
        ({"action": "stop"}, "subagent stop needs id."),
        (entry() | {"title": ""}, "subagent start needs title."),
        (entry("Worker"), 'name "Worker" must be lower-kebab'),
        ({"children": [good, {"task": "x"}]}, "subagent start: children[1] needs agent."),
        ({"children": [good, good]}, 'children[1]: The name "good-worker" is used twice'),
        ({"children": [good], "sessionFile": "x"}, "sessionFile cannot stand beside children[]"),
        ({"children": [good, entry(agent="wroker")]}, 'Did you mean "worker"? Agents: explore, w'),
        (entry(model="sma"), "Choices: scripted/large, scripted/small"),
        (entry(thinking="hard"), "thinking must be one of off,"),
    ]:
        assert words in await parent.refusal(**arguments)
    await until(lambda: not (Path(parent.file).parent / "subagents").exists())
    assert await world.api.history() == await world.api.status() == []


async def test_status_send_and_stop_reach_a_child_by_name_or_id(world):
    parent = await world.pi()
    wait = "until [ -e go ]; do sleep 0.05; done"
    started = await parent.start(Reply("So far.", [("bash", {"command": wait})]), world.hang())
    await world.row(started, lambda row: row.tool == "bash")
    assert "already named" in await parent.refusal(**entry())
    status = await parent.tool("status")
    (job,) = status["jobs"]
    assert (job["status"], job["currentTool"], job["latest"]) == ("active", "bash", "So far.")
    assert min(job["outputTokens"], job["contextTokens"], job["sinceLastEventMs"]) > 0
    assert wait in status["text"]

    sent = await parent.tool("send", id="test-worker", message="/not-a-command Also this.")
    assert sent["delivery"] == "steer"
    (world.project / "go").touch()
    await world.row(started, lambda row: row.latest == "Partial finding.")
    assert world.model.asked(started["cue"])[1].last == " /not-a-command Also this."

    assert (await parent.tool("stop", id=started["id"]))["status"] == "stopping"
    result = await parent.result(started)
    assert (result["status"], result["report"]) == ("cancelled", "Partial finding.")
    assert "The parent stopped it." in result["text"]


async def test_an_id_that_is_not_live_is_an_answer_and_not_an_error(world):
    parent = await world.pi()
    result = await parent.delegate("Done.")
    for action, more in (("status", {}), ("stop", {}), ("send", {"message": "x"})):
        reply = await parent.tool(action, id="test-worker", **more)
        assert (reply["action"], reply["error"], reply["isError"]) == (action, "not-found", False)
        assert f"sessionFile {result['sessionFile']}" in reply["text"]
    assert (await parent.tool("status"))["jobs"] == []


async def test_names_and_actions_are_scoped_to_one_parent(world):
    one, two = await world.pi(), await world.pi()
    started = await one.start(world.hang())
    assert (await two.tool("stop", id=started["id"]))["error"] == "not-found"
    assert (await two.delegate("Mine."))["report"] == "Mine."
    assert not one.mail()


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
    assert (second["name"], second["agent"], request.body["model"]) == (
        "test-worker",
        "scout",
        "small",
    )
    assert request.text.count("The role.") == request.text.count("First answer.") == 1
    assert second["report"] == "Second answer."

    overrides = {"name": "other-name", "model": "large", "thinking": "low", "agent": "worker"}
    await parent.result(await parent.tool("start", sessionFile=path, task="Again", **overrides))
    latest = custom(path, "subagent_launch")[-1]["data"]
    assert latest.items() >= (overrides | {"model": "scripted/large"}).items()
    assert entries(path)[0] == header
    assert [row.name for row in await world.api.history()] == ["other-name"]


async def test_a_resume_that_fails_does_not_return_the_earlier_answer(world):
    parent = await world.pi()
    first = await parent.delegate("Earlier answer.")
    second = await parent.delegate(Reply("Bad key", status=401), sessionFile=first["sessionFile"])
    assert (second["status"], second["report"]) == ("failed", "")


async def test_each_refusal_of_a_resume(world):
    definition = world.define("scout")
    parent, other = await world.pi(), await world.pi()
    ended = await parent.delegate("Done.", agent="scout")
    running = await parent.start(world.hang(), name="busy-worker")
    header = {"type": "session", "version": 3, "id": "abc", "cwd": str(world.project)}
    bare = world.write("bare.jsonl", json.dumps(header) + "\n")
    gone = world.write("gone.jsonl", json.dumps(header | {"cwd": "/no/such"}) + "\n")
    (link := world.root / "link.jsonl").symlink_to(running["sessionFile"])
    definition.unlink()
    for who, path, words in [
        (parent, world.root / "missing.jsonl", "does not exist"),
        (parent, link, 'Use send, id "busy-worker"'),
        (parent, ended["sessionFile"], 'No agent "scout"'),
        (parent, bare, "records no agent"),
        (parent, gone, "its folder, /no/such, is gone"),
        (parent, world.write("notes.txt", "hello"), "is not a Pi session file"),
        (other, running["sessionFile"], "is in use by busy-worker"),
        (other, parent.file, "is open in a Pi"),
    ]:
        assert words in await who.refusal(sessionFile=str(path), task="More")
    adopted = await parent.delegate("Adopted.", sessionFile=str(bare), agent="worker")
    assert adopted["name"].startswith("resumed-")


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


async def test_a_wait_gives_each_report_once_and_no_extra_wake(world):
    world.model.on("Work", "The report.")
    parent = await world.pi()
    reply = await parent.tool("start", wait=True, children=[entry("a-one"), entry("a-two")])
    assert reply["status"] == "completed"
    assert [child["deliveryState"] for child in reply["children"]] == ["awaited"] * 2
    assert world.model.requests[-1].text.count("The report.") == 2
    assert len(parent.of_type("agent_start")) == 1
    assert len(parent.mail()) == 2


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


async def test_a_long_report_is_cut_with_a_path_to_the_rest(world):
    parent = await world.pi()
    fits = "\n".join(["word " * 4] * 1_999 + ["END"])
    assert (await parent.delegate(fits))["report"] == fits
    long = "é" * 40_000 + "END"
    result = await parent.delegate(long)
    assert "END" not in result["text"]
    assert Path(result["report"].split("All of it is in ")[1][:-1]).read_text() == long
    assert (await world.api.wait(result["id"])).report == long
