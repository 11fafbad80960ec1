"""A child loads while its task is still being written, and leaves no trace if it is not wanted."""

import os
import shutil
from pathlib import Path

import pytest

from pi_subagents.app.demo import toolchain
from pi_subagents.app.demo.model import Reply
from tests.support.folders import entries, entry
from tests.support.world import World, bash, is_alive, until

BOOTED = """if (inChild) pi.on("session_start", () => {
  pi.appendEntry("booted");
  fs.appendFileSync(`${root}/booted`, `${process.pid}`);
});"""


async def stream(world, parent, **arguments):
    """The call streams whole but does not end. Returns its gate and the early pid."""
    gate, booted = world.gate(), world.root / "booted"
    booted.unlink(missing_ok=True)
    await parent.idle()
    await parent.begin(
        Reply(calls=[("subagent", {"action": "start", **arguments})], rate=1_000, gate=gate.wait)
    )
    return gate, await world.pid_in("../booted")


async def test_an_early_session_becomes_the_child_and_is_like_a_cold_one(world):
    world.extension(BOOTED)
    world.model.on("Work", "Done.")
    parent = await world.pi()
    gate, pid = await stream(world, parent, **entry())
    assert await world.api.status() == []
    assert world.model.asked("Work") == []
    gate.set()
    (warm,) = await until(parent.mail)
    assert await world.pid_in("../booted") == pid
    cold = await world.api.wait((await world.api.start("worker", "Work", name="test-worker")).id)

    def shape(path):
        return [(each["type"], each.get("customType")) for each in entries(path)]

    assert shape(warm["details"]["sessionFile"]) == shape(cold.session_file)
    first, second = world.model.asked("Work")
    assert first.messages == second.messages
    assert first.tools == second.tools


@pytest.mark.parametrize(
    ("how", "kind"), [("aborted", "resume"), ("invalid", "launch"), ("supervisor killed", "resume")]
)
@pytest.mark.own_supervisor
async def test_an_unwanted_early_session_leaves_no_file_changed(world, how, kind):
    world.extension(BOOTED)
    parent = await world.pi()
    earlier = Path((await parent.delegate("Done."))["sessionFile"])
    await until(lambda: not world.processes())

    def files():
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns) for path in earlier.parent.iterdir()
        }

    before = files()
    fields = (
        {"sessionFile": str(earlier), "task": "Work"}
        if kind == "resume"
        else entry(task="Work " * 200)
    )
    gate, _ = await stream(
        world, parent, **fields, **({"oops": "x" * 40} if how == "invalid" else {})
    )
    assert files() != before
    if how == "aborted":
        await parent.command("abort")
    elif how == "invalid":
        gate.set()
    else:
        await world.kill_supervisor()
    await until(lambda: not world.processes() and files() == before)
    assert len(await world.api.history()) == 1


async def test_a_call_that_changes_after_its_task_gets_a_child_of_its_own(world):
    world.extension(BOOTED)
    world.model.on("Work", "Done.")
    parent = await world.pi()
    gate, _ = await stream(world, parent, **entry(task="Work " * 200), tools=["read"])
    gate.set()
    (mail,) = await until(parent.mail)
    assert "bash" not in world.model.asked("Work")[0].tools
    path = Path(mail["details"]["sessionFile"])
    await until(lambda: not world.processes() and list(path.parent.iterdir()) == [path])


NOTING = """
const fs = require("node:fs");
const note = (what) => process.env.PI_SUBAGENT_SESSION !== undefined &&
  fs.appendFileSync(`${process.env.HOME}/notes`, `${what} ${process.pid}\\n`);
const isSpare = process.argv.includes("--mode") && !process.argv.includes("--session");
if (isSpare && process.argv.join().includes("child.ts"))
  fs.writeFileSync(`${process.env.HOME}/loaded`, `${process.pid}`);
if (process.argv.join().includes("child.ts")) fs.appendFileSync(`${process.env.HOME}/loads`, "x");
const atLoad = %s;
module.exports = (pi) => {
  note(`factory ${atLoad}`);
  pi.on("session_start", () => void note("start"));
  pi.on("session_shutdown", () => void note("exit"));
};"""


