"""The supervisor or a runner dies. A recovered result says what the live one would have."""

import asyncio
from functools import partial
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import live_launch
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from tests.support.fake_runner import FakeRunner
from tests.support.folders import entry
from tests.support.worktrees import worktrees_of

WORK = ("bash", {"command": "make"})
DONE = ("subagent_done", {"report": "The report."})


async def answers(child, _console):
    await child.says("The answer.")


async def works(child, _console):
    await child.says("Half way.", WORK, cost=0.25)


async def gives_a_verdict(child, _console):
    await child.says("Preamble.", DONE)


async def has_its_verdict_blocked(child, _console):
    (call,) = await child.says("Preamble.", DONE)
    await child.tool_ends(call, "Blocked.", error=True)


async def pings(child, _console):
    await child.says("", ("caller_ping", {"message": "Need a key."}))


async def waits_for_work(child, _console):
    await child.says("Waiting.")
    await child.settles("waiting", "the build")


async def has_an_open_question(child, _console):
    await child.asks()


async def had_a_question_answered_later(child, console):
    await console.request(requests.Answer(await child.asks(wait=False), "Blue"))
    await child.says("Going on.", WORK)


async def had_a_question_time_out(child, _console):
    await child.asks()
    await asyncio.sleep(601)


async def has_an_unread_message(child, console):
    await console.request(requests.Send("test-worker", "Read this."))
    child.reads_prompts = False
    await console.request(requests.Send("test-worker", "And this."))


@pytest.mark.parametrize(
    "story",
    [
        *(answers, works, gives_a_verdict, has_its_verdict_blocked, pings, waits_for_work),
        *(has_an_open_question, had_a_question_answered_later, had_a_question_time_out),
        has_an_unread_message,
    ],
)
async def test_recovery_says_what_the_live_path_says_of_an_interruption(rig, story):
    console, said = await rig.shell(), []
    for supervisor_dies in (False, True):
        parent = await rig.pi()
        await parent.start()
        await story(rig.child(), console)
        await (rig.restart() if supervisor_dies else rig.child().loses_its_keeper())
        await asyncio.sleep(1)
        result = parent.results()["test-worker"]
        fields = ("status", "error", "report", "notes", "cost", "outputTokens")
        pings = [m.details["message"] for m in parent.mail("subagent_ping") if m.id[:4] == "ping"]
        said.append(({field: result.get(field) for field in fields}, pings))
    live, recovered = said
    assert recovered == live


async def test_a_verdict_that_was_still_streaming_is_no_verdict(rig):
    parent = await rig.pi()
    await parent.start()
    rig.kill_supervisor()
    rig.child().saves_unfinished("Here is my report:", ("subagent_done", {}))
    await rig.restart()
    result = parent.results()["test-worker"]
    assert result["status"] == "failed"
    assert result["error"] == "interrupted"


@pytest.mark.parametrize(("crossed", "status"), [(False, "completed"), (True, "failed")])
async def test_a_child_that_had_reported_done_is_completed_unless_it_ran_again(
    rig, crossed, status
):
    parent = await rig.pi()
    await parent.start()
    child = rig.child()
    child._listener = None  # The supervisor dies before it reads any of this.
    await child.finishes("The answer.")
    if crossed:
        child._message("user", "One more thing.")
    await rig.restart()
    assert parent.results()["test-worker"]["status"] == status


async def test_a_stop_that_was_under_way_keeps_its_cause(rig):
    parent = await rig.pi()
    await parent.start()
    rig.child().frozen = True
    await parent.tool("stop", id="test-worker")
    await rig.restart()
    assert parent.results()["test-worker"]["errorMessage"] == "The parent stopped it."


async def test_what_a_child_spent_around_the_crash_is_counted_once(rig):
    rig.settings(maxCostUsd=1)
    parent = await rig.pi()
    await parent.start()
    await rig.child().says("", WORK, cost=0.75)
    rig.child()._listener = None
    await rig.child().says("", WORK, cost=0.5)
    await rig.restart()
    assert "have cost $1.25" in await parent.refusal(**entry())


@pytest.mark.parametrize("client", ["an open Pi", "a shell that has exited"])
async def test_queued_children_run_with_their_tasks_messages_and_keys(rig, client):
    rig.settings(maxConcurrent=1)
    console = await rig.shell()
    if client == "an open Pi":
        caller = await rig.pi(env={"SOME_KEY": "secret-12345"})
        await caller.tool("start", children=[entry(f"worker-{n}", f"Task {n}") for n in range(3)])
    else:
        caller = await rig.shell(SOME_KEY="secret-12345")
        for n in range(3):
            await caller.launch(f"worker-{n}", f"Task {n}")
        await caller.disconnect()
    await console.request(requests.Send("worker-2", "Also this."))
    await rig.restart()
    await asyncio.sleep(60)
    assert (await console.result("worker-0")).error == "interrupted"
    await rig.child("worker-1").finishes()
    last = rig.child("worker-2")
    assert last.prompts[0].startswith("Task 2")
    assert last.prompts[0].endswith("\n\n[From the user] Also this.")
    assert last.job.env["SOME_KEY"] == "secret-12345"
    assert b"secret-12345" not in rig.stored()


async def test_a_child_that_had_not_yet_read_its_task_is_started_again(rig):
    rig.children_read_prompts = False
    parent = await rig.pi()
    await parent.start()
    rig.children_read_prompts = True
    await rig.restart()
    await rig.child().finishes("The report.")
    assert [mail.details["report"] for mail in parent.mail()] == ["The report."]


