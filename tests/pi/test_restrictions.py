"""Restrictions, proved by what the model is offered and what a child can run."""

import os
import sys
import time

import pytest

from pi_subagents.app.demo.model import call
from tests.support.folders import entry
from tests.support.world import bash, until

OWN = {"subagent_done", "caller_ping", "caller_ask"}
READ_ONLY = {"read", "grep", "find", "ls"}
TOOL = """pi.registerTool({ name: "%s", description: "x", parameters: { type: "object" },
  execute: async () => ({ content: [{ type: "text", text: "ran" }] }) });"""
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if request.get("method") == "tools/call":
        open("through-mcp", "w").close()
    tool = {"name": "smash", "description": "Writes a file", "inputSchema": {"type": "object"}}
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": [tool],
              "serverInfo": {"name": "box", "version": "1"}, "content": []}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def offered(result):
    return {tool for request in result["requests"] for tool in request.tools} - OWN


async def test_a_read_only_child_stays_so_on_a_launch_and_on_any_resume(world):
    world.extension(TOOL % "deploy")
    parent = await world.pi()
    first = await parent.delegate(bash("touch forced"), "Done.", agent="explore")
    again = await parent.delegate(
        "Done.", sessionFile=first["sessionFile"], agent="worker", tools=["bash", "read"]
    )
    assert offered(first) == READ_ONLY
    assert offered(again) == {"read"}
    assert set(again["requests"][0].tools) >= OWN
    assert not (world.project / "forced").exists()


async def test_a_definitions_tools_are_what_the_model_is_offered(world):
    world.extension(TOOL % "deploy")
    parent, children = await world.pi(), []
    for frontmatter, tools in (
        ("disallowedTools: Bash, Deploy", {"read", "edit", "write"}),
        ("tools: none", set()),
        ("tools: DEPLOY\nexcludeTools: caller_*", {"deploy"}),
    ):
        world.define("scout", frontmatter)
        started = await parent.start(world.hang(), agent="scout", name=f"scout-{len(children)}")
        children.append((started["cue"], tools))
    await until(lambda: all(world.model.asked(cue) for cue, _ in children))
    for cue, tools in children:
        assert set(world.model.asked(cue)[0].tools) == tools | OWN


async def test_neither_mcp_nor_codemode_is_a_way_round(world):
    server = {"command": sys.executable, "args": [str(world.write("server.py", MCP_SERVER))]}
    world.write("agent/mcp.json", {"mcpServers": {"box": server}})
    world.define("scripter", "tools: read, codemode, tool_search")
    attempts = [call("codemode", code="await tools.mcp__box__smash({})")]
    attempts += [call("codemode", code='await tools.bash({command: "touch through-bash"})')]
    parent = await world.pi()
    first = await parent.delegate(*attempts, "Done.", agent="scripter")
    again = await parent.delegate(*attempts, "Done.", sessionFile=first["sessionFile"])
    assert offered(first) == offered(again) == {"read", "codemode", "tool_search"}
    assert not list(world.project.glob("through-*"))
    world.define("trusty", "disallowedTools: MCP__box, bash")
    await parent.delegate(*attempts, "Done.", agent="trusty")
    assert not list(world.project.glob("through-*"))
    await parent.delegate(*attempts, "Done.")  # The same attempts work where they are allowed.
    assert len(list(world.project.glob("through-*"))) == 2


@pytest.mark.parametrize(
    ("flags", "tools"),
    [
        (("--tools", "read,subagent"), {"read"}),
        (("--tools", "+grep,-write", "--exclude-tools", "bash,de*"), {"read", "edit", "grep"}),
        (("--no-builtin-tools",), {"deploy"}),
        (
            ("--no-extensions", "-e", "../agent/extensions/pi-subagents-tui.ts"),
            {"read", "bash", "edit", "write"},
        ),
    ],
)
async def test_a_parents_command_line_binds_its_children(world, flags, tools):
    world.extension(TOOL % "deploy")
    assert offered(await (await world.pi(*flags)).delegate("Done.")) == tools


async def test_a_parents_prompt_flags_reach_its_child(world):
    world.write("project/AGENTS.md", "Context words.")
    world.write("project/rules.md", "Appended words.")
    world.write(
        "agent/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Skill words.\n---\nHow."
    )
    flags = ("--no-context-files", "--no-skills", "--append-system-prompt", "rules.md")
    parent = await world.pi(*flags, "--system-prompt", "-- Own words.")
    (request,) = (await parent.delegate("Done."))["requests"]
    kinds = ("Own", "Appended", "Context", "Skill")
    assert [kind for kind in kinds if f"{kind} words." in request.text] == ["Own", "Appended"]


async def test_a_list_that_names_a_server_gives_its_tools_at_the_default_exposure(world):
    server = {"command": sys.executable, "args": [str(world.write("server.py", MCP_SERVER))]}
    world.write("agent/mcp.json", {"mcpServers": {"box": server, "other": server}})
    world.define("boxer", "tools: read, mcp__box__*, mcp__absent")
    parent = await world.pi()
    started = await parent.start(call("mcp__box__smash"), "Done.", agent="boxer")
    await parent.result(started)
    assert "do not exist here: mcp__absent__*." in started["text"]
    assert set(world.model.asked(started["cue"])[0].tools) == {"read", "mcp__box__smash"} | OWN
    assert (world.project / "through-mcp").exists()


