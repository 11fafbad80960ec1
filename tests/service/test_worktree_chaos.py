"""Launches, merges, discards and edits by hand, interleaved and killed at random."""

import asyncio
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from tests.support.worktrees import contents, merge, worktrees_of

SEEDS = range(int(os.environ.get("CHAOS_SEEDS", "3")))
WEIGHTS = {
    "launch": 5,
    "follow": 4,
    "finish": 9,
    "fail": 1,
    "merge": 7,
    "discard": 1.5,
    "prune": 1,
    "edit by hand": 3,
    "edit the checkout": 2,
    "kill job": 1.5,
    "kill supervisor": 1,
}


async def agreeing(shell, *names, confirmed=(), **options):
    try:
        return await merge(shell, *names, confirmed=confirmed, **options)
    except NeedsConfirmation as question:
        return await agreeing(shell, *names, confirmed=(*confirmed, str(question)), **options)


class Storm:
    def __init__(self, rig, shell, seed):
        self.rig, self.shell, self.chance = rig, shell, random.Random(seed)
        self.names, self.tasks = [], []
        self.written = {}
        """By name, the folder of each file. Its bytes come from its name."""
        self.discarded = set()

    async def between_steps(self, stepped):
        if isinstance(stepped.job, jobs.DiscardWorktree):
            path = stepped.job.child.worktree.path
            self.discarded |= {name for name, folder in self.written.items() if folder == path}
        await asyncio.sleep(self.chance.choice([0, 0.01, 0.05]))

    def write(self, folder, name):
        Path(folder, name).write_bytes(bytes_of(name))
        self.written[name] = str(folder)

    def begin(self, work):
        async def refusable():
            with suppress(Refusal):
                await work

        self.tasks.append(asyncio.create_task(refusable()))

    async def act(self, step):
        rig, shell, chance = self.rig, self.shell, self.chance
        (act,) = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        some = chance.choices(self.names[-5:], k=chance.randint(1, 2)) if self.names else []
        at_work = [each for each in rig.children if each.is_at_work]
        under_way = [each for each in rig.stepped_jobs if each.next_step]
        match act:
            case "launch" | "follow" if act == "launch" or some:
                own = act == "launch" or chance.random() < 0.3
                more = {
                    "after": some[:1] * (act == "follow"),
                    "isolation": (own and "worktree") or None,
                }
                self.names.append(f"child-{step}")
                self.begin(shell.launch(self.names[-1], **more))
            case "finish" | "fail" if at_work:
                child = chance.choice(at_work)
                self.write(child.job.cwd, f"work-{step}")
                await (child.finishes() if act == "finish" else child.crashes())
            case "merge" if some:
                options = {"remove": chance.random() < 0.7, "check": chance.choice(["", "true"])}
                self.begin(agreeing(shell, *some, **options))
            case "discard" if some:
                self.begin(shell.request(requests.Discard((some[0],))))
            case "prune":
                self.begin(shell.request(requests.Prune(None, 1e12, deletes=True)))
            case "edit by hand":
                rows = [row for row in await shell.history() if row.shown_worktree]
                folders = [Path(row.worktree.path) for row in rows if row.worktree.diffstat]
                if folders := [each for each in folders if each.exists()]:
                    self.write(chance.choice(folders), f"hand-{step}")
            case "edit the checkout":
                self.write(rig.project, f"mine-{step}")
            case "kill job" if under_way:
                chance.choice(under_way).kill()
            case "kill supervisor":
                await rig.restart()
        await asyncio.sleep(chance.choice([0.05, 0.5, 2]))

    async def settle(self):
        await self.shell.request(requests.StopAll(None))
        await asyncio.gather(*self.tasks, return_exceptions=True)
        await self.shell.request(requests.StopAll(None))
        await asyncio.sleep(120)
        for task in (each for each in self.tasks if not each.cancelled()):
            task.result()


def bytes_of(name):
    return (b"\0" if len(name) % 2 else b"") + f"{name}\r\n".encode()


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_byte_is_lost_that_was_not_discarded(rig, shell, repo, monkeypatch, seed):
    storm = Storm(rig, shell, seed)
    (repo / "base.txt").write_text("mine\n")
    rig.interleave(monkeypatch, storm.between_steps)
    for step in range(80):
        await storm.act(step)
    await storm.settle()
    for row in await shell.history():
        if row.shown_worktree and Path(row.worktree.path).exists():
            await agreeing(shell, row.id, remove=True)
    wanted = {name: bytes_of(name) for name in storm.written.keys() - storm.discarded}
    found = contents(repo)
    assert {name: found.get(name) for name in wanted} == wanted
    assert found["base.txt"] == b"mine\n"
    assert len(wanted) > 10
    assert [each for each in worktrees_of(rig) if "-check-" not in str(each)] == []
