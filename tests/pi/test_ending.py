"""How a real child ends: verdicts, settle reports, stop reasons, stops and budgets."""

import json
import os
import signal

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from tests.support.folders import custom, entries
from tests.support.world import bash, until

FOR_EVER = "() => new Promise(() => setInterval(() => {}, 99))"
STUCK_CLEANUP = f'pi.events.on("pi-subagents:pending-work:v1", (c) => c.cleanup({FOR_EVER}));'
BACKGROUND_TASK = """
let running = false;
pi.registerTool({ name: "background", label: "x", description: "x", parameters: { type: "object" },
  async execute() {
    running = true;
    const timer = setInterval(() => {
      if (!fs.existsSync(`${root}/finish`)) return;
      clearInterval(timer);
      running = false;
      pi.sendUserMessage("The build finished.");
    }, 20).unref();
    return { content: [{ type: "text", text: "started" }] };
  } });
pi.events.on("pi-subagents:pending-work:v1", (child) => {
  child.pending(() => (running ? [{ id: "t1", name: "the build" }] : []));
  child.cleanup(async () => fs.appendFileSync(`${root}/cleanups`, "x"));
});
"""


def settles(result):
    return [each["data"]["state"] for each in custom(result["sessionFile"], "subagent_settle")]


async def test_a_result_says_how_the_child_ended(world):
    kept, odd = Reply("Kept.", [("ls", {})]), "Lone \ud83d and \u2028."
    cases = [
        ([odd], "completed", odd, ""),
        ([Reply("Last words.", [("subagent_done", {})])], "completed", "Last words.", ""),
        ([Reply("Half a", finish="length", tokens=50)], "completed", "Half a", "cut off"),
        (["", ""], "idle", "", "without saying anything"),
        ([kept, Reply("No!", status=400)], "failed", "Kept.", "No!"),
    ]
    parent = await world.pi()
    for steps, status, report, words in cases:
        result = await parent.delegate(*steps)
        assert result["status"] == status
        assert result["report"] == report
        assert words in result["text"]
        assert (result["exitCode"] == 0) == (status == "completed")


async def test_a_retry_shows_and_its_answer_is_the_result(world):
    gate, parent = world.gate(), await world.pi()
    replies = iter([lambda _: Reply("Slow down", status=429), gate.before("Second try.")])
    started = await parent.start(lambda request: next(replies)(request))
    assert "Slow down" in (await world.row(started, lambda r: r.state is State.RETRYING)).activity
    gate.set()
    assert (await parent.result(started))["report"] == "Second try."


async def test_an_overflow_is_compacted_and_a_message_sent_meanwhile_arrives(world):
    world.pi_settings(compaction={"keepRecentTokens": 10})
    gate, overflow = world.gate(), Reply("prompt is too long: 300000 tokens", status=400)
    world.model.otherwise = lambda r: "After." if r.tools else gate.wait() and "The summary."
    parent = await world.pi()
    started = await parent.start(bash("seq 2000"), bash("seq 3000"), overflow)
    await world.row(started, lambda row: row.state is State.COMPACTING)
    for words in ("First.", "Second."):
        await world.api.send(started["id"], words)
    world.model.on(started["cue"])
    gate.set()
    result = await parent.result(started)
    assert result["status"] == "completed"
    assert result["report"] == "After."
    session = entries(result["sessionFile"])
    paid = [
        e.get("message", e)["usage"]["cost"]["total"]
        for e in session
        if "usage" in e.get("message", e)
    ]
    assert any(each["type"] == "compaction" for each in session)
    assert result["cost"] == pytest.approx(sum(paid))
    assert 0 < json.dumps(session).index("] First.") < json.dumps(session).index("] Second.")


