"""How a real child ends: verdicts, settle reports, stop reasons, stops and budgets."""

import json
import os
import signal

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from tests.support.world import bash, custom, entries, is_alive, until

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


@pytest.mark.parametrize(
    ("steps", "status", "report", "words"),
    [
        (["Plain."], "completed", "Plain.", "did not call subagent_done"),
        ([Reply("Last words.", [("subagent_done", {})])], "completed", "Last words.", ""),
        ([call("subagent_done", report="Given.")], "completed", "Given.", ""),
        ([Reply("Half a", finish="length", tokens=50)], "completed", "Half a", "cut off"),
        ([""], "idle", "", "without saying anything"),
        (["Lone \ud83d and \u2028."], "completed", "Lone \ud83d and \u2028.", ""),
        *(
            ([Reply("Kept.", [("ls", {})]), Reply("No!", status=s)], "failed", "Kept.", "No!")
            for s in (401, 429, 500)
        ),
    ],
    ids=["text", "done", "report", "length", "empty", "surrogate", "401", "429", "500"],
)
async def test_a_result_says_how_the_child_ended(world, steps, status, report, words):
    result = await (await world.pi()).delegate(*steps)
    assert (result["status"], result["report"]) == (status, report)
    assert words in result["text"]
    assert (result["exitCode"] == 0) == (status == "completed")


async def test_a_retry_shows_and_its_answer_is_the_result(world):
    world.pi_settings(retry={"baseDelayMs": 700})
    replies = iter([Reply("Slow down", status=429), "Second try."])
    parent = await world.pi()
    started = await parent.start(lambda _: next(replies))
    assert "Slow down" in (await world.row(started, lambda r: r.state is State.RETRYING)).activity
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
    assert (result["status"], result["report"]) == ("completed", "After.")
    session = entries(result["sessionFile"])
    paid = [
        e.get("message", e)["usage"]["cost"]["total"]
        for e in session
        if "usage" in e.get("message", e)
    ]
    assert any(each["type"] == "compaction" for each in session)
    assert result["cost"] == pytest.approx(sum(paid))
    assert 0 < json.dumps(session).index("] First.") < json.dumps(session).index("] Second.")


async def test_a_verdict_beside_another_call_still_ends_the_run(world):
    both = Reply(calls=[("subagent_done", {"report": "Final."}), ("bash", {"command": "true"})])
    result = await (await world.pi()).delegate(both, "Afterthought.")
    assert (result["status"], result["report"], len(result["requests"])) == (
        "completed",
        "Final.",
        1,
    )


async def test_a_ping_comes_before_the_one_result_and_the_child_can_be_resumed(world):
    parent = await world.pi()
    result = await parent.delegate(call("caller_ping", message="Need a key."))
    ping, last = [e for e in entries(parent.file) if "mailId" in (e.get("details") or {})]
    assert (ping["customType"], last["customType"]) == ("subagent_ping", "subagent_result")
    assert ping["details"]["message"] == "Need a key."
    assert "expectsReply" not in ping["details"]
    assert result["sessionFile"] in ping["content"]
    assert (await parent.delegate("Back.", sessionFile=result["sessionFile"]))["report"] == "Back."


async def test_pending_work_holds_a_child_until_it_wakes_it(world):
    await world.host(silence=3)
    world.extension(BACKGROUND_TASK)
    world.model.on("The build finished.", "It built.")
    parent = await world.pi()
    started = await parent.start(call("background"), "Waiting for the build.")
    await world.row(started, lambda row: row.state is State.WAITING)
    (job,) = (await parent.tool("status"))["jobs"]
    assert (job["status"], job["waitingOn"]) == ("active", ["the build"])
    assert not (world.root / "cleanups").exists()
    (world.root / "finish").touch()
    result = await parent.result(started)
    assert (result["report"], settles(result)) == ("It built.", ["waiting", "done"])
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


async def test_the_idle_budget_ends_a_waiting_child(world):
    world.settings(idleMinutes=0.1)
    world.extension(BACKGROUND_TASK)
    result = await (await world.pi()).delegate(call("background"), "Waiting.")
    assert (result["status"], result["timedOut"], result["report"]) == (
        "timed-out",
        True,
        "Waiting.",
    )
    assert "which was stopped: the build" in result["text"]
    assert result["active"] < result["elapsed"] - 2000


@pytest.mark.parametrize("answer", ["() => 7", "() => { throw new Error('x') }", "null"])
async def test_a_malformed_answer_about_pending_work_means_waiting(world, answer):
    world.extension(f'pi.events.on("pi-subagents:pending-work:v1", (c) => c.pending({answer}));')
    started = await (await world.pi()).start("Answer.")
    await world.row(started, lambda row: row.state is State.WAITING)
    assert settles(started) == ["waiting"]


async def test_a_run_that_starts_in_the_quiet_second_gives_the_result(world):
    world.extension("""
        let once = inChild;
        pi.on("agent_settled", () => {
          if (once) setTimeout(() => pi.sendUserMessage("Try again."), 200);
          once = false;
        });""")
    world.model.on("Try again.", "The retry's answer.")
    result = await (await world.pi()).delegate("Stalled.")
    assert (result["report"], settles(result)) == ("The retry's answer.", ["done"])


async def test_a_child_that_never_reports_ends_as_it_stood(world):
    await world.host(silence=1.5)
    world.extension(STUCK_CLEANUP)
    result = await (await world.pi()).delegate("Answer.")
    assert (result["status"], result["report"], settles(result)) == ("completed", "Answer.", [])
    assert "[subagents] test-worker settled and never reported" in world.home.log.read_text()


