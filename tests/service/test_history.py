"""What needs a look, what was spent, and what pruning deletes and spares."""

import time
from pathlib import Path

from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import sessions


async def ended(rig, shell, name, *, cost=0, **more):
    row = await shell.launch(name, **more)
    await rig.child(name).finishes(cost=cost)
    return row


async def test_pruning_spares_unmerged_work_unread_results_and_the_ledger(rig):
    rig.repository()
    shell, parent, busy = await rig.shell(), await rig.pi(), await rig.pi()
    delivered = await parent.delegate(name="delivered")
    busy.busy = True
    await busy.start("undelivered")
    await rig.child("undelivered").finishes()
    await ended(rig, shell, "unread")
    read = await ended(rig, shell, "read", cost=2)
    await shell.launch("unmerged", isolation="worktree")
    await rig.child("unmerged").runs("touch made")
    await shell.request(requests.MarkSeen((read.id, (await shell.row("unmerged")).id)))
    held = await parent.delegate(name="held")
    lock = sessions.lock(Path(held["sessionFile"]))
    tomorrow = Path(held["sessionFile"]).stat().st_mtime + 86_400 + time.time()
    planned = await shell.request(requests.Prune(None, tomorrow, deletes=False))
    assert (planned.children, planned.spared, len(await shell.history())) == (2, 4, 6)
    assert await shell.request(requests.Prune(None, tomorrow, deletes=True)) == planned
    lock.close()
    left = {row.name for row in await shell.history()}
    assert left == {"undelivered", "unread", "unmerged", "held"}
    assert not any(Path(each).exists() for each in (delivered["sessionFile"], read.session_file))
    assert (await shell.request(requests.Summarise(None))).cost == 2


async def test_spending_is_totalled_by_day_agent_and_model(rig):
    shell = await rig.shell()
    await ended(rig, shell, "first", cost=1)
    await ended(rig, shell, "second", cost=2, agent="explore", model="small")

    async def by(grouping):
        found = await shell.request(requests.SumSpending(None, grouping, 30))
        return [(each.name, each.cost) for each in found]

    assert await by("agent") == [("explore", 2), ("worker", 1)]
    assert await by("model") == [("scripted/small", 2), ("scripted/large", 1)]
    assert [cost for _, cost in await by("day")] == [3]
