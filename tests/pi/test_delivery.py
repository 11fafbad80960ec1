"""Each result reaches its parent's session once, whatever the parent is doing."""

import asyncio
import json

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.support.folders import custom, entries, entry
from tests.support.world import bash, is_alive, until, with_stand_ins

COMMANDS = """
pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
pi.registerCommand("back", { handler: (id, ctx) => ctx.navigateTree(id) });
"""


async def ended(world, count=1):
    async def enough():
        return len(await world.api.history()) >= count

    await until(enough)


@pytest.mark.parametrize(("deliver", "seen_at"), [("followUp", 2), ("steer", 1)])
@pytest.mark.stand_ins
async def test_results_that_meet_a_busy_parent_cost_one_turn_together(world, deliver, seen_at):
    world.settings(deliver=deliver)
    children, busy, parent = world.gate(), world.gate(), await world.pi()
    world.model.on("Work", children.before("The report."))
    await parent.tool("start", children=[entry(f"worker-{n}") for n in range(2)])
    cue = await parent.begin(busy.before(bash("true")), "My answer.")
    children.set()
    await ended(world, 2)
    busy.set()
    await until(lambda: len(parent.mail()) == 2)
    await parent.idle()
    counts = [request.text.count("The report.") for request in world.model.asked(cue)]
    assert counts == [0] * seen_at + [2]


@pytest.mark.stand_ins
async def test_a_question_reaches_a_busy_parent_before_its_answer(world):
    asking, busy, parent = world.gate(), world.gate(), await world.pi()
    started = await parent.start(asking.before(call("caller_ask", question="Which?")))
    cue = await parent.begin(busy.before(bash("true")))
    asking.set()
    await world.row(started, lambda row: row.asks)
    busy.set()
    await parent.idle()
    assert "Which?" in world.model.asked(cue)[1].last


async def test_esc_in_interactive_pi_loses_no_result_and_starts_no_run(world):
    world.model.on("Work", "The report.")
    world.model.on("Go", call("subagent", action="start", **entry()), world.hang("Thinking on"))
    file = world.root / "parent.jsonl"
    pi = world.terminal("pi", "--session", file, "Go")
    await pi.shows("Thinking on")
    await ended(world)
    requests = len(world.model.requests)
    pi.type("\x1b")
    await pi.shows("Subagent test-worker")
    assert len(world.model.requests) == requests
    world.model.on("Next", "Read it.")
    pi.type("Next\r")
    await pi.shows("Read it.")
    assert (
        len(custom(file, "subagent_result"))
        == world.model.requests[-1].text.count("The report.")
        == 1
    )


@pytest.mark.stand_ins
async def test_a_failing_parent_keeps_the_result(world):
    child, failing, parent = world.gate(), world.gate(), await world.pi()
    started = await parent.start(child.before("The report."))
    await parent.begin(failing.before(Reply("Bad key", status=401)))
    child.set()
    await ended(world)
    failing.set()
    await parent.result(started)
    await parent.run("Mended.")
    assert len(parent.mail()) == world.model.requests[-1].text.count("The report.") == 1


@pytest.mark.stand_ins
async def test_a_compacting_parent_gets_the_result_afterwards(world):
    world.pi_settings(compaction={"keepRecentTokens": 10})
    child, summary, parent = world.gate(), world.gate(), await world.pi()
    started = await parent.start(child.before("The report."))
    await parent.run("Many words. " * 200)
    world.model.otherwise = lambda r: "Noted." if r.tools else summary.wait() and "Summary."
    parent.write({"type": "compact"})
    await until(lambda: parent.of_type("compaction_start"))
    child.set()
    await ended(world)
    summary.set()
    await parent.result(started)
    await until(lambda: "The report." in world.model.requests[-1].text)
    assert "<subagent-roster>" in world.model.requests[-1].text


@pytest.mark.parametrize("command", ["/again", *with_stand_ins("/back")])
async def test_children_survive_a_reload_and_a_change_of_branch(world, command):
    world.extension(COMMANDS)
    gate, parent = world.gate(), await world.pi()
    await parent.run("Early answer.")
    early = entries(parent.file)[-1]["id"]
    started = await parent.start(gate.before("The report."))
    await parent.prompt(f"{command} {early}")
    gate.set()
    assert (await parent.result(started))["status"] == "completed"
    await until(lambda: "The report." in world.model.requests[-1].text)
    assert ("Started test-worker" in world.model.requests[-1].text) == (command == "/again")
    assert len(parent.mail()) == 1


