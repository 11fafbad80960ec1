"""A reviewer as part of finishing, on real Pi."""

import asyncio
import json
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import ReviewResult
from pi_subagents.supervisor.pi.session_file import entries_from
from pi_subagents.supervisor.transcripts.blocks import block_of, shown_parts
from tests.support.folders import custom
from tests.support.world import bash, until

FIRST, AGAIN = "Review another agent's work.", "The author has answered"
APPROVAL = call("subagent_done", data={"approved": True, "findings": []})
REJECTION = call("subagent_done", data={"approved": "false", "findings": ["new.txt:1: Say six."]})


def writing(content):
    write = ("write", {"path": "new.txt", "content": content})
    return Reply(calls=[write, ("subagent_done", {"report": f"It says {content}."})])


async def test_findings_go_back_and_the_fix_is_checked_and_approved(world):
    world.repository()
    world.settings(maxConcurrent=1)
    world.model.on(FIRST, bash("echo x > stray.txt"), REJECTION)
    world.model.on(AGAIN, APPROVAL)
    parent = await world.pi()
    options = {"review": "worker", "isolation": "worktree", "check": "test -e new.txt"}
    result = await parent.delegate(writing("five"), writing("six"), **options)
    assert result["status"] == "completed"
    assert result["review"] == {"approved": True, "rounds": 2, "findings": []}
    assert result["worktree"]["files"] == ["new.txt"]
    assert "- new.txt:1: Say six." in result["requests"][1].last
    first = world.model.asked(FIRST)[0]
    assert "+five" in first.last
    assert not {"edit", "write", "subagent"} & set(first.tools)
    assert "+six" in world.model.asked(AGAIN)[0].last
    states = [e["data"]["state"] for e in custom(result["sessionFile"], "subagent_check")]
    assert states == ["running", "passed"] * 2
    assert len(parent.mail()) == 1
    saved = entries_from(Path(result["sessionFile"]), 0)
    blocks = (block_of(e, None, None) for e in saved if e.type == "custom" and shown_parts(e))
    assert [e.summary for e in blocks if e.title == "review"] == ["not approved", "approved"]


@pytest.mark.parametrize("sandbox", ["none", "workspace"])
async def test_a_command_fails_when_three_rounds_have_not_approved(world, sandbox):
    world.repository()
    world.settings(sandbox=sandbox)
    world.model.on(FIRST, REJECTION)
    world.model.on(AGAIN, REJECTION)
    world.model.on("Write it.", writing("five"), "It is right.", "It is right.")
    done = await world.cli(
        "start", "worker", "Write it.", "--review", "reviewer", "--wait", "--json"
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["error"], result["review"]["rounds"]) == (1, "review-failed", 3)
    assert result["review"]["findings"] == [{"file": "new.txt", "line": 1, "text": "Say six."}]
    assert "+five" in world.model.asked(FIRST)[0].last


async def test_a_child_with_no_turn_left_is_not_sent_back(world):
    world.define("brief", "maxTurns: 1\nreview: reviewer")
    world.model.on(FIRST, REJECTION)
    started = await world.launch(bash("true"), "Done.", agent="brief")
    result = await world.api.wait(started.id)
    assert (result.error, result.review.rounds) == ("review-failed", 1)


@pytest.mark.parametrize("interrupt", [False, True])
async def test_a_message_during_a_review_is_read_before_the_child_completes(world, interrupt):
    gate = world.gate()
    world.model.on(FIRST, gate.before(APPROVAL))
    world.model.on(AGAIN, APPROVAL)
    world.model.on("Make it seven.", "It is seven.")
    started = await world.launch("Done.", review="explore")
    await until(lambda: world.model.asked(FIRST))
    await world.api.send(started.id, "Make it seven.", interrupt=interrupt)
    gate.set()
    result = await world.api.wait(started.id)
    assert (result.status, result.report) == ("completed", "Done.\n\nIt is seven.")
    assert "It is seven." in world.model.requests[-1].last


async def test_a_fork_is_reviewed(world):
    world.model.on(FIRST, APPROVAL)
    result = await (await world.pi()).delegate("Done.", context="fork", review="explore")
    assert (result["status"], result["review"]["approved"]) == ("completed", True)


