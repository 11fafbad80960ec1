"""Pi's own installer puts a shell script on PATH, which replaces itself with the chosen release."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply
from tests.support.world import until

LAUNCHER = """#!/bin/sh
export PI_MANAGED_INSTALL_ROOT='{root}'
release=$(cat "$PI_MANAGED_INSTALL_ROOT/current-version")
exec "$PI_MANAGED_INSTALL_ROOT/releases/$release/node_modules/.bin/pi" "$@"
"""


def first_on_path(world, program):
    program.chmod(0o755)
    (folder := world.root / "on-path").mkdir()
    (folder / "pi").symlink_to(program)
    return {"PATH": f"{folder}{os.pathsep}{world.env['PATH']}"}


@pytest.fixture
def installed(world):
    """The environment of a user who has run the installer."""
    root = world.write("managed/install/current-version", "7.7.7\n").parent
    (programs := root / "releases/7.7.7/node_modules/.bin").mkdir(parents=True)
    (programs / "pi").symlink_to(Path(shutil.which("pi", path=world.env["PATH"])).resolve())
    return first_on_path(world, world.write("managed/bin/pi", LAUNCHER.format(root=root)))


async def on_spares(world, **env):
    checks = json.loads((await world.cli("doctor", "--json", **env)).stdout)
    return next(check["found"] for check in checks if check["name"] == "spares")


async def test_a_pi_that_the_launcher_started_has_spares(world, installed):
    parent = await world.pi(**installed)
    calls = [("subagent", {"task": "Work " * 20, "name": "late-name"})]
    await parent.begin(Reply(calls=calls, rate=1_000, gate=world.gate().wait))
    await until(world.spares)


async def test_doctor_says_whose_children_the_launcher_makes_start_cold(world, installed):
    said = await on_spares(world, **installed)
    assert said.startswith("a Pi session's children can load ahead of their call. Those that")


async def test_doctor_says_that_all_start_cold_if_the_launcher_is_forced_on_them(world, installed):
    said = await on_spares(world, **installed, PI_SUBAGENT_PI_COMMAND="pi")
    assert "each child starts cold" in said


async def test_doctor_does_not_guess_what_another_wrapper_runs(world):
    real = shutil.which("pi", path=world.env["PATH"])
    env = first_on_path(world, world.write("shim", f'#!/bin/sh\nexec "{real}" "$@"\n'))
    assert "if that wrapper runs Pi's script on Node" in await on_spares(world, **env)
