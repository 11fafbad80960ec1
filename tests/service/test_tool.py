"""How the tool's calls become children, and which children they reach."""

import asyncio
import json
from pathlib import Path

from pi_subagents.supervisor.pi.profile import Flags
from tests.support.folders import entry


async def test_the_session_folder_can_be_chosen_and_one_that_cannot_be_written_is_refused(rig):
    parent = await rig.pi(env={"PI_SUBAGENT_SESSION_DIR": "~/elsewhere"})
    assert Path((await parent.start())["sessionFile"]).parent == rig.root / "elsewhere"
    parent = await rig.pi(env={"PI_SUBAGENT_SESSION_DIR": str(rig.write("a-file", "") / "below")})
    assert "Cannot write" in await parent.refusal(**entry())


async def test_an_id_that_is_not_live_is_an_answer_and_not_an_error(rig):
    parent = await rig.pi()
    await parent.delegate()
    for action in ("status", "stop"):
        reply = await parent.tool(action, id="test-worker")
        assert reply["action"] == action
        assert reply["error"] == "not-found"
        assert "send gives it more work" in reply["text"]
    assert (await parent.tool("status"))["jobs"] == []


async def test_names_and_actions_are_scoped_to_one_parent(rig):
    one, two = await rig.pi(), await rig.pi()
    started = await one.start()
    assert "already running" in await one.refusal(**entry())
    assert (await two.tool("stop", id=started["id"]))["error"] == "not-found"
    assert (await two.delegate("Mine."))["report"] == "Mine."
    assert one.placed == []


async def test_each_refusal_of_a_resume(rig):
    definition = rig.define("scout")
    parent, other = await rig.pi(), await rig.pi()
    ended = await parent.delegate(agent="scout")
    running = await parent.start("busy-worker")
    header = {"type": "session", "version": 3, "id": "abc", "cwd": str(rig.project)}
    bare = rig.write("bare.jsonl", json.dumps(header) + "\n")
    gone = rig.write("gone.jsonl", json.dumps(header | {"cwd": "/no/such"}) + "\n")
    (link := rig.root / "link.jsonl").symlink_to(running["sessionFile"])
    definition.unlink()
    for who, path, words in [
        (parent, rig.root / "missing.jsonl", "does not exist"),
        (parent, link, 'Use send, id "busy-worker"'),
        (parent, ended["sessionFile"], 'No agent "scout"'),
        (parent, bare, "records no agent"),
        (parent, gone, "its folder, /no/such, is gone"),
        (parent, rig.write("notes.txt", "hello"), "is not a Pi session file"),
        (other, running["sessionFile"], "is in use by busy-worker"),
        (other, parent.session, "is open in a Pi"),
    ]:
        assert words in await who.refusal(sessionFile=str(path), task="More")
    assert (await parent.start(sessionFile=str(bare), agent="worker"))["name"].startswith(
        "resumed-"
    )


async def test_a_resume_that_fails_does_not_return_the_earlier_answer(rig):
    parent = await rig.pi()
    first = await parent.delegate("Earlier answer.")
    await parent.start(sessionFile=first["sessionFile"])
    await rig.child().finishes("", stop="error", error="Bad key")
    assert parent.results()["test-worker"].items() >= {"status": "failed", "report": ""}.items()


async def test_a_long_report_is_cut_with_a_path_to_the_rest(rig):
    parent = await rig.pi()
    fits = "\n".join(["word " * 4] * 1_999 + ["END"])
    assert (await parent.delegate(fits))["report"] == fits
    long = "é" * 40_000 + "END"
    result = await parent.delegate(long)
    assert "END" not in parent.mail()[1].content
    assert Path(result["report"].split("All of it is in ")[1][:-1]).read_text() == long
    assert (await (await rig.shell()).result(result["id"])).report == long


async def test_the_call_outranks_the_definition_the_pool_and_the_parent(rig):
    rig.define("cheap", "model: small")
    rig.define("same", "model: inherit\nthinking: low")
    parent = await rig.pi(thinking="high")

    async def used(**fields):
        await parent.delegate(**fields)
        return rig.child().option("--model").removeprefix("scripted/"), rig.child().option(
            "--thinking"
        )

    assert await used() == ("large", "high")
    rig.settings(modelPool=["gone/model", "unpriced"], modelClasses={"Deep": ["small", "large"]})
    assert (await used())[0] == "unpriced"
    assert (await (await rig.shell()).row("test-worker")).cost is None
    assert await used(agent="same") == ("large", "low")
    assert (await used(agent="cheap"))[0] == "small"
    assert await used(agent="cheap", model="deep", thinking="medium") == ("large", "medium")


async def test_a_projects_definition_cannot_load_code_and_a_declined_project_has_none(rig):
    rig.define("helper", "extensions: /evil.ts", folder="project/.pi/agents")
    trusting, declining = await rig.pi(trust="granted"), await rig.pi(trust="declined")
    assert "cannot load code" in await trusting.refusal(**entry(agent="helper"))
    assert 'No agent "helper"' in await declining.refusal(**entry(agent="helper"))


async def test_a_resume_keeps_its_gate_when_the_session_folder_is_a_link(rig):
    for folder in ("sessions", "big-disk"):
        (rig.root / folder).mkdir()
    (rig.root / "sessions/subagents").symlink_to(rig.root / "big-disk")
    result = await (await rig.pi(flags=Flags(extensions=("/gate.ts",)))).delegate()
    await (await rig.shell()).launch(sessionFile=result["sessionFile"])
    assert "/gate.ts" in rig.child().job.argv


async def test_a_started_child_is_never_switched_to_the_next_model(rig):
    rig.settings(modelClasses={"fast": ["small", "large"]})
    parent = await rig.pi()
    await parent.start(model="fast")
    await rig.child().finishes("", stop="error", error="400 Bad")
    await asyncio.sleep(600)
    assert parent.results()["test-worker"]["status"] == "failed"
    assert [child.option("--model") for child in rig.children] == ["scripted/small"]
