"""What a whole job costs the parent: one change in 40 files, and then a child that sums up."""

import json
import random
import re
import time
from functools import partial

from benchmarks.contenders import BARE, OURS, competitors
from benchmarks.measuring import all_processes, fresh_world, medians, table
from pi_subagents.app.demo.model import Reply, call
from tests.support.world import until

FILES = [f"src/module_{n:02}.js" for n in range(40)]
CHANGE, SUM_UP = "CHANGE {item}: convert var to const and let.", "SUM UP these reports."
REPORT_CHARACTERS = 600


def _script(each, last):
    return (
        f"const files = {json.dumps(FILES)};\n"
        f"const task = (file) => {json.dumps(CHANGE)}.replace('{{item}}', file);\n{each}\n"
        f"const all = {json.dumps(SUM_UP)} + '\\n' + reports.join('\\n\\n');\n{last}"
    )


CALLS = {
    "ours": call(
        "subagent",
        agent="scout",
        children=[
            {"name": "fix", "task": CHANGE, "each": FILES},
            {"task": SUM_UP, "after": ["fix"]},
        ],
    ),
    "pi-subagents": Reply(
        "```js workflow\n"
        + _script(
            "const reports = (await runs.all(files.map((file, n) =>"
            " ({ key: `f${n}`, agent: 'scout', task: task(file) })))).map((each) => each.output);",
            "return (await runs.run('sum', { agent: 'scout', task: all })).output;",
        )
        + "\n```",
        [("subagent", {"workflow": True, "async": True})],
    ),
    "tintinweb": call(
        "SubagentWorkflow",
        script="export const meta = { name: 'fix', description: 'Convert the files' };\n"
        + _script(
            "const reports = await parallel(files.map((file) =>"
            " () => agent(task(file), { agentType: 'scout' })));",
            "return await agent(all, { agentType: 'scout' });",
        ),
    ),
}


async def job(contender):
    async with fresh_world() as world:
        await contender.set_up(world)
        parent, own, chance = await world.pi(), [], random.Random(1)
        delays = {file: chance.uniform(1, 5) for file in FILES}

        def script(request):
            if "Please do the job" in request.text:
                own.append(request)
                return "Noted." if own[1:] else CALLS.get(contender.name, "Noted.")
            if SUM_UP in request.text:
                count = len(set(re.findall(r"Converted (src/\w+)", request.text)))
                return f"SUMMARY of {count}. {'All is well. ' * 50}"[:REPORT_CHARACTERS]
            file = re.search(r"CHANGE (src/\w+\.js)", request.text)[1]
            return Reply(
                f"Converted {file}. {'No var is left. ' * 40}"[:REPORT_CHARACTERS],
                delay=delays[file],
            )

        world.model.otherwise = script
        began = time.monotonic()
        await parent.prompt("Please do the job.")
        await until(lambda: own and (contender is BARE or "SUMMARY of 40" in own[-1].text), 400)
        await parent.idle()
        figures = {
            "requests": len(own),
            "size": sum(e.size for e in own),
            "seconds": own[-1].at - began,
        }
        await parent.close()
        await world.end_supervisor()
        for process in all_processes(world):  # Competitors leave some.
            process.kill()
        return figures


async def run(runs):
    """The counts hardly vary and a round takes minutes, so there is one for every five runs."""
    everyone = [each for each in (*competitors(), OURS) if each.name in CALLS]
    trials = {each.name: partial(job, each) for each in (BARE, *everyone)}
    found = await medians(max(1, runs // 5), trials, discarded=0)
    for each in everyone:
        found[each.name, "size"] -= found[each.name, "requests"] * found[BARE.name, "size"]
    labels = {"requests": "Parent requests", "size": "Characters read", "seconds": "Seconds"}
    table(
        ["", *(each.name for each in everyone)],
        [
            [label, *(f"{found[e.name, key]:,.0f}" for e in everyone)]
            for key, label in labels.items()
        ],
    )
