"""Every second and cent of a child or a batch has a reason, or is shown to have none."""

import json
import sqlite3
import time
from asyncio import sleep
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013
from rich.cells import cell_len

from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.store import schema
from pi_subagents.widgets.inspection_page import Page
from tests.support import release, sessions
from tests.support.clock import rare_reviews
from tests.support.stamping import stamp, stamp_entries, usage

APPROVAL = {"approved": True, "findings": []}


@pytest.fixture(autouse=True)
def stamped(monkeypatch):
    stamp_entries(monkeypatch)


async def inspect(client, name="test-worker"):
    return await client.request(requests.Inspect(name))


def seconds(found):
    return {phase: round(each) for phase, each in found.seconds.items() if round(each)}


def text_of(found, width=100):
    page = Page(found, width)
    return "\n".join(page[index].text for index in range(len(page)))


def save(row, entry):
    sessions.append(Path(row.session_file), sessions.lines([entry | {"timestamp": stamp()}]))


async def test_calls_that_ran_together_count_once(rig, shell):
    await shell.launch()
    await sleep(3)
    child = rig.child()
    calls = await child.says("", ("bash", {"command": "make"}), ("read", {"path": "big.log"}))
    await sleep(5)
    await child.tool_ends(calls[0], durationMs=5000)
    await child.tool_ends(calls[1], "x" * 9000, durationMs=4000)
    await child.finishes()
    found = await inspect(shell)
    assert seconds(found) == {"model": 3, "tools": 5}
    assert [(c.seconds, c.is_largest) for c in found.turns[0].calls] == [(5, False), (4, True)]
    assert found.turns[0].tool_seconds == approx(5, abs=0.1)
    assert sum(found.seconds.values()) == approx(found.members[0].row_seconds, abs=0.1)


async def test_a_command_beside_a_question_is_not_counted_as_waiting(rig, shell):
    await shell.launch()
    child = rig.child()
    calls = await child.says("", ("bash", {"command": "make"}), ("caller_ask", {"question": "?"}))
    await sleep(10)
    await child.tool_ends(calls[0], durationMs=4000)
    await child.tool_ends(calls[1], durationMs=10_000)
    await child.finishes()
    assert seconds(await inspect(shell)) == {"tools": 4, "answer": 6}


