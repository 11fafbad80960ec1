"""What the scripted model says in the demo, and the small project that it works on."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence

from pi_subagents.app.demo.model import ModelRequest, Reply, ScriptedModel
from pi_subagents.app.demo.sandbox import Sandbox
from pi_subagents.supervisor.data import Json

REQUEST = "Invoice totals are sometimes a cent off. Have subagents look into it and fix it."

_FILES = {
    "README.md": "# Invoices\n\nAdds up invoice lines. Run `python -m unittest` to test.\n",
    ".gitignore": "__pycache__/\n",
    "invoice.py": """\
from decimal import Decimal

CENT = Decimal("0.01")


def total(lines):
    amount = sum(float(price) * count for price, count in lines)
    return Decimal(str(round(amount, 2)))
""",
    "test_invoice.py": """\
import unittest
from decimal import Decimal

from invoice import total


class Totals(unittest.TestCase):
    def test_whole_cents(self):
        self.assertEqual(total([("19.99", 3)]), Decimal("59.97"))

    def test_half_a_cent(self):
        self.assertEqual(total([("2.675", 1)]), Decimal("2.68"))
""",
}
_OLD = _FILES["invoice.py"].partition("def total(lines):\n")[2]
_NEW = """\
    amount = sum((Decimal(price) * count for price, count in lines), Decimal(0))
    return amount.quantize(CENT, rounding="{}")
"""
_TEST = "python3 -m unittest -v 2>&1"
_REVIEW = "Review the fix."
_TASKS = (
    (
        "code-scout",
        "explore",
        "small",
        "Map how totals are computed",
        "Find where totals are computed.",
    ),
    (
        "test-runner",
        "worker",
        "small",
        "Look for flaky tests",
        "Run the tests five times; report failures.",
    ),
    (
        "rounding-fixer",
        "worker",
        "large",
        "Fix the rounding",
        "Make the totals exact, and test it.",
    ),
)


def stage(sandbox: Sandbox, pace: float = 1) -> None:
    """Write the project and the script. A higher pace is faster."""
    for name, content in _FILES.items():
        sandbox.write(f"project/{name}", content)
    sandbox.write("agent/pi-subagents-tui.json", {"askHeadStartSeconds": 60})
    sandbox.env["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    isolated = shutil.which("git") is not None
    identity = ("-c", "user.name=demo", "-c", "user.email=demo@example.invalid")
    if isolated:
        for words in (("init", "-qb", "main"), ("add", "."), ("commit", "-qm", "Add invoices")):
            git = ["git", *identity, *words]
            subprocess.run(git, cwd=sandbox.project, env=sandbox.env, check=True)
    _script(sandbox.model, pace, isolated=isolated)


def _script(model: ScriptedModel, pace: float, *, isolated: bool) -> None:
    def says(text: str, *calls: tuple[str, Json], thinking: str = "") -> Reply:
        return Reply(text, calls, thinking, delay=0.6 / pace, rate=70 * pace)

    def fix(request: ModelRequest) -> Reply:
        mode = "ROUND_HALF_EVEN" if "even" in request.last.lower() else "ROUND_HALF_UP"
        edit = {"path": "invoice.py", "edits": [{"oldText": _OLD, "newText": _NEW.format(mode)}]}
        return Reply(f"Using `{mode}`, in decimals all the way.", [("edit", edit)], rate=200 * pace)

    def parent(request: ModelRequest) -> Reply:
        if (
            "subagent-roster" not in request.text
        ):  # A child, given words that are not in the script.
            return says("This model is scripted, so I can only say that your words arrived.")
        if "asks:" in request.last:
            answer = {
                "action": "send",
                "id": "rounding-fixer",
                "message": "Half up, as tax offices do.",
            }
            return says("You did not answer, so I will.", ("subagent", answer))
        if "Batch rounding: 4 completed" in request.text:
            return says("All four have ended. Select rounding-fixer and press c to review its fix.")
        return says("The batch is at work. It will wake me when it has ended.")

    children: Sequence[Json] = [
        {"agent": agent, "name": name, "title": title, "model": size}
        | ({"isolation": "worktree"} if isolated and name == "rounding-fixer" else {})
        | {"task": task}
        for name, agent, size, title, task in _TASKS
    ]
    review = {
        "agent": "explore",
        "name": "fix-reviewer",
        "title": "Review the fix",
        "model": "small",
    }
    review_step = review | {"after": ["rounding-fixer"], "task": _REVIEW}
    start = ("subagent", {"name": "rounding", "children": [*children, review_step]})
    model.otherwise = parent
    model.on(
        REQUEST,
        Reply("I will split this three ways, and have the fix reviewed.", [start], rate=400 * pace),
    )
    model.on(
        _TASKS[0][-1],
        says("I will start with the layout.", ("ls", {"path": "."})),
        says("The README should say what this is for.", ("read", {"path": "README.md"})),
        says("Now the code itself.", ("read", {"path": "invoice.py"})),
        says("And what the tests expect.", ("read", {"path": "test_invoice.py"})),
        says(
            "## Where totals come from\n\nEverything goes through `total()` in `invoice.py`:\n\n"
            f"```python\n{_OLD}```\n\n"
            "- Prices arrive as text, and become **floats** on line 7.\n"
            "- `2.675` has no exact float, so it rounds down to `2.67`.\n"
            "- `CENT` is defined and never used.\n\nNothing else does arithmetic on money."
        ),
    )
    model.on(
        _REVIEW,
        says("I have its report. Now the code as it left it.", ("read", {"path": "invoice.py"})),
        says("The sum stays in decimals and is rounded once, at the end. I see no fault."),
    )
    loop = f'for i in 1 2 3 4 5; do echo "run $i: $({_TEST} | tail -1)"; sleep {3 / pace:g}; done'
    model.on(
        _TASKS[1][-1],
        says("One run first, to see the names.", ("bash", {"command": _TEST})),
        says(
            "One test fails. Five more runs will show whether it always does.",
            ("bash", {"command": loop}),
        ),
        says("Only `test_half_a_cent` fails, and it does in every run. Nothing is flaky."),
    )
    question = {
        "question": "How should half a cent round? It changes what customers are charged.",
        "options": ["Half up: 2.665 becomes 2.67", "Half even: 2.665 becomes 2.66"],
    }
    model.on(
        _TASKS[2][-1],
        says(
            "Let me read the code.",
            ("read", {"path": "invoice.py"}),
            thinking="A cent off smells of floats.",
        ),
        says(
            "Floats, as I suspected. I will confirm it with the tests.",
            ("bash", {"command": _TEST}),
        ),
        says(
            "The fix is to stay in decimals, but nothing says which rounding rule applies.",
            ("caller_ask", question),
        ),
        fix,
        says("Now the tests again.", ("bash", {"command": _TEST})),
        says(
            "",
            ("subagent_done", {"report": "`total()` now works in decimals. **Both tests pass.**"}),
        ),
    )
