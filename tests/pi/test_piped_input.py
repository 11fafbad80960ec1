"""Piped text is never dropped in silence, and input that is meant for others is left to them."""

import asyncio
import os
import shlex
import signal
import sys
from asyncio.subprocess import PIPE

import pytest

from pi_subagents.supervisor import system
from tests.support.world import COMMAND, until

CLI = shlex.join(COMMAND)
START = f"{CLI} start explore"
WITHOUT_PROC = """
from pi_subagents.supervisor import system
system.PROC = "/no-proc"
from pi_subagents.app.cli.__main__ import main
main()
"""
START_ON_A_MAC = shlex.join((sys.executable, "-c", WITHOUT_PROC, "start", "explore"))


async def shell(world, script):
    return await world.run("sh", "-c", script)


async def tasks(world, done):
    assert done.returncode == 0, done.stderr
    batches = [await world.api.members(each) for each in done.stdout.split()]
    return [(await world.api.wait(row.id)).task for rows in batches for row in rows]


async def assert_refused(world, done):
    assert done.returncode == 2
    assert "--stdin" in done.stderr
    assert "--no-stdin" in done.stderr
    assert (await world.cli("status", "--history", "9", "--json")).stdout.strip() == "[]"


async def waiting_for_its_pipe(world):
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "start", "explore", "Review this", cwd=world.project, env=world.env, **streams
    )
    assert b"Waiting for stdin" in await process.stderr.readline()
    return process


needs_proc = pytest.mark.skipif(
    not os.path.isdir(system.PROC), reason="Only /proc tells whose it is."
)


@needs_proc
async def test_piped_text_is_added_to_the_task(world):
    world.model.on("Review this", "Fine.")
    await shell(world, f"echo '+new line' | {START} 'Review this' --wait")
    assert world.model.asked("Review this")[0].last.startswith("Review this\n\n+new line")


@needs_proc
@pytest.mark.stand_ins
async def test_a_slow_producer_is_read_to_its_end(world):
    process = await waiting_for_its_pipe(world)
    started, _ = await process.communicate(b"+late")
    assert (await world.api.wait(started.decode().strip())).task == "Review this\n\n+late"


@needs_proc
@pytest.mark.stand_ins
async def test_one_interrupt_ends_the_wait_for_a_producer(world):
    process = await waiting_for_its_pipe(world)
    process.send_signal(signal.SIGINT)
    assert await process.stdout.read() == b""
    await process.communicate()
    assert process.returncode == 130


@needs_proc
@pytest.mark.stand_ins
async def test_a_file_that_is_redirected_to_the_command_is_read(world):
    done = await world.run("bash", "-c", f"printf text > f; {START} Look < f; exit $?")
    assert await tasks(world, done) == ["Look\n\ntext"]


@pytest.mark.stand_ins
@pytest.mark.parametrize("form", ["printf 'a\\n' | ({})", "echo a > f; ({}) < f"])
async def test_inherited_input_is_left_unread_and_nothing_is_launched(world, form):
    done = await shell(world, form.format(f"{START} Look; code=$?; cat; exit $code"))
    assert done.stdout == "a\n"
    await assert_refused(world, done)


@pytest.mark.stand_ins
async def test_an_inherited_idle_pipe_is_refused_without_a_wait(world):
    idle = "until [ -e go ]; do sleep 0.1; done"
    done = await shell(world, f"{idle} | ({START} Look; code=$?; touch go; exit $code)")
    await assert_refused(world, done)


@pytest.mark.stand_ins
async def test_without_proc_every_pipe_is_refused(world):
    await assert_refused(world, await shell(world, f"echo text | {START_ON_A_MAC} Look"))


@pytest.mark.stand_ins
@pytest.mark.parametrize(
    ("script", "task"),
    [
        ("printf text | {} Look --stdin", "Look\n\ntext"),
        ("printf text | {} Look --no-stdin", "Look"),
        ("printf text | {}", "text"),
        ("{} Look", "Look"),  # The test's own pipe, which is empty and closed.
        ("{} Look < /dev/null", "Look"),
        ("{} Look --stdin <&-", "Look"),
    ],
)
async def test_input_that_leaves_no_doubt_needs_no_proc(world, script, task):
    assert await tasks(world, await shell(world, script.format(START_ON_A_MAC))) == [task]


@pytest.mark.stand_ins
async def test_a_loop_that_says_no_stdin_keeps_its_lines(world):
    loop = f"printf 'a\\nb\\n' | while read x; do {START} \"Read $x\" --no-stdin; done"
    assert await tasks(world, await shell(world, loop)) == ["Read a", "Read b"]


@pytest.mark.stand_ins
async def test_stdin_is_added_beside_a_file_of_items(world):
    script = f"echo a > f; printf text | {START} 'Read {{item}}' --each-line f --stdin"
    assert await tasks(world, await shell(world, script)) == ["Read a\n\ntext"]


@pytest.mark.stand_ins
@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
async def test_items_on_stdin_are_no_part_of_the_task(world, name):
    script = f"echo a > f; ({START} 'Read {{item}}' --each-line {name}; exit $?) < f"
    assert await tasks(world, await shell(world, script)) == ["Read a"]


async def test_piped_text_reaches_a_batch_that_is_resumed(world):
    world.model.on("Look", world.gate().within("Half"))
    await shell(world, f"{START} Look --each a --each b --name pair")
    await until(lambda: len(world.model.asked("Look")) == 2)
    await world.cli("stop", "pair")
    world.model.on("Look", "Fine.", "Fine.")
    await shell(world, f"echo +late | {CLI} start --resume pair 'Go on' --stdin --wait")
    assert "Go on\n\n+late" in world.model.requests[-1].last