async def test_a_worktree_whose_set_up_was_cut_off_is_known_and_then_used(rig):
    rig.repository()
    gate, parent = rig.hold(jobs.PrepareWorktree), await rig.pi()
    started = await parent.start(isolation="worktree")
    rig.kill_supervisor()
    gate.set()
    await rig.restart()
    await rig.child().runs("echo x > new.txt")
    assert parent.results()["test-worker"]["worktree"]["dirty"]
    assert [str(path.parent) for path in worktrees_of(rig)] == [started["worktree"]["path"]]


async def test_a_live_client_replaces_its_runner_and_nothing_is_interrupted(rig):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi()
    await parent.tool("start", children=[entry("first-one"), entry("second-one")])
    await parent.kill_runner()
    await asyncio.sleep(60)
    for name in ("first-one", "second-one"):
        await rig.child(name).finishes()
    await asyncio.sleep(0.1)
    assert [each["status"] for each in parent.results().values()] == ["completed"] * 2


@pytest.mark.parametrize("with_the_supervisor", [False, True])
async def test_with_no_runner_and_no_client_launches_wait_or_resume_with_their_tasks(
    rig, with_the_supervisor
):
    rig.settings(maxConcurrent=1)
    shell = await rig.shell()
    rows = [
        await shell.launch("first-one", "Task one"),
        await shell.launch("second-one", "Task two"),
    ]
    await shell.disconnect()
    await (rig.restart(without=[shell]) if with_the_supervisor else shell.kill_runner())
    later = await rig.shell()
    assert (await later.result(rows[0].id)).error == "interrupted"
    with pytest.raises(Refusal, match="go on with: pi-subagents-tui retry second-one"):
        await later.result(rows[1].id)
    await later.launch(sessionFile=rows[0].session_file, task="Go on")
    await rig.child("first-one").finishes()
    await later.request(requests.Retry("second-one"))
    assert "Task one" not in rig.child("first-one").prompts[0]
    assert "Task two" in rig.child("second-one").prompts[0]
    assert "Do the task yourself" in rig.child("second-one").orders


async def test_with_no_runner_a_worktree_is_kept_without_running_git(rig):
    rig.repository()
    shell = await rig.shell()
    row = await shell.launch(isolation="worktree")
    await rig.restart(without=[shell])
    later = await rig.shell()
    with pytest.raises(Refusal, match="is ending"):
        await later.request(requests.Send(row.id, "Too late"))
    result = await later.result(row.id)
    assert "could not be inspected, so it is kept" in result.notes[0]
    assert Path(result.worktree.path).is_dir()


async def test_a_task_that_was_stopped_on_purpose_does_not_come_back_with_a_resume(rig):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi()
    await parent.start("first-one")
    queued = await parent.start("second-one", "Drop the tables")
    await parent.tool("stop", id="second-one")
    await rig.child("first-one").finishes()
    await parent.start(sessionFile=queued["sessionFile"], task="List the tables")
    assert "Drop" not in rig.child("second-one").prompts[0]


@pytest.mark.parametrize("job", [jobs.ListLeftovers, jobs.SaveReports])
async def test_a_job_that_fails_at_the_end_costs_neither_the_result_nor_the_sweep(rig, job):
    parent = await rig.pi()
    await parent.start()
    rig.failing_jobs[job] = OSError("Too many open files")
    rig.child().late_leftovers = ("server (pid 7)",)
    await rig.child().says("", WORK)
    await rig.child().finishes("Long. " * 20_000)
    await asyncio.sleep(1)
    assert parent.results()["test-worker"]["status"] == "completed"
    assert "server (pid 7)" in parent.mail("subagent_note")[0].content


async def test_a_start_for_a_suspended_pi_returns_and_can_be_stopped(rig):
    parent, console = await rig.pi(), await rig.shell()
    await parent.request(requests.Brief())
    parent.on_event = lambda _: None
    row = await console.launch(parent=parent.session)
    assert row.activity == "waits on its parent Pi"
    await console.request(requests.Stop(row.id))
    assert (await console.result(row.id)).status == "cancelled"


@pytest.mark.parametrize("asked", [requests.Call, partial(requests.Preview, "call")])
async def test_a_supervisor_that_dies_as_a_session_file_is_made_leaves_none(
    rig, monkeypatch, asked
):
    async def made_and_never_reported(runner, job):
        monkeypatch.setattr(FakeRunner, "run", run)
        await run(runner, job)
        await asyncio.Event().wait()

    rig.allow_spares()
    run, parent = FakeRunner.run, await rig.pi()
    monkeypatch.setattr(FakeRunner, "run", made_and_never_reported)
    rig.tasks.add(asyncio.create_task(rig.supervisor.handle(asked(entry()), parent.peer)))
    await asyncio.sleep(1)
    assert list(rig.root.glob("sessions/subagents/*"))
    await rig.restart()
    await asyncio.sleep(10)
    assert list(rig.root.glob("sessions/subagents/*")) == []


async def test_a_fault_while_deciding_still_gives_a_result(rig, shell, monkeypatch):
    def fault(*_):
        raise OSError("Anything")

    row = await shell.launch()
    monkeypatch.setattr(live_launch.LiveLaunch, "_parks_for", fault)
    await rig.child().finishes()
    rig._errors.found.clear()
    assert (await shell.result(row.id)).error == "interrupted"
