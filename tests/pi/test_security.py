"""Who can reach the supervisor, and where keys never go."""

import asyncio
import json
import os

import psutil
import pytest

from pi_subagents.app.demo.model import Reply
from pi_subagents.supervisor import protocol
from pi_subagents.supervisor.errors import Refusal
from tests.support.world import bash


@pytest.mark.own_supervisor
async def test_only_the_owner_can_reach_the_state(world):
    world.home.state.mkdir(mode=0o755)
    await world.api.status()
    assert world.home.state.stat().st_mode & 0o777 == 0o700
    assert world.home.socket.stat().st_mode & 0o777 == 0o600


@pytest.mark.own_supervisor
async def test_a_folder_or_socket_of_another_user_is_refused(world, monkeypatch):
    await world.api.status()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: 54321)
        with pytest.raises(Refusal, match="belongs to another user"):
            world.home.make_state()
        with pytest.raises(Refusal, match="belongs to another user"):
            await world.client().status()


@pytest.mark.own_supervisor
async def test_each_child_has_its_own_parents_key_and_no_key_is_kept_anywhere(world):
    keys = {"env": "env-secret-1234", "flag": "flag-secret-5678"}
    models = json.loads((world.home.agent_dir / "models.json").read_text())
    models["providers"]["scripted"]["apiKey"] = "$SCRIPTED_KEY"
    world.write("agent/models.json", models)
    parents = {"env": await world.pi(SCRIPTED_KEY=keys["env"], ONLY_FIRST="yes")}
    await parents["env"].run("The first to come starts the supervisor.")
    # Pi hides its argv once it runs, so it is recorded on the way in.
    wrapper = world.write("wrapper", f'#!/bin/sh\necho "$@" >> {world.root}/argv\nexec pi "$@"\n')
    wrapper.chmod(0o755)
    parents["flag"] = await world.pi(
        "--model", "large", "--api-key", keys["flag"], PI_SUBAGENT_PI_COMMAND=str(wrapper)
    )
    for name, parent in parents.items():
        key = keys[name]
        probe = bash('echo "[$ONLY_FIRST][$PI_SUBAGENT_API_KEY]"')
        result = await parent.delegate(probe, Reply(f"Wrong key {key}", status=401))
        assert {request.key for request in result["requests"]} == {key}
        assert result["requests"][1].last.strip() == ("[yes][]" if name == "env" else "[][]")
        assert "Wrong key [hidden]" in result["errorMessage"]
    kept = [path.read_bytes() for path in world.home.state.iterdir() if path.is_file()]
    kept += [(world.root / "argv").read_bytes()]
    kept += [str(psutil.Process(await world.supervisor_pid()).environ()).encode()]
    assert not any(key.encode() in content for key in keys.values() for content in kept)


async def test_the_parents_api_key_flag_outranks_a_stored_key_in_its_children_too(world):
    world.write("agent/auth.json", {"scripted": {"type": "api_key", "key": "stored"}})
    parent = await world.pi("--model", "scripted/large", "--api-key", "$from!the-flag")
    assert (await parent.delegate("Done."))["requests"][0].key == "$from!the-flag"


async def test_neither_a_stored_key_nor_a_password_in_a_flag_reaches_the_store(world):
    key, url = "storedkey", "postgres://me:hunter22@db.invalid/x"
    world.write("agent/auth.json", {"scripted": {"type": "api_key", "key": key}})
    world.extension("""
        pi.registerFlag("db", { type: "string" });
        pi.on("session_start", () =>
          inChild && fs.writeFileSync(`${root}/db`, pi.getFlag("db")));""")
    parent = await world.pi("--db", url)
    result = await parent.delegate(lambda request: Reply(f"Wrong key {request.key}", status=401))
    assert "Wrong key [hidden]" in result["errorMessage"]
    assert (world.root / "db").read_text() == url
    stored = b"".join(path.read_bytes() for path in world.home.state.glob("launches.sqlite*"))
    assert b"test-worker" in stored
    assert key.encode() not in stored
    assert b"hunter22" not in stored


@pytest.mark.stand_ins
async def test_a_malformed_or_oversized_request_is_refused_and_harms_nobody(world):
    started = await world.launch(world.hang())
    reader, writer = await asyncio.open_unix_connection(world.home.socket.resolve())

    async def reply_to(line):
        writer.write(line + b"\n")
        return json.loads(await reader.readline())

    assert "must be a hello" in (await reply_to(b'{"seq":1,"op":"status","project":null}'))["error"]
    hello = {"seq": 2, "op": "hello", "protocol": protocol.PROTOCOL, "version": "0"}
    await reply_to(json.dumps(hello | {"client": {"id": "1-raw", "cwd": "/", "env": {}}}).encode())
    for line in (
        b"junk",
        b"[]",
        b"\xff",
        b"[" * 100_000,
        b'{"op":"nothing"}',
        b'{"op":"stop","child":7}',
    ):
        assert "refused" in (await reply_to(line))["error"]
    assert "has not described" in (await reply_to(b'{"seq":3,"op":"leave"}'))["error"]
    huge = await reply_to(b'{"seq":4,"op":"' + b"x" * (40 << 20))
    assert huge["seq"] == 4
    assert "larger than 16 MB" in huge["error"]
    assert (await reply_to(b'{"seq":5,"op":"status","project":null}'))["value"][0][
        "id"
    ] == started.id
    writer.close()