async def with_a_spare(world, at_load='"first"', flags=(), **fields):
    """The call has streamed with its task first, and has not ended. Gives the spare's pid too."""
    world.write("agent/extensions/noting.js", NOTING % at_load)
    world.model.on("Work", bash("echo $PI_SUBAGENT_NAME $PPID > ran"), "Done.")
    parent, gate = await world.pi(*flags), world.gate()
    arguments = {"task": "Work " * 20, "name": "late-name", **fields}
    await parent.begin(Reply(calls=[("subagent", arguments)], rate=1_000, gate=gate.wait))
    return parent, gate, await world.pid_in("../loaded")


def notes(world):
    path = world.root / "notes"
    return path.read_text().splitlines() if path.exists() else []


async def test_a_spare_takes_any_fields_and_runs_each_factory_once(world):
    parent, gate, pid = await with_a_spare(world, tools=["bash"], model="small")
    assert notes(world) == []
    gate.set()
    await until(parent.mail)
    assert (world.project / "ran").read_text().split() == ["late-name", str(pid)]
    assert notes(world)[:2] == [f"factory first {pid}", f"start {pid}"]
    assert (world.root / "loads").read_text() == "x"
    request = world.model.asked("Work")[0]
    assert (request.body["model"], "read" in request.tools) == ("small", False)


@pytest.mark.parametrize("how", ["parent closed", "supervisor killed"])
@pytest.mark.own_supervisor
async def test_an_unused_spare_runs_no_hook_and_does_not_stay(world, how):
    parent, _, pid = await with_a_spare(world)
    await (parent.close() if how == "parent closed" else world.kill_supervisor())
    await until(lambda: not is_alive(pid))
    assert notes(world) == []


async def test_an_extension_that_changed_since_it_was_loaded_is_loaded_again(world):
    parent, gate, pid = await with_a_spare(world)
    world.write("agent/extensions/noting.js", NOTING % '"second"')
    gate.set()
    await until(parent.mail)
    assert notes(world)[0] == f"factory second {pid}"


async def test_an_extension_that_reads_the_childs_name_as_it_loads_gets_the_real_one(world):
    parent, gate, pid = await with_a_spare(world, "process.env.PI_SUBAGENT_NAME")
    gate.set()
    await until(parent.mail)
    assert notes(world)[0] == f"factory late-name {pid}"


async def test_a_file_that_an_extension_looked_for_and_that_appears_later_is_seen(world):
    parent, gate, pid = await with_a_spare(world, "fs.existsSync(`${process.env.HOME}/deny`)")
    world.write("deny", "")
    gate.set()
    await until(parent.mail)
    assert notes(world)[0] == f"factory true {pid}"


async def test_a_loading_extension_does_not_see_the_parents_key(world):
    looks = """require("node:child_process").execSync("echo key=$PI_SUBAGENT_API_KEY")"""
    flags = ("--model", "scripted/large", "--api-key", "made-up-key")
    parent, gate, _ = await with_a_spare(
        world, f"fs.writeFileSync(`${{process.env.HOME}}/key`, {looks})", flags
    )
    await until(lambda: (world.root / "key").read_text())
    assert (world.root / "key").read_text() == "key=\n"
    gate.set()
    await until(parent.mail)
    assert world.model.asked("Work")[0].key == "made-up-key"


async def test_a_gate_that_is_added_while_the_call_streams_binds_the_child(world):
    world.extension(BOOTED)
    world.model.on("Work", bash("touch ran"), "Done.")
    parent = await world.pi()
    gate, _ = await stream(world, parent, **entry())
    world.extension('pi.on("tool_call", () => ({ block: inChild }));')
    gate.set()
    await until(parent.mail)
    assert not (world.project / "ran").exists()


