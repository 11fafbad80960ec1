"""Who runs when, and with whose runner."""

import asyncio
import threading
from unittest import mock

import pytest

from pi_subagents.supervisor import leases
from pi_subagents.supervisor.agents import catalog
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import events, requests
from pi_subagents.supervisor.queue import slots
from pi_subagents.supervisor.runner import jobs
from tests.support.folders import entry
from tests.support.worktrees import changes_of

NAMES = ["first-one", "second-one", "third-one", "fourth-one"]


@pytest.mark.parametrize("by", ["setting", "variable", "flag"])
async def test_the_queue_keeps_its_order_and_a_queued_child_can_be_sent_to_or_stopped(rig, by):
    rig.settings(maxConcurrent=1 if by == "setting" else 5)
    env = {"PI_SUBAGENT_MAX_SUBAGENTS": "1"} if by == "variable" else {}
    parent = await rig.pi(env=env, concurrency="1" if by == "flag" else "")
    await parent.tool("start", children=[entry(name) for name in NAMES])
    jobs = (await parent.tool("status"))["jobs"]
    assert [job["status"] for job in jobs] == ["active", "queued", "queued", "queued"]
    await parent.tool("send", id="second-one", message="Sent while queued.")
    await parent.tool("stop", id="third-one")
    for name in ("first-one", "second-one", "fourth-one"):
        assert rig.running() == [name]
        await rig.child(name).finishes()
    statuses = [parent.results()[name]["status"] for name in NAMES]
    assert statuses == ["completed", "completed", "cancelled", "completed"]
    assert rig.child("second-one").prompts[0].endswith("\n\nSent while queued.")


async def test_a_saved_setting_applies_at_once_and_a_bad_one_is_named(rig):
    rig.settings(maxConcurrent=1, deliver="soon")
    parent = await rig.pi()
    (problem,) = (await parent.request(requests.Brief())).problems
    assert 'deliver cannot be "soon"' in problem
    await parent.start("first-one")
    assert (await parent.start("second-one"))["queued"]
    rig.settings(maxConcurrent=2)
    await asyncio.sleep(1)
    assert rig.running() == ["first-one", "second-one"]


async def test_each_parent_has_slots_of_its_own(rig):
    rig.settings(maxConcurrent=1)
    await (await rig.pi()).start("first-one")
    await (await rig.pi()).start("second-one")
    assert rig.running() == ["first-one", "second-one"]


async def test_stopping_all_starts_nothing_that_was_queued(rig):
    rig.settings(maxConcurrent=2)
    parent, console = await rig.pi(), await rig.shell()
    await parent.tool("start", children=[entry(name) for name in NAMES])
    assert len(await console.request(requests.StopAll(None))) == 4
    await asyncio.sleep(1)
    assert [child.name for child in rig.children] == NAMES[:2]
    assert [result["error"] for result in parent.results().values()] == ["stopped"] * 4


async def test_each_child_is_started_by_its_own_clients_runner_with_its_environment(rig):
    rig.settings(maxConcurrent=1)
    one, two = await rig.shell(WHO="one"), await rig.shell(WHO="two")
    await one.launch("first-one")
    await two.launch("second-one")
    await two.disconnect()
    await rig.child("first-one").finishes()
    assert [(c.client, c.job.env["WHO"]) for c in rig.children] == [(one, "one"), (two, "two")]


async def test_what_the_console_starts_for_an_open_pi_is_confined_as_that_pi_is(rig):
    parent, console = await rig.pi(), await rig.shell()
    await console.launch(parent=parent.session)
    assert rig.child().client is parent


async def test_a_runner_comes_with_the_first_need_and_goes_with_the_last(rig):
    parent, shell = await rig.pi(), await rig.shell()
    await shell.states()
    assert parent.runner is shell.runner is None
    await shell.launch("first-one")
    await shell.disconnect()
    await asyncio.sleep(600)
    assert not shell.runner.gone
    await rig.child("first-one").finishes()
    assert shell.runner.gone
    await parent.request(requests.Brief())  # Its model is about to be offered the tool.
    await asyncio.sleep(299)
    assert not parent.runner.gone
    await asyncio.sleep(2)
    assert parent.runner.gone


async def test_a_runner_that_cannot_start_refuses_the_launch_with_the_cause(rig, monkeypatch):
    parent = await rig.pi()

    def fail(event):
        if isinstance(event, events.RunnerWanted):
            parent._tell(requests.RunnerFailed("No module named psutil"))

    with monkeypatch.context() as patch:
        patch.setattr(parent, "on_event", fail)
        assert "could not start. No module named psutil" in await parent.refusal(**entry())
    assert (await parent.delegate())["status"] == "completed"


async def test_a_batch_reads_the_definitions_once_and_not_on_the_event_loop(rig, monkeypatch):
    loop, loads, load = asyncio.get_running_loop(), [], catalog.load
    run_inline = loop.run_in_executor

    def run_in_a_thread(executor, work, *arguments):
        outcome = []
        thread = threading.Thread(target=lambda: outcome.append(work(*arguments)))
        thread.start()
        thread.join()
        return run_inline(executor, outcome.pop)

    def recording(*arguments):
        loads.append(threading.current_thread() is threading.main_thread())
        return load(*arguments)

    monkeypatch.setattr(loop, "run_in_executor", run_in_a_thread)
    monkeypatch.setattr(catalog, "load", recording)
    parent = await rig.pi()
    await parent.tool("start", children=[entry(f"worker-{n}") for n in range(200)])
    await parent.request(requests.Brief())
    await (await rig.shell()).request(requests.Agents())
    assert loads == [False] * 4


async def test_a_slow_set_up_is_a_state_that_can_be_stopped_and_holds_up_nobody(rig):
    rig.repository()
    rig.hold(jobs.PrepareWorktree)
    parent, console = await rig.pi(), await rig.shell()
    await parent.start("slow-one", isolation="worktree")
    await parent.start("plain-one")
    assert await console.states() == {"slow-one": "preparing", "plain-one": "running"}
    assert await changes_of(console, "slow-one") == []
    await parent.tool("stop", id="slow-one")
    result = await console.result("slow-one")
    assert result.status == "cancelled"
    assert result.worktree.pruned
    assert rig.running() == ["plain-one"]


async def test_a_folder_that_the_supervisor_cannot_see_is_refused(rig):
    with pytest.raises(Refusal, match="cannot see /hidden/project"):
        await (await rig.pi(cwd="/hidden/project")).start()


async def test_stopping_a_long_queue_reviews_it_only_a_few_times(rig, shell):
    await shell.request(requests.Start(entry("many", each=list(map(str, range(200))))))
    with mock.patch.object(slots, "admissible", wraps=slots.admissible) as reviews:
        await shell.request(requests.Stop("many"))
    assert await shell.states() == {}
    assert reviews.call_count < 10


async def test_a_sleeping_child_is_looked_at_ever_more_rarely(rig, shell):
    await shell.launch()
    with mock.patch.object(leases, "jobs", wraps=jobs) as made:
        await rig.child().says("", ("bash", {"command": "sleep 600"}))
        await asyncio.sleep(600)
    assert 0 < made.Census.call_count < 12
