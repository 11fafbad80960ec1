"""On a Mac, SQLite and FSEvents are not safe in a fork, so whoever uses them is a new program."""

import subprocess
import sys

import psutil
import pytest

from pi_subagents.supervisor import daemon
from tests.support.world import COMMAND

pytestmark = pytest.mark.own_supervisor

WITHOUT_FORK = """
import os, runpy, sys
del os.fork, os.execve
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


async def test_the_process_that_hosts_for_a_console_is_no_fork_of_its_launcher(world):
    terminal = world.terminal(*COMMAND)
    await terminal.shows("worker")
    host = psutil.Process(await world.supervisor_pid())
    assert host.ppid() == terminal.process.pid
    assert host.cmdline() != host.parent().cmdline()


async def test_a_headless_supervisor_is_no_fork_of_its_starter(world):
    command = [sys.executable, "-P", "-c", WITHOUT_FORK, daemon.SUPERVISOR, world.home.agent_dir]
    subprocess.run(command, env=world.env, check=True)
    assert WITHOUT_FORK not in psutil.Process(await world.supervisor_pid()).cmdline()


async def test_a_console_whose_worker_cannot_start_says_why(world):
    script = (
        "from pi_subagents.app.cli.main import run; from pi_subagents.app.console import hosting;"
        f"hosting.WORKER = ('{world.root}/gone',); run()"
    )
    terminal = world.terminal(sys.executable, "-P", "-c", script)
    await terminal.shows("Cannot start the console")
    assert await terminal.exit_code() != 0


def test_the_launcher_leaves_the_slow_imports_to_its_worker():
    script = (
        "import sys, pi_subagents.app.cli.main, pi_subagents.app.console.hosting;"
        "print(*{'asyncio', 'msgspec', 'rich', 'sqlite3', 'textual'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script]) == b"\n"
