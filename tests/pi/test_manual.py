"""The manual's examples run, and its tables name what the product has."""

import json
import os
import re
import sys
from pathlib import Path

import click
import pytest

from pi_subagents.app.cli.main import cli
from pi_subagents.app.demo.model import call
from pi_subagents.supervisor.settings import Settings
from tests.support.folders import custom

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def example(page, label):
    (found,) = re.findall(
        rf"^```{label}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M
    )
    return found


@pytest.mark.stand_ins
async def test_the_shell_example(world):
    path = os.path.dirname(sys.executable) + os.pathsep + world.env["PATH"]
    done = await world.run("sh", "-ec", example("scripting.md", "sh example"), PATH=path)
    assert json.loads(done.stdout.splitlines()[-1])[0]["name"] == "api-scout", done.stderr
    assert (world.project / "answer.md").read_text() == "Noted.\n"


async def test_the_walkthrough(world):
    world.repository(**{f"{name}.py": "x = 1\n" for name in "abc"}, **{".gitignore": "*.pyc\n"})
    for name in "abc":
        edit = call("write", path=f"{name}.py", content='"""Told."""\n')
        world.model.on(f"Add a docstring to {name}.py", edit, "Added.")
    path = os.path.dirname(sys.executable) + os.pathsep + world.env["PATH"]
    for step in ("start", "merge"):
        done = await world.run("sh", "-ec", example("walkthrough.md", f"sh {step}"), PATH=path)
        assert done.returncode == 0, done.stderr
    assert world.git("diff", "--name-only").split() == ["a.py", "b.py", "c.py"]


@pytest.mark.stand_ins
async def test_the_python_example(world):
    world.model.on("Review the tests.", call("caller_ask", question="All?"), lambda r: r.last)
    done = await world.run(sys.executable, "-c", example("scripting.md", "python example"))
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "Review the code. completed: Noted.",
        "Review the tests. completed: The user answered: Use your own judgement.",
        "Review the docs. completed: Noted.",
    ]


async def test_the_call_definition_settings_and_extension_examples(world):
    world.write("agent/pi-subagents-tui.json", example("settings.md", "json settings"))
    world.write("agent/agents/a.md", example("definitions.md", "markdown definition"))
    world.write("agent/extensions/team.ts", example("hooks.md", "ts extension"))
    parent = await world.pi()
    batch = await parent.tool("start", **json.loads(example("tool.md", "json subagent")))
    assert [(await parent.result(c))["status"] for c in batch["children"]] == ["completed"] * 2
    review = await parent.delegate("Fine.", agent="critic", model="fast")
    assert review["requests"][0].body["model"] == "small"
    assert parent.notices() == []
    assert custom(review["sessionFile"], "builds")[0]["data"] == {"team": "payments"}


def test_every_setting_and_command_is_documented():
    settings, commands = (
        (ROOT / "docs" / page).read_text() for page in ("settings.md", "scripting.md")
    )
    assert [k for k in Settings.__struct_encode_fields__ if f"| `{k}`" not in settings] == []
    names = cli.list_commands(click.Context(cli))
    assert [name for name in names if f"`{name}" not in commands] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        lines = (page.parent / target if target else page).read_text().splitlines()
        headings = [
            re.sub(r"[^\w -]", "", each).strip().lower() for each in lines if each[:1] == "#"
        ]
        assert not anchor or anchor.replace("-", " ") in headings, (target, anchor)