async def test_it_has_no_tool_that_the_parent_lacks(world):
    world.model.on(FIRST, APPROVAL)
    parent = await world.pi("--tools", "read,subagent")
    assert (await parent.delegate("Done.", review="reviewer"))["status"] == "completed"
    assert "bash" not in world.model.asked(FIRST)[0].tools


@pytest.mark.own_supervisor
async def test_a_resume_after_the_supervisors_death_goes_on_with_the_round(world):
    world.model.on(FIRST, REJECTION)
    world.model.on(AGAIN, world.hang())
    started = await world.launch("Done.", "Fixed.", review="reviewer")
    await until(lambda: world.model.asked(AGAIN))
    await world.kill_supervisor()
    done = await world.cli("wait", started.id, "--json")
    assert "interrupted" in done.stdout
    world.model.on(FIRST, APPROVAL)
    world.model.on("Go on.", "Fixed.")
    file = started.row.session_file
    done = await world.cli("start", "--resume", file, "Go on.", "--wait", "--json")
    assert ReviewResult(**json.loads(done.stdout)["review"]).rounds == 2


async def test_a_child_that_may_delegate_does_not_take_its_reviewer_for_its_own(world):
    world.settings(maxDepth=3, maxConcurrent=1)
    world.model.on(FIRST, APPROVAL)
    world.model.on("Inner.", "Inner done.")
    inner = call("subagent", agent="worker", task="Inner.", review="reviewer", wait=True)
    result = await (await world.pi()).delegate(inner, "Done.", review="reviewer")
    assert (result["status"], result["review"]["rounds"]) == ("completed", 1)
    assert (len(world.model.asked(FIRST)), result.get("notes", [])) == (2, [])


async def test_a_one_shot_pi_waits_for_the_review(world):
    world.model.on(FIRST, APPROVAL)
    world.model.on("Work.", "Done.")
    world.model.on("Go.", call("subagent", agent="worker", task="Work.", review="reviewer"))
    await world.run("pi", "-p", "Go.")
    assert [row.state for row in await world.api.history()] == ["completed"] * 2


async def test_an_edit_behind_the_approved_report_is_not_made(world):
    world.repository()
    world.model.on(FIRST, APPROVAL)
    late = ("write", {"path": "late.txt", "content": "unseen"})
    reply = Reply(calls=[*writing("six").calls, late])
    result = await (await world.pi()).delegate(reply, review="explore", isolation="worktree")
    assert (result["status"], result["worktree"]["files"]) == ("completed", ["new.txt"])


@pytest.mark.stand_ins
async def test_a_plans_next_step_waits_for_the_approval(world):
    first = {"agent": "worker", "name": "first-step", "task": "Build.", "review": "explore"}
    second = {"agent": "worker", "name": "next-step", "task": "Ship.", "after": ["first-step"]}
    plan = world.write("plan.yaml", json.dumps([first, second]))
    world.model.on("Build.", "Built.", "Fixed.", "Fixed.")
    world.model.on(FIRST, REJECTION)
    world.model.on(AGAIN, REJECTION)
    assert (await world.cli("run", plan)).returncode == 1
    assert not world.model.asked("Ship.")
    world.model.on(FIRST, APPROVAL)
    world.model.on("Ship.", "Shipped.")
    done = await world.cli("run", plan)
    assert (done.returncode, done.stdout) == (0, "Shipped.\n")


@pytest.mark.stand_ins
async def test_a_command_that_waits_prints_the_reviewers_question(world):
    world.model.on("Work.", "Done.")
    world.model.on(FIRST, call("caller_ask", question="Is six right?"), APPROVAL)
    arguments = ("start", "worker", "Work.", "--name", "my-job", "--review", "explore", "--wait")
    waiting = asyncio.create_task(world.cli(*arguments))

    async def asks():
        return [ask for row in await world.api.status() for ask in row.asks]

    (ask,) = await until(asks)
    await world.cli("send", "my-job-review", "--ask", ask.id, "Yes.")
    done = await waiting
    assert (done.returncode, "my-job-review asks: Is six right?" in done.stderr) == (0, True)
