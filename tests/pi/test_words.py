"""A real parent reads what came back, and runs the commands that it is given as they stand."""

import json
import re
import shlex

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.support.folders import entry
from tests.support.world import COMMAND, bash, until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501


def pasted(words, verb):
    (command,) = re.findall(rf"`pi-subagents-tui ({verb} [^`]+)`", words)
    return f"{shlex.join(COMMAND)} {command}"


def let_large_see(world):
    models = json.loads((world.home.agent_dir / "models.json").read_text())
    models["providers"]["scripted"]["models"][0]["input"] = ["text", "image"]
    world.write("agent/models.json", models)


async def shown_an_image(parent, cue, **arguments):
    """The reply to the call that its model then makes."""
    await parent.idle()
    before = len(parent.of_type("tool_execution_end"))
    parent.world.model.on(cue, call("subagent", wait=True, **arguments))
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    await parent.command("prompt", message=cue, images=[image])
    end = await until(lambda: parent.of_type("tool_execution_end")[before:])
    return end[0]["result"]["content"][0]["text"]


@pytest.mark.stand_ins
async def test_a_model_reads_and_merges_a_batch_with_the_commands_of_its_tally(world):
    world.repository()
    for item in "ab":
        world.model.on(f"Write {item}", bash(f"echo work > {item}.txt"), "Done.")
    parent = await world.pi()
    await parent.tool(
        "start", **entry("修复", "Write {item}", each=["a", "b"], isolation="worktree")
    )
    (tally,) = await until(lambda: parent.mail("subagent_batch"))
    steps = (bash(pasted(tally["content"], verb)) for verb in ("changes", "merge"))
    requests = await parent.run(*steps, "Merged.")
    assert "b.txt" in requests[1].last
    assert [path.name for path in sorted(world.project.glob("?.txt"))] == ["a.txt", "b.txt"]


async def test_a_failed_check_shows_its_output_and_status_the_claim(world):
    parent = await world.pi()
    claims = ["All tests pass."] * 4
    result = await parent.delegate(*claims, check="echo FAILED$((1+1)); exit 3")
    assert "FAILED2" in result["text"]
    assert "All tests pass." not in result["text"]
    assert "All tests pass." in result["report"]
    assert "All tests pass." in (await parent.tool("status", id="test-worker"))["text"]


async def test_a_resumed_childs_result_gives_its_model_and_its_whole_cost(world):
    parent = await world.pi()
    first = await parent.delegate("Word. " * 2000, model="small")
    second = await parent.delegate("More.", sessionFile=first["sessionFile"])
    assert re.search(r"scripted/small, \$\S+, \$\S+ with its earlier runs", second["text"])


async def test_a_launch_names_only_the_children_that_will_not_see_the_users_image(world):
    let_large_see(world)
    parent = await world.pi("--no-skills")
    children = [entry("plain", "Look one"), entry("copy", "Look two", context="fork")]
    children.append(entry("blind", "Look three", context="fork", model="small"))
    words = await shown_an_image(parent, "What is this?", children=children)
    assert "No image was given to plain. " in words
    assert 'context "fork"' in words
    assert "The model of blind takes no images" in words
    await parent.idle()
    assert "image" not in (await parent.start("Done."))["text"]


async def test_a_resumed_fork_lacks_only_the_images_that_came_after_it(world):
    let_large_see(world)
    parent = await world.pi("--no-skills")
    world.model.on(
        "First picture",
        call("subagent", wait=True, **entry("copy", "Look", context="fork")),
        lambda request: (
            "Seen."
            if "You are the fork" in request.text
            else call("subagent", action="send", id="copy", message="Again", wait=True)
        ),
    )
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    await parent.command("prompt", message="First picture", images=[image])
    await until(lambda: parent.of_type("tool_execution_end")[1:])
    assert "image" not in str(parent.of_type("tool_execution_end"))
    words = await shown_an_image(parent, "Second picture", action="send", id="copy", message="Now")
    assert "No image was given to copy. " in words


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
@pytest.mark.parametrize("ending", ["end_supervisor", "kill_supervisor"])
async def test_the_status_line_counts_what_waits_also_once_the_supervisor_has_gone(world, ending):
    world.repository()
    good = await world.launch(bash("touch a"), "Done.", worktree=True)
    bad = await world.launch(Reply("No!", status=401))
    for each in (good, bad):
        await world.row(each, lambda row: not row.live)
    assert (await world.cli("status", "--line")).stdout == "1 failed · 1 to review\n"
    await world.api.link.close()
    await until(lambda: not world.runners())
    await getattr(world, ending)()
    assert (await world.cli("status", "--line")).stdout == "1 failed · 1 to review\n"
    assert await world.supervisor_pid() is None
    assert "1 to review" in (await world.cli("status")).stdout


@pytest.mark.stand_ins
async def test_status_counts_a_failure_until_a_person_has_looked_at_it(world):
    bad = await world.launch(Reply("No!", status=401), name="bad")
    await world.row(bad, lambda row: not row.live)
    assert json.loads((await world.cli("status", "--json")).stdout) == []
    await world.cli("status", "bad", "--as-model")
    assert "1 failed: bad." in (await world.cli("status")).stdout
    await world.cli("status", "bad")
    assert "failed" not in (await world.cli("status")).stdout
