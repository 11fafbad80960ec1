"""Pi's own examples and five popular packages, in the parent and in its children."""

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.pi.test_restrictions import OWN, READ_ONLY, offered
from tests.support.folders import entry
from tests.support.packages import example, popular
from tests.support.world import bash, until


async def test_plan_mode_binds_children_for_as_long_as_it_binds_the_parent(world):
    parent = await world.pi("-e", example("plan-mode/index.ts"), "--plan")
    planning = await parent.start(bash("touch planned"), "Done.")
    await parent.result(planning)
    assert set(world.model.asked(planning["cue"])[0].tools) == READ_ONLY | OWN
    assert "childTools" in planning["text"]
    await parent.prompt("/plan")
    await parent.delegate(bash("touch free"), "Done.")
    await parent.prompt("/plan")
    await parent.delegate(call("write", path="planned", content="x"), "Done.")
    assert [path.name for path in world.project.iterdir()] == ["free"]


async def test_a_queued_child_waits_while_its_parent_is_in_plan_mode(world):
    world.settings(maxConcurrent=1)
    parent, gate = await world.pi("-e", example("plan-mode/index.ts")), world.gate()
    first = await parent.start(gate.before("Done."), name="first")
    queued = await parent.start(call("write", path="made", content="x"), "Done.", name="queued")
    await parent.prompt("/plan")
    gate.set()
    await parent.result(first)
    row = await world.row(queued, lambda row: "cannot give" in row.activity)
    assert (row.state, world.model.asked(queued["cue"])) == ("queued", [])
    await parent.prompt("/plan")
    assert (await parent.result(queued))["status"] == "completed"
    assert (world.project / "made").exists()


async def test_a_sandbox_that_is_saved_while_a_child_is_queued_binds_it(world):
    world.settings(maxConcurrent=1)
    parent, gate = await world.pi(), world.gate()
    await parent.start(gate.before("Done."), name="first")
    steps = call("write", path="made", content="x"), bash("touch touched"), "Done."
    queued = await parent.start(*steps, name="queued")
    world.settings(maxConcurrent=1, sandbox="read-only")
    gate.set()
    assert "read-only sandbox" in str((await parent.result(queued))["notes"])
    assert list(world.project.iterdir()) == []


async def test_a_preset_decides_whether_the_parent_delegates_and_leaves_a_child_its_own_tools(
    world,
):
    presets = {"lead": {"tools": ["read", "subagent"]}, "alone": {"tools": ["read"]}}
    world.write("agent/presets.json", presets)
    alone = await world.pi("-e", example("preset.ts"), "--preset", "alone")
    assert (await alone.run("Hello."))[0].tools == ["read"]
    lead = await world.pi("-e", example("preset.ts"), "--preset", "lead")
    (request,) = (await lead.delegate("Done."))["requests"]
    assert set(request.tools) == {"read"} | OWN


async def test_only_a_child_that_may_write_runs_an_exit_hook_that_commits(world):
    world.repository()
    world.write(".gitconfig", "[user]\nname = test\nemail = test@example.invalid\n")
    world.write("project/base.txt", "Unfinished work.\n")
    world.pi_settings(extensions=[example("auto-commit-on-exit.ts")])
    parent, gate = await world.pi("--no-mcp"), world.gate()
    assert (await world.cli("doctor")).returncode == 0
    await parent.begin(Reply(calls=[("subagent", entry())], rate=5_000, gate=gate.wait))
    await until(world.processes)
    await parent.command("abort")
    await parent.delegate("Done.", agent="explore")
    await until(lambda: not world.processes())
    assert world.git("status", "--porcelain") == " M base.txt"
    await parent.delegate("Done.")
    await until(lambda: not world.git("status", "--porcelain"))


async def test_a_gates_prompt_is_shown_in_pi_and_answered_from_its_menu(world):
    world.pi_settings(extensions=[example("permission-gate.ts")])
    (world.project / "build").mkdir()
    parent = await world.pi()
    started = await parent.start(bash("rm -rf build"), "Done.")
    await until(lambda: any("Answer with /agents" in each for each in parent.notices()))
    world.skip(120)
    parent.events.clear()
    parent.write({"type": "prompt", "message": "/agents"})
    for choice in ("test-worker", "Answer", "Yes"):
        (menu,) = await until(lambda: parent.of_type("extension_ui_request"))
        parent.events.clear()
        value = next(each for each in menu["options"] if each.startswith(choice))
        parent.write({"type": "extension_ui_response", "id": menu["id"], "value": value})
    await parent.result(started)
    assert not (world.project / "build").exists()


@pytest.mark.timeout(600)  # It may have to fetch and compile them.
async def test_with_five_popular_packages_limits_hold_and_a_process_wakes_its_child(world):
    world.pi_settings(packages=popular())
    world.define("careful", "disallowedTools: Write, Edit, Bash")
    parent = await world.pi("--no-themes")
    write = call("process", action="start", name="write", command="touch written")
    assert offered(await parent.delegate(write, "Done.", agent="careful")) == READ_ONLY
    assert not (world.project / "written").exists()

    tests = "until [ -e go ]; do sleep 0.05; done; exit 1"
    run = call("process", action="start", name="tests", command=tests)
    started = await parent.start(run, "Tests started.", "One test fails.")
    await world.row(started, lambda row: row.waiting_on == (tests,))
    (world.project / "go").touch()
    assert (await parent.result(started))["report"].endswith("One test fails.")
    own = {"subagent", *OWN}
    parents_tools = set(world.model.requests[0].tools)
    assert set(world.model.asked(started["cue"])[0].tools) - own == parents_tools - own
