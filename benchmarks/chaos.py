"""Launches children while everything is killed, stopped and reconnected at random, and then counts.

Some children edit in worktrees of a dirty project, which are merged and discarded meanwhile.
The parents are real Pi. Calls stream, so sessions open early; some are aborted, invalid or changed.
A seed fixes every call and every fault, whatever becomes of them. Only their timing is real.
"""

import asyncio
import os
import random
import signal
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.fake_pi import EDIT
from benchmarks.measuring import allow_fakes, fresh_world, table
from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.errors import Refusal
from tests.support.folders import entries, entry
from tests.support.world import bash, until

BEHAVIOURS = ("answer", "answer", "edit", "edit", "ask", "hang", "crash", "litter", "outage")
_EXPECTED = (Refusal, ProcessLookupError, psutil.NoSuchProcess)

SWEEP_SECONDS = 4


@dataclass
class Tally:
    launches: int = 0
    real: int = 0
    lost: int = 0
    repeated: int = 0
    processes: int = 0
    stray_files: int = 0
    edits: int = 0
    edits_lost: int = 0
    """Those that were not discarded, and are not in the checkout once all is merged."""
    faults: Counter = field(default_factory=Counter)
    plan: list = field(default_factory=list, repr=False)
    samples: list = field(default_factory=list)
    """The supervisor's megabytes and descriptors, at rest, once it is no longer being killed."""


