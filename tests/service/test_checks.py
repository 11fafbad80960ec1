"""Which checks are taken, and that none is passed without running."""

import asyncio

import pytest

from pi_subagents.supervisor.runner import jobs
from tests.support.folders import entry


async def test_a_check_is_refused_where_it_could_not_judge(rig):
    parent = await rig.pi()
    assert "needs bash" in await parent.refusal(**entry(agent="explore", check="true"))
    together = [entry("first-one", check="true"), entry("second-one")]
    assert '"worktree"' in await parent.refusal(children=together)
    await parent.tool("start", children=[together[0], entry("reader-one", agent="explore")])


@pytest.mark.parametrize(
    ("folder", "by_user"), [("agent/agents", True), ("project/.pi/agents", False)]
)
async def test_only_the_users_own_definition_has_its_check_run_outside_the_gates(
    rig, folder, by_user
):
    rig.define("tester", "check: npm test", folder=folder)
    await (await rig.pi(trust="granted")).start(agent="tester")
    assert rig.child().assignment["check"] == {"command": "npm test", "byUser": by_user}


async def test_a_child_that_ends_unchecked_has_failed_and_a_resume_keeps_the_check(rig):
    parent = await rig.pi()
    started = await parent.start(check="true")
    for _try in range(2):  # Only a whole answer has the check run for it.
        await rig.child().finishes("Findings.", stop="length")
    result = await parent.result(started["id"])
    assert (result.error, result.report) == ("check-failed", "Findings.")
    await parent.start(sessionFile=started["sessionFile"])
    assert rig.child().assignment["check"]["command"] == "true"


async def test_keep_running_outlasts_a_call_that_was_sent_back(rig, shell):
    row = await shell.launch()
    child = rig.child()
    (call,) = await child.says("", ("subagent_done", {"keepRunning": ["vite"]}))
    await child.tool_ends(call, "You have reported nothing yet.", error=True)
    sweeps, run = [], shell.runner.run

    async def noting(job):
        if isinstance(job, jobs.Sweep):
            sweeps.append(job)
        return await run(job)

    shell.runner.run = noting
    await child.uses("subagent_done", report="The server is up.")
    await child.settles()
    await shell.result(row.id)
    await asyncio.sleep(1)
    assert sweeps[0].tree.wanted == ("vite",)


async def test_no_check_runs_for_a_child_that_has_concluded(rig, shell):
    await shell.launch(check="touch ran")
    child, listing = rig.child(), rig.hold(jobs.ListLeftovers)
    await child.uses("caller_ping", message="Help.")
    await child.settles()
    await asyncio.sleep(0.1)
    await child.opens_dialog("input", title="pi-subagents-tui:check", placeholder="")
    await asyncio.sleep(0.1)
    listing.set()
    assert not (rig.project / "ran").exists()
