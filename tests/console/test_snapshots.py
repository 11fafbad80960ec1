"""The main screens as pictures. The data is fixed and the clock stands still."""

import asyncio
import time
from collections import Counter

import pytest
from msgspec.structs import replace

from pi_subagents.app.console.app import ConsoleApp
from pi_subagents.app.console.viewer import ViewerApp
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import (
    Agent,
    Ask,
    Diff,
    FileChange,
    Finding,
    OpenPi,
    Overview,
    ReviewResult,
    Roster,
    Row,
    State,
    Update,
    Worktree,
    Writer,
)
from pi_subagents.supervisor.locations import Home
from tests.support.driving import Driver
from tests.support.sessions import message, tool, write
from tests.support.world import until

NOW = 1_800_000_000
DIFF = "@@ -1,2 +1,2 @@\n def total(lines):\n-    return sum(lines)\n+    return exact(lines)\n"
SESSION = [
    message("user", "Make the totals exact."),
    message("assistant", [{"type": "thinking", "thinking": "A cent off smells of floats."}]),
    *tool("read", "a\nb\nc", "1", {"path": "invoice.py"}, durationMs=20),
    *tool("bash", "FAILED", "2", {"command": "pytest -q"}, durationMs=2_300, isError=True),
    message("assistant", [], stopReason="error", errorMessage="429 Too many requests"),
    *tool("caller_ask", "The user answered: Half up", "3", {"question": "How should it round?"}),
    *tool(
        "edit",
        "ok",
        "4",
        {"path": "invoice.py"},
        details={"diff": DIFF.partition("\n")[2].rstrip()},
    ),
    {"type": "compaction", "summary": "Totals now use decimals."},
    message(
        "assistant",
        "## Done\n\nIt uses `Decimal` for **all** <lines>:\n\n```python\nreturn exact(lines)\n```",
    ),
]
ROSTER = Roster(
    (
        Agent("explore", "Reads and searches.", "built-in", "explore.md", "read, grep, find, ls"),
        Agent(
            "reviewer",
            "Reviews a change.",
            "user",
            "agents/reviewer.md",
            "read",
            model="sonnet",
            ignored=("mode",),
            problems=("Unknown tools: WebFetch.",),
        ),
    )
)
QUESTION = Ask(
    "q",
    "question",
    "Should half a cent round up?",
    ("Up", "To even"),
    "",
    True,
    NOW + 590,
    NOW + 15,
)


class FixedClient(Client):
    def __init__(self, rows):
        super().__init__("/invoices", start_supervisor=False)
        self._rows = rows

    async def updates(self, **_):
        yield Update(
            tuple(self._rows),
            complete=True,
            pis=(OpenPi("p", "/invoices", "Pi 42"),) if self._rows else (),
        )
        await asyncio.Event().wait()

    async def history(self, *_, **__):
        return []

    async def overview(self, **_):
        ended, cost = (
            [row for row in self._rows if not row.live],
            sum(r.cost or 0 for r in self._rows),
        )
        needs = Counter(row.needs for row in ended if row.needs)
        return Overview(len(ended), needs, sum(r.output_tokens for r in self._rows), cost, cost)

    async def mark_seen(self, _):
        pass

    async def members(self, _):
        return self._rows

    async def agents(self):
        return ROSTER

    async def models(self):
        return []

    async def follow(self, _):
        pass

    async def diffs(self, *names, since=None):
        files = (FileChange("invoice.py", 1, 1, DIFF), FileChange("logo.png", None, None, ""))
        return [Diff(name, name, "snapshot", files) for name in names]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)

    def row(name, state, **more):
        path = write(tmp_path / f"{name}.jsonl", SESSION)
        base = Row(
            name,
            name,
            f"Work on the {name.split('-')[0]}",
            "worker",
            "acme/large",
            "high",
            state,
            str(path),
            "p",
            "/invoices",
            "/invoices",
            NOW - 95,
        )
        figures = {"context_tokens": 41_300, "context_window": 200_000, "output_tokens": 900}
        return replace(base, **figures | {"cost": 0.21, "last_event_at": NOW - 2} | more)

    tree = Worktree("/invoices/.worktrees/a", "pi-subagent/a", "0", "/invoices", dirty=True)
    writer = Writer(session_file=str(tmp_path / "api-builder.jsonl"), state=State.COMPLETED)
    ready = replace(tree, writer=writer, ready=True)
    return [
        row(
            "totals-fixer",
            State.RUNNING,
            tool="bash",
            tool_argument="pytest -q",
            last_event_at=NOW - 40,
            worktree=tree,
        ),
        row("docs-lead", State.WAITING, waiting_on=("1 of its own subagents",)),
        row(
            "links-checker",
            State.RETRYING,
            parent=str(tmp_path / "docs-lead.jsonl"),
            latest="attempt 2 of 3: 429",
        ),
        row("schema-reader", State.COMPACTING, context_tokens=None),
        row("tests-writer", State.QUEUED, cost=None, output_tokens=0),
        row("api-builder", State.COMPLETED, ended_at=NOW, latest="All tests pass.", worktree=ready),
        row("deps-scout", State.FAILED, ended_at=NOW, latest="401 Bad key"),
    ]


