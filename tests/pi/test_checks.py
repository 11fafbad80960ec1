"""A launch's check, on real Pi: who runs it, and what a failure does."""

import json

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.support.world import is_alive, until

CHECK = "echo looked; test -e fixed"
NO_BASH = 'pi.on("tool_call", (call) => ({ block: inChild && call.toolName === "bash" }));'


async def test_a_failure_goes_back_to_the_child_until_the_check_passes(world):
    fix = Reply(
        calls=[("write", {"path": "fixed", "content": ""}), ("subagent_done", {"report": "Fixed."})]
    )
    result = await (await world.pi()).delegate("The findings are many.", fix, check=CHECK)
    assert "looked" in result["requests"][1].last
    assert result["status"] == "completed"
    assert result["check"] == {"passed": True, "attempts": 2, "exitCode": 0}
    assert result["report"].endswith("Fixed.")
    assert len(result["requests"]) == 2


async def test_after_three_tries_it_has_failed_whatever_it_claims(world):
    claim = call("subagent_done", report="All tests pass.")
    result = await (await world.pi()).delegate(claim, claim, "All tests pass.", check=CHECK)
    assert (result["status"], result["error"]) == ("failed", "check-failed")
    assert result["check"] == {"passed": False, "attempts": 3, "exitCode": 1}
    assert result["report"] == "All tests pass."
    assert "looked" in result["text"]
    assert (await world.row(result)).check == "failed"


async def test_a_models_check_passes_the_gates_and_a_users_does_not_need_to(world):
    world.extension(NO_BASH)
    result = await (await world.pi()).delegate("Done.", check="touch ran")
    assert result["check"] == {"passed": False, "attempts": 1, "exitCode": None}
    assert not (world.project / "ran").exists()
    done = await world.cli("start", "explore", "Look", "--check", "touch ran", "--wait", "--json")
    assert json.loads(done.stdout)["check"]["passed"]
    assert (world.project / "ran").exists()


async def test_a_users_check_of_a_read_only_child_has_a_temp_folder(world):
    world.settings(sandbox="read-only")
    check = 'echo a > "$(mktemp)" && ! touch ran'
    done = await world.cli("start", "worker", "Look", "--check", check, "--wait", "--json")
    assert json.loads(done.stdout)["check"]["passed"]


@pytest.mark.parametrize("by_user", [False, True])
async def test_a_running_check_shows_and_ends_with_a_stop(world, by_user):
    check = "echo $$ > pid; exec sleep 300"
    if by_user:
        launch = (await world.launch("Done.", check=check)).id
    else:
        launch = (await (await world.pi()).start("Done.", check=check))["id"]
    pid = await world.pid_in("pid")
    await world.row({"id": launch}, lambda row: row.check == "running")
    await world.api.stop(launch)
    result = await world.api.wait(launch)
    assert (result.status, result.report) == ("cancelled", "Done.")
    await until(lambda: not is_alive(pid))
