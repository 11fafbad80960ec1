"""A session that was opened before its call ended is used only if what it read still holds."""

import pytest

from pi_subagents.app.demo.model import Reply
from tests.support.folders import entry
from tests.support.packages import popular
from tests.support.world import bash, until

COUNTS_STARTS = """if (inChild) pi.on("session_start", () =>
  fs.appendFileSync(`${root}/starts`, "x"));"""
WRITES_WHAT_IT_READ = """if (inChild) pi.on("session_start", async () => {
  const folder = `${root}/state/own`, file = `${folder}/state.json`;
  if (!fs.existsSync(folder)) fs.mkdirSync(folder, { recursive: true });
  fs.readdirSync(folder);
  await fs.promises.readFile(file).catch(() => {});
  await fs.promises.writeFile(`${file}.new`, "{}");
  fs.renameSync(`${file}.new`, file);
});"""
READS_ITS_NAME_AS_IT_LOADS = "process.env.PI_SUBAGENT_NAME; module.exports = () => {};"
GATE = 'import { block } from "%s";\nexport default (pi) => pi.on("tool_call", () => ({ block }));'


def starts(world):
    path = world.root / "starts"
    return len(path.read_text()) if path.exists() else 0


async def with_an_early_session(world, *calls_before, is_cold=False):
    """The reply has streamed whole and has not ended. The result ends it, and awaits the child.

    A call that arrives at once leaves no time for a spare.
    """
    world.extension(COUNTS_STARTS, "agent/extensions/z-counts-starts.js")
    world.model.on("Work", bash("touch ran"), "Done.")
    parent, gate = await world.pi(), world.gate()
    calls = [*calls_before, ("subagent", {"action": "start", **entry()})]
    await parent.begin(Reply(calls=calls, rate=None if is_cold else 1_000, gate=gate.wait))
    await until(lambda: starts(world))

    async def finish():
        gate.set()
        (mail,) = await until(parent.mail)
        assert mail["details"]["status"] == "completed"

    return finish


@pytest.mark.parametrize(
    "writing",
    [
        ("write", {"path": "AGENTS.md", "content": "Use tabs."}),
        ("bash", {"command": "sleep 0.1; echo Use tabs. > AGENTS.md"}),
    ],
    ids=["write", "bash"],
)
async def test_a_child_has_the_agents_md_that_the_same_reply_wrote(world, writing):
    if writing[0] == "bash":
        world.write("project/AGENTS.md", "Use spaces.")
    finish = await with_an_early_session(world, writing)
    await finish()
    assert "Use tabs." in world.model.asked("Work")[0].text


@pytest.mark.parametrize("kind", ["ts", "mjs"])  # Pi compiles the one, and Node loads the other.
async def test_a_gate_that_is_edited_while_the_call_streams_binds_the_child(world, kind):
    rule = world.write(f"gate/rule.{kind}", "export const block = false;")
    world.pi_settings(extensions=[str(world.write(f"gate/gate.{kind}", GATE % rule))])
    finish = await with_an_early_session(world, is_cold=kind == "mjs")
    rule.write_text("export const block = true;")
    await finish()
    assert not (world.project / "ran").exists()


@pytest.mark.parametrize("origin", ["cold", "a spare", "a spare that replaced itself"])
async def test_an_early_session_is_not_restarted_for_what_it_wrote_or_never_read(world, origin):
    world.extension(WRITES_WHAT_IT_READ)
    if "replaced" in origin:
        world.write("agent/extensions/name.js", READS_ITS_NAME_AS_IT_LOADS)
    writing = ("write", {"path": "notes.md", "content": "New."})
    finish = await with_an_early_session(world, writing, is_cold=origin == "cold")
    await finish()
    assert starts(world) == 1


@pytest.mark.timeout(600)  # It may have to fetch and compile them.
async def test_an_early_session_with_five_popular_packages_is_not_restarted(world):
    world.pi_settings(packages=popular())
    finish = await with_an_early_session(world)
    await finish()
    assert starts(world) == 1


async def test_a_spare_runs_no_factory_beside_an_extension_that_turns_stack_traces_off(world):
    world.write(
        "agent/extensions/no-stacks.js",
        """const note = (what) => process.argv.join().includes("child.ts") &&
          require("node:fs").writeFileSync(`${process.env.HOME}/${what}`, `${process.pid}`);
        Error.stackTraceLimit = 0;
        Error.prepareStackTrace = () => "";
        setImmediate(() => note("loaded"));
        module.exports = () => void note("ran");""",
    )
    parent, gate = await world.pi(), world.gate()
    arguments = {"task": "Work " * 20, "name": "late-name"}
    await parent.begin(Reply(calls=[("subagent", arguments)], rate=1_000, gate=gate.wait))
    await world.pid_in("../loaded")
    await parent.close()
    await until(lambda: not world.spares())
    assert not (world.root / "ran").exists()