def settled(*keys, theme="textual-dark"):
    async def run(pilot):
        app = pilot.app
        app.theme = theme
        await until(lambda: app.main.roster.list.roster.agents and app.main.feed.loaded)
        await pilot.press(*keys)
        views = app.screen.query("TranscriptView")
        await until(lambda: not app.main.board.rows or all(view.transcript for view in views))
        await until(
            lambda: all(view.page for view in app.screen.query("BlockView") if view.size.height)
        )

    return run


@pytest.mark.parametrize(
    ("size", "keys", "theme"),
    [
        ((160, 45), "", "textual-dark"),
        ((80, 24), "", "textual-light"),
        ((50, 40), "", "textual-dark"),
        ((80, 24), "rj", "textual-dark"),
        ((80, 24), "c", "textual-dark"),
        ((80, 24), "?", "textual-dark"),
    ],
    ids=["wide", "light", "narrow", "roster", "changes", "help"],
)
def test_console(snap_compare, rows, size, keys, theme):
    assert snap_compare(
        ConsoleApp(FixedClient(rows)), terminal_size=size, run_before=settled(*keys, theme=theme)
    )


@pytest.mark.parametrize("keys", [(), ("escape",)], ids=["dialog", "put-off"])
def test_question(snap_compare, rows, keys):
    rows[3] = replace(rows[3], state=State.ASKING, asks=(QUESTION,))
    assert snap_compare(ConsoleApp(FixedClient(rows)), run_before=settled(*keys))


@pytest.mark.parametrize(
    ("size", "theme"),
    [((80, 24), "textual-light"), ((160, 45), "textual-dark")],
    ids=["light", "wide"],
)
def test_review_of_a_batch(snap_compare, rows, size, theme):
    finding = Finding("`exact` is not imported.", "invoice.py", 2)
    members = []
    for row, is_ready in ((rows[5], True), (rows[6], False)):
        writer = Writer(row.id, row.name, row.session_file, row.state)
        tree = replace(rows[5].worktree, path=f"/{row.name}", writer=writer, ready=is_ready)
        review = ReviewResult(is_ready, 1, () if is_ready else (finding,))
        members.append(replace(row, batch="b", batch_name="totals", worktree=tree, review=review))

    async def run(pilot):
        await settled("g", "c", theme=theme)(pilot)
        await Driver(pilot).shows("Reviewer: `exact`")

    assert snap_compare(ConsoleApp(FixedClient(members)), terminal_size=size, run_before=run)


def test_empty(snap_compare):
    assert snap_compare(ConsoleApp(FixedClient([])), run_before=settled())


def test_viewer(snap_compare, tmp_path):
    app = ViewerApp(Home(tmp_path), write(tmp_path / "session.jsonl", SESSION))
    assert snap_compare(
        app, terminal_size=(80, 32), run_before=lambda _: until(lambda: app.reader.view.page)
    )