async def test_a_verdict_outranks_a_stop_that_races_it(world):
    world.extension(STUCK_CLEANUP)
    parent = await world.pi()
    started = await parent.start(call("subagent_done", report="Final."))
    await world.row(started, lambda row: row.tool == "subagent_done")
    await parent.tool("stop", id=started["id"])
    result = await parent.result(started)
    assert (result["status"], result["exitCode"], result["report"]) == ("completed", 0, "Final.")


async def test_a_report_does_not_wait_for_a_child_that_will_not_exit(world):
    await world.host(close=3, term=0.3, kill=0.8)
    world.extension(f'if (inChild) pi.on("session_shutdown", {FOR_EVER});')
    parent = await world.pi()
    first = await parent.delegate("Answer.")
    assert world.processes()
    assert (await parent.delegate("Again.", sessionFile=first["sessionFile"]))["report"] == "Again."
    await until(lambda: not world.processes())


async def test_a_frozen_child_is_killed_after_a_stop(world):
    await world.host(term=0.3, kill=0.8)
    parent = await world.pi()
    started = await parent.start(world.hang())
    os.kill((await world.row(started, lambda row: row.latest)).pid, signal.SIGSTOP)
    await world.api.stop(started["id"])
    result = await parent.result(started)
    assert (result["status"], result["report"]) == ("cancelled", "Partial finding.")
    assert "The user stopped it." in result["text"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ('throw new Error("broken on purpose");', "status 1, before it took the task"),
        (
            f'pi.on("session_start", {FOR_EVER});',
            "did not start within",
        ),
        (
            'pi.on("session_start", (_, ctx) => ctx.ui.confirm("Allow?", "x"));',
            'the dialog "Allow?"',
        ),
    ],
    ids=["throws", "hangs", "asks"],
)
async def test_a_child_that_cannot_start_fails_once_and_can_be_resumed(world, code, words):
    await world.host(start=6, term=0.3, kill=0.8)
    world.define("scout", body="The role.")
    world.extension(f"if (inChild && !fs.existsSync(`${{root}}/mended`)) {{ {code} }}")
    parent = await world.pi()
    result = await parent.delegate("Never.", agent="scout")
    assert (result["status"], result["requests"]) == ("failed", [])
    assert words in result["errorMessage"]
    assert ("broken on purpose" in result["errorMessage"]) == ("throw" in code)
    (world.root / "mended").touch()
    again = await parent.delegate("Now.", sessionFile=result["sessionFile"])
    assert again["requests"][0].last.endswith("The role.")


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
    assert (reply["status"], reply["error"]) == ("failed", "start-failed")
    assert "do not poll" not in reply["text"]
    assert (len(parent.mail()), len(parent.of_type("agent_start"))) == (1, 1)


async def test_junk_on_stdout_and_a_20_mb_event_do_no_harm(world):
    world.extension("""
        pi.registerTool({ name: "noisy", description: "x", parameters: { type: "object" },
          async execute() {
            const junk = `junk\\n{"type":"message_end"}\\n\\\\377no newline`;
            cp.execFileSync("printf", [junk], { stdio: "inherit" });
            return { content: [{ type: "text", text: "ok" }], details: "x".repeat(20 << 20) };
          } });""")
    result = await (await world.pi()).delegate(call("noisy"), "Survived.")
    assert (result["report"], result["requests"][1].last) == ("Survived.", "ok")


async def test_leftovers_are_named_and_swept_but_shared_daemons_and_strangers_are_not(world):
    await world.host(term=0.3, kill=1)
    daemon = world.write("bin/ssh-agent", "#!/bin/sh\nsleep 300 & echo $! > helper; wait\n")
    daemon.chmod(0o755)
    commands = [
        "nohup sleep 300 >/dev/null 2>&1 & echo $! > nohup",
        "setsid sh -c 'echo $$ > setsid; exec sleep 300' >/dev/null 2>&1 &",
        "sh -c 'trap \"\" TERM; echo $$ > stubborn; while :; do sleep 1; done' >/dev/null 2>&1 &",
        f"setsid {daemon} >/dev/null 2>&1 &",
        "env -i sleep 300 >/dev/null 2>&1 & echo $! > unmarked; sleep 2",
    ]
    other = await world.launch(bash("echo $$ > stranger; sleep 300"))
    result = await (await world.pi()).delegate(*map(bash, commands), "Done.")
    assert "background processes are stopped with it: " in result["text"]
    assert "others may use them: ssh-agent" in result["text"]
    for name in ("nohup", "setsid", "stubborn", "unmarked"):
        pid = await world.pid_in(name)
        await until(lambda pid=pid: not is_alive(pid), 20)
    assert is_alive(await world.pid_in("stranger"))
    helper = await world.pid_in("helper")
    assert is_alive(helper)
    os.kill(helper, signal.SIGKILL)
    await world.api.stop(other.id)


async def test_a_process_that_outlives_sigkill_is_reported_as_unconfirmed(world, monkeypatch):
    monkeypatch.setattr("pi_subagents.supervisor.children.sweep._signal", lambda *_: None)
    await world.host(term=0.1, kill=0.2, abandon=0.2)
    parent = await world.pi()
    await parent.delegate(bash("sleep 300 >/dev/null 2>&1 & echo $! > pid"), "Done.")
    (notice,) = await until(parent.notices)
    os.kill(await world.pid_in("pid"), signal.SIGKILL)
    assert "Cleanup of test-worker is unconfirmed: sleep" in notice
    assert len(parent.mail()) == 1


async def test_a_ping_and_a_report_in_one_message_both_arrive(world):
    parent = await world.pi()
    both = [("caller_ping", {"message": "FYI"}), ("subagent_done", {"report": "The report."})]
    assert (await parent.delegate(Reply(calls=both)))["report"] == "The report."
    assert parent.mail("subagent_ping")[0]["details"]["message"] == "FYI"
