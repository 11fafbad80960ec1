"""Quitting, reboots, consent and a low limit on descriptors, each once on real Pi."""

import shlex

import psutil
import pytest

from pi_subagents.app.demo.model import call
from tests.support.folders import entry
from tests.support.world import COMMAND, bash, is_alive, until

DROP = call("caller_ask", question="May I drop the table?", forUser=True)


async def agrees_to_go_on(parent):
    def dialogs():
        return [e for e in parent.of_type("extension_ui_request") if e["method"] == "confirm"]

    (dialog,) = await until(dialogs)
    parent.write({"type": "extension_ui_response", "id": dialog["id"], "confirmed": True})
    return dialog["message"]


async def reboot(world):
    """The supervisor goes last, or a runner would start another."""
    supervisor = psutil.Process(await world.supervisor_pid())
    supervisor.suspend()
    for process in (*world.runners(), *world.processes(), supervisor):
        process.kill()
    await until(lambda: not is_alive(supervisor.pid))


async def test_a_question_stays_open_when_its_pi_quits_and_goes_on_in_that_session(world):
    world.model.on("You were paused", lambda request: request.last)
    parent = await world.pi("--no-skills")
    started = await parent.start(DROP)
    await world.row(started, lambda row: row.asks)
    await parent.close()
    await world.row(started, lambda row: row.dormant)
    await until(lambda: not world.processes())
    assert (await world.cli("send", "test-worker", "Keep it.")).returncode == 0
    await world.cli("send", "test-worker", "And its index.")
    assert "pi --session" in (await world.cli("status")).stdout
    again = await world.pi("--no-skills", "--session", parent.file)
    assert (await agrees_to_go_on(again)).startswith("A subagent of this session is waiting")
    first_prompt = (await again.result(started))["report"]
    assert "The user answered: Keep it." in first_prompt
    assert first_prompt.endswith("[From the user] And its index.")


@pytest.mark.own_supervisor
async def test_the_first_run_after_a_reboot_goes_on_with_parked_and_queued_work(world):
    world.settings(maxConcurrent=1)
    world.model.on("First", world.hang())
    world.model.on("You did not complete", "First done.")
    world.model.on("Second", "Second done.")
    children = [entry("first", "First"), entry("second", "Second")]
    await world.api.start_batch(children, key="job", name="job")
    await until(lambda: world.model.asked("First"))
    await world.api.link.close()
    await reboot(world)
    async with world.client() as later:
        await later.start_batch(children, key="job", name="job")
        assert [each.status for each in await later.wait_all("job")] == ["completed"] * 2


async def test_a_stopped_childs_question_is_not_taken_for_consent(world):
    started = await world.launch(DROP)
    row = await world.row(started, lambda row: row.asks)
    await world.api.stop(row.id)
    await world.api.wait(row.id)
    world.model.on("Go on.", lambda request: request.text)
    done = await world.cli("start", "--resume", row.name, "Go on.", "--wait")
    assert done.stdout.count("Silence is never consent") == 2


async def test_a_model_cannot_answer_for_the_user_from_its_shell(world):
    parent = await world.pi()
    started = await parent.start(DROP)
    await world.row(started, lambda row: row.asks)
    requests = await parent.run(bash(shlex.join([*COMMAND, "send", "test-worker", "Yes."])))
    assert "Only the user may answer" in requests[-1].last
    by_flag = await world.cli("send", "test-worker", "Yes.", "--as-model")
    assert (by_flag.returncode, bool((await world.row(started)).asks)) == (3, True)


async def test_a_child_that_asks_the_user_is_parked_only_once_its_own_child_has_ended(world):
    world.settings(maxDepth=2)
    gate, parent = world.gate(), await world.pi(PI_SUBAGENT_ASK_TIMEOUT_MS="200")
    world.model.on("Dig", gate.before("Deep finding."))
    world.model.on("You were paused", lambda request: f"Had it: {'Deep finding.' in request.text}")
    started = await parent.start(call("subagent", action="start", **entry("deep", "Dig")), DROP)
    await world.row(started, lambda row: row.asks)
    await until(lambda: world.model.asked("Dig"))
    world.skip(60)
    assert (await world.row(started)).state == "asking"
    gate.set()
    assert (await world.api.wait("deep")).status == "completed"
    world.skip(60)
    await world.row(started, lambda row: row.state == "parked")
    await world.api.send(started["id"], "No.")
    assert "Had it: True" in (await parent.result(started))["report"]


@pytest.mark.own_supervisor
@pytest.mark.stand_ins
async def test_children_queue_when_descriptors_are_few(world):
    world.settings(maxConcurrent=100)
    gate = world.gate()
    world.model.on("Job", gate.before("Done."))
    limited = f'ulimit -n 256; {shlex.join(COMMAND)} "$@"'
    items = [word for number in range(80) for word in ("--each", number)]
    await world.run("sh", "-c", limited, "sh", "start", "worker", "Job", "--name", "many", *items)
    await until(lambda: len(world.model.asked("Job")) >= 20)
    gate.set()
    assert {each.status for each in await world.api.wait_all("many")} == {"completed"}
