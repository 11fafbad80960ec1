"""Launches children while everything is killed, stopped and reconnected at random, and then counts.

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

import psutil

from benchmarks.measuring import allow_fakes, fresh_world, table
from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.errors import Refusal
from tests.support.folders import entries, entry
from tests.support.world import bash, until

BEHAVIOURS = ("answer", "answer", "answer", "ask", "hang", "crash", "litter", "outage")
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
    faults: Counter = field(default_factory=Counter)
    plan: list = field(default_factory=list, repr=False)
    samples: list = field(default_factory=list)
    """The supervisor's megabytes and descriptors, at rest, once it is no longer being killed."""


class Chaos:
    def __init__(self, world, seed, real_share):
        self.world, self.chance, self.real_share = world, random.Random(seed), real_share
        self.tally, self.parents, self.named, self.called = Tally(), [], 0, 0
        allow_fakes(world)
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
            children.append(
                entry(f"child-{self.named}", f"{chance.choice(BEHAVIOURS)} {'.' * 80}", agent)
            )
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
        weights |= {"kill parent": 2, "kill runner": 4, "kill keeper": 4}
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

    async def drain(self):
        for parent in self.parents:
            await parent.idle()
        while rows := await self.world.api.status():
            for row in rows:
                with suppress(*_EXPECTED):
                    await self.world.api.stop(row.id)
            await asyncio.sleep(0.5)
        with suppress(AssertionError):
            await until(lambda: not self.world.processes(), 20)
        self.tally.processes += len(self.world.processes())
        await asyncio.sleep(SWEEP_SECONDS)

    async def count(self):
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
            ["Processes left, stray session files", f"{tally.processes}, {tally.stray_files}"],
            [
                "The supervisor after each quarter",
                "; ".join(f"{mb:.1f} MB, {fds} descriptors" for mb, fds in tally.samples),
            ],
        ],
    )
