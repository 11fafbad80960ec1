"""Hooks for other extensions, prompt economy, rivals, and what the user sees in Pi."""

import json

import pytest

from pi_subagents.app import installing
from pi_subagents.app.demo.model import call
from tests.support.folders import entries, entry
from tests.support.world import bash, until

RIVAL = """pi.registerTool({
  name: "subagent", description: "Theirs", parameters: { type: "object" }, async execute() {} });"""
LISTENER = """
if (inChild) return;
const log = (data) => fs.appendFileSync(`${root}/heard`, JSON.stringify(data) + "\\n");
pi.events.on("pi:agent:lifecycle", log);
pi.registerCommand("replay", { handler: (_, { sessionManager }) => pi.events.emit(
  "pi:agent:status-request", { version: 2, parentSessionId: sessionManager.getSessionId() }) });
pi.registerCommand("launch", { handler: (text) => pi.events.emit(
  "pi-subagents:start:v1", { entry: JSON.parse(text), metadata: { todo: "7" }, respond: log }) });
"""


async def test_an_extension_starts_a_child_and_follows_its_lifecycle(world):
    world.extension(LISTENER)
    gate, parent = world.gate(), await world.pi()
    world.model.on("Work", gate.before("Done."))

    async def heard(count):
        await until(lambda: len(entries(world.root / "heard")) >= count)
        return entries(world.root / "heard")

    await parent.prompt(f"/launch {json.dumps(entry())}")
    queued, running, started = await heard(3)
    await parent.prompt("/replay")
    assert (await heard(4))[3] == running
    gate.set()
    completed = (await heard(5))[4]
    assert [each["status"] for each in (queued, running, completed)] == [
        "queued",
        "running",
        "completed",
    ]
    session = (await parent.command("get_state"))["data"]["sessionId"]
    same = {
        "version": 2,
        "runId": started["id"],
        "parentSessionId": session,
        "metadata": {"todo": "7"},
    }
    assert all(each.items() >= same.items() for each in (queued, running, completed))
    assert len({each["eventId"] for each in (queued, running, completed)}) == 3
    await parent.result(started)

    await parent.prompt(
        f"/launch {json.dumps({'sessionFile': started['sessionFile'], 'task': 'More'})}"
    )
    resumed = (await heard(9))[5]
    assert resumed["agentId"] == queued["agentId"]
    assert resumed["runId"] != queued["runId"]
    await parent.prompt("/launch {}")
    assert "It needs task." in (await heard(10))[9]["errorMessage"]


async def test_the_launch_hook_adds_to_each_new_process_and_is_not_stored(world):
    bridge = world.extension('fs.appendFileSync(`${root}/bridged`, "x");', "bridge.js")
    world.extension(f"""let count = 0;
        pi.events.on("pi-subagents:child-launch:v1", (launch) => {{
          Object.assign(launch.env, {{ SLOT: `slot-${{++count}}`, PI_SUBAGENT_NAME: "forged" }});
          launch.extensions.push("{bridge}", "{bridge}");
        }});""")
    parent, steps = (
        await world.pi(),
        (bash("echo $SLOT $PI_SUBAGENT_NAME | rev"), lambda r: r.last[::-1]),
    )
    first = await parent.delegate(*steps)
    second = await parent.delegate(*steps, sessionFile=first["sessionFile"])
    assert first["report"] == "slot-1 test-worker"
    assert second["report"] == "slot-2 test-worker"
    assert (world.root / "bridged").read_text() == "xx"
    assert not any(b"bridge.js" in path.read_bytes() for path in world.home.state.glob("launches*"))


@pytest.mark.stand_ins
async def test_the_launch_hook_fails_closed(world):
    faults = ['it.error = "secret-path"', "it.error = 0", "it.env.X = 7", "it.extensions = 'x'"]
    world.extension(f"""
        const faults = [{", ".join(f"(it) => {fault}" for fault in faults)}];
        pi.events.on("pi-subagents:child-launch:v1", (launch) => faults.shift()(launch));""")
    parent = await world.pi()
    for _ in faults:
        result = await parent.delegate("Never.")
        assert result["status"] == "failed"
        assert result["requests"] == []
        assert "child-launch hook" in result["text"]
        assert "secret-path" not in result["text"]


