"""A child boots while its task is still being written, and leaves no trace if it is not wanted."""

from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply
from tests.support.folders import entries, entry
from tests.support.world import until

BOOTED = """if (inChild) pi.on("session_start", () => {
  pi.appendEntry("booted");
  fs.appendFileSync(`${root}/booted`, `${process.pid}`);
});"""


async def stream(world, parent, **arguments):
    """The call streams whole but does not end. Returns its gate and the standby's pid."""
    gate, booted = world.gate(), world.root / "booted"
    booted.unlink(missing_ok=True)
    await parent.idle()
    await parent.begin(
        Reply(calls=[("subagent", {"action": "start", **arguments})], rate=5_000, gate=gate.wait)
    )
    return gate, await world.pid_in("../booted")


async def test_a_standby_becomes_the_child_and_is_like_a_cold_one(world):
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
async def test_an_unwanted_standby_leaves_no_file_changed(world, how, kind):
    world.extension(BOOTED)
    parent = await world.pi()
    earlier = Path((await parent.delegate("Done."))["sessionFile"])
    await until(lambda: not world.processes())

    def files():
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns) for path in earlier.parent.iterdir()
        }

    before = files()
    fields = {"sessionFile": str(earlier), "task": "Work"} if kind == "resume" else entry()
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
    gate, _ = await stream(world, parent, **entry(task="Work " * 20), tools=["read"])
    gate.set()
    (mail,) = await until(parent.mail)
    assert "bash" not in world.model.asked("Work")[0].tools
    path = Path(mail["details"]["sessionFile"])
    await until(lambda: not world.processes() and list(path.parent.iterdir()) == [path])
