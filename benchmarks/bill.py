"""What the children's input costs at a provider with a prompt cache, beside the competitors."""

import json
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import psutil

from benchmarks.contenders import OURS, competitors
from benchmarks.measuring import all_processes, fresh_world, medians, ms, table
from pi_subagents.app.demo.model import Reply, call
from tests.support.caches import AnthropicCache, OpenAiCache
from tests.support.folders import entries
from tests.support.packages import popular
from tests.support.world import until

REPLY_SECONDS = 2
QUICK_REPLY_SECONDS = 0.1
PLEASE = "Please have the files judged."
WRITE = "WRITE a line about the project."


def _prose(subject, size):
    lines = (
        f"{subject} {n}: say what you saw, and where, before you judge it.\n" for n in range(999)
    )
    return "".join(lines)[:size].strip()


ROLE, INSTRUCTIONS = _prose("Duty", 8_000), _prose("Custom", 12_000)
FILES = {f"src/module_{n:02}.txt": _prose(f"Line of {n}", 1_000) for n in range(30)}
WITH_ALL_INSTRUCTIONS = {
    "ours": "",
    "pi-subagents": "systemPromptMode: append\ninheritProjectContext: true",
    "tintinweb": "prompt_mode: append",
}
"""By default the competitors leave out Pi's own prompt and `AGENTS.md`."""


def _side_by_side(name, tasks, isolated):
    if name == "ours":
        more = {"isolation": "worktree"} if isolated else {}
        return call("subagent", agent="critic", **more, children=[{"task": t} for t in tasks])
    if name == "pi-subagents":
        each = [
            {"key": f"c{n}", "agent": "critic", "task": task, "worktree": isolated}
            for n, task in enumerate(tasks)
        ]
        return _workflow(name, f"await runs.all({json.dumps(each)});")
    more = {"subagent_type": "critic", "description": "Judge a file"}
    more |= {"isolation": "worktree"} if isolated else {}
    return Reply(calls=[("Agent", {**more, "prompt": task}) for task in tasks])


def _in_a_row(name, tasks, isolated):
    if name == "ours":
        steps = [
            {"name": f"step-{n}", "task": task, **({"after": [f"step-{n - 1}"]} if n else {})}
            for n, task in enumerate(tasks)
        ]
        return call("subagent", agent="critic", children=steps)
    steps = (f"await {_run(name, n, 'critic', task)};" for n, task in enumerate(tasks))
    return _workflow(name, "\n".join(steps))


def _as_reviewers(name, tasks, isolated):
    """A competitor has no reviewers, so a script has a critic follow each writer."""
    if name == "ours":
        each = [{"task": f"{WRITE} {task}"} for task in tasks]
        return call("subagent", agent="scout", isolation="worktree", review="critic", children=each)
    pairs = (
        f"{_run(name, n, 'scout', WRITE, isolated=True)}.then(() => {_run(name, n, 'critic', t)})"
        for n, t in enumerate(tasks)
    )
    return _workflow(name, f"await Promise.all([{', '.join(pairs)}]);")


def _run(name, number, agent, task, *, isolated=False):
    if name == "pi-subagents":
        fields = {"agent": agent, "task": task, "worktree": isolated}
        return f"runs.run('{agent}{number}', {json.dumps(fields)})"
    fields = {"agentType": agent} | ({"isolation": "worktree"} if isolated else {})
    return f"agent({json.dumps(task)}, {json.dumps(fields)})"


def _workflow(name, script):
    script += "\nreturn 'Judged.';"
    if name == "pi-subagents":
        calls = [("subagent", {"workflow": True, "async": True})]
        return Reply(f"```js workflow\n{script}\n```", calls)
    meta = "export const meta = { name: 'judge', description: 'Judge the files' };"
    return call("SubagentWorkflow", script=f"{meta}\n{script}")


@dataclass(frozen=True)
class Case:
    label: str
    cache: Callable = AnthropicCache
    launch: Callable = _side_by_side
    critics: int = 12
    turns: int = 2
    isolated: bool = False
    later_reply_seconds: float = REPLY_SECONDS
    is_priced: bool = True


_SHAPES = (
    Case("12 in the checkout"),
    Case("12 in worktrees", isolated=True),
    Case("4 steps in a row", launch=_in_a_row, critics=4),
    Case("4 reviewers of work in worktrees", launch=_as_reviewers, critics=4),
    Case("12 of 30 turns", turns=30, later_reply_seconds=QUICK_REPLY_SECONDS),
)
_OVERFLOWING = partial(OpenAiCache, overflows=True)
CASES = (
    *(replace(each, label=f"Anthropic: {each.label}") for each in _SHAPES),
    *(replace(each, label=f"OpenAI: {each.label}", cache=OpenAiCache) for each in _SHAPES),
    Case("OpenAI, overflowing: 12 in the checkout", _OVERFLOWING),
    Case("OpenAI, overflowing: 12 of 30 turns", _OVERFLOWING, turns=30),
)
WITHOUT_GOING_AHEAD = replace(CASES[0], is_priced=False)


