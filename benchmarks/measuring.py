"""What the parts share: a fresh world, interleaved medians, tables and stand-in children."""

import shlex
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from pi_subagents.app.demo import toolchain
from tests.support.world import World

ROOT = Path(__file__).parents[1]
pi_path = cache(toolchain.path_with_pi)


@asynccontextmanager
async def fresh_world():
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        async with World(Path(folder), pi_path()) as world:
            yield world


async def medians(runs, trials, discarded=1):
    """Each round runs every trial once, so that drift falls on all alike."""
    samples = defaultdict(list)
    for round_number in range(runs + discarded):
        for name, trial in trials.items():
            for figure, value in (await trial()).items():
                if round_number >= discarded:
                    samples[name, figure].append(value)
    return {key: statistics.median(values) for key, values in samples.items()}


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def ms(seconds):
    return f"{seconds * 1000:,.0f} ms"


def all_processes(world):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(world.root):
                found.append(process)
    return found


def megabytes(processes):
    """PSS, which shares out common pages; where there is none, USS."""
    memories = (process.memory_full_info() for process in processes)
    return sum(getattr(each, "pss", each.uss) for each in memories) / 1e6


def allow_fakes(world):
    """Children of the agent `fake` are then stand-ins; all others are still real Pi."""
    fake = shlex.join(
        ["env", f"PYTHONPATH={ROOT}", sys.executable, "-SP", "-m", "benchmarks.fake_pi"]
    )
    script = f'#!/bin/sh\n[ "$PI_SUBAGENT_AGENT" = fake ] && exec {fake} "$@"\nexec pi "$@"\n'
    world.write("pi-or-fake", script).chmod(0o755)
    world.define("fake")
    world.env["PI_SUBAGENT_PI_COMMAND"] = str(world.root / "pi-or-fake")
    world.api = world.client()
