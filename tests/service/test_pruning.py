"""Pruning and the mail of a session that is never reopened, or a child that is being resumed."""

import asyncio
import time
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.timings import Timings
from tests.support.folders import entry


def prune(shell):
    return shell.request(requests.Prune(None, time.time() + 1e9, deletes=True))


async def unread_by_its_parent(rig, *names):
    """Their parent quits before it has placed their results. Its session has the first name."""
    parent = await rig.pi(names[0])
    parent.busy = True
    await parent.tool("start", children=list(map(entry, names)))
    for name in names:
        await parent.request(requests.Send(name, "A note for its parent too."))
        await rig.child(name).finishes()
    await asyncio.sleep(10)
    await parent.close()
    return [await (await rig.shell()).row(name) for name in names]


async def mail_on_reopening(rig, session):
    await rig.restart()
    await asyncio.sleep(Timings().reconnect)
    return [mail.details["name"] for mail in (await rig.pi(session)).received]


async def test_a_result_that_the_user_has_read_goes_with_all_its_mail(rig, shell):
    rows = await unread_by_its_parent(rig, "one", "two")
    await shell.request(requests.MarkSeen(tuple(row.id for row in rows)))
    assert (await prune(shell)).children == 2
    assert await mail_on_reopening(rig, "one") == []


async def test_a_result_that_nobody_has_had_stays_with_its_batch_and_their_mail(rig, shell):
    read, _ = await unread_by_its_parent(rig, "read", "unread")
    await shell.request(requests.MarkSeen((read.id,)))
    assert (await prune(shell)).children == 0
    assert {"read", "unread"} <= set(await mail_on_reopening(rig, "read"))


async def test_the_mail_of_a_child_that_stays_outlives_that_of_one_that_goes(rig, shell):
    (read,) = await unread_by_its_parent(rig, "read")
    await unread_by_its_parent(rig, "unread")
    await shell.request(requests.MarkSeen((read.id,)))
    assert (await prune(shell)).children == 1
    assert await mail_on_reopening(rig, "unread") == ["unread", "unread"]


@pytest.mark.parametrize(("by_user", "pruned"), [(True, 1), (False, 0)])
async def test_the_unplaced_result_of_a_stopped_child_goes_only_if_the_user_stopped_it(
    rig, shell, by_user, pruned
):
    parent = await rig.pi()
    parent.busy = True
    child = (await parent.start())["id"]
    await (shell.request(requests.Stop(child)) if by_user else parent.tool("stop", id=child))
    await asyncio.sleep(10)
    await parent.close()
    assert (await prune(shell)).children == pruned


async def test_a_pruned_child_is_not_found_by_its_id(rig, shell):
    row = await shell.launch()
    await rig.child().finishes()
    await shell.request(requests.MarkSeen((row.id,)))
    await prune(shell)
    with pytest.raises(Refusal, match="No child"):
        await shell.row(row.id)


async def test_a_child_whose_files_are_being_deleted_is_not_resumed(rig, shell):
    parent = await rig.pi()
    file = (await parent.delegate())["sessionFile"]
    deletion = rig.hold(jobs.PruneSessions)
    pruning = asyncio.create_task(prune(shell))
    await asyncio.sleep(1)
    assert "is being pruned" in await parent.refusal(sessionFile=file, task="More")
    deletion.set()
    assert (await pruning).children == 1
    assert not Path(file).exists()


async def test_a_resume_that_was_planned_just_before_a_prune_does_not_start(rig, shell):
    parent = await rig.pi()
    file = (await parent.delegate())["sessionFile"]
    opening, deletion = rig.hold(jobs.OpenSessions), rig.hold(jobs.PruneSessions)
    resume = asyncio.create_task(parent.refusal(sessionFile=file, task="More"))
    await asyncio.sleep(1)
    pruning = asyncio.create_task(prune(shell))
    await asyncio.sleep(1)
    opening.set()
    assert "is being pruned" in await resume
    deletion.set()
    await pruning


async def test_pruned_mail_is_gone_without_a_restart(rig, shell):
    (row,) = await unread_by_its_parent(rig, "read")
    await shell.request(requests.MarkSeen((row.id,)))
    await prune(shell)
    assert (await rig.pi("read")).received == []


async def test_a_child_that_a_prune_has_failed_to_delete_can_be_resumed(rig, shell):
    parent = await rig.pi()
    file = (await parent.delegate())["sessionFile"]
    rig.failing_jobs[jobs.PruneSessions] = Refusal("No luck.")
    with pytest.raises(Refusal):
        await prune(shell)
    assert (await parent.delegate(sessionFile=file))["status"] == "completed"
