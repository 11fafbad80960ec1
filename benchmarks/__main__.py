"""`scripts/bench [PART…]` prints each part's figures as a Markdown table."""

import asyncio
import os
import platform

import click

from benchmarks import (
    bill,
    chaos,
    console,
    delegation,
    features,
    inspection,
    job,
    parking,
    review,
    shipping,
    stalls,
    viewer,
    worktrees,
)

PARTS = {
    "delegation": delegation,
    "features": features,
    "job": job,
    "bill": bill,
    "parking": parking,
    "viewer": viewer,
    "console": console,
    "review": review,
    "inspection": inspection,
    "worktrees": worktrees,
    "shipping": shipping,
    "stalls": stalls,
    "chaos": chaos,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--runs", default=5, help="Runs for each median, after one that is discarded.")
@click.option("--seed", default=1, help="Of the chaos run.")
def main(parts, runs, seed):
    print(f"{platform.system()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in parts or PARTS:
        print(f"\n## {name}\n", flush=True)
        asyncio.run(PARTS[name].run(seed if name == "chaos" else runs))


main()
