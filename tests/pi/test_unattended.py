"""Each way of waiting, once on real Pi."""

import json
import os
import re
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor import system
from tests.support.world import bash, is_alive, until


async def test_a_limited_child_is_parked_and_goes_on_without_repeating_a_call(world):
    limited = [True]
    answer = lambda _: Reply("Rate limit. Try again in 2h.", status=429) if limited else "Done."  # noqa: E731
    parent = await world.pi()
    started = await parent.start(bash("echo once >> log"), answer)
    await world.row(started, lambda row: row.state == "parked")
    await until(lambda: not world.processes())
    limited.clear()
    assert (await world.cli("retry", "test-worker", "--model", "small")).returncode == 0
    assert (await parent.result(started))["report"] == "Done."
    last = world.model.asked(started["cue"])[-1]
    assert (last.body["model"], last.last[:15]) == ("small", "You were paused")
    assert (world.project / "log").read_text() == "once\n"


async def test_a_question_for_the_user_is_told_parked_and_answered_from_the_command_line(world):
    world.settings(notify='cat >> "$HOME/told"; sleep 2')
    parent = await world.pi(PI_SUBAGENT_ASK_TIMEOUT_MS="200")
    started = await parent.start(call("caller_ask", question="Delete it?", forUser=True))
    world.model.on("You were paused", lambda request: request.last)
    await world.row(started, lambda row: row.state == "parked")
    await until(lambda: not world.processes())
    told = json.loads(
        await until(lambda: (world.root / "told").exists() and (world.root / "told").read_text())
    )
    await world.cli("send", told["id"], "--ask", told["askId"], "Keep it.")
    assert "The user answered: Keep it." in (await parent.result(started))["report"]
    assert not parent.mail("subagent_ping")


async def test_in_ci_questions_are_declined_and_the_cost_is_capped(world):
    dear = Reply("Dear.", [("bash", {"command": "true"})], tokens=100_000)
    world.model.on("Job", call("caller_ask", question="May I?", forUser=True), dear, world.hang())
    done = await world.cli(
        "start", "worker", "Job", "--no-ask", "--max-cost", "0.2", "--wait", "--json"
    )
    assert "no consent" in world.model.asked("Job")[1].last
    assert json.loads(done.stdout)["error"] == "cost-limit"


async def test_a_process_that_the_child_names_goes_on_until_the_user_stops_it(world):
    await world.host(close=1)
    starts = (
        "sleep 301 >/dev/null 2>&1 & echo $! > server; sleep 302 >/dev/null 2>&1 & echo $! > litter"
    )
    done = call("subagent_done", report="It runs.", keepRunning=["sleep 301"])
    result = await (await world.pi()).delegate(bash(starts), done)
    server, litter = await world.pid_in("server"), await world.pid_in("litter")
    assert (result["report"], result["processes"]) == ("It runs.", [f"sleep (pid {server})"])
    await until(lambda: not is_alive(litter))
    assert (await world.row(result)).processes == (f"sleep (pid {server})",)
    world.model.on("Again", "Fine.")
    await world.cli("start", "--resume", "test-worker", "Again", "--wait")
    await world.cli("stop", "test-worker")
    assert not is_alive(server)


async def test_a_result_names_what_could_not_be_kept_and_what_will_not_last(world):
    done = call("subagent_done", report="They run.", keepRunning=["sleep 301 &", "vite"])
    row = await world.launch(bash("sleep 301 &"), done)
    notes = " ".join((await world.api.wait(row.id)).notes)
    await world.api.stop(row.id)
    is_warned = bool(re.search(r"sleep \(pid \d+\) may die at its next output", notes))
    assert is_warned == os.path.isdir(system.PROC)  # Nothing else tells where its output goes.
    assert 'No process matched "vite"' in notes


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_what_a_parked_child_left_is_swept_before_it_goes_on_under_a_new_supervisor(world):
    stubborn = bash("(trap '' TERM; exec sleep 301) >/dev/null 2>&1 & echo $! > litter")
    world.model.on("Job", stubborn, call("caller_ask", question="Delete?", forUser=True))
    world.model.on("You were paused", "Kept it.")
    await world.cli("start", "worker", "Job", "--name", "worker", PI_SUBAGENT_ASK_TIMEOUT_MS="200")
    row = await world.row({"id": "worker"}, lambda row: row.state == "parked")
    await world.kill_supervisor()
    await world.cli("send", row.id, "No.")
    assert (await world.api.wait(row.id)).report == "Kept it."
    assert not is_alive(await world.pid_in("litter"))


async def test_an_interactive_pi_asks_before_it_leaves_and_says_what_a_quit_cancelled(world):
    gate = world.gate()
    world.model.on("Kept", gate.before("Kept report."))
    world.model.on("Doomed", world.hang())
    for name in ("Kept", "Doomed"):
        world.model.on(
            f"Start {name}", call("subagent", name=name, task=name), f"{name} is on its way."
        )
    pi = world.terminal("pi", "Start Kept")
    await pi.shows("Kept is on its way.")
    for keys in ("\r", "\x1b[B\r"):
        pi.type("/new\r")
        await pi.shows("A subagent is at work")
        pi.type(keys)
        await until(lambda: "A subagent is at work" not in pi.text)
    await pi.shows("New session")
    pi.type("Start Doomed\r")
    await pi.shows("Doomed is on its way.")
    pi.type("/quit\r")
    await pi.shows("Quitting cancelled 1 subagent")
    assert re.search(r"start --resume doomed", pi.text)
    gate.set()
    kept = await world.api.find("kept")
    assert (await world.api.wait(kept.id)).status == "completed"
    back = await world.pi("--session", Path(kept.parent))
    assert (await until(back.mail))[0]["details"]["report"] == "Kept report."
