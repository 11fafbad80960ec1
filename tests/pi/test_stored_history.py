"""Long tasks in the store, and pruning, with real Pi."""

import time
from pathlib import Path

from tests.support.world import until


async def test_each_member_reads_the_whole_of_a_long_task(world):
    world.model.on("Count", lambda r: f"{r.last.split()[1]}: {r.last.count('word')}")
    parent = await world.pi()
    await parent.tool("start", name="big", task="Count {item} " + "word " * 9_000, each=["a", "b"])
    await until(lambda: parent.mail()[1:])
    results = [mail["details"] for mail in parent.mail()]
    assert sorted(each["report"] for each in results) == ["a: 9000", "b: 9000"]
    assert [len(each["task"]) for each in results] == [16_000, 16_000]


async def test_a_result_that_the_user_has_read_is_pruned_after_its_parent_has_quit(world):
    parent = await world.pi("--no-skills")
    gate = world.gate()
    started = await parent.start(gate.before("Found."))
    await world.api.keep(started["id"])
    await parent.close()
    gate.set()
    await world.row(started, lambda row: not row.live)
    assert (await world.api.prune(time.time() + 60, deletes=True)).children == 0
    await world.cli("wait", "test-worker")

    async def is_pruned():
        return (await world.api.prune(time.time() + 60, deletes=True)).children

    await until(is_pruned)
    assert not Path(started["sessionFile"]).exists()
