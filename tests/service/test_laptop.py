"""Reboots, sleep, a disk that goes away and a low limit on descriptors lose no work."""

import asyncio
import resource
import time

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.clock import rare_reviews
from tests.support.folders import entry

STEPS = [entry("asker"), entry("next", after=["asker"]), entry("other")]


async def asking(rig, **profile):
    parent = await rig.pi("parent", **profile)
    await parent.tool("start", children=STEPS)
    return parent, await rig.child("asker").asks("Drop it?", forUser=True)


async def dormant(client):
    return [row.name for row in await client.request(requests.Status(None)) if row.dormant]


async def reopened(rig):
    parent = await rig.pi("parent")
    await asyncio.sleep(6)
    return parent


@pytest.mark.parametrize("how", ["quit", "killed", "reboot", "shutdown"])
async def test_a_question_for_the_user_outlasts_its_pi_with_the_steps_after_it(rig, how):
    parent, ask = await asking(rig)
    if how == "shutdown":
        rig.supervisor.shut_down()
        await asyncio.sleep(15)
    await {"quit": parent.close, "killed": parent.disconnect}.get(how, rig.reboot)()
    await asyncio.sleep(140)
    shell = await rig.shell()
    assert (await dormant(shell), rig.running()) == (["asker", "next"], [])
    assert not rig.supervisor.launches.busy
    await shell.request(requests.Answer(ask, "No."))
    await asyncio.sleep(60)
    assert rig.running() == []
    parent = await reopened(rig)
    assert (parent.asked_to_go_on, rig.running()) == ([2], [])
    await parent.request(requests.GoOn())
    assert "The user answered: No." in rig.child("asker").prompts[0]
    await rig.child("asker").finishes()
    await rig.child("next").finishes()
    assert (await parent.result("next")).status == "completed"


async def test_a_row_says_how_to_go_on(rig):
    parent, _ = await asking(rig)
    await parent.close()
    shell = await rig.shell()
    assert (await shell.row("next")).activity.startswith("waits on its Pi session; go on with: pi")
    with pytest.raises(Refusal, match="pi --session"):
        await shell.request(requests.Retry("next"))


async def test_a_session_asks_once_and_an_answer_there_goes_on_all_the_same(rig):
    parent, ask = await asking(rig)
    await parent.close()
    parent = await reopened(rig)
    await parent.reload()
    await parent.connect()
    await asyncio.sleep(1)
    assert parent.asked_to_go_on == [2]
    await parent.request(requests.Answer(ask, "No."))
    assert rig.running() == ["asker"]


async def test_a_one_shot_pi_neither_goes_on_with_them_nor_waits_for_them(rig):
    parent, _ = await asking(rig)
    await parent.close()
    one_shot = await rig.pi("parent", mode="print")
    await one_shot.request(requests.HoldExit(wakeable=False))
    await one_shot.close()
    assert (one_shot.asked_to_go_on, await dormant(await rig.shell())) == ([], ["asker", "next"])


async def test_a_question_outlasts_the_death_of_the_process_that_asked_it(rig, shell):
    await shell.launch()
    ask = await rig.child().asks(forUser=True)
    await rig.child().crashes(143)
    await shell.request(requests.Answer(ask, "No."))
    assert "The user answered: No." in rig.child().prompts[0]


@pytest.mark.parametrize("seconds", [0, 60])
@pytest.mark.parametrize("how", ["retry", "run"])
async def test_after_a_reboot_parked_and_queued_work_goes_on_when_asked(rig, shell, how, seconds):
    rig.settings(maxConcurrent=1, sandbox="read-only")
    run = requests.Start(entry("many", each=["a", "b"]), key="one")
    await shell.request(run)
    await rig.child("many-a").finishes("", stop="error", error="429 Slow down")
    await rig.reboot()
    rig.settings(maxConcurrent=1)
    await asyncio.sleep(seconds)
    shell = await rig.shell(SINCE="the reboot")
    assert rig.running() == []
    await shell.request(run if how == "run" else requests.Retry("many"))
    for name in ("many-a", "many-b"):
        await asyncio.sleep(11)
        assert rig.child(name).env["SINCE"] == "the reboot"
        assert rig.child(name).assignment["readOnly"]
        await rig.child(name).finishes()
    results = await shell.request(requests.WaitForAll("many"))
    assert [each.status for each in results] == ["completed"] * 2