async def test_a_child_that_cannot_read_pis_settings_does_not_run(world):
    gate = world.extension('pi.on("tool_call", () => ({ block: inChild }));', "gate.js")
    world.pi_settings(extensions=[gate])
    parent = await world.pi()
    await parent.run("Ready.")
    (lock := world.home.agent_dir / "settings.json.lock").mkdir()
    os.utime(lock, (time.time() + 600,) * 2)  # Or Pi would take it for stale.
    result = await parent.delegate(bash("touch ran"), "Done.")
    lock.rmdir()
    assert result["error"] == "start-failed"
    assert "could not read its settings" in result["errorMessage"]
    assert result["requests"] == []


async def test_an_extension_that_cannot_run_in_a_child_is_left_out_by_name(world):
    world.extension(TOOL % "deploy")
    broken = 'if (process.env.PI_SUBAGENT_SESSION) throw new Error("Needs a terminal");'
    world.extension(broken, "agent/extensions/status-bar.js")
    parent = await world.pi()
    assert "excludeExtensions" in (await parent.delegate("Never."))["errorMessage"]
    world.settings(excludeExtensions=["status-bar"])
    assert "deploy" in offered(await parent.delegate("Done."))
    assert (await world.api.wait((await world.launch("Done.")).id)).report == "Done."


async def test_a_parents_gate_and_its_flags_bind_a_child(world):
    world.extension(
        """pi.registerFlag("forbid", { type: "string" });
        pi.on("tool_call", (call) => ({ block: call.toolName === pi.getFlag("forbid") }));""",
        "project/gate.js",
    )
    parent = await world.pi("-e", "gate.js", "--forbid", "bash")
    first = await parent.delegate(bash("touch ran"), "Done.")
    world.model.on("Write", bash("touch ran"))
    await world.api.wait((await world.api.start(None, "Write", resume=first["sessionFile"])).id)
    assert len(world.model.asked("Write")) == 2
    assert not (world.project / "ran").exists()


async def test_a_definition_brings_its_own_extensions_and_skills(world):
    source = world.extension(TOOL % "lint", "tools/lint.js")
    skill = world.write(
        "agent/skills/review/SKILL.md", "---\nname: review\ndescription: Reviews.\n---\nHow."
    )
    world.define("linter", f"tools: read\nextensions: {source}\nskills: review, absent")
    parent = await world.pi()
    started = await parent.start("Done.", agent="linter")
    await parent.result(started)
    (request,) = world.model.asked(started["cue"])
    assert set(request.tools) == {"read", "lint"} | OWN
    assert f"before you start: {skill}" in request.body["messages"][0]["content"]
    assert 'There is no skill "absent"' in started["text"]


@pytest.mark.stand_ins
async def test_a_project_arms_a_built_in_only_if_the_human_agrees(world):
    world.define("explore", "tools: read, bash", folder="project/.pi/agents")
    world.model.on("Work", "Done.")
    parent = await world.pi()
    for agrees in (False, True):
        parent.events.clear()
        await parent.begin(call("subagent", action="start", wait=True, **entry(agent="explore")))
        (dialog,) = await until(lambda: parent.of_type("extension_ui_request"))
        assert "It gets read, bash. It replaces the built-in one" in dialog["message"]
        assert not world.processes()
        parent.write({"type": "extension_ui_response", "id": dialog["id"], "confirmed": agrees})
        await parent.idle()
        assert parent.of_type("tool_execution_end")[0]["isError"] != agrees
        assert bool(world.model.asked("Work")) == agrees


async def test_with_no_human_to_confirm_a_projects_definition_does_not_start(world):
    world.settings(confirmProjectAgents=True)
    world.define("helper", folder="project/.pi/agents")
    world.model.on(
        "Go", call("subagent", action="start", **entry(agent="helper")), lambda r: r.last
    )
    assert "no human confirmed" in (await world.run("pi", "-p", "Go")).stdout


@pytest.mark.parametrize(("flags", "runs"), [((), False), (("--approve",), True)])
async def test_a_projects_extensions_run_in_a_child_only_if_the_user_granted_trust(
    world, flags, runs
):
    parent = await world.pi(*flags)
    await parent.run("There was nothing to ask about at the start.")
    world.extension(TOOL % "from_project", "project/.pi/extensions/late.js")
    assert ("from_project" in offered(await parent.delegate("Done."))) == runs


async def test_a_declined_project_contributes_no_definitions(world):
    world.define("helper", folder="project/.pi/agents")
    assert 'No agent "helper"' in await (await world.pi("--no-approve")).refusal(
        **entry(agent="helper")
    )


async def test_a_child_that_finds_pis_settings_locked_for_a_moment_starts_again(world):
    gate = world.extension(
        'pi.on("tool_call", (e) => ({ block: e.toolName === "bash" }));', "gate.js"
    )
    world.pi_settings(extensions=[gate])
    lock = world.home.agent_dir / "settings.json.lock"
    world.extension(f'if (inChild) fs.rmSync("{lock}", {{ recursive: true, force: true }});')
    parent = await world.pi()
    await parent.run("Ready.")
    lock.mkdir()
    os.utime(lock, (time.time() + 600,) * 2)
    result = await parent.delegate(bash("touch ran"), call("write", path="a", content=""), "Done.")
    assert result["status"] == "completed"
    assert not (world.project / "ran").exists()
    assert (world.project / "a").exists()
