"""Whole jobs on real Pi: from the tool, a codemode script, the command line and Python."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from tests.support.folders import custom, entry
from tests.support.world import bash, until

EXAMPLES = Path(__file__).parents[2] / "examples"
NUMBERS = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def test_a_pipeline_costs_the_parent_three_requests_and_items_stay_text(world):
    items = ["a b; touch x", "$(touch x)", "-rf"]
    world.model.on("Find", "Here they are.", call("subagent_done", data=items))
    world.model.on(
        "Make", lambda r: call("write", path=r.last.split("\n")[0][5:], content=""), "MADE"
    )
    world.model.on("Sum", lambda request: f"{request.last.count('MADE')} were made.")
    parent = await world.pi()
    children = [
        {"name": "find", "agent": "explore", "task": "Find."},
        {"name": "make", "each": ["@find"], "check": "ls {item}", "task": "Make {item}"},
        {"name": "sum", "agent": "explore", "after": ["make"], "task": "Sum."},
    ]
    cue = await parent.begin(call("subagent", children=children))
    _, _, last = await until(lambda: world.model.asked(cue)[2:] and world.model.asked(cue))
    assert "3 were made." in last.text
    assert "MADE" not in last.text
    assert re.match(r"Batch batch-\w+: 5 completed", last.last)
    assert sorted(path.name for path in world.project.iterdir()) == sorted(items)
    assert len(parent.mail()) == 5


@pytest.mark.stand_ins
async def test_the_children_of_one_reply_wake_it_once_and_ready_results_join_other_turns(world):
    gates = [world.gate(), world.gate()]
    for name, step in (
        ("A", "Report A."),
        ("B", gates[0].before("Report B.")),
        ("C", gates[1].before("Report C.")),
    ):
        world.model.on(f"Job {name}", step)
    parent = await world.pi()
    first = await parent.run(
        Reply(calls=[("subagent", entry(f"job-{n}", f"Job {n}")) for n in "ABC"])
    )
    await world.api.wait("job-a")

    def after_b(_):
        """Its cost is entered as soon as its result has reached the parent."""
        gates[0].set()
        return bash(f"""until grep -q '"note":"job-b' {parent.file}; do sleep .05; done""")

    asked = await parent.run(after_b, "Fine.")
    assert "Report A." in asked[0].text
    assert "Report B." in asked[1].text
    gates[1].set()
    await until(lambda: len(parent.mail()) == 3)
    assert len(world.model.asked(first[0].cue)) == 2


async def test_data_has_three_tries_and_the_last_is_kept(world):
    wrong = call("subagent_done", report="Prose.", data={"n": "many"})
    started = await world.launch(wrong, wrong, wrong, schema=NUMBERS)
    result = await world.api.wait(started.id)
    assert (result.error, result.report, result.data) == ("invalid-data", "Prose.", {"n": "many"})
    assert "data.n: 'many' is not of type 'integer'" in world.model.requests[-1].last
    world.model.on("Count", '```json\n{"n": 2}\n```')
    done = await world.cli("start", "worker", "Count", "--schema", json.dumps(NUMBERS), "--wait")
    assert json.loads(done.stdout) == {"n": 2}


async def test_a_script_gets_reports_and_data_as_values_and_the_model_does_not(world):
    world.pi_settings(defaultTools=["+codemode"])
    world.model.on("Count", call("subagent_done", report="SECRET" + "WORDS", data={"n": 7}))
    arguments = json.dumps(
        {"task": "Count {item}", "each": ["a", "b"], "schema": NUMBERS, "wait": True}
    )
    script = f"const {{children}} = await tools.subagent({arguments});"
    script += "return children.map((each) => each.data.n + each.report.length).join()"
    parent = await world.pi()
    _, request = await parent.run(call("codemode", code=script))
    assert request.last.endswith("18,18")
    (later,) = await parent.run("Fine.")
    assert "SECRETWORDS" not in later.text
    assert [each["data"]["data"] for each in parent.mail()] == [{"n": 7}] * 2


async def test_the_command_line_starts_a_group_in_a_folder_and_a_step_after_it(world):
    (world.project / "sub").mkdir()
    world.model.on("Touch", bash('touch "$PI_SUBAGENT_ITEM"'), "Touched.")
    world.model.on("Sum", lambda request: str(request.last.count("Touched.")))
    await world.cli(
        "start",
        "worker",
        "Touch {item}",
        "--name",
        "many",
        "--each-line",
        "-",
        "--cwd",
        "sub",
        stdin="\ufeffa\r\n\r\nb\r\n",
    )
    assert (await world.cli("start", "explore", "Sum", "--after", "many", "--wait")).stdout == "2\n"
    assert sorted(path.name for path in (world.project / "sub").iterdir()) == ["a", "b"]
    assert "many · 2/2 · 2 completed" in (await world.cli("status", "many")).stdout


async def test_the_example_plan_is_continued_and_pays_for_nothing_twice(world):
    world.write("project/a.js", "var a")
    world.model.on("List the JavaScript", call("subagent_done", data=["a.js"]))
    world.model.on("Review the conversion", Reply("No key.", status=401))
    assert (await world.cli("run", EXAMPLES / "convert.yaml")).returncode == 1
    before = len(world.model.requests)
    world.model.on("You did not complete", "Well done.")
    done = await world.cli("run", EXAMPLES / "convert.yaml")
    assert (done.returncode, done.stdout) == (0, "Well done.\n")
    assert "Continuing the unfinished run" in done.stderr
    assert len(world.model.requests) == before + 1
    assert list(world.home.state.glob("runs/*")) == []


async def test_the_example_loop_goes_on_until_it_is_approved(world):
    script = shutil.copy(EXAMPLES / "review_loop.py", world.root)
    verdicts = iter([{"approved": False, "faults": "No test."}, {"approved": True}])
    world.model.on("Review the uncommitted", lambda _: call("subagent_done", data=next(verdicts)))
    world.model.on("Mend what", Reply("No key.", status=401))
    assert (await world.cli("run", script, "Add a flag.")).returncode == 1
    world.model.on("You did not complete", "Mended.")
    done = await world.cli("run", script, "Add a flag.")
    assert done.stdout == "Approved in round 2.\n", done.stderr
    assert len(world.model.asked("Review the uncommitted")) == 2
    assert len(custom((await world.api.history())[1].session_file, "subagent_launch")) == 3
