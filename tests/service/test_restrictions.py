"""What binds the parent binds the child, and definitions mean what their authors meant."""

import pytest

from pi_subagents.supervisor.agents.tools import CHILD_TOOLS
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import DEFAULT_TOOLS, Flags
from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry

READING = {"read", "grep", "find", "ls"}
KNOWN = {name: f"builtin:{name}" for name in (*DEFAULT_TOOLS, *READING, "codemode")}
KNOWN |= {
    "deploy": "/ops.ts",
    "lookup": "/ops.ts",
    "load_config": "/ops.ts",
    "mcp__db__drop": "builtin:mcp",
}
KNOWN |= {"web_enable": "/web.ts", "web_search": "/web.ts"}
USUAL = {*DEFAULT_TOOLS, "deploy", "lookup", "web_enable"}


def gets(child):
    """As Pi reads its options, with all but the tools that are off by default."""
    listed = (child.option("--tools") or "+").split(",")
    added = {name[1:] for name in listed if name.startswith("+")}
    names = USUAL | added if added else set(listed)
    return names - {*(child.option("--exclude-tools") or "").split(","), *CHILD_TOOLS, ""}


async def pi(rig, active=USUAL, **profile):
    indirect = ("mcp__db__drop",)
    return await rig.pi(tools=KNOWN, active_tools=tuple(active), indirect_tools=indirect, **profile)


@pytest.mark.parametrize(
    ("active", "frontmatter", "settings", "tools"),
    [
        (USUAL, "", {}, USUAL),
        ({"read", "grep"}, "", {}, {"read", "grep"}),
        ({"read"}, "tools: read, find, ls, bash", {}, {"read", "find", "ls"}),
        ({"lookup"}, "tools: read, lookup, deploy", {}, {"lookup"}),
        ({"web_enable"}, "tools: web_search", {}, {"web_search"}),
        ({"read", "load_config"}, "tools: read, deploy", {}, {"read"}),
        (USUAL, "permission:\n  edit: deny\n  bash: allow", {}, {*READING, "bash"}),
        ({"read"}, "tools: read, mcp__db__drop", {}, {"read"}),
        ({"read", "codemode"}, "tools: mcp__db__drop", {}, {"mcp__db__drop"}),
        ({"read", "bash"}, "", {}, {"read"}),
        ({"read", "bash"}, "tools: read, bash\nsandbox: read-only", {}, {"read"}),
        ({"read", "bash"}, "", {"childTools": ["Bash", "edit"]}, {"read", "bash", "edit"}),
        (set(), "tools: deploy, write", {"childTools": ["dep*"]}, {"deploy"}),
        (USUAL, "", {"sandbox": "read-only"}, {*READING, "bash"}),
        (USUAL, "tools: Read, Glob, WebFetch, Bash(git:*)", {}, {"read", "find"}),
        (USUAL, "disallowedTools: Write, Edit, Bash.", {}, READING),
        (USUAL, "permissionMode: plan", {}, READING),
        (USUAL, "readonly: true\ntools: read, write, lookup", {}, {"read", "lookup"}),
        (USUAL, "tool_profile: read_only", {}, READING),
        (USUAL, "sandbox_mode: read-only", {}, {*READING, "bash"}),
        (USUAL, "permission:\n  edit: deny\n  bash:\n    '*': ask", {}, READING),
        (USUAL, "permission:\n  '*': deny\n  read: allow", {}, {"read"}),
        (USUAL, "permission:\n  deploy: ask\n  edit: allow", {}, USUAL - {"deploy"}),
        (USUAL, "permissionMode: acceptEdits\nreadonly: false\nextensions: true", {}, USUAL),
        (USUAL, "extensions: false", {}, set(DEFAULT_TOOLS)),
        (USUAL, "disallowedTools: write_file, replace, run_shell_command.", {}, READING),
        (USUAL, "tools: [read_file, grep_search, list_directory]", {}, {"read", "grep", "ls"}),
        (USUAL, "tools: ['read', 'search/codebase', 'execute/testFailure']", {}, READING),
        (USUAL, "tools: ['edit/editFiles', 'runCommands']", {}, {"edit", "write", "bash"}),
    ],
)
async def test_a_childs_tools(rig, active, frontmatter, settings, tools):
    rig.define("scout", frontmatter)
    rig.settings(**settings)
    await (await pi(rig, active)).start(agent="scout")
    assert gets(rig.child()) == tools


