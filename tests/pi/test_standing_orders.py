"""A child's standing orders are in every request, on real Pi."""

import json

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.data import State
from tests.support import release
from tests.support.folders import entries
from tests.support.world import COMMAND, bash, until

BODY = "Never touch production. 本番には触れないこと。"
SCHEMA = {"type": "object", "properties": {"verdict": {"enum": ["sound", "unsound"]}}}
DONE = call("subagent_done", report="Done.", data={"verdict": "sound"})
NEAR_THE_WINDOW = Reply("", [("bash", {"command": "seq 100"})], tokens=199_000)


def system_prompt(request):
    return request.messages[0][1]


@pytest.fixture(autouse=True)
def careful(world):
    world.define("careful", body=BODY)
    world.pi_settings(compaction={"keepRecentTokens": 10})


def after_compaction(world, *steps):
    """The steps of a child whose task has been summed up. Returns its requests, as they come."""
    requests, replies = [], iter(steps)

    def reply(request):
        if request.tools and "A summary." in request.text:
            requests.append(request)
            return next(replies)
        return "A summary."

    world.model.otherwise = reply
    return requests


async def test_compaction_keeps_the_body_the_schema_the_check_and_the_worktree(world):
    world.repository()
    later = after_compaction(world, DONE)
    options = {"worktree": True, "schema": SCHEMA, "check": "test -e base.txt"}
    started = await world.launch(NEAR_THE_WINDOW, agent="careful", **options)
    result = await world.api.wait(started.id)
    assert result.status is State.COMPLETED
    (request,) = later
    assert "Task " not in request.text
    for order in (BODY, json.dumps(SCHEMA), "never merge, stash or reset"):
        assert order in system_prompt(request)
    assert f"You work in a git worktree, {entries(result.session_file)[0]['cwd']}," in request.text
    assert "must pass: test -e base.txt" in request.text
    assert [role for role, _ in request.messages].count("user") == 1


async def test_a_parked_child_has_them_when_it_goes_on(world):
    world.pi_settings(retry={"enabled": False})
    started = await world.launch(Reply("Not now.", status=429), agent="careful")
    await world.row(started, lambda row: row.state is State.PARKED)
    world.skip(60)
    (request,) = await until(lambda: [e for e in world.model.requests if "paused" in e.last])
    assert BODY in system_prompt(request)


async def test_a_resume_has_the_body_as_it_then_stands(world):
    first = await world.api.wait((await world.launch("Done.", agent="careful")).id)
    world.define("careful", body="Touch nothing at all.")
    await world.cli("start", "--resume", first.session_file, "Go on.", "--wait")
    assert "Touch nothing at all." in system_prompt(world.model.requests[-1])
    assert BODY not in world.model.requests[-1].text


@pytest.mark.own_supervisor
async def test_a_child_of_the_first_release_has_them_after_a_resume_and_a_compaction(world):
    release.unpack(world)
    (editor,) = world.root.glob("sessions/subagents/old-editor-*")
    later = after_compaction(world, "Done.")
    world.model.on("Go on.", NEAR_THE_WINDOW)
    await world.cli("start", "--resume", editor, "Go on.", "--wait")
    for request in (world.model.asked("Go on.")[0], later[0]):
        assert "Do the task yourself" in system_prompt(request)
        assert "never merge" in system_prompt(request)
        assert f"You work in a git worktree, {world.project}/.worktrees/" in request.text


async def test_a_fork_that_keeps_its_parents_cache_gets_its_body_back_after_compaction(world):
    parent, later = await world.pi(), after_compaction(world, "Done.", "Noted.")
    result = await parent.delegate(NEAR_THE_WINDOW, agent="careful", context="fork")
    assert BODY not in system_prompt(result["requests"][0])
    assert BODY in result["requests"][0].last
    assert later[0].text.count(BODY) == 1


@pytest.mark.parametrize("prompt", ['event.systemPrompt + " Be kind."', '"Be kind."'])
async def test_they_come_once_beside_an_extension_that_forces_the_prompt(world, prompt):
    world.extension(f'pi.on("before_agent_start", (event) => ({{ systemPrompt: {prompt} }}));')
    await world.api.wait((await world.launch(bash("true"), "Done.", agent="careful")).id)
    assert [each.text.count(BODY) for each in world.model.requests] == [1, 1]
    assert all(system_prompt(each).endswith("Be kind.") for each in world.model.requests)


async def test_a_child_that_is_opened_in_pi_keeps_them(world):
    result = await world.api.wait((await world.launch("The report.", agent="careful")).id)
    world.model.on("By hand", "Still careful.")
    pi = world.terminal(*COMMAND, "open", result.id)
    await pi.shows("The report.")
    pi.type("By hand\r")
    await pi.shows("Still careful.")
    orders = f"\n\n<standing_orders>\n{BODY}\n</standing_orders>"
    assert system_prompt(world.model.asked("By hand")[0]).endswith(orders)


async def test_a_fork_of_a_child_has_its_own_body_in_place_of_that_childs(world):
    world.settings(maxDepth=2)
    world.define("reader", "tools: read", "Only look.")
    world.model.on("Look alone.", "Seen.")
    fork = call("subagent", agent="reader", task="Look alone.", context="fork", wait=True)
    await world.api.wait((await world.launch(fork, "Done.", agent="careful")).id)
    (request,) = world.model.asked("Look alone.")
    assert request.text.count("Only look.") == 1
    assert BODY not in request.text
