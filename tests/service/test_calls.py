"""Calls as real models make them. One reasonable reading works; all else is refused, once."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_subagents.supervisor.calls import parsing, spelling
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry

READING = "read,grep,find,ls"
BLANKS = {"id": "", "message": " ", "wait": "", "waitMs": 0, "children": [], "sessionFile": None}
BLANKS |= {"model": "", "thinking": "", "tools": [], "isolation": "", "timeoutMs": 0, "extra": {}}
PLACEHOLDERS = {"model": "Auto", "thinking": "default", "isolation": False, "timeoutMs": -5}
PLACEHOLDERS |= {"sessionFile": "undefined", "id": "none", "agent": "default", "tools": [""]}


def shape(child):
    """Its agent, the tools that it is held to, and its task."""
    tools = child.option("--tools")
    if tools:
        tools = tools.removesuffix("subagent_done,caller_ping,caller_ask").rstrip(",")
    return child.job.env["PI_SUBAGENT_AGENT"], tools, child.prompts[0]


async def call(parent, arguments):
    reply = await parent.request(requests.Call(arguments))
    return reply.details | {"text": reply.text, "waits": reply.wait is not None}


@pytest.mark.parametrize(
    ("arguments", "children"),
    [
        ({"task": "A"}, [("worker", None, "A")]),
        ({"task": "A", **BLANKS}, [("worker", None, "A")]),
        ({"task": "null", **PLACEHOLDERS}, [("worker", None, "null")]),
        ({"action": "SPAWN", "Agent": "EXPLORE", "prompt": "A"}, [("explore", READING, "A")]),
        ({"subagent_type": "general-purpose", "prompt": "A"}, [("worker", None, "A")]),
        ({"agent": "explore", "description": "A", "reason": "Why"}, [("explore", READING, "A")]),
        (
            {"task": ["A", "B"], "message": "C", "context": "D"},
            [("worker", None, "A\nB\n\nC\n\nD")],
        ),
        ({"arguments": '{"agent": "explore", "task": "A"}'}, [("explore", READING, "A")]),
        ({"task": "A", "tools": ["None"]}, [("worker", "", "A")]),
        ({"task": "A", "tools": False}, [("worker", "", "A")]),
        ({"task": "A", "agent": "explore", "tools": "all"}, [("explore", READING, "A")]),
        ({"task": "A", "tools": "['default_api.Read', 'Glob']"}, [("worker", "read,find", "A")]),
        ({"task": "A", "allowed_tools": "read grep git"}, [("worker", "read,grep", "A")]),
        ({"task": "A", "tools": {"read": True}}, [("worker", "read", "A")]),
        ({"task": "A", "read_only": "true"}, [("worker", READING, "A")]),
        ({"task": "A", "readOnly": True, "tools": ["read", "bash"]}, [("worker", "read", "A")]),
        ({"task": "A", "readOnly": True, "tools": ["Grep"]}, [("worker", "grep", "A")]),
        ({"task": "A", "disallowedTools": "all"}, [("worker", "", "A")]),
        ({"task": "A", "name": "Explore", "message": "none"}, [("explore", READING, "A")]),
        ({"action": "send", "agent": "explore", "task": "A"}, [("explore", READING, "A")]),
        ({"task": {"agent": "explore", "task": "A"}}, [("explore", READING, "A")]),
        ({"task": [{"task": "A", "tools": ["ls"]}]}, [("worker", "ls", "A")]),
        ({"children": ["{'agent': 'explore', 'task': 'A'}"]}, [("explore", READING, "A")]),
        ({"agents": ["explore"], "task": "A"}, [("explore", READING, "A")]),
        ({"context": "C", "description": "T", "tasks": ["A"]}, [("worker", None, "A\n\nC")]),
        ({"task": "A", "children": [{"context": "C"}]}, [("worker", None, "A\n\nC")]),
        ({"task": "A", "readOnly": False}, [("worker", None, "A")]),
        ({"children": '[{"task": "A"}, "B"]'}, [("worker", None, "A"), ("worker", None, "B")]),
        ({"tasks": {"agent": "explore", "message": "A"}}, [("explore", READING, "A")]),
        ({"task": "A", "children": [{"agent": "", "task": ""}, {}]}, [("worker", None, "A")]),
        ({"task": "A", "children": [{"task": "A"}]}, [("worker", None, "A")]),
        (
            {"task": "A", "children": [{"agent": "worker"}, {"agent": "explore"}]},
            [("worker", None, "A"), ("explore", READING, "A")],
        ),
        (
            {"tools": ["read", "ls"], "children": ["A", {"task": "B", "tools": ["read", "bash"]}]},
            [("worker", "read,ls", "A"), ("worker", "read", "B")],
        ),
    ],
    ids=str,
)
async def test_a_call_with_one_reasonable_reading_works(rig, arguments, children):
    await call(await rig.pi(), arguments)
    assert [shape(child) for child in rig.children] == children
    assert {child.option("--model") for child in rig.children} == {"scripted/large"}


async def test_fields_beside_children_are_defaults(rig):
    rig.repository()
    parent = await rig.pi()
    children = [{"task": "A"}, {"task": "B", "model": "large", "isolation": ""}]
    shared = {"agent": "explore", "isolation": True, "model": "small", "deny_tools": ["grep"]}
    await parent.tool("start", children=children, name="Scout", **shared)
    await asyncio.sleep(1)
    first, second = rig.child("scout-1"), rig.child("scout-2")
    assert [c.option("--model") for c in (first, second)] == ["scripted/small", "scripted/large"]
    for child in (first, second):
        assert "subagent-worktrees" in child.job.cwd
        assert "grep" in child.option("--exclude-tools")


async def test_a_batch_mixes_launches_and_resumes_which_keep_their_own_agent(rig):
    parent = await rig.pi()
    await parent.delegate()
    children = [{"task": "New work"}, {"id": "test-worker", "task": "More"}]
    batch = await parent.tool("start", children=children, agent="explore")
    assert [(child["name"], child["agent"]) for child in batch["children"]] == [
        ("new-work", "explore"),
        ("test-worker", "worker"),
    ]


@pytest.mark.parametrize(
    ("arguments", "waits"),
    [
        ({"run_in_background": True}, False),
        ({"run_in_background": False}, True),
        ({"wait": "Yes"}, True),
        ({"wait": False, "waitMs": 500}, False),
        ({"children": [{"wait": True}]}, True),
    ],
)
async def test_a_wish_to_wait_is_understood(rig, arguments, waits):
    assert (await call(await rig.pi(), {"task": "A", **arguments}))["waits"] == waits


@pytest.mark.parametrize(
    ("arguments", "faults"),
    [
        (
            {
                "agent": "explorer",
                "task": "A",
                "thinking": "hard",
                "sessionFile": "s1",
                "model": "x",
            },
            ['Did you mean "explore"?', "thinking must be one of", "s1 does not", 'No model "x"'],
        ),
        (
            {"task": "A", "tools": ["git", "python"]},
            ["No tool is called git, python. Tools: read,"],
        ),
        ({"task": "A", "tools": 7, "timeout": 30}, ["tools must be a list", "Use timeoutMs."]),
        ({"task": "A", "allowWrite": False, "sandbox": "on"}, ['"allowWrite"', '"sandbox"']),
        (
            {"task": "A", "isolation": "docker", "context": "fork"},
            ["isolation must", "A fork needs"],
        ),
        ({"task": "A", "isolation": "worktree", "maxTurns": "few"}, ["git checkout", "a number"]),
        ({"task": "A", "agent": "worker", "agent_type": "explore"}, ["agent is given twice"]),
        ({"task": "A", "children": [{"task": "B"}]}, ["ambiguous"]),
        ({"task": "A", "children": [{"agent": "explore"}, {"task": "B"}]}, ["ambiguous"]),
        ({"task": "A", "action": "resume"}, ["A resume needs id"]),
        ({"task": "A", "id": "ghost"}, ['no child "ghost"']),
        ({"task": "A", "action": "dance"}, ["action must be"]),
        (
            {"children": [{"task": "A", "model": "x"}, {"task": "B", "model": "x", "cwd": "/"}]},
            ['children[0], children[1]: No model "x"', "children[1]: cwd must be inside"],
        ),
    ],
    ids=str,
)
async def test_one_refusal_names_every_fault_and_shows_a_call_that_works(rig, arguments, faults):
    parent = await rig.pi()
    with pytest.raises(Refusal) as refused:
        await call(parent, arguments)
    named, _, shown = str(refused.value).partition("This call would work: ")
    assert [fault for fault in faults if fault not in named] == []
    assert await (await rig.shell()).history() == rig.children == []
    assert (await call(parent, json.loads(shown)))["status"] == "started"
    assert rig.children[0].prompts[0].startswith("A")


@pytest.mark.parametrize(
    "limit",
    [
        {"tools": ["*", "!bash"]},
        {"tools": "all except bash"},
        {"tools": ["read", "default"]},
        {"tools": "read-only"},
        {"disallowedTools": ["scribble"]},
        {"permissionMode": "plan"},
        {"agent": "harmless-auditor"},
    ],
    ids=str,
)
async def test_a_limit_that_cannot_be_read_is_not_dropped_from_the_call_that_is_shown(rig, limit):
    parent = await rig.pi()
    refusal = await parent.refusal(task="A", **limit)
    await call(parent, json.loads(refusal.partition("would work: ")[2]))
    assert shape(rig.children[0])[1] == READING


@pytest.mark.parametrize(
    "arguments",
    [
        {"action": "resume", "name": "test-worker", "task": "More"},
        {"resume": True, "name": "test-worker", "task": "More"},
        {"id": "test-worker", "agent": "default", "task": "More"},
        {"action": "send", "id": "test-worker", "message": "More"},
    ],
    ids=str,
)
async def test_a_resume_in_any_spelling_keeps_its_agent_and_takes_its_limits(rig, arguments):
    parent = await rig.pi()
    first = await parent.delegate(agent="explore")
    again = await call(parent, arguments | {"maxTurns": 2})
    assert (again["sessionFile"], again["agent"]) == (first["sessionFile"], "explore")
    assert rig.child().max_turns == 2


async def test_a_refusal_is_short_and_its_stand_in_for_the_task_is_no_task(rig):
    parent = await rig.pi()
    children = [{"task": "Long. " * 999, f"odd{n}": 1} for n in range(200)]
    refusal = await parent.refusal(children=children)
    assert len(refusal) < 1_500
    assert "needs task" in await parent.refusal(**json.loads(refusal.rpartition("form: ")[2]))


async def test_send_and_stop_say_what_they_lack(rig):
    parent = await rig.pi()
    refusal = await parent.refusal("send", message=" ", tools=["read"])
    for words in ("send needs id.", "send needs message.", "would work"):
        assert words in refusal
    await parent.start()
    assert "cannot change" in await parent.refusal(
        "send", id="test-worker", message="A", tools="ls"
    )
    assert "subagent stop needs id." in await parent.refusal("stop")


async def test_the_status_that_a_refusal_shows_keeps_its_child_and_its_wait(rig):
    refusal = await (await rig.pi()).refusal("status", id="scout", wait=True, colour="red")
    assert 'The call below leaves out colour "red". ' in refusal
    shown = json.loads(refusal.partition("would work: ")[2])
    assert shown == {"action": "status", "id": "scout", "wait": True}


async def test_names_are_tidied_made_up_and_numbered_and_reach_their_child_as_written(rig):
    parent = await rig.pi()
    names = ["Fix_Bug #12", "Überblick", "scout", "scout", "调研", "../" * 99 + "x" * 99]
    for number, name in enumerate(names):
        await parent.tool("start", name=name, task=f"Please read the file {number}")
    await parent.tool("start", task="?!")
    tidied = ["fix-bug-12", "überblick", "scout", "scout-2", "调研", "read-file-5", "helper"]
    assert rig.running() == tidied
    assert (await parent.tool("Cancel", name="Fix_Bug #12"))["status"] == "stopping"
    assert (await (await rig.shell()).row("Überblick")).title == "Please read the file 1"
    assert len((await parent.tool("list", agent="worker", **BLANKS))["jobs"]) == 6
    assert (await call(parent, {"id": "scout", "message": "Hurry"}))["delivery"] == "steer"


async def test_a_repeated_call_starts_no_second_child_but_a_batch_may_hold_twins(rig):
    parent = await rig.pi()
    await parent.tool("start", children=["Try it", "Try it"])
    assert "already running with this task" in await parent.refusal(task="Try it")
    await parent.tool("start", task="Try this")
    assert "try-3 is already running" in await parent.refusal(task="Try this")
    assert rig.running() == ["try", "try-2", "try-3"]


@pytest.mark.parametrize("field", ["id", "sessionFile", "resume"])
async def test_a_start_that_names_a_finished_child_resumes_it_with_its_tools(rig, field):
    parent = await rig.pi()
    first = await parent.delegate(tools=["read"])
    again = await parent.tool("start", task="More", **BLANKS | {field: "Test Worker"})
    assert again["sessionFile"] == first["sessionFile"]
    assert shape(rig.child())[1] == "read"


async def test_an_id_is_a_label_only_if_it_cannot_mean_a_child(rig):
    parent = await rig.pi()
    await parent.delegate()
    assert '"id": "test-worker"' in await parent.refusal(id="test-wroker", agent="worker", task="A")
    assert "would resume" in await parent.refusal(id="test-worker", agent="explore", task="A")
    labelled = await parent.tool("start", id="job_1", agent="explore", task="A")
    assert labelled["name"] == "job-1"
    assert "this is a new one" in labelled["text"]
    assert (await parent.tool("start", id="job_2", agent="explore", task="A"))["name"] == "job-2"


async def test_a_send_resumes_a_finished_child_only_once_its_result_has_been_seen(rig):
    parent = await rig.pi()
    started = await parent.start()
    parent.busy = True
    await rig.child().finishes("The report.")
    reply = await parent.tool("send", id="test-worker", message="One more thing")
    assert "Not sent" in reply["text"]
    assert parent.results()["test-worker"]["report"] == "The report."
    assert len(rig.children) == 1
    again = await parent.tool("send", id="test-worker", message="One more thing")
    assert again["sessionFile"] == started["sessionFile"]
    assert rig.child().prompts == ["One more thing"]


async def test_a_program_that_gives_no_tools_means_none_and_its_names_are_not_changed(rig):
    shell = await rig.shell()
    await shell.launch(tools=[])
    assert shape(rig.child())[1] == ""
    with pytest.raises(Refusal, match="already named"):
        await shell.launch(task="Other work")


async def test_an_early_session_needs_no_name_once_enough_of_the_task_is_there(rig):
    rig.allow_spares()
    parent, task = await rig.pi(), "Read the module and its tests, then say what is untested. " * 3
    for length, booted in ((10, ["a spare"]), (65, ["read-module-its"])):
        await parent.request(requests.Preview("call", {"agent": "explore", "task": task[:length]}))
        assert rig.running() == booted
    await parent.tool("start", agent="explore", task=task)
    assert len(rig.children) == 1


async def test_the_notes_of_a_launch_outlast_its_wait(rig):
    parent = await rig.pi()
    waiting = asyncio.create_task(parent.tool("start", wait=True, **entry(tools=["read", "nope"])))
    await asyncio.sleep(1)
    await rig.child().finishes()
    reply = await waiting
    assert "These tools do not exist here: nope." in reply["text"]
    assert "These tools do not exist here: nope." in reply["notes"]


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
_KEYS = st.sampled_from([*spelling.KNOWN, "arguments", "other"])
_VALUES = st.recursive(
    _SCALARS | st.sampled_from(["start", "send", "read", '["a"]', "{"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=6))
def test_any_arguments_are_read_or_refused(arguments):
    try:
        read = parsing.parse(arguments)
    except Refusal as refusal:
        assert "would work" in str(refusal)  # noqa: PT017
    else:
        assert all(each.task for each in read.entries)
        assert bool(read.entries) == (read.action in ("start", "send"))