async def test_a_launch_says_what_is_withheld_and_a_call_for_nothing_else_is_refused(rig):
    parent = await pi(rig, {"read", "grep"})
    assert "childTools" in await parent.refusal(**entry(tools=["bash", "write"]))
    assert "It lacks bash, as its parent" in (await parent.start(tools=["read", "bash"]))["text"]


@pytest.mark.parametrize(
    "frontmatter", ["disallowedTools: Write, Edit, Bash", "sandbox: read-only"]
)
async def test_a_call_cannot_add_a_tool_to_a_read_only_definition(rig, frontmatter):
    rig.define("scout", frontmatter)
    await (await pi(rig)).start(agent="scout", tools=["read", "deploy"])
    assert gets(rig.child()) == {"read"}


async def test_a_launch_from_the_console_is_bound_by_what_its_pi_can_call_now(rig):
    parent = await pi(rig)
    parent.profile["active_tools"] = ("read",)
    await (await rig.shell()).launch(parent=parent.session)
    assert gets(rig.child()) == {"read"}


async def test_two_copies_in_a_project_cannot_arm_a_built_in_unasked(rig):
    rig.settings(agentFolders=[".claude/agents"])
    for folder in (".claude", ".pi"):
        rig.define("explore", "tools: read, bash", folder=f"project/{folder}/agents")
    assert "replaces the built-in" in await (await rig.pi()).refusal(**entry(agent="explore"))


@pytest.mark.parametrize(
    ("name", "dropped"),
    [
        ("npm:@scope/tool", [0]),
        ("pi-bar", [1]),
        ("git:example.invalid/me/pi-bar", [1]),
        ("gate", [2]),
        ("index", []),
        ("bar", []),
    ],
)
def test_an_extension_is_excluded_by_its_package_folder_or_file(name, dropped):
    sources = [
        "/home/gate/.pi/agent/npm/node_modules/@scope/tool/extensions/index.ts",
        "/srv/git/example.invalid/me/pi-bar/extensions/index.ts",
        "/home/gate/.pi/agent/extensions/gate.ts",
    ]
    kept = program.without(sources, [name])
    assert [index for index, each in enumerate(sources) if each not in kept] == dropped


async def test_a_definition_called_none_is_not_taken_for_a_blank(rig):
    rig.define("none", "tools: []")
    await (await rig.pi()).start(agent="none")
    assert gets(rig.child()) == set()


@pytest.mark.parametrize(
    ("frontmatter", "option", "names"),
    [
        ("disallowedTools: mcp__other__*", "--exclude-tools", {"mcp", "mcpScript", "mcp__other"}),
        ("tools: mcp__docs__*", "--tools", {"mcp__docs"}),
    ],
)
async def test_limits_on_servers_hold_for_an_adapters_tools(rig, frontmatter, option, names):
    adapter = dict.fromkeys(("mcp", "mcpScript", "mcp__docs", "mcp__other"), "/adapter.ts")
    rig.define("scout", frontmatter)
    await (await rig.pi(tools=adapter, active_tools=(*DEFAULT_TOOLS, *adapter))).start(
        agent="scout"
    )
    assert names <= set(rig.child().option(option).split(","))


async def test_a_child_needs_no_sandbox_for_what_it_lacks(rig):
    rig.settings(sandbox="workspace", excludeExtensions=["renderer"])
    parent = await rig.pi(tools=KNOWN | {"bash": "/extensions/renderer.ts"})
    await parent.delegate()
    rig.sandbox_problem = "There is no Landlock."
    await (await rig.pi()).start(agent="explore")
    assert gets(rig.child()) == READING


async def test_child_tools_arm_the_children_of_a_pure_coordinator(rig):
    rig.settings(childTools=["read", "bash", "edit"])
    flags = Flags(tools=("subagent",), exclude_tools=("bash",))
    await (await rig.pi(active_tools=("subagent",), flags=flags)).start()
    assert gets(rig.child()) == {"read", "bash", "edit"}


async def test_only_the_flag_of_a_mode_that_the_parent_has_left_is_dropped(rig):
    flags = Flags(extension_flags={"plan": True, "forbid": "curl"})
    for first, kept in ((("read", "bash"), False), (DEFAULT_TOOLS, True)):
        await (await pi(rig, first_tools=first, flags=flags)).start()
        assert ("--plan" in rig.child().job.argv) == kept
        assert "--forbid=curl" in rig.child().job.argv


