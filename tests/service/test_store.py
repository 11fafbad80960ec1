"""What is stored, what never is, and what happens to a store that is old or damaged."""

import asyncio
import itertools
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from pi_subagents.supervisor.data import Result, Row, Worktree, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.profile import Flags
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.store.schema import FORMAT
from pi_subagents.supervisor.store.store import Store
from tests.support import release
from tests.support.folders import entry
from tests.support.worktrees import merge


def as_first_released(view):
    """A worktree and a result now have more fields."""
    names = (
        "path",
        "branch",
        "base",
        "checkout",
        "subfolder",
        "commits",
        "dirty",
        "pruned",
        "merged",
    )
    tree = view.worktree and Worktree(**{name: getattr(view.worktree, name) for name in names})
    if isinstance(view, Result):
        view = replace(view, model="", total_cost=None)
    return replace(view, worktree=tree)


async def test_the_store_of_the_first_release_opens_whole(rig):
    release.unpack(rig)
    with closing(sqlite3.connect(rig.home.database)) as old:
        stored = old.execute("SELECT id, row, result FROM launches WHERE ended NOT NULL").fetchall()
        order = "WHERE ended NOT NULL AND NOT replaced ORDER BY kept DESC, ended DESC"
        history = [each for (each,) in old.execute(f"SELECT id FROM launches {order}")]
    shell = await rig.shell()
    assert [row.id for row in await shell.history()] == history
    assert len(stored) == 6
    for launch_id, row, result in stored:
        assert as_first_released(await shell.row(launch_id)) == loads(row, Row)
        assert as_first_released(await shell.result(launch_id)) == loads(result, Result)
    assert (await shell.result("old-reader")).report == "Second finding."
    assert (await shell.result("old-running")).report == "Half way."
    assert (await shell.result("old-queued")).error == "interrupted"
    assert [m.details["report"] for m in (await rig.pi("parent")).mail()] == ["Unread report."]


async def test_the_first_releases_restrictions_worktrees_tasks_and_spending_carry_over(rig):
    release.unpack(rig)
    shell = await rig.shell()
    assert "Merged 1 file" in await merge(shell, "old-editor")
    for name in ("old-reader", "old-queued"):
        await shell.launch(sessionFile=(await shell.result(name)).session_file, agent="worker")
    reader, queued = rig.child("old-reader"), rig.child("old-queued")
    assert "read,grep,find,ls,subagent_done,caller_ping,caller_ask" in reader.job.argv
    assert str(rig.root / "gate.ts") in reader.job.argv
    assert "read this earlier task:\n\nTask " in queued.prompts[0]
    assert not any(word.endswith("probe.ts") for word in queued.job.argv)
    rig.settings(maxCostUsd=0.01)
    assert "reaches maxCostUsd" in await (await rig.pi("parent")).refusal(**entry())