async def test_a_ping_and_a_report_beside_another_call_both_arrive_and_end_the_run(world):
    calls = [("caller_ping", {"message": "FYI"}), ("subagent_done", {"report": "Final."})]
    parent = await world.pi()
    result = await parent.delegate(Reply(calls=[*calls, ("ls", {})]), "Afterthought.")
    assert parent.mail("subagent_ping")[0]["details"]["message"] == "FYI"
    assert result["status"] == "completed"
    assert result["report"] == "Final."
    assert len(result["requests"]) == 1


async def test_a_ping_comes_before_the_one_result_and_says_how_to_reply(world):
    parent = await world.pi()
    result = await parent.delegate(call("caller_ping", message="Need a key."))
    ping, last = [e for e in entries(parent.file) if "mailId" in (e.get("details") or {})]
    assert ping["customType"] == "subagent_ping"
    assert last["customType"] == "subagent_result"
    assert ping["details"]["message"] == "Need a key."
    assert "expectsReply" not in ping["details"]
    assert f'use send, id "{result["name"]}"' in ping["content"]


async def test_pending_work_holds_a_child_until_it_wakes_it(world):
    world.extension(BACKGROUND_TASK)
    world.model.on("The build finished.", "It built.")
    parent = await world.pi()
    started = await parent.start(call("background"), "Waiting for the build.")
    await world.row(started, lambda row: row.state is State.WAITING)
    world.skip(600)
    (job,) = (await parent.tool("status"))["jobs"]
    assert job["status"] == "active"
    assert job["waitingOn"] == ["the build"]
    assert not (world.root / "cleanups").exists()
    (world.root / "finish").touch()
    result = await parent.result(started)
    assert result["report"] == "Waiting for the build.\n\nIt built."
    assert settles(result) == ["waiting", "done"]
    assert (world.root / "cleanups").read_text() == "x"


async def test_a_waiting_child_takes_a_prompt_and_a_verdict_names_the_work_it_stops(world):
    world.extension(BACKGROUND_TASK)
    world.model.on("Give up.", call("subagent_done", report="Gave up."))
    parent = await world.pi()
    started = await parent.start(call("background"), "Waiting.")
    await world.row(started, lambda row: row.state is State.WAITING)
    assert (await parent.tool("send", id=started["id"], message="Give up."))["delivery"] == "prompt"
    result = await parent.result(started)
    assert result["status"] == "completed"
    assert "which was stopped: the build" in result["text"]


async def test_the_idle_budget_and_a_time_limit_each_keep_the_findings(world):
    world.extension(BACKGROUND_TASK)
    parent = await world.pi()
    idle = await parent.start(call("background"), "Waiting.")
    slow = await parent.start(world.hang(), name="slow-worker", timeoutMs=600_000)
    await world.row(idle, lambda row: row.state is State.WAITING)
    await world.row(slow, lambda row: row.latest)
    for started, seconds, error, report in (
        (slow, 600, "timeout", "Partial finding."),
        (idle, 3000, "idle-timeout", "Waiting."),
    ):
        world.skip(seconds)
        expected = {"status": "timed-out", "error": error, "report": report}
        assert (result := await parent.result(started)).items() >= expected.items()
    assert "which was stopped: the build" in result["text"]


async def test_a_malformed_answer_about_pending_work_means_waiting(world):
    world.extension("""
        const answers = [() => 7, () => { throw Error(); }, null];
        let runs = 0;
        pi.on("agent_start", () => void runs++);
        pi.events.on("pi-subagents:pending-work:v1", (child) =>
          child.pending(answers[runs - 1]));""")
    started = await (await world.pi()).start("Answer.")
    for runs in (1, 2, 3):
        await until(lambda runs=runs: len(settles(started)) == runs)
        await world.row(started, lambda row: row.state is State.WAITING)
        assert settles(started) == ["waiting"] * runs
        await world.api.send(started["id"], "Again.")


async def test_a_verdict_outranks_a_stop_that_races_it(world):
    await world.host(term=0.3, kill=0.8)
    world.extension(STUCK_CLEANUP)
    parent = await world.pi()
    started = await parent.start(call("subagent_done", report="Final."))
    await world.row(started, lambda row: row.tool == "subagent_done")
    await parent.tool("stop", id=started["id"])
    result = await parent.result(started)
    assert result["status"] == "completed"
    assert result["exitCode"] == 0
    assert result["report"] == "Final."