@pytest.mark.parametrize("cause", ["no Landlock", "another bash"])
async def test_without_a_sandbox_a_reviewer_loses_bash_and_a_workspace_is_refused(rig, cause):
    rig.define("builder", "sandbox: workspace")
    rig.sandbox_problem = "There is no Landlock." if cause == "no Landlock" else None
    parent = await rig.pi(tools=KNOWN | ({} if rig.sandbox_problem else {"bash": "/ssh.ts"}))
    assert "It has no bash" in (await parent.start(agent="reviewer"))["text"]
    assert gets(rig.child()) == READING
    assert "workspace sandbox" in await parent.refusal(**entry("next", agent="builder"))


async def test_a_sandbox_outlasts_a_resume_and_a_project_cannot_lift_it(rig):
    rig.define("reviewer", "tools: read, bash", folder="project/.pi/agents/later")
    parent = await rig.pi()
    assert "in the read-only sandbox" in await parent.refusal(**entry(agent="reviewer"))
    rig.define("boxed", "sandbox: workspace")
    first = await parent.delegate(agent="boxed")
    await parent.start(sessionFile=first["sessionFile"], agent="worker")
    assert rig.child().assignment["confinement"]["mode"] == "workspace"


@pytest.mark.parametrize(
    ("frontmatter", "words"),
    [
        ("permissionMode: careful", "a limit that we do not know"),
        ("permission:\n  edit: sometimes", "allow, ask or deny"),
        ("allow_write: false", "looks like a restriction"),
        ("write: false", "looks like a restriction"),
        ("blockedCommands: [rm]", "looks like a restriction"),
        ("hooks:\n  PreToolUse: guard.sh", "looks like a restriction"),
        ("runner:\n  type: external-cli", "other than Pi"),
        ("excludeExtensions: gate", "cannot drop an extension"),
        ("enabled: false", "is disabled"),
        ("Disable: yes", "is disabled"),
        ("model: claude-sonnet-4-5", "No model"),
    ],
)
async def test_a_definition_that_cannot_be_honoured_is_refused_and_listed_so(
    rig, frontmatter, words
):
    rig.define("scout", frontmatter, folder="project/.pi/agents")
    parent = await rig.pi()
    assert words in await parent.refusal(**entry(agent="scout"))
    roster = await (await rig.shell()).request(requests.Agents())
    assert [agent.name for agent in roster.agents if not agent.usable] == ["scout"]


async def test_a_disabled_built_in_is_hidden_from_the_model(rig):
    rig.write("agent/agents/reviewer.md", "---\nenabled: false\n---\n")
    assert "reviewer" not in (await (await rig.pi()).request(requests.Brief())).roster


async def test_a_definitions_absent_family_takes_the_parents_model_and_a_calls_is_refused(rig):
    rig.define("scout", "model: Sonnet")
    rig.settings(modelPool=["small"])
    parent = await rig.pi()
    assert 'No model "sonnet"' in await parent.refusal(**entry(agent="scout", model="sonnet"))
    assert "modelClasses" in (await parent.start(agent="scout"))["text"]
    assert rig.child().option("--model") == "scripted/large"


@pytest.mark.parametrize("from_pi", [False, True])
async def test_a_default_of_never_trusting_keeps_a_projects_definitions_out(rig, from_pi):
    rig.write("agent/settings.json", {"defaultProjectTrust": "never"})
    rig.define("helper", folder="project/.pi/agents")
    client = await (rig.pi() if from_pi else rig.shell())
    roster = await client.request(requests.Agents(check=True))
    assert "helper" not in [agent.name for agent in roster.agents]


async def test_other_products_folders_are_offered_and_read_once_they_are_added(rig):
    rig.define("mine", "mood: calm", folder=".claude/agents")
    rig.define("theirs.agent", folder="project/.github/agents")
    rig.write("project/.github/agents/mapper.toml", 'name = "mapper"')
    shell = await rig.shell()
    offered = (await shell.request(requests.Agents())).offered_folders
    assert offered == ("~/.claude/agents", ".github/agents")
    rig.settings(agentFolders=offered)
    roster = await shell.request(requests.Agents())
    scopes = {agent.name: agent.scope for agent in roster.agents if agent.scope != "built-in"}
    assert scopes == {"mine": "user", "theirs": "project"}
    assert roster.offered_folders == ()
    assert "mapper.toml is not loaded" in roster.problems[0]
