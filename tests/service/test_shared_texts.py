"""What the members of a group share is stored once and held once."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from pi_subagents.supervisor.protocol import requests
from tests.support import release
from tests.support.folders import entry

TASK, ROLE = "Task 任务 \ud800 " * 5_000 + "End.", "Role " * 10_000 + "End."
SCHEMA = {"type": "object", "description": "Schema " * 10_000}
ITEMS = list("abcdef")


async def start_group(rig, task=TASK):
    rig.settings(maxConcurrent=1)
    rig.define("long", body=ROLE)
    parent = await rig.pi()
    await parent.start("big", task, agent="long", schema=SCHEMA, each=ITEMS)
    return parent


def copies(rig):
    """In memory, of each of the three texts."""
    specs = [each.spec for each in rig.supervisor.launches.live()]
    assert specs[1:]
    return [len({id(getattr(e, name)) for e in specs}) for name in ("template", "role", "schema")]


def stored(rig, query="SELECT count(*) FROM texts"):
    return rig.supervisor.store.database.read(query)[0][0]


def lose_the_texts(rig):
    rig.kill_supervisor()
    with closing(sqlite3.connect(rig.home.database)) as database:
        database.execute("DROP TABLE texts")


async def test_a_groups_texts_are_stored_once(rig):
    await start_group(rig)
    assert stored(rig, "SELECT max(length(record)) FROM launches") < 5_000
    assert stored(rig) == 3


async def test_a_groups_texts_are_held_once_also_after_a_restart(rig):
    await start_group(rig)
    assert copies(rig) == [1, 1, 1]
    await rig.restart()
    assert copies(rig) == [1, 1, 1]


@pytest.mark.parametrize(
    ("task", "own"),
    [(f"{{item}} {TASK} {{item}}", f"b {TASK} b"), (TASK, f"{TASK}\n\nb")],
    ids=["placed", "appended"],
)
async def test_a_member_gets_its_whole_task_after_a_restart(rig, task, own):
    await start_group(rig, task)
    await rig.restart()
    assert rig.child("big-b").prompts[0] == own
    assert rig.child("big-b").orders.startswith(ROLE)
    assert SCHEMA["description"] in rig.child("big-b").orders


async def test_a_members_result_has_only_the_start_of_a_long_task(rig):
    parent = await start_group(rig, f"{{item}} {TASK}")
    await rig.child("big-a").gives({})
    assert (await parent.result("big-a")).task == f"a {TASK}"[:16_000]


async def test_a_rerun_shares_the_task_of_members_that_never_began(rig):
    parent = await start_group(rig)
    await parent.close()
    await asyncio.sleep(10)
    await (await rig.shell()).request(requests.Rerun("big", "Mind {item}."))
    assert copies(rig)[0] == 2
    await rig.child("big-a").gives({})
    assert rig.child("big-b").prompts[0].count(TASK) == 1
    assert f"{TASK}\n\nb\n\n[From the user] Mind {{item}}." in rig.child("big-b").prompts[0]


async def test_a_follow_up_to_a_member_is_given_as_written(rig):
    parent = await rig.pi()
    await parent.start("fix", "Fix {item}.", each=["a"])
    await rig.child("fix-a").finishes()
    await asyncio.sleep(1)
    await parent.tool("send", id="fix-a", message="What is {item}?")
    assert rig.child("fix-a").prompts == ["What is {item}?"]


async def test_the_entries_of_a_call_share_its_task(rig):
    await (await rig.pi()).tool("start", task=TASK, children=[{"name": "a"}, {"name": "b"}])
    assert copies(rig)[0] == 1


async def test_a_text_is_pruned_with_the_last_child_that_has_it(rig, shell):
    rows = [await shell.launch(name, TASK) for name in ("one", "two")]
    for row, left in zip(rows, (1, 0), strict=True):
        await rig.child(row.name).finishes()
        assert (await shell.result(row.id)).task == TASK
        await shell.request(requests.MarkSeen((row.id,)))
        await shell.request(requests.Prune(None, time.time() + 1e9, deletes=True))
        assert stored(rig) == left


async def test_the_texts_of_a_damaged_store_are_saved(rig, shell):
    await shell.launch(task=TASK)
    await rig.child().finishes()
    rig.kill_supervisor()
    with closing(sqlite3.connect(rig.home.database)) as database:
        database.execute("DROP TABLE mail")
    await rig.restart()
    await rig.pi()
    assert rig.supervisor.store.database.damage
    assert (await shell.result("test-worker")).task == TASK


async def test_a_result_outlives_the_loss_of_its_task(rig, shell):
    await shell.launch(task=TASK)
    await rig.child().finishes("Found.")
    lose_the_texts(rig)
    await rig.restart()
    assert (await shell.result("test-worker")).report == "Found."


async def test_a_child_whose_task_was_lost_never_starts(rig):
    await start_group(rig)
    lose_the_texts(rig)
    await rig.restart()
    await asyncio.sleep(10)
    assert [child.name for child in rig.children] == ["big-a"]


@pytest.mark.parametrize("unpack", [release.unpack, release.unpack_second])
async def test_the_store_of_an_earlier_release_takes_long_texts(rig, unpack):
    unpack(rig)
    shell = await rig.shell()
    await shell.request(requests.Start(entry("big", TASK, each=ITEMS)))
    await rig.restart()
    assert (await shell.result("big-a")).task == TASK[:16_000]
    assert rig.supervisor.store.database.damage == []