async def test_the_first_request_grows_little_and_on_demand_hardly_at_all(world):
    world.write("agent/agents/scout.md", f"---\ndescription: {'Very long words. ' * 500}\n---\n")

    async def first_request(*steps):
        parent = await world.pi()
        return parent, await parent.run(*steps)

    _, (always,) = await first_request("Hello.")
    world.settings(activation="on-demand")
    parent, (hidden, shown) = await first_request(call("subagent_enable"), "Hello.")
    installing.uninstall(world.home)
    _, (bare,) = await first_request("Hello.")
    assert always.size - bare.size <= 2_900 + 500 + 300  # The tool, the roster and its models.
    assert hidden.size - bare.size <= 400
    assert set(hidden.tools) - set(bare.tools) == {"subagent_enable"}
    assert set(shown.tools) - set(bare.tools) == set(always.tools) - set(bare.tools) == {"subagent"}
    assert "SKILL.md" in shown.last
    assert "SKILL.md" not in always.text
    installing.install(world.home)
    (later,) = await (await world.pi("--session", parent.file)).run("Still on.")
    assert "subagent" in later.tools
    assert later.text.count("<subagent-roster>") == 1


async def test_the_user_can_invoke_the_skill(world):
    parent = await world.pi()
    await parent.prompt("/skill:subagents")
    assert "# Coordinating subagents" in (await until(lambda: world.model.requests))[0].text


@pytest.mark.parametrize(
    "code", [RIVAL, f'pi.on("session_start", () => {{ {RIVAL} }});'], ids=["at load", "at start"]
)
async def test_pi_starts_beside_a_rival_and_the_user_is_told(world, code):
    world.extension(
        code + 'pi.registerFlag("subagent-concurrency", { type: "string" });',
        "agent/extensions/a.js",
    )
    parent = await world.pi()
    (request,) = await parent.run("Hello.")
    assert request.tools.count("subagent") == 1
    assert ["Remove one of them" in notice for notice in parent.notices()] == [True]
    doctor = await world.cli("doctor")
    assert "a.js also has a `subagent` tool" in doctor.stdout


async def test_pi_starts_when_the_package_has_moved_away(world):
    world.write(world.home.loader, world.home.loader.read_text().replace("parent.ts", "gone.ts"))
    parent = await world.pi("--no-session")  # The kept Pi would remember the old loader.
    assert "has moved" in (await until(parent.notices))[0]
    assert installing.state(world.home) == "stale"


async def choose(pi, *steps):
    """Open the first child in `/agents`, and then at each thing shown press its keys."""
    pi.type("/agents")
    await pi.shows("Answer, stop or resume")
    pi.type("\r")
    for shown, keys in (("Open the console", "\r"), *steps):
        await pi.shows(shown)
        pi.type(keys)


@pytest.mark.stand_ins
async def test_interactive_pi_shows_cards_and_a_widget_and_agents_answers_stops_and_resumes(world):
    world.model.on("Work", call("caller_ask", question="Red \x1b]2;x\x07or blue?"), world.hang())
    world.model.on("Go", call("subagent", action="start", **entry()), "Delegated.")
    world.model.on("Finish", "The report.")
    pi = world.terminal("pi", "Go")

    await pi.shows("subagent start test-worker worker · Title of test-worker")
    await pi.shows("? test-worker · asking")
    await choose(pi, ("→ Answer", "\r"), ("submit", "Blue\r"))
    await pi.shows("test-worker · running")
    await pi.shows("The user answered: Blue")
    await choose(pi, ("→ Steer", "\x1b[B\r"))
    await pi.shows("The user stopped it.")
    await choose(pi, ("→ Resume", "\r"), ("submit", "Finish\r"))
    await pi.shows("The report.")
    assert b"\x1b]2;x" not in pi.output


async def test_agents_launches_at_once_shows_steps_and_the_report_comes_here(world):
    gate = world.gate()
    world.model.on("Look", bash("echo one step"), gate.before("A **bold** finding."))
    pi = world.terminal("pi")
    await pi.shows("[Extensions]")
    pi.type("/agents")
    await pi.shows("Answer, stop or resume")
    pi.type(" exp")
    await pi.shows("→ explore")
    pi.type("\t")
    await pi.shows("/agents explore")
    pi.type("Look around\r")
    await pi.shows("Started explore-")
    await world.row({"id": (await world.api.status())[0].id}, lambda row: row.steps)
    await choose(pi, ("bash echo one step", "\x1b"))
    gate.set()
    await pi.shows("A bold finding.")
