"""A child takes after its own client, and no client shapes the supervisor."""

import json
import os
import shlex
import shutil
from pathlib import Path

import psutil
import pytest

from tests.support.folders import entry
from tests.support.world import COMMAND, bash

pytestmark = pytest.mark.own_supervisor


def echo(request):
    return request.last


@pytest.mark.parametrize("first", ["free", "confined"])
async def test_a_child_is_confined_as_its_own_client_is(bubblewrap, world, first):
    pi = shutil.which("pi", path=world.env["PATH"])
    jail = [bubblewrap, "--dev-bind", "/", "/", "--ro-bind", *[str(world.project)] * 2]
    if first == "free":
        jail += ["--unshare-pid", "--proc", "/proc"]
    world.script("jail/pi", f'umask 077; exec {shlex.join([*jail, pi])} "$@"')
    world.script("open/pi", f'umask 022; exec {shlex.quote(pi)} "$@"')
    folders, parents = {"confined": "jail", "free": "open"}, {}
    for name in sorted(folders, key=lambda name: name != first):
        parents[name] = await world.pi(PATH=f"{world.root / folders[name]}:{world.env['PATH']}")
        await parents[name].run("The first to come starts the supervisor.")
    attempt = "sleep 300 >/dev/null 2>&1 & umask; touch {} 2>/dev/null || true"
    for name, umask in (("confined", "0077"), ("free", "0022")):
        result = await parents[name].delegate(bash(attempt.format(name)), echo)
        assert result["report"] == umask
        assert "stopped with it: sleep" in result["text"]
    assert os.listdir(world.project) == ["free"]


@pytest.mark.stand_ins
async def test_relative_paths_are_taken_from_the_clients_folder(world):
    world.pi_settings(sessionDir=".pi/sessions")
    world.write("project/limits.json", {"maxCostUsd": 1})
    relative = {"PI_CODING_AGENT_DIR": "../agent", "PI_SUBAGENT_CONFIG": "limits.json"}
    parent = await world.pi(**relative)
    parent.file = str(world.project / parent.file)
    result = await parent.delegate("Done.")
    assert Path(result["sessionFile"]).parent == world.project / ".pi/sessions/subagents"
    assert "has no price" in await parent.refusal(**entry(model="unpriced"))
    refused = await world.cli("start", "worker", "x", "--model", "unpriced", **relative)
    assert "has no price" in refused.stderr


@pytest.mark.parametrize("host", ["headless", "serve"])
async def test_a_clients_python_settings_and_locale_reach_its_children_alone(world, host):
    for module in ("secrets", "sqlite3", "psutil"):
        world.write(f"project/{module}.py", "raise SystemExit('The project ran.')")
    env = {"PYTHONPATH": str(world.project), "LC_ALL": "C", "PYTHONUTF8": "0"}
    if host == "serve":
        await world.terminal(*COMMAND, "serve", **env).shows("Serving")
    parent = await world.pi(PI_SUBAGENT_SESSION_DIR=str(world.root / "très"), **env)
    result = await parent.delegate(bash("echo $PYTHONPATH $LC_ALL"), echo)
    assert result["report"] == f"{world.project} C"
    assert Path(result["sessionFile"]).parent.name == "très"
    assert "-E" in psutil.Process(await world.supervisor_pid()).cmdline()


@pytest.mark.stand_ins
async def test_a_child_from_the_command_line_loads_nothing_of_the_probe(world):
    world.script(
        "wrapper", f'[ "$PI_SUBAGENT_NAME" ] && echo "$@" > {world.root}/argv; exec pi "$@"'
    )
    wrapper = {"PI_SUBAGENT_PI_COMMAND": str(world.root / "wrapper")}
    done = await world.cli("start", "worker", "x", "--wait", "--json", **wrapper)
    assert json.loads(done.stdout)["status"] == "completed"
    assert (world.root / "argv").read_text().count(" -e ") == 1