async def test_the_queue_and_the_steps_before_it_are_told_apart(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.launch("first")
    await shell.launch("second")
    await shell.launch("third", after=["first"])
    for name in ("first", "second", "third"):
        await sleep(10)
        await rig.child(name).finishes()
    found = await inspect(shell, "third")
    assert seconds(found) == {"steps": 10, "queue": 10, "model": 10}
    assert "Its row shows 10.0s" in text_of(found)


async def test_parking_for_a_provider_is_kept_through_a_restart(rig, shell):
    await shell.launch()
    await rig.child().finishes("", stop="error", error="429 Try again in 100s")
    await sleep(5)
    await rig.restart()
    while not rig.running():
        await sleep(1)
    await rig.child().finishes()
    found = await inspect(shell)
    assert found.seconds["provider"] >= 100
    assert found.seconds.get("unexplained", 0) < 1
    assert [each.error for each in found.turns] == ["failed with status 429", ""]


async def test_parking_for_the_user_is_a_wait_for_an_answer(rig, shell):
    await shell.launch()
    await rig.child().asks(forUser=True)
    with rare_reviews():
        await sleep(3600)
    assert (await shell.row("test-worker")).state == "parked"
    assert seconds(await inspect(shell)) == {"answer": 3600}


async def test_a_live_child_is_in_its_open_request_or_call(rig, shell):
    await shell.launch()
    await sleep(4)
    assert seconds(await inspect(shell)) == {"model": 4}
    await rig.child().says("", ("bash", {"command": "make"}))
    await sleep(7)
    found = await inspect(shell)
    assert (found.live, seconds(found)) == (True, {"model": 4, "tools": 7})
    assert (round(found.turns[0].tool_seconds), found.turns[0].calls[0].characters) == (7, None)
    assert (found.used.input_tokens, found.used.cost) == (100, approx(0.11))


async def test_a_child_that_has_not_started_has_only_waited(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.launch("first")
    await shell.launch(task="Later")
    await sleep(9)
    found = await inspect(shell)
    assert (seconds(found), found.turns, found.told.tasks) == ({"queue": 9}, (), ("Later",))
    await shell.request(requests.Stop("test-worker"))
    assert "in the queue" in text_of(await inspect(shell))


async def test_a_resumed_child_has_all_its_launches_and_not_the_time_between(rig, shell):
    row = await shell.launch(task="First")
    await sleep(2)
    await rig.child().finishes()
    await sleep(600)
    await shell.launch(task="Second", sessionFile=row.session_file)
    await sleep(3)
    await rig.child().finishes()
    found = await inspect(shell, row.id)
    assert seconds(found) == {"model": 5}
    assert found.used.cost == (await shell.row("test-worker")).total_cost == approx(0.22)
    assert ["First" in each for each in found.told.tasks] == [True, False]
    assert len({each.launch for each in found.turns}) == 2
    assert "without 10m00s when none was live" in text_of(found)


async def test_what_the_user_spent_in_its_session_is_not_the_childs(rig, shell):
    row = await shell.launch()
    await rig.child().finishes()
    await sleep(60)
    save(row, sessions.message("assistant", "Hello.", usage=usage(new=990)))
    found = await inspect(shell)
    assert (len(found.turns), found.cost_in_no_turn) == (1, 0)
    assert "1 request ($1.00) made outside its launches" in found.notes[0]


async def test_a_reviewer_adds_to_the_total_and_not_to_the_row(rig, shell, repo):
    await shell.launch(review="reviewer")
    await rig.child().finishes()
    await sleep(20)
    await rig.child("test-worker-review").gives(APPROVAL)
    await sleep(1)
    found = await inspect(shell)
    assert seconds(found) == {"review": 20}
    assert [(e.name, e.depth) for e in found.members] == [
        ("test-worker", 0),
        ("test-worker-review", 1),
    ]
    assert (found.used.cost, found.costs["reviewers"]) == (approx(0.11), approx(0.11))
    assert sum(found.costs.values()) == approx(found.total.cost) == 0.22


async def test_its_own_child_still_counts_once_it_has_been_pruned(rig):
    rig.settings(maxDepth=2)
    parent = await rig.pi()
    started = await parent.start()
    middle = await rig.pi(started["sessionFile"].removesuffix(".jsonl"), env=rig.child().job.env)
    await middle.delegate(name="below")
    assert (await inspect(parent)).costs["children"] == approx(0.11)
    await sleep(60)
    pruned = await parent.request(requests.Prune(None, time.time() * 2, deletes=True))
    assert pruned.children == 1
    found = await inspect(parent)
    assert (found.costs["pruned"], found.total.cost) == (approx(0.11), approx(0.11))
    with pytest.raises(Refusal, match='No child "below"'):
        await inspect(parent, "below")


async def test_a_model_with_no_price_never_costs_zero(rig, shell):
    await shell.launch(model="unpriced")
    rig.child().usage = usage() | {"cost": {}}
    await rig.child().finishes()
    found = await inspect(shell)
    assert (found.total.cost, found.turns[0].cost, found.total.without_price) == (None, None, 1)
    assert "Cost $?" in text_of(found)
    assert "$0.00" not in text_of(found)
    (spent,) = await shell.request(requests.SumSpending(None, "model", 1))
    assert (spent.input_tokens, spent.without_price) == (100, 1)


@pytest.mark.parametrize("damage", ["deleted", "emptied", "torn"])
async def test_what_a_damaged_transcript_cannot_explain_is_shown_as_such(rig, shell, damage):
    path = Path((await shell.launch()).session_file)
    await sleep(8)
    await rig.child().finishes()
    lines = path.read_text().splitlines()
    torn = "".join(f"{each[:50] if 'stopReason' in each else each}\n" for each in lines)
    path.write_text(torn if damage == "torn" else "")
    if damage == "deleted":
        path.unlink()
    found = await inspect(shell)
    assert seconds(found) == {"unexplained": 8}
    assert found.used.cost == found.cost_in_no_turn == approx(0.11)
    assert "Its row has $0.11 that is in no turn." in text_of(found)


async def test_the_time_for_which_its_supervisor_was_dead_is_not_a_tools(rig, shell):
    await shell.launch()
    await rig.child().says("", ("bash", {"command": "make"}))
    await sleep(2)
    rig.kill_supervisor()
    await sleep(50)
    await rig.restart()
    await shell.result("test-worker")
    found = await inspect(shell)
    assert (round(found.seconds["tools"]), found.seconds["unexplained"] >= 50) == (2, True)
    (spent,) = await shell.request(requests.SumSpending(None, "day", 1))
    assert spent.input_tokens == 100


async def test_no_secret_appears_even_once_its_client_has_gone(rig):
    shell = await rig.shell(MY_KEY="correct horse battery")
    row = await shell.launch(task="Use correct horse battery")
    system = {"role": "system", "sections": {"rules": "Key: sk-abcdefghijklmnopqrstuv"}}
    save(row, {"type": "message", "message": system})
    await rig.child().uses("bash", command=f"echo {'x' * 180} correct horse battery")
    await rig.child().finishes("", stop="error", error="401 Bad key: only in the error")
    said = dumps(await inspect(shell))
    assert not [word for word in ("correct", "sk-abc", "only in the error") if word in said]
    await rig.reboot()
    assert "only in the error" not in dumps(await inspect(await rig.shell()))


async def test_later_system_messages_change_what_it_was_told(rig, shell):
    row = await shell.launch()
    tools = [{"name": "read"}, {"name": "bash"}]
    save(row, sessions.message("system", "", sections={"a": "A", "b": "B"}, toolsAdded=tools))
    save(row, sessions.message("system", "", sections={"a": None}, toolsRemoved=tools[1:]))
    told = (await inspect(shell)).told
    assert (told.system_prompt, list(told.tools)) == ({"b": "B"}, ["read"])


async def test_entries_of_any_shape_leave_the_rest_readable(rig, shell):
    row = await shell.launch()
    for odd in (
        sessions.message("system", None, sections=[1], toolsAdded=[2, {}]),
        sessions.message("assistant", "\ud800", timestamp="noon", model=3),
        sessions.message("toolResult", "Stray.", toolCallId="none"),
        {"type": "custom", "customType": "subagent_settle", "data": 1},
        {"type": "usage", "kind": "\x1b[2Jwarm", "usage": usage()},
    ):
        save(row, odd)
    await rig.child().finishes()
    text = text_of(await inspect(shell))
    assert "They hold $0.11 more than its row." in text
    assert "\x1b" not in text


async def test_a_batch_shows_who_waited_and_what_the_cache_served(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.launch("pair", each=["a", "b"])
    for used in (usage(new=0, written=100), usage(new=0, cached=100)):
        await sleep(10)
        (name,) = rig.running()
        rig.child(name).usage = used
        await rig.child(name).finishes()
    found = await inspect(shell, "pair")
    assert [each.used.cached for each in found.members] == [0, 1]
    assert (found.used.cached, seconds(found)) == (0.5, {"model": 20, "queue": 10})
    first, second = (line for line in text_of(found).splitlines() if line.startswith("✓"))
    assert ("·" in first, second.rindex("·") + 1) == (False, second.index("▆"))
    (spent,) = await shell.request(requests.SumSpending(None, "agent", 1))
    assert (spent.input_tokens, spent.cache_read_tokens, spent.cache_write_tokens) == (0, 100, 100)


@pytest.mark.parametrize("width", [45, 75, 155])
async def test_no_line_is_wider_than_the_page(rig, shell, width):
    await shell.launch(
        "数据库迁移检查" * 3, each=list(map(str, range(14))), task="检查 {item}" * 50
    )
    name = rig.running()[0]
    await rig.child(name).uses("bash", "x" * 5000, command="检查" * 200)
    await sleep(5)
    for each in (name, (await shell.row(name)).batch):
        assert max(map(cell_len, text_of(await inspect(shell, each), width).split("\n"))) <= width


async def test_the_first_releases_input_is_unknown_to_usage_and_read_from_its_transcripts(rig):
    release.unpack(rig)
    shell = await rig.shell()
    found = await inspect(shell, "old-reader")
    assert found.used.cost == approx((await shell.row("old-reader")).total_cost)
    assert (found.cost_in_no_turn, found.used.without_input) == (0, 0)
    assert found.seconds["model"] > 0
    Path(found.members[0].session_file).unlink()
    assert (await inspect(shell, "old-reader")).used.input_tokens is None
    (spent,) = await shell.request(requests.SumSpending(None, "model", 99_999))
    assert spent.without_input >= 6


async def test_the_second_releases_input_comes_from_its_records_where_they_have_it(rig):
    release.unpack_second(rig)
    with closing(sqlite3.connect(rig.home.database)) as old, old:
        ((launch,),) = old.execute("SELECT launch FROM ledger LIMIT 1")
        ((count,),) = old.execute("SELECT count(*) FROM ledger")
        change = "json_set(record, '$.ending.figures.usage', json(?))"
        figures = json.dumps(usage(cached=300))
        old.execute(f"UPDATE launches SET record = {change} WHERE id = ?", (figures, launch))
    shell = await rig.shell()
    (spent,) = await shell.request(requests.SumSpending(None, "model", 99_999))
    assert (spent.launches, spent.without_input) == (count, count - 1)
    assert (spent.input_tokens, spent.cache_read_tokens) == (100, 300)
    assert "did not record" in text_of(await inspect(shell, launch))


async def test_the_children_under_one_are_found_by_an_index(rig):
    query = f"EXPLAIN QUERY PLAN SELECT id FROM launches WHERE {schema.PARENT} = ?"
    assert "by_parent" in str(rig.supervisor.store.database.read(query, b""))


@pytest.mark.parametrize("goes_on", [False, True])
async def test_parking_under_an_earlier_release_is_never_taken_for_work(rig, shell, goes_on):
    await shell.launch()
    await sleep(3)
    await rig.child().finishes("", stop="error", error="429 Try again in 100s")
    await sleep(50)
    while goes_on and not rig.running():
        await sleep(0.1)
    if goes_on:
        await rig.child().finishes()
    rig.kill_supervisor()
    with closing(sqlite3.connect(rig.home.database)) as database, database:
        database.execute("UPDATE launches SET record = json_remove(record, '$.stages')")
    await rig.restart()
    found = seconds(await inspect(shell))
    assert found.keys() == ({"provider", "unexplained"} if goes_on else {"provider"})


async def test_a_wait_before_its_first_request_is_part_of_its_start(rig, shell):
    await shell.launch()
    await sleep(7)
    rig.child().asked_at = time.time()
    await sleep(2)
    await rig.child().finishes()
    assert seconds(await inspect(shell)) == {"starting": 7, "model": 2}


async def test_only_a_path_that_begins_with_the_childs_folder_is_shortened(rig, shell):
    await shell.launch()
    child = rig.child()
    await child.uses("bash", command=f"diff {child.cwd}/a '{child.cwd}/b' /backup{child.cwd}/a")
    (call,) = (await inspect(shell)).turns[0].calls
    assert call.argument == f"diff a 'b' /backup{child.cwd}/a"


async def test_a_side_chat_and_a_resume_of_a_reviewed_child_add_up_to_its_result(rig, shell, repo):
    row = await shell.launch(review="reviewer")
    for private in (True, False, None):
        await rig.child().finishes()
        await sleep(1)
        for name in rig.running()[1:]:
            await rig.child(name).gives(APPROVAL)
        await sleep(1)
        if private is not None:
            await shell.launch(sessionFile=row.session_file, private=private)
    found, result = await inspect(shell), await shell.result("test-worker")
    (spent,) = await shell.request(requests.SumSpending(None, "day", 1))
    assert found.total.cost == approx(result.total_cost) == approx(spent.cost)
    assert found.total.input_tokens == spent.input_tokens
    assert (found.cost_in_no_turn, found.notes) == (0, ())