@pytest.mark.parametrize("how", ["quit", *with_stand_ins("new_session", "fork")])
async def test_leaving_a_session_cancels_its_children_with_one_result_each(world, how):
    world.settings(maxConcurrent=1)
    parent = await world.pi()
    running = await parent.start(bash("sleep 300 >/dev/null 2>&1 & echo $! > pid"), world.hang())
    queued = await parent.start("Never.", name="queued-worker")
    await world.row(running, lambda row: row.latest)
    if how == "quit":
        await parent.close()
    else:
        prompt = next(e for e in entries(parent.file) if e.get("message", {}).get("role") == "user")
        assert (await parent.command(how, entryId=prompt["id"]))["success"]
    assert not is_alive(await world.pid_in("pid"))
    results = {mail["details"]["id"]: mail["details"] for mail in parent.mail()}
    assert [results[each["id"]]["status"] for each in (running, queued)] == ["cancelled"] * 2
    assert results[running["id"]]["report"] == "Partial finding."
    if how == "new_session":
        parent.file = (await parent.command("get_state"))["data"]["sessionFile"]
        again = await parent.delegate("Again.", sessionFile=running["sessionFile"])
        assert again["report"] == "Again."
        assert len(parent.mail()) == 1
    elif how == "quit":
        reopened = await world.pi("--session", parent.file)
        await reopened.run("Back.")
        assert len(reopened.mail()) == 2


@pytest.mark.stand_ins
async def test_quitting_in_the_middle_of_a_run_keeps_the_result_for_the_reopening(world):
    parent = await world.pi()
    started = await parent.start(world.hang())
    cue = await parent.begin(world.hang())
    await until(lambda: world.model.asked(cue))
    await parent.close()
    world.model.on(cue)
    reopened = await world.pi("--session", parent.file)
    assert (await reopened.result(started))["status"] == "cancelled"


async def test_a_one_shot_parent_waits_and_can_answer_a_question(world):
    world.model.on("Work", call("caller_ask", question="Which?"), lambda r: f"Got [{r.last}]")
    answer = call("subagent", action="send", id="test-worker", message="This one")
    world.model.on("Go", call("subagent", action="start", **entry()), answer, lambda r: r.last)
    file = world.root / "parent.jsonl"
    done = await world.run("pi", "--mode", "json", "--session", file, "Go")
    assert "Got [The parent answered: This one]" in done.stdout
    assert len(world.model.asked("Go")) == 3
    assert len(custom(file, "subagent_result")) == 1


@pytest.mark.parametrize(
    "step", ["Too early.", Reply("Bad key", status=401)], ids=["answers", "fails"]
)
@pytest.mark.stand_ins
async def test_a_one_shot_parent_cannot_exit_while_a_child_lives(world, step):
    gate = world.gate()
    world.model.on("Work", gate.before(Reply("The report.", delay=1)))  # Pi exits much sooner.
    start = call("subagent", action="start", waitMs=1, **entry())
    world.model.on("Go", start, lambda _: gate.set() or step)
    await world.run("pi", "-p", "--session", file := world.root / "parent.jsonl", "Go")
    assert [mail["details"]["status"] for mail in custom(file, "subagent_result")] == ["completed"]


@pytest.mark.stand_ins
async def test_a_one_shot_parent_gets_a_ready_result_when_the_join_time_is_up(world):
    world.settings(joinMinutes=0.02)
    slow = world.gate()
    world.model.on("Hurry", "The quick report.")
    world.model.on("Dawdle", slow.before("The slow report."))
    children = [entry("quick", "Hurry"), entry("slow", "Dawdle")]
    world.model.on("Go", call("subagent", action="start", waitMs=1, children=children), "Waiting.")
    running = asyncio.create_task(world.run("pi", "-p", "Go"))
    await until(lambda: any("The quick report." in each.text for each in world.model.asked("Go")))
    slow.set()
    assert (await running).returncode == 0