async def test_a_report_does_not_wait_for_a_child_that_will_not_exit(world):
    await world.host(close=600, term=0.3, kill=0.8)
    world.extension(f'if (inChild) pi.on("session_shutdown", {FOR_EVER});')
    assert (await (await world.pi()).delegate("Answer."))["report"] == "Answer."
    assert world.processes()
    world.skip(600)
    await until(lambda: not world.processes())


@pytest.mark.stand_ins
async def test_a_frozen_child_is_killed_after_a_stop(world):
    await world.host(term=0.3, kill=0.8)
    parent = await world.pi()
    started = await parent.start(world.hang())
    os.kill((await world.row(started, lambda row: row.latest)).pid, signal.SIGSTOP)
    await world.api.stop(started["id"])
    result = await parent.result(started)
    assert result["status"] == "cancelled"
    assert result["report"] == "Partial finding."
    assert "The user stopped it." in result["text"]


async def test_a_child_that_cannot_start_fails_once_and_is_resumed_with_its_task(world):
    world.define("scout", body="The role.")
    world.extension(
        'if (inChild && !fs.existsSync(`${root}/mended`)) throw new Error("On purpose");'
    )
    parent = await world.pi()
    result = await parent.delegate("Never.", agent="scout")
    assert result["status"] == "failed"
    assert "status 1, before it took the task" in result["errorMessage"]
    assert "On purpose" in result["errorMessage"]
    (world.root / "mended").touch()
    again = await parent.delegate("Now.", sessionFile=result["sessionFile"])
    assert again["requests"][0].last.endswith(result["task"])
    assert "The role." in again["requests"][0].text


async def test_a_dialog_while_a_child_starts_is_named_in_its_failure(world):
    world.extension('pi.on("session_start", (_, ctx) => inChild && ctx.ui.confirm("Allow?", "x"));')
    parent = await world.pi()
    started = await parent.start("Never.")
    await world.row(started, lambda row: row.asks or not row.live)
    world.skip(60)
    result = await parent.result(started)
    assert result["status"] == "failed"
    assert 'the dialog "Allow?"' in result["errorMessage"]


async def test_a_child_with_no_key_fails_in_pis_own_words(world):
    models = json.loads((world.home.agent_dir / "models.json").read_text())
    parent = await world.pi()
    del models["providers"]["scripted"]["apiKey"]
    world.write("agent/models.json", models)
    result = await parent.delegate("Never.")
    assert result["status"] == "failed"
    assert "No API key" in result["errorMessage"]


async def test_a_spawn_that_fails_is_in_the_launchs_own_result_and_wakes_nobody(world):
    broken = world.write("not-a-program", "#!/no/such/interpreter\n")
    broken.chmod(0o755)
    parent = await world.pi(PI_SUBAGENT_PI_COMMAND=str(broken))
    reply = await parent.start("Never.")
    assert reply["status"] == "failed"
    assert reply["error"] == "start-failed"
    assert "do not poll" not in reply["text"]
    assert len(parent.mail()) == 1
    assert len(parent.of_type("agent_start")) == 1


async def test_junk_on_stdout_and_a_20_mb_event_do_no_harm(world):
    world.extension("""
        pi.registerTool({ name: "noisy", description: "x", parameters: { type: "object" },
          async execute() {
            const junk = `junk\\n{"type":"message_end"}\\n\\\\377no newline`;
            cp.execFileSync("printf", [junk], { stdio: "inherit" });
            return { content: [{ type: "text", text: "ok" }], details: "x".repeat(20 << 20) };
          } });""")
    result = await (await world.pi()).delegate(call("noisy"), "Survived.")
    assert result["report"] == "Survived."
    assert result["requests"][1].last == "ok"