def test_a_store_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "launches.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = path.read_bytes()
    with pytest.raises(Refusal, match="newer version"):
        Store(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("damage", ["not a database", "cut short", "a bad page", "a lost table"])
async def test_a_damaged_store_is_set_aside_the_user_is_told_and_work_goes_on(rig, damage):
    shell = await rig.shell()
    for n in range(30):
        await shell.launch(f"worker-{n}")
        await rig.child(f"worker-{n}").finishes()
    rig.kill_supervisor()
    content = rig.home.database.read_bytes()
    if damage == "a lost table":
        with closing(sqlite3.connect(rig.home.database)) as database:
            database.execute("DROP TABLE mail")
    else:
        page = content.rindex(b'"name":"worker-15"') // 4096 * 4096
        damaged = {
            "not a database": b"junk" * 999,
            "cut short": content[: len(content) // 2],
            "a bad page": content[:page] + b"\xff" * 4096 + content[page + 4096 :],
        }
        rig.home.database.write_bytes(damaged[damage])
    await rig.restart()
    await shell.watch()
    history, parent = await shell.history(), await rig.pi()
    assert (await parent.delegate())["status"] == "completed"
    (aside,) = rig.home.state.glob("launches.sqlite.damaged-*[0-9]")
    assert f"set aside as {aside}" in shell.problems[0]
    assert shell.problems[0] in (await parent.request(requests.Brief())).problems
    if damage in ("a bad page", "a lost table"):
        assert len(history) >= 25


def spoil_page(path, offset):
    content, page = path.read_bytes(), offset // 4096 * 4096
    path.write_bytes(content[:page] + b"\xff" * 4096 + content[page + 4096 :])


async def test_a_transcript_outlives_the_loss_of_its_record(rig):
    row = await (await rig.shell()).launch(task="An unusual task")
    await rig.child().says("An hour of work.")
    rig.kill_supervisor()
    spoil_page(rig.home.database, rig.home.database.read_bytes().rindex(b"An unusual task"))
    await rig.restart()
    await asyncio.sleep(10)
    assert "An hour of work." in Path(row.session_file).read_text()


async def test_a_damaged_store_of_the_first_release_keeps_what_can_be_read(rig):
    release.unpack(rig)
    with closing(sqlite3.connect(rig.home.database)) as old:
        (page,) = old.execute("SELECT rootpage FROM sqlite_master WHERE name = 'leases'").fetchone()
    spoil_page(rig.home.database, (page - 1) * 4096)
    assert (await (await rig.shell()).result("old-reader")).report == "Second finding."
    assert [m.details["report"] for m in (await rig.pi("parent")).mail()] == ["Unread report."]


def test_a_statement_that_sqlite_does_not_understand_is_no_damage(tmp_path):
    database = Store(tmp_path / "launches.sqlite").database
    with pytest.raises(sqlite3.OperationalError):
        database.read("SELECT SOMETHING NEWER THAN THIS SQLITE")
    assert database.damage == []


async def test_a_password_that_the_first_release_stored_is_gone_after_the_migration(rig):
    release.unpack(rig)
    with closing(sqlite3.connect(rig.home.database)) as old, old:
        flag = "json_set(launch, '$.bounds.flags.db', 'postgres://app:hunter2@db/app')"
        old.execute(f"UPDATE launches SET launch = {flag}")
    assert await (await rig.shell()).history()
    assert b"hunter2" not in rig.stored()


async def test_a_key_in_the_pi_command_reaches_the_child_and_not_the_store(rig):
    shell = await rig.shell(PI_SUBAGENT_PI_COMMAND=f"{sys.executable} --api-key hunter2")
    await shell.launch()
    assert rig.child().job.argv[:3] == (sys.executable, "--api-key", "hunter2")
    assert b"hunter2" not in rig.stored()


async def test_an_id_that_was_used_before_is_never_used_again(rig, monkeypatch):
    ids = itertools.chain(["aaaa", "aaaa", "bbbb", "aaaa", "bbbb"], map(str, itertools.count()))
    monkeypatch.setattr("secrets.token_hex", lambda _: next(ids))
    parent = await rig.pi()
    await parent.delegate("First.", name="first-one")
    await parent.tool("start", children=[entry("second-one"), entry("third-one")])
    console = await rig.shell()
    assert (await console.result("aaaa")).report == "First."
    assert [(await console.row(name)).id for name in ("second-one", "third-one")] == ["bbbb", "0"]


@pytest.mark.parametrize(
    "secret", ["from-the-auth-file", "from-the-models-file", "from-the-env", "Xk29dLq0pWm47vBn81Tz"]
)
async def test_a_key_that_a_provider_echoes_is_not_stored(rig, secret):
    rig.write("agent/auth.json", {"scripted": {"type": "api_key", "key": "from-the-auth-file"}})
    headers = {"Authorization": "Bearer from-the-models-file"}
    rig.write("agent/models.json", {"providers": {"scripted": {"headers": headers}}})
    parent = await rig.pi(env={"MY_TOKEN": "from-the-env"})
    await parent.start()
    await rig.child().finishes("", stop="error", error=f"401 Wrong key {secret}.")
    assert parent.results()["test-worker"]["errorMessage"] == "401 Wrong key [hidden]."
    assert secret.encode() not in rig.stored()


async def test_a_password_in_a_flag_or_source_reaches_the_child_and_not_the_store(rig):
    rig.settings(maxConcurrent=1)
    flags = {"db": "postgres://app:hunter2@db/app", "api-token": "tok-123", "mode": "strict"}
    flags["policy"] = "https://policy/check?token=hunter3"
    source = "git:https://me:hunter4@host/gate"
    parent = await rig.pi(flags=Flags(extensions=(source,), extension_flags=flags))
    await parent.start("first-one")
    started = await parent.start("second-one")
    await rig.restart()
    argv = rig.child("second-one").job.argv
    assert {source, *(f"--{name}={value}" for name, value in flags.items())} <= set(argv)
    await rig.child("second-one").finishes()
    assert [word for word in (b"hunter", b"tok-123") if word in rig.stored()] == []
    with pytest.raises(Refusal, match="--db, which holds a secret that is never stored"):
        await (await rig.shell()).launch(sessionFile=started["sessionFile"])
    await parent.start(sessionFile=started["sessionFile"])
    await asyncio.sleep(1)
    assert rig.child("second-one").job.argv == argv