async def bill(contender, case):
    async with fresh_world() as world:
        world.repository(**FILES, **{"AGENTS.md": INSTRUCTIONS})
        world.define("critic", f"name: critic\n{WITH_ALL_INSTRUCTIONS[contender.name]}", ROLE)
        await contender.set_up(world, popular())
        case.cache().join(world, is_priced=case.is_priced)
        tasks = [f"JUDGE-{n}: read a file, and report its faults." for n in range(case.critics)]
        parent, own, critics = await world.pi(), [], defaultdict(list)

        def script(request):
            whole = json.dumps(request.body)
            if PLEASE in whole:
                own.append(request)
                return "Noted." if own[1:] else case.launch(contender.name, tasks, case.isolated)
            if "Duty 1:" not in whole:
                return Reply("Written.", delay=REPLY_SECONDS)
            critics[number := int(re.search(r"JUDGE-(\d+)", whole)[1])].append(request)
            turn = len(critics[number])
            if turn < case.turns:
                reply = call("read", path=list(FILES)[(number + turn) % len(FILES)])
            elif '\\"approved\\"' in whole:
                reply = call("subagent_done", data={"approved": True, "findings": []})
            else:
                reply = Reply("It has no faults.")
            return replace(reply, delay=case.later_reply_seconds if turn > 1 else REPLY_SECONDS)

        def have_all_reported():
            last = [each[case.turns - 1] for each in critics.values() if len(each) >= case.turns]
            return len(last) == case.critics and all(each.answered_at for each in last)

        world.model.otherwise = script
        await parent.prompt(PLEASE)
        await until(have_all_reported, 600)
        waits = _waits(world, critics) if contender is OURS else [0]
        await parent.close()
        await world.end_supervisor()
        for process in all_processes(world):  # Competitors leave some.
            with suppress(psutil.Error):
                process.kill()
    requests = [request for each in critics.values() for request in each[: case.turns]]
    for request in requests:
        whole = json.dumps(request.body)
        assert all(json.dumps(each)[1:-1] in whole for each in (ROLE, INSTRUCTIONS)), contender.name
    return {
        "tokens": sum(each.charge.full_price_tokens for each in requests),
        "seconds": max(each.answered_at for each in requests) - own[0].answered_at,
        "longest wait": max(waits),
        "mean wait": statistics.mean(waits),
    }


def _waits(world, critics):
    """From each child's taking its task to its first request."""
    waits, epoch = [], time.time() - time.monotonic()
    for path in world.home.agent_dir.rglob("subagents/*.jsonl"):
        messages = (each.get("message", {}) for each in entries(path))
        task = next(each for each in messages if each.get("role") == "user")
        if found := re.match(r"JUDGE-(\d+)", task["content"][0]["text"]):
            waits.append(epoch + critics[int(found[1])][0].at - task["timestamp"] / 1000)
    return waits or [0]


async def run(runs):
    """A round takes half an hour, so there is one for every five runs."""
    everyone = [each for each in (*competitors(), OURS) if each.name in WITH_ALL_INSTRUCTIONS]
    names = [each.name for each in everyone]
    trials = {("ours", WITHOUT_GOING_AHEAD): partial(bill, OURS, WITHOUT_GOING_AHEAD)}
    trials |= {(e.name, case): partial(bill, e, case) for case in CASES for e in everyone}
    found = await medians(max(1, runs // 5), trials, discarded=0)

    def row(case):
        *others, ours = tokens = [found[(name, case), "tokens"] for name in names]
        return [case.label, *(f"{each:,.0f}" for each in tokens), f"{ours / min(others):.0%}"]

    def wait(label, figure, shown=ms):
        return [
            label,
            *(shown(found[("ours", e), figure]) for e in (WITHOUT_GOING_AHEAD, CASES[0])),
        ]

    table(["Input, in full-price tokens", *names, "Of the best"], map(row, CASES))
    table(
        [CASES[0].label, "Nobody waits", "One goes ahead"],
        [
            wait("From a child's task to its first request, on average", "mean wait"),
            wait("… at the longest", "longest wait"),
            wait("From the call to the last report", "seconds", "{:.1f} s".format),
            wait("Input, in full-price tokens", "tokens", "{:,.0f}".format),
        ],
    )