async def test_the_first_run_after_a_reboot_also_resumes_what_was_running(rig, shell):
    rig.settings(maxConcurrent=1)
    steps = [entry("first"), entry("second"), entry("last", after=["first"])]
    run = requests.Start({"name": "job", "children": steps}, key="one")
    await shell.request(run)
    await rig.reboot()
    shell = await rig.shell()
    await shell.request(run)
    for _ in steps:
        await asyncio.sleep(1)
        await rig.child(rig.running()[0]).finishes()
    results = await shell.request(requests.WaitForAll("job"))
    assert [each.status for each in results] == ["completed"] * 3


async def test_a_dormant_child_can_be_stopped_from_anywhere(rig, repo):
    parent = await rig.pi()
    await parent.start(isolation="worktree")
    await rig.child().asks(forUser=True)
    await parent.close()
    await asyncio.sleep(10)
    shell = await rig.shell()
    await shell.request(requests.Stop("test-worker"))
    assert (await shell.result("test-worker")).worktree.pruned


async def test_a_supervisor_that_hands_over_leaves_parked_and_queued_work(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.launch("asker")
    await rig.child("asker").asks(forUser=True)
    await asyncio.sleep(610)
    await shell.request(requests.Start(entry("many", each=["a", "b"])))
    rig.supervisor.launches.hand_over()
    assert rig.supervisor.launches.busy
    await rig.child("many-a").finishes()
    await asyncio.sleep(1)
    assert not rig.supervisor.launches.busy
    await rig.restart()
    assert await shell.states() == {"asker": "parked", "many-b": "running"}


async def test_sleep_is_no_part_of_an_outage(rig, shell, monkeypatch):
    await shell.request(requests.Start(entry("many", each=list("abc"))))
    for name in rig.running():
        await rig.child(name).finishes("", stop="error", error="Connection error.")
    awake = time.time
    monkeypatch.setattr(time, "time", lambda: awake() + 8 * 3_600)
    for _ in range(25):
        await asyncio.sleep(1)
        for name in rig.running():
            await rig.child(name).finishes("", stop="error", error="Connection error.")
    assert set((await shell.states()).values()) == {"parked"}
    assert len(await shell.states()) == 3


async def test_the_queue_waits_for_a_folder_that_is_away(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.request(requests.Start(entry("many", each=["a", "b"])))
    away = rig.project.rename(rig.root / "away")
    await rig.child("many-a").finishes()
    await asyncio.sleep(6)
    assert (await shell.row("many-b")).activity == "waits on its folder, which is away"
    away.rename(rig.project)
    await asyncio.sleep(1)
    assert rig.running() == ["many-b"]


async def test_it_does_not_wait_for_ever(rig, shell):
    rig.settings(maxConcurrent=1, parkHours=1)
    await shell.request(requests.Start(entry("many", each=["a", "b"])))
    rig.project.rename(rig.root / "away")
    await rig.child("many-a").finishes()
    with rare_reviews():
        await asyncio.sleep(3_620)
    assert len(rig.children) == 2


async def test_children_queue_for_descriptors(rig, shell, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, 256))
    rig.settings(maxConcurrent=100)
    await shell.request(requests.Start(entry("many", each=list(map(str, range(30))))))
    assert len(rig.running()) == 20
    await rig.child("many-0").finishes()
    await asyncio.sleep(1)
    assert rig.running()[-1] == "many-20"


async def test_the_time_that_the_user_takes_is_no_part_of_a_time_limit(rig, shell):
    await shell.launch(timeoutMs=60_000)
    ask = await rig.child().asks(forUser=True)
    await asyncio.sleep(300)
    await shell.request(requests.Answer(ask, "No."))
    await asyncio.sleep(50)
    assert rig.running() == ["test-worker"]
    await asyncio.sleep(20)
    assert (await shell.result("test-worker")).error == "timeout"