class Chaos:
    def __init__(self, world, seed, real_share):
        self.world, self.chance, self.real_share = world, random.Random(seed), real_share
        self.tally, self.parents, self.named, self.called = Tally(), [], 0, 0
        self.reviews, self.discarded = [], set()
        allow_fakes(world)
        world.repository()
        world.write("project/base.txt", "Not committed.")
        world.write("written", "")
        world.model.on("edit", bash(EDIT), "Done.")
        world.extension('pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });')
        world.model.on("answer", "Done.")
        world.model.on("ask", call("caller_ask", question="Which?"), "Done.")
        world.model.on("hang", bash("sleep 300"))
        world.model.on("outage", Reply("Too many requests. Try again in 1s.", status=429))
        world.model.on("You were paused", "Done.")
        world.model.on("crash", bash("kill -9 $PPID"))
        world.model.on("litter", bash("setsid sleep 300 >/dev/null 2>&1 &"), "Done.")

    async def run(self, launches):
        self.parents = [await self.world.pi() for _ in range(2)]
        for parent in self.parents:
            await parent.run("Ready.")
        for stage in range(1, 5):
            while self.called < launches * stage / 4:
                await self.call(self.chance.choice(self.parents))
                for _ in range(3):
                    await self.disturb(kills_supervisor=stage == 1)
            await self.drain()
            supervisor = psutil.Process(await self.world.supervisor_pid())
            self.tally.samples.append((supervisor.memory_info().rss / 1e6, supervisor.num_fds()))
        return await self.count()

    async def launched(self):
        """Every launch here has a session file of its own, and so a row of its own."""
        return await self.world.api.status() + await self.world.api.history(5_000)

    async def call(self, parent):
        chance, children = self.chance, []
        for _ in range(chance.randint(1, 8)):
            self.named += 1
            agent = "worker" if chance.random() < self.real_share else "fake"
            behaviour = chance.choice(BEHAVIOURS)
            own = {"isolation": "worktree"} if behaviour == "edit" else {}
            children.append(entry(f"child-{self.named}", f"{behaviour} {'.' * 80}", agent, **own))
        if len(children) > 4:
            children[1] |= {"each": ["a", "b"], "after": [children[0]["name"]]}
            children[2] |= {"after": [children[1]["name"], children[3]["name"]]}
            self.tally.faults["batch with steps"] += 1
        fate = chance.choice(["aborted call", "invalid call", "changed call", *["call"] * 9])
        children[-1] |= {
            "invalid call": {"thinking": "no"},
            "changed call": {"tools": ["bash"]},
        }.get(fate, {})
        gate, streamed = self.world.gate(), []
        arguments = {"action": "start", "children": children}
        reply = Reply(
            calls=[("subagent", arguments)],
            rate=20_000,
            gate=lambda: streamed.append(1) or gate.wait(),
        )
        await parent.idle()
        await parent.begin(reply)
        await until(lambda: streamed)
        if fate == "aborted call":
            await parent.command("abort")
        gate.set()
        self.tally.plan.append((fate, children))
        if fate != "call":
            self.tally.faults[fate] += 1
        if fate in ("call", "changed call"):
            self.called += len(children)
        await asyncio.sleep(chance.uniform(0, 0.2))

    async def disturb(self, kills_supervisor):
        chance, api = self.chance, self.world.api
        weights = {
            "stop": 25,
            "answer": 25,
            "kill child": 15,
            "steer": 10,
            "reconnect": 5,
            "reload": 3,
        }
        weights |= {"kill parent": 2, "kill runner": 4, "kill keeper": 4, "merge": 20, "discard": 4}
        if kills_supervisor:
            weights["kill supervisor"] = 6
        (fault,) = chance.choices(list(weights), list(weights.values()))
        index, share = chance.randrange(len(self.parents)), chance.random()
        self.tally.plan.append((fault, index, share))

        def pick(choices):
            return choices[int(share * len(choices))] if choices else None

        with suppress(*_EXPECTED):
            rows = await api.status()
            asking = [each for each in rows if each.asks] if fault == "answer" else []
            row = pick(asking or rows)
            match fault:
                case "stop" if row:
                    await api.stop(row.id)
                case "answer" | "steer" if row:
                    await api.send(row.id, "answer")
                case "kill child" if row and row.pid:
                    os.kill(row.pid, signal.SIGKILL)
                case "kill keeper" if row and row.pid:
                    if (keeper := psutil.Process(row.pid).parent()) in self.world.runners():
                        keeper.kill()
                case "kill runner":
                    forks = self.world.runners()
                    if runner := pick([each for each in forks if each.parent() not in forks]):
                        runner.kill()
                case "merge" | "discard" if tree := pick(await self.ended_worktrees()):
                    self.reviews.append(asyncio.create_task(self.review(fault, tree, share)))
                case "reconnect":
                    await anext(api.updates(answers=True))
                    await api.link.close()
                case "reload":
                    await self.parents[index].idle()
                    await self.parents[index].prompt("/again")
                case "kill parent":
                    self.parents[index].process.kill()
                    await self.parents[index].process.wait()
                    self.parents[index] = await self.world.pi("--session", self.parents[index].file)
                case "kill supervisor":
                    os.kill(api.link.welcome.pid, signal.SIGKILL)
                    await until(lambda: api.link.welcome is None)
                case _:
                    return
            self.tally.faults[fault] += 1

    async def ended_worktrees(self):
        rows = await self.world.api.history(500)
        return [row for row in rows if row.shown_worktree and not row.worktree.in_use]

    async def review(self, act, row, share):
        """It goes on beside the next faults, which may cut it off."""
        api = self.world.api
        with suppress(*_EXPECTED):
            if act == "discard":
                self.discarded.add(row.worktree.path)
                await api.discard(row.id)
            else:
                check = "sleep 0.3" if int(share * 1_000) % 3 == 0 else ""
                await api.merge(row.id, check=check, remove=True, yes=True)

    async def count_edits(self):
        for row in await self.ended_worktrees():
            await self.review("merge", row, share=0.001)
        files = [Path(each) for each in (self.world.root / "written").read_text().splitlines()]
        wanted = {e.name: f"{e.stem}\n" for e in files if str(e.parent) not in self.discarded}
        found = {each.name: each.read_text() for each in self.world.project.glob("*.txt")}
        self.tally.edits = len(files)
        self.tally.edits_lost = len(
            (wanted | {"base.txt": "Not committed."}).items() - found.items()
        )

    async def drain(self):
        for parent in self.parents:
            await parent.idle()

        async def editors_have_begun():
            rows = await self.world.api.status()
            return not any(row.worktree and row.state in ("preparing", "starting") for row in rows)

        await until(editors_have_begun)  # Or none would leave work for the later merges.
        while rows := await self.world.api.status():
            for row in rows:
                with suppress(*_EXPECTED):
                    await self.world.api.stop(row.id)
            await asyncio.sleep(0.5)
        await asyncio.gather(*self.reviews)
        with suppress(AssertionError):
            await until(lambda: not self.world.processes(), 20)
        self.tally.processes += len(self.world.processes())
        await asyncio.sleep(SWEEP_SECONDS)

    async def count(self):
        await self.count_edits()
        tally, rows = self.tally, await self.launched()
        for parent in self.parents:
            await parent.close()
        await self.world.end_supervisor()
        session = [each for parent in self.parents for each in entries(parent.file)]
        results = Counter(
            e["details"]["id"] for e in session if e.get("customType") == "subagent_result"
        )
        # What a parent's model was told had started counts too, whatever the supervisor says.
        replies = (each.get("message", {}).get("details") or {} for each in session)
        ids = {row.id for row in rows} | {
            c["id"] for reply in replies for c in reply.get("children", ())
        }
        tally.launches, tally.real = len(ids), sum(row.agent == "worker" for row in rows)
        tally.lost = sum(not results[each] for each in ids)
        tally.repeated = sum(count > 1 for count in results.values())
        files = self.world.home.agent_dir.glob("sessions/*/subagents/*")
        tally.stray_files = len({str(file) for file in files} - {row.session_file for row in rows})
        return tally


async def run(seed):
    async with fresh_world() as world:
        tally = await Chaos(world, seed, real_share=0.13).run(1_050)
    faults = ", ".join(f"{name} {count}" for name, count in tally.faults.most_common())
    table(
        ["", "Counted"],
        [
            ["Launches, and those on real Pi", f"{tally.launches:,}, {tally.real}"],
            [
                "Seed; digest of its plan",
                f"{seed}, {zlib.crc32(repr(tally.plan).encode()):08x}",
            ],
            ["Faults", faults],
            ["Results lost, results repeated", f"{tally.lost}, {tally.repeated}"],
            ["Files written in worktrees, and lost", f"{tally.edits}, {tally.edits_lost}"],
            ["Processes left, stray session files", f"{tally.processes}, {tally.stray_files}"],
            [
                "The supervisor after each quarter",
                "; ".join(f"{mb:.1f} MB, {fds} descriptors" for mb, fds in tally.samples),
            ],
        ],
    )
