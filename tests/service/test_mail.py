"""Each result reaches the right Pi, once."""

import asyncio
import sqlite3

import pytest

from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry


async def test_results_that_end_together_go_together_and_none_waits_for_another_calls_child(rig):
    parent = await rig.pi()
    for n in range(3):
        await parent.start(f"worker-{n}")
    await rig.child("worker-0").finishes()
    await rig.child("worker-1").finishes()
    assert parent.batches == []
    await asyncio.sleep(0.05)
    assert parent.batches == [["worker-0", "worker-1"]]
    await rig.child("worker-2").finishes()
    assert parent.batches[1:] == [["worker-2"]]


async def test_mail_is_sent_to_each_new_connection_until_it_is_placed(rig):
    parent = await rig.pi()
    parent.busy = True
    await parent.start()
    await rig.child().finishes()
    await parent.reload()
    await parent.connect()
    await rig.restart()
    assert len(parent.received) == 3
    parent.place()
    await asyncio.sleep(1)
    await rig.restart()
    assert len(parent.received) == 3


async def test_mail_that_the_session_file_lacks_is_sent_again_at_its_reopening(rig):
    parent = await rig.pi("shared")
    parent.busy = True
    started = await parent.start()
    await rig.child().finishes()
    await parent.request(requests.Placed(saved=(), unsaved=(started["id"],)))
    await parent.start("next-worker")
    holding = asyncio.create_task(parent.request(requests.HoldExit(wakeable=True)))
    await asyncio.sleep(1)
    assert not holding.done()  # The model has read it, so it is no reason to go on.
    holding.cancel()
    await parent.disconnect()
    assert list((await rig.pi("shared")).results()) == ["test-worker"]


@pytest.mark.parametrize("meanwhile", ["nothing", "a reload", "a new supervisor"])
@pytest.mark.parametrize("launcher_came", ["first", "second"])
async def test_of_two_pis_on_one_session_the_launcher_gets_the_result(
    rig, launcher_came, meanwhile
):
    pis = [await rig.pi("shared"), await rig.pi("shared")]
    launcher, other = pis if launcher_came == "first" else reversed(pis)
    await launcher.start()
    assert (await other.tool("status"))["jobs"] == []
    if meanwhile == "a reload":
        await launcher.reload()
    elif meanwhile == "a new supervisor":
        await rig.restart()
    await rig.child().finishes()
    await asyncio.sleep(3)
    if launcher.peer is None:
        await launcher.connect()
    assert len(launcher.received) == 1
    assert other.received == []


@pytest.mark.parametrize("when", ["before the result", "before placing it", "while reloading"])
async def test_the_other_pi_gets_it_once_the_launcher_is_gone(rig, when):
    other, launcher = await rig.pi("shared"), await rig.pi("shared")
    launcher.busy = True
    await launcher.start()
    if when == "before placing it":
        await rig.child().finishes()
    await (launcher.reload() if when == "while reloading" else launcher.disconnect())
    await asyncio.sleep(61)
    await rig.child().finishes()
    assert [mail.details["status"] for mail in other.received] == ["completed"]


async def test_a_pi_that_died_while_it_reloaded_is_not_waited_for(rig, monkeypatch):
    launcher = await rig.pi("shared")
    await launcher.start()
    await launcher.reload()
    await rig.child().finishes()
    monkeypatch.setattr("psutil.pid_exists", lambda _: False)
    assert list((await rig.pi("shared")).results()) == ["test-worker"]


async def test_a_reloading_pi_in_a_container_is_waited_for(rig, monkeypatch):
    other, launcher = await rig.pi("shared"), await rig.pi("shared")
    await launcher.start()
    monkeypatch.setattr("psutil.pid_exists", lambda _: False)
    monkeypatch.setattr("pi_subagents.supervisor.system.pid_namespace", lambda: 1)
    await launcher.reload()
    await rig.child().finishes()
    await launcher.connect()
    assert other.received == []
    assert len(launcher.received) == 1


async def test_a_reload_whose_new_connection_comes_first_leaves_no_wait_behind(rig):
    other, launcher = await rig.pi("shared"), await rig.pi("shared")
    await launcher.start()
    old = launcher.peer
    await launcher.connect()
    await rig.supervisor.handle(requests.Reloading(), old)
    rig.supervisor.disconnect(old)
    await launcher.disconnect()
    await rig.child().finishes()
    assert [mail.details["status"] for mail in other.received] == ["completed"]


async def test_a_pi_that_leaves_stops_only_its_own_children(rig):
    one, two = await rig.pi("shared"), await rig.pi("shared")
    await one.start("first-one")
    await two.start("second-one")
    await one.request(requests.Leave())
    assert rig.running() == ["second-one"]
    assert one.results()["first-one"]["error"] == "interrupted"


async def test_what_the_human_does_is_a_note_and_a_side_chat_is_private(rig):
    parent, console = await rig.pi(), await rig.shell()
    started = await parent.start()
    await console.request(requests.Send("test-worker", "Skip the tests."))
    await rig.child().finishes("The report.")
    await console.launch(sessionFile=started["sessionFile"], parent=parent.session, private=True)
    await rig.child().finishes("Private words.")
    (note,) = parent.mail("subagent_note")
    assert "Skip the tests." in note.content
    assert not note.wake
    assert len(parent.placed) == 2
    assert (
        "Private words." not in (await parent.tool("status", id="test-worker", wait=True))["text"]
    )
    assert (await console.result("test-worker")).report == "The report."


async def test_lifecycle_events_are_repeated_to_a_reloaded_pi(rig):
    parent = await rig.pi()
    await parent.start()
    await parent.reload()
    await parent.connect()
    assert parent.lifecycle == ["queued", "running", "running"]


async def test_processes_that_only_the_sweep_finds_are_named_afterwards(rig):
    parent, console = await rig.pi(), await rig.shell()
    await parent.start()
    child = rig.child()
    child.leftovers, child.late_leftovers = ("vite (pid 7)",), ("mcp-server (pid 8)",)
    await child.says("", ("bash", {"command": "vite &"}))
    await child.finishes()
    assert "vite (pid 7). The user can spare" in parent.mail()[0].content
    (note,) = parent.mail("subagent_note")
    assert "with it: mcp-server (pid 8). " in note.content
    assert "keepProcesses" in note.content
    assert "mcp-server" in (await console.result("test-worker")).notes[-1]


async def test_a_process_that_outlives_sigkill_is_reported_as_unconfirmed(rig):
    parent, console = await rig.pi(), await (await rig.shell()).watch()
    await parent.start()
    rig.child().survivors = ("sleep (pid 7)",)
    await rig.child().finishes()
    warning = "Cleanup of test-worker is unconfirmed: sleep (pid 7) outlived SIGKILL."
    assert parent.problems == console.problems == [warning]


async def test_a_result_is_never_stored_without_its_mail(rig):
    parent = await rig.pi()
    parent.busy = True
    await parent.start()

    def no_mail(action, table, *_):
        return sqlite3.SQLITE_DENY if (action, table) == (sqlite3.SQLITE_INSERT, "mail") else 0

    rig.supervisor.store.database._db.set_authorizer(no_mail)
    await rig.child().finishes("The report.")
    assert "Results are kept in memory" in parent.problems[0]
    assert parent.received[0].details["report"] == "The report."
    assert "Cannot write" in await parent.refusal(**entry("next-worker"))
    rig.kill_supervisor()
    parent.busy = False
    await rig.restart()
    assert [mail.details["report"] for mail in parent.mail()] == ["The report."]
