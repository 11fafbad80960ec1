"""The console in a real terminal: whatever becomes of it, children carry on."""

import asyncio
import os
import re
import signal
import sys

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.support.world import COMMAND, is_alive, until, with_stand_ins

pytestmark = pytest.mark.own_supervisor

CRASHING_WORKER = """
import sys
from pi_subagents.app.console import hosting
from pi_subagents.app.console.screens.main import MainScreen
def crash(self):
    env = self._client.env["SOME_KEY"]
    raise ValueError("on purpose")
MainScreen.action_projects = crash
hosting.work(*sys.argv[1:])
"""
CRASHING = f"""
import sys
from pi_subagents.app.cli.main import run
from pi_subagents.app.console import hosting
hosting.WORKER = (sys.executable, "-P", "-c", {CRASHING_WORKER!r})
run()
"""


async def hosting_console(world, *command, **env):
    terminal = world.terminal(*(command or COMMAND), **env)
    await terminal.shows("Roster")
    await terminal.shows("worker")
    await world.api.link.connect()
    assert world.api.link.welcome.hosted
    return terminal


@pytest.mark.parametrize(
    "how",
    ["quit", *with_stand_ins("hung up", "frozen", "crashed", "launcher killed", "terminated")],
)
async def test_children_carry_on_untouched_whatever_becomes_of_the_console(world, how):
    command = (sys.executable, "-P", "-c", CRASHING) if how == "crashed" else ()
    terminal, gate = await hosting_console(world, *command, SOME_KEY="secret-12345"), world.gate()
    host, parent = await world.supervisor_pid(), await world.pi()
    started = await parent.start(gate.before("Carried on."), name="long-runner")
    await terminal.shows("long-runner")
    child = (await world.row(started)).pid
    if how == "hung up":
        await terminal.close()
    elif how == "frozen":
        terminal.freeze()
        await parent.delegate(
            Reply("".join(f"Line {n}\n" for n in range(900)), rate=2_000), name="noisy-one"
        )
    elif how in ("launcher killed", "terminated"):
        terminal.process.kill(signal.SIGTERM if how == "terminated" else signal.SIGKILL)
        await terminal.exit_code()
    else:
        terminal.type("q" if how == "quit" else "p")
        assert await terminal.exit_code() == (how == "crashed")
        assert (b"ValueError: on purpose" in terminal.output) == (how == "crashed")
        assert b"secret-12345" not in terminal.output
    if how == "quit":
        await world.terminal(*COMMAND).shows("long-runner")
    assert await world.supervisor_pid() == host
    assert (await world.row(started)).pid == child
    gate.set()
    assert (await parent.result(started))["report"] == "Carried on."
    await terminal.close()
    await until(lambda: not is_alive(host))
    assert (await parent.tool("status"))["jobs"] == []


async def test_an_idle_headless_supervisor_steps_down_for_a_console(world):
    parent = await world.pi()
    await parent.run("Hello.")
    headless = await world.supervisor_pid()
    terminal = await hosting_console(world)
    await terminal.shows("Pi is connected")
    assert not is_alive(headless)
    assert (await parent.tool("status"))["jobs"] == []


@pytest.mark.stand_ins
async def test_two_pis_and_two_consoles_that_start_together_share_one_supervisor(world):
    terminals = [world.terminal(*COMMAND) for _ in range(2)]
    parents = await asyncio.gather(world.pi(), world.pi())
    await asyncio.gather(*(p.delegate("Done.", name=f"child-{n}") for n, p in enumerate(parents)))
    for terminal in terminals:
        await terminal.shows("0 live · 2 ended")
    assert [len(parent.mail()) for parent in parents] == [1, 1]


@pytest.mark.stand_ins
async def test_a_question_rings_notifies_and_sets_the_title_and_no_color_is_respected(world):
    terminal = await hosting_console(world, NO_COLOR="1", COLORTERM="truecolor")
    question = call("caller_ask", question="Which \x07one?")
    started = await world.launch(question, lambda r: r.last, name="test-asker")
    await terminal.shows("Your answer")
    await asyncio.sleep(1)  # The time that a person takes to notice it.
    terminal.type("typed\nin one burst\r")
    assert (await world.api.wait(started.id)).report.endswith(": typed\nin one burst")
    assert (
        b"\x07\x1b]9;pi-subagents-tui: test-asker asks: Which \xe2\x90\x87one?\x07"
        in terminal.output
    )
    assert b"\x1b]2;? test-asker asks" in terminal.output
    colours = re.findall(rb"[34]8;2;(\d+);(\d+);(\d+)", terminal.output)
    assert all(red == green == blue for red, green, blue in colours)


async def test_a_finished_child_opens_in_pi_with_its_lock_and_its_restrictions(world):
    world.model.on("By hand", "Still read-only.")
    result = await world.api.wait((await world.launch("The report.", agent="explore")).id)
    pi = world.terminal(*COMMAND, "open", result.id)
    await pi.shows("The report.")
    pi.type("By hand\r")
    await pi.shows("Still read-only.")
    assert set(world.model.asked("By hand")[0].tools) == {"read", "grep", "find", "ls"}
    for attempt in (("start", "--resume", result.session_file, "More"), ("open", result.id)):
        assert "Close that one first" in (await world.cli(*attempt)).stderr


@pytest.mark.stand_ins
async def test_opening_in_pi_splits_tmux_or_else_copies_the_command(world):
    tmux = world.write("bin/tmux", f'#!/bin/sh\necho "$@" > {world.root}/tmux-was-told\n')
    tmux.chmod(0o755)
    started = await world.launch("Done.")
    await world.api.wait(started.id)
    for env in (
        {"SSH_CONNECTION": "somewhere"},
        {"TMUX": "yes", "PATH": f"{tmux.parent}{os.pathsep}{world.env['PATH']}"},
    ):
        terminal = world.terminal(*COMMAND, **env)
        await terminal.shows("Side chat")
        terminal.type("o")
        if "TMUX" not in env:
            await terminal.shows("Asked the terminal to copy a command")
    told = await until(lambda: (path := world.root / "tmux-was-told").exists() and path.read_text())
    assert told.startswith("split-window")
    assert f"open {started.id}" in told
