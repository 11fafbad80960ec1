"""Piped text is never dropped in silence, and input that is meant for others is left to them."""

import shlex

import pytest

from tests.support.world import COMMAND

START = shlex.join((*COMMAND, "start", "explore"))


async def shell(world, script):
    return await world.run("sh", "-c", script)


async def test_piped_text_is_added_to_the_task(world):
    world.model.on("Review this", "Fine.")
    await shell(world, f"echo '+new line' | {START} 'Review this' --wait")
    assert world.model.asked("Review this")[0].last.startswith("Review this\n\n+new line")


@pytest.mark.stand_ins
async def test_a_loop_keeps_its_lines_and_is_told_how_to_choose(world):
    world.settings(maxConcurrent=1)
    done = await shell(world, f"printf 'a\\nb\\n' | while read x; do {START} \"Read $x\"; done")
    assert len(done.stdout.split()) == 2
    assert "--stdin" in done.stderr


@pytest.mark.stand_ins
async def test_an_idle_pipe_does_not_block(world):
    done = await shell(world, f"until [ -e go ]; do sleep 0.1; done | ({START} Look; touch go)")
    assert len(done.stdout.split()) == 1
