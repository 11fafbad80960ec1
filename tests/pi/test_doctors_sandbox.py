"""`doctor` tries in the sandbox what most commands need."""

import json
import os
import shutil

import pytest

from pi_subagents.app import sandbox_trial


def wrapped(world, program, line):
    script = f'#!/bin/sh\n{line}\nexec {shutil.which(program)} "$@"\n'
    (wrapper := world.write(f"bin/{program}", script)).chmod(0o755)
    return {"PATH": f"{wrapper.parent}{os.pathsep}{world.env['PATH']}"}


async def test_git_mktemp_and_redirections_work_in_the_sandbox(can_protect_folders, world):
    for mode in ("read-only", "workspace")[: 1 + can_protect_folders]:
        assert list(sandbox_trial.faults(mode, world.env)) == []


async def test_doctor_names_a_program_that_only_the_sandbox_hinders(world):
    world.env |= wrapped(world, "git", f"touch {world.root}/cache")
    checks = json.loads((await world.cli("doctor", "--json")).stdout)
    [sandbox] = [check for check in checks if check["name"] == "sandbox"]
    assert not sandbox["ok"]
    assert "In read-only, git fails (touch: " in sandbox["found"]


@pytest.mark.parametrize("program", ["git", "mktemp"])
async def test_a_program_that_fails_outside_too_is_not_blamed_on_the_sandbox(world, program):
    env = world.env | wrapped(world, program, "exit 1")
    assert list(sandbox_trial.faults("read-only", env)) == []