@pytest.mark.stand_ins
async def test_a_parent_with_no_session_file_gets_its_result_once(world):
    parent = await world.pi("--no-session")
    started = await parent.start("The report.")
    assert started["sessionFile"].startswith(str(world.home.sessions))
    assert "parentSession" not in entries(started["sessionFile"])[0]
    await until(lambda: "The report." in world.model.requests[-1].text)
    await parent.idle()
    await world.end_supervisor()
    (request,) = await parent.run("Later.")
    assert request.text.count("The report.") == 1


@pytest.mark.stand_ins
async def test_of_two_pis_on_one_session_the_launcher_gets_the_result_or_else_the_other(world):
    def was_told(parent, words):
        return words in json.dumps(parent.of_type("message_end"))

    one, gate = await world.pi(), world.gate()
    await one.run("Hello.")
    two = await world.pi("--session", one.file)
    await two.run("Hello again.")
    await one.delegate("For the first.")
    await two.start(gate.before("For the second."))
    two.process.kill()
    await two.process.wait()
    gate.set()
    await until(lambda: was_told(one, "For the second."))
    assert was_told(one, "For the first.")
    assert not was_told(two, "For the first.")


async def test_ctrl_c_on_a_one_shot_parent_stops_its_children(world):
    world.model.on("Work", bash("echo $$ > pid; sleep 300"))
    world.model.on("Go", call("subagent", action="start", **entry()))
    pi = world.terminal("pi", "-p", "Go")
    command = await world.pid_in("pid")
    pi.type("\x03")
    result = await world.api.wait("test-worker")
    assert result.error_message == "Its parent's session closed."
    await until(lambda: not is_alive(command))


@pytest.mark.stand_ins
async def test_a_wake_never_makes_pi_reject_the_users_prompt(world):
    slow = """if (!inChild) pi.on("input", async ({ text }) => {
      if (text === "Mine") fs.writeFileSync(`${root}/checking`, "");
      while (text === "Mine" && !fs.existsSync(`${root}/go`))
        await new Promise((resolve) => setTimeout(resolve, 20));
    });"""
    world.extension(slow, "agent/extensions/slow.js")
    gate, parent = world.gate(), await world.pi()
    started = await parent.start(gate.before("The report."))
    world.model.otherwise = lambda _: (world.root / "go").touch() or Reply("Noted.", delay=1)
    prompting = asyncio.create_task(parent.command("prompt", message="Mine"))
    await until((world.root / "checking").exists)
    gate.set()
    await ended(world)
    (world.root / "go").touch()
    assert (await prompting)["success"]
    await parent.result(started)


@pytest.mark.parametrize("name", ["before-ours", "then-after-ours"])
@pytest.mark.stand_ins
async def test_a_result_that_meets_a_slow_settle_handler_is_placed_once(world, name):
    slow = """if (!inChild) pi.on("agent_settled", async () => {
      while (!fs.existsSync(`${root}/go`)) await new Promise((done) => setTimeout(done, 20));
    });"""
    world.extension(slow, f"agent/extensions/{name}.js")
    gate, parent = world.gate(), await world.pi()
    await parent.start(gate.before("The report."))
    gate.set()
    await until(lambda: any(each["type"] == "usage" for each in entries(parent.file)))
    await asyncio.sleep(0.5)  # Long enough for the mailbox to look again several times.
    (world.root / "go").touch()
    await until(lambda: "The report." in world.model.requests[-1].text)
    assert len(parent.mail()) == 1


@pytest.mark.stand_ins
async def test_a_result_that_waits_for_its_batch_and_carries_a_wake_is_placed_once(world):
    first, second, parent = world.gate(), world.gate(), await world.pi()
    alone = await parent.start(first.before("Alone."), name="alone")
    world.model.on("Quick", second.before("Quick."))
    world.model.on("Slow", world.hang())
    await parent.tool("start", children=[entry("quick", "Quick"), entry("slow", "Slow")])
    parent.process.kill()
    for gate, name in ((first, "alone"), (second, "quick")):
        gate.set()
        await world.api.wait(name)
    reopened = await world.pi("--session", parent.file)
    await reopened.result(alone)
    await until(lambda: len(reopened.mail()) > 1)
    await reopened.idle()
    assert [each["details"]["name"] for each in reopened.mail()] == ["alone", "quick"]