async def test_doctor_says_why_a_wrapped_pi_starts_cold(world):
    assert "can load ahead" in (await world.cli("doctor")).stdout
    wrapper = world.script("wrapped", 'exec pi "$@"')
    said = (await world.cli("doctor", PI_SUBAGENT_PI_COMMAND=str(wrapper))).stdout
    assert "is a compiled Pi or a wrapper" in said


def copy_changing(real, copy, changed):
    """Only the way to a changed file is copied, and the files beside it. The rest is linked."""
    copy.mkdir()
    for each in real.iterdir():
        if any(each in path.parents for path in changed):
            copy_changing(each, copy / each.name, changed)
        elif each in changed:
            (copy / each.name).write_text(changed[each])
        elif each.is_file():  # Node resolves a linked module's imports from its real folder.
            shutil.copy(each, copy)
        else:
            (copy / each.name).symlink_to(each)


@pytest.fixture(scope="module")
def path_with_another_loader(tmp_path_factory):
    """The pinned Pi, with a loader that keeps no cache, in which a spare would stop it."""
    real, copy = toolchain.pinned_pi(), tmp_path_factory.mktemp("changed") / "node_modules"
    script = (real / ".bin/pi").resolve().relative_to(real.resolve())
    sources = {path: path.read_text() for path in (real / script).parent.rglob("*.js")}
    changed = {
        path: source.replace("extensionCache.set(", "void (")
        for path, source in sources.items()
        if "extensionCache.set(" in source
    }
    assert changed
    copy_changing(real, copy, changed)
    (copy.parent / "pi").symlink_to(copy / script)
    return os.pathsep.join((str(copy.parent), toolchain.path_with_node()))


# A spare has its own `process.env` while it loads. One that restarts keeps its pid.
SAYS_WHEN_IT_WAITS = """
if (process.argv[1]?.endsWith("spare.mjs")) {
  const { env, execve } = process;
  const say = (what) => require("node:fs").writeFileSync(`${env.HOME}/${what}`, `${process.pid}`);
  let current = env;
  Object.defineProperty(process, "env", {
    get: () => current,
    set: (given) => void ((current = given) === env && say("waiting")),
  });
  process.execve = (...given) => (say("restarted"), execve(...given));
}"""


async def with_a_waiting_spare(world):
    """As `with_a_spare`, for one that may load no extension."""
    world.write("agent/extensions/noting.js", NOTING % '"first"')
    world.model.on("Work", bash("echo $PPID > ran"), "Done.")
    preload = world.write("waiting.cjs", SAYS_WHEN_IT_WAITS)
    parent, gate = await world.pi(NODE_OPTIONS=f"--require {preload}"), world.gate()
    arguments = {"task": "Work " * 20, "name": "late-name"}
    await parent.begin(Reply(calls=[("subagent", arguments)], rate=1_000, gate=gate.wait))
    return parent, gate, await world.pid_in("../waiting")


async def test_an_unused_spare_runs_no_factory_on_a_pi_whose_loader_cannot_be_stopped(
    tmp_path_factory, path_with_another_loader
):
    async with World(tmp_path_factory.mktemp("other"), path_with_another_loader) as world:
        parent, _, pid = await with_a_waiting_spare(world)
        await parent.close()
        await until(lambda: not is_alive(pid))
        assert notes(world) == []


async def test_a_spare_is_still_used_on_a_pi_whose_loader_cannot_be_stopped(
    tmp_path_factory, path_with_another_loader
):
    async with World(tmp_path_factory.mktemp("other"), path_with_another_loader) as world:
        parent, gate, pid = await with_a_waiting_spare(world)
        gate.set()
        await until(parent.mail)
        assert await world.pid_in("ran") == pid
        assert [note for note in notes(world) if "factory" in note] == [f"factory first {pid}"]
        assert not (world.root / "restarted").exists()
