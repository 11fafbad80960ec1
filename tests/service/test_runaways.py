"""A child that goes round in circles is told so, and then stopped."""

import asyncio

import pytest

from pi_subagents.supervisor.launches.child import reminders


@pytest.fixture
async def parent(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().uses("read", saying="The config is missing.", path="config")
    return parent


async def repeat(child, times, *steps):
    for _ in range(times):
        for step in steps:
            await child.uses(**step)


@pytest.mark.parametrize(
    "steps",
    [
        [{"tool": "bash", "command": "ls"}],
        [{"tool": "bash", "command": "sleep 0.1; ls"}],
        [{"tool": "edit", "path": "a"}, {"tool": "bash", "command": "make"}, {"tool": "read"}],
        [{"tool": "bash", "command": "cd nope && sleep 5", "error": True}],
        [{"tool": "bash", "command": "grep '>>>>' a 2>>/dev/null"}],
        [{"tool": "caller_ask"}],
        [{"tool": "mcp__db__query", "error": True}],
    ],
)
async def test_a_loop_is_told_after_ten_rounds_and_stopped_after_ten_more(rig, parent, steps):
    child, console = rig.child(), await rig.shell()
    await repeat(child, 9, *steps)
    assert child.prompts[1:] == []
    await repeat(child, 1, *steps)
    assert child.prompts[1:] == [reminders.LOOP_WARNING]
    assert (await console.row("test-worker")).loop.startswith("repeated 10 times: ")
    assert "repeated 10 times" in (await parent.tool("status"))["text"]
    await repeat(child, 9, *steps)
    assert child.alive
    await repeat(child, 1, *steps)
    result = parent.results()["test-worker"]
    assert (result["status"], result["error"]) == ("failed", "loop")
    assert result["report"] == "The config is missing."
    assert child.prompts[1:] == [reminders.LOOP_WARNING]


async def test_a_command_whose_output_differs_only_in_its_timing_is_a_loop(rig, parent):
    for run in range(20):
        await rig.child().uses("bash", f"1 failed in 0.{run}s", command="pytest", error=True)
    assert parent.results()["test-worker"]["error"] == "loop"


@pytest.mark.parametrize(
    ("step", "is_told"),
    [
        ({"tool": "queue_next"}, True),
        ({"tool": "bash", "command": "next-job >> done.txt"}, True),
        ({"tool": "bash", "command": "sed -i 1d queue"}, True),
        ({"tool": "read", "result": [{"type": "image"}]}, False),
        ({"tool": "bash", "command": "sleep 5; curl -s localhost/ready", "ms": 5_000}, False),
        ({"tool": "bash", "command": "timeout 60 tail -f log", "ms": 60_000}, False),
    ],
)
async def test_what_may_be_progress_or_patience_is_not_stopped(rig, parent, step, is_told):
    await repeat(rig.child(), 40, step)
    assert rig.child().alive
    assert (reminders.LOOP_WARNING in rig.child().prompts) == is_told


@pytest.mark.parametrize("same_prompt", [True, False])
async def test_an_extension_that_answers_each_answer_is_a_loop(rig, parent, same_prompt):
    for number in range(25):
        await rig.child().says("The diagram.")
        rig.child()._message("custom", "Rendered." if same_prompt else f"Job {number} ended.")
    assert rig.child().alive != same_prompt


async def test_changing_results_and_a_loop_that_is_left_are_no_loop(rig, parent):
    child = rig.child()
    await repeat(child, 15, {"tool": "bash", "command": "ls"})
    for left in range(30):
        await child.uses("bash", f"{left} left", command="ls")
    assert (await (await rig.shell()).row("test-worker")).loop == ""
    await repeat(child, 15, {"tool": "bash", "command": "ls"})
    assert child.alive


@pytest.mark.parametrize(("changes", "is_alive"), [(False, False), (True, True)])
async def test_polling_with_unchanged_results_is_idle_time(rig, parent, changes, is_alive):
    for minute in range(65):
        await asyncio.sleep(60)
        state = f"step {minute}" if changes else "pending"
        await rig.child().uses(
            "bash", state, saying="Still waiting.", command="sleep 60; status", ms=60_000
        )
    assert rig.child().alive == is_alive
    assert is_alive or parent.results()["test-worker"]["error"] == "idle-timeout"


@pytest.mark.parametrize(
    ("frontmatter", "settings", "call", "limit"),
    [
        ("", {}, {}, None),
        ("maxTurns: 7", {"max_turns": 9}, {}, 7),
        ("max_turns: 0", {"defaultMaxTurns": 9}, {}, 9),
        ("steps: 20\nmax-iterations: 12", {"maxTurns": 0}, {}, 12),
        ("steps: [plan, do]", {}, {"max_turns": "5"}, 5),
    ],
)
async def test_the_smallest_turn_limit_applies(rig, frontmatter, settings, call, limit):
    rig.define("scout", frontmatter)
    rig.settings(**settings)
    await (await rig.pi()).start(agent="scout", **call)
    assert rig.child().max_turns == limit


async def test_after_ten_questions_to_the_parent_the_rest_go_only_to_people(rig, parent):
    for number in range(10):
        await rig.child().asks(f"Question {number}?")
        assert (await parent.tool("send", id="test-worker", message="Yes"))["delivery"] == "ask"
    await rig.child().asks("And this?")
    await asyncio.sleep(60)
    assert len(parent.mail("subagent_ping")) == 10
    (ask,) = (await (await rig.shell()).row("test-worker")).asks
    assert not ask.with_parent


async def test_a_command_that_never_ends_gets_its_child_one_reminder(rig, parent):
    child = rig.child()
    await child.says("It is served on port 3000.")
    await child.settles("waiting", commands=["npm run dev"])
    await asyncio.sleep(119)
    assert (await (await rig.shell()).row("test-worker")).activity == "waits on npm run dev"
    await asyncio.sleep(2)
    assert child.prompts[1:] == [reminders.STILL_RUNNING]
    await child.says("I do not need it.")
    await child.settles("waiting", commands=["npm run dev"])
    result = parent.results()["test-worker"]
    assert "port 3000" in result["report"]
    assert "It still had work under way, which was stopped: npm run dev." in result["notes"]


async def test_neither_a_command_nor_a_dialog_holds_a_run_that_has_failed(rig, parent):
    await rig.child().says("", stop="error", error="Bad key")
    await rig.child().opens_dialog("confirm", title="Try another model?")
    assert rig.child().answers == [None]
    await rig.child().settles("waiting", commands=["npm run dev"])
    assert parent.results()["test-worker"]["error"] == "provider-error"
