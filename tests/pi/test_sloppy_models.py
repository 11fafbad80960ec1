"""Real Pi, with a model that calls, reports and repeats itself as weak ones do."""

import json
from pathlib import Path

import pytest

from pi_subagents.app.demo.model import Reply, call
from pi_subagents.supervisor.launches.child import reminders
from tests.support.folders import entries, entry
from tests.support.world import bash, until


async def test_the_declaration_is_short_and_begins_with_agent_and_task(world):
    (request,) = await (await world.pi()).run("Hello.")
    (tool,) = (t["function"] for t in request.body["tools"] if t["function"]["name"] == "subagent")
    fields = tool["parameters"]["properties"]
    assert list(fields)[:2] == ["agent", "task"]
    for name in list(fields)[2:]:
        assert fields[name]["description"].startswith(("Leave out", "Only"))
    assert len(json.dumps(tool, separators=(",", ":"))) <= 2_900


async def test_what_pis_own_validation_would_refuse_reaches_us_and_works(world):
    world.model.on("Look", call("subagent_done", report={"found": "it"}))
    parent = await world.pi()
    sloppy = {"children": '{"prompt": "Look"}', "wait": "yes", "isolation": False, "id": None}
    reply = await parent.tool("Start", tools='["functions.read", "git"]', model=[], **sloppy)
    assert reply["children"][0]["report"] == '{"found": "it"}'
    assert world.model.asked("Look")[0].tools[:2] == ["read", "subagent_done"]
    assert "do not exist here: git." in world.model.requests[-1].text
    refusal = await parent.refusal(agent="wroker", task="Look", thinking=7)
    assert refusal.endswith('This call would work: {"agent": "worker", "task": "Look"}')


async def test_an_empty_reply_is_asked_once_and_an_extensions_turn_replaces_nothing(world):
    world.extension("""let once = inChild;
        pi.on("agent_end", ({ messages }) => {
          if (!once || !JSON.stringify(messages).includes("graph TD")) return;
          once = false;
          pi.sendMessage({ customType: "diagram", content: "Rendered.", display: true });
        });""")
    answer = "The flow is: graph TD; A-->B"
    replies = iter(["", answer])  # Pi leaves an empty reply out of later requests.
    steps = [Reply("I will look first.", [("ls", {})]), lambda _: next(replies), "It renders."]
    result = await (await world.pi()).delegate(*steps)
    assert result["requests"][2].last == reminders.ASK_FOR_REPORT
    assert result["report"] == f"{answer}\n\nIt renders."


@pytest.mark.parametrize("by_verdict", [False, True])
async def test_a_child_near_its_window_is_compacted_only_if_it_goes_on(world, by_verdict):
    world.pi_settings(compaction={"keepRecentTokens": 10})
    calls = [("subagent_done", {})] if by_verdict else []
    parent = await world.pi()
    result = await parent.delegate(bash("seq 3000"), Reply("Found.", calls, tokens=195_000))
    assert result["report"] == "Found."
    assert all(request.tools for request in world.model.requests)
    if not by_verdict:
        await parent.delegate("More.", sessionFile=result["sessionFile"])
        assert "compaction" in [each["type"] for each in entries(result["sessionFile"])]


async def test_an_abort_by_an_extension_gives_its_words(world):
    world.extension("""if (inChild) pi.on("tool_result", (_, ctx) => {
      ctx.ui.notify("Budget guard: over the daily limit", "error");
      ctx.abort();
    });""")
    result = await (await world.pi()).delegate(bash("true"), "Never.")
    assert result["status"] != "completed"
    assert "Budget guard: over the daily limit" in result["errorMessage"]


async def test_a_loop_is_told_and_then_stopped_with_its_findings(world):
    again = Reply("The file is missing.", [("read", {"path": "nowhere"})], delay=0.02)
    result = await (await world.pi()).delegate(*[again] * 99)
    assert (result["error"], result["report"]) == ("loop", "The file is missing.")
    assert reminders.LOOP_WARNING in result["requests"][-1].text
    assert 20 <= len(result["requests"]) < 60


@pytest.mark.parametrize(
    ("last", "status"), [("What I have.", "completed"), (bash("touch third"), "cancelled")]
)
async def test_at_its_turn_limit_a_child_gets_one_turn_to_report(world, last, status):
    world.define("brief", "max_turns: 2")
    steps = [bash("touch first"), bash("touch second"), last, "Never."]
    result = await (await world.pi()).delegate(*steps, agent="brief")
    assert result["status"] == status
    assert "It reached its limit of turns" in result["text"]
    assert [("Report now" in each.last) for each in result["requests"]] == [False, False, True]
    assert {path.name for path in world.project.iterdir()} == {"first", "second"}


@pytest.mark.stand_ins
async def test_a_parent_that_polls_gets_the_report_in_that_turn_and_once(world):
    parent, gate, status = await world.pi(), world.gate(), call("subagent", action="status")
    world.model.on("Work", "The report.")
    again = call("subagent", action="status", id="test-worker", wait=True)
    cue = await parent.begin(call("subagent", **entry()), gate.before(status), again, status)
    await until(world.api.history)
    gate.set()
    await parent.idle()
    assert [r.text.count("The report.") for r in world.model.asked(cue)] == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
@pytest.mark.stand_ins
async def test_long_reports_take_a_quarter_of_the_free_window(world, is_busy):
    children, parent = world.gate(), await world.pi()
    world.model.on("Work", children.before("finding " * 6_000 + "END"))
    await parent.tool("start", children=[entry(f"worker-{n}") for n in range(2)])
    (before,) = await parent.run(Reply("Nearly full.", tokens=170_000))
    if is_busy:
        await parent.begin(Reply(calls=[("subagent", {"action": "wait"})], tokens=170_000))
    world.model.otherwise = Reply("Noted.", tokens=180_000)
    children.set()
    await until(lambda: len(parent.mail()) == 2)
    await parent.idle()
    assert (world.model.requests[-1].size - before.size) / 4 < 2 * 30_000 / 4
    for mail in parent.mail():
        assert len(mail["content"]) / 4 < 30_000 / 4
        path = mail["content"].partition("All of it is in ")[2].partition("]")[0]
        assert "END" in Path(path).read_text()


async def test_a_full_budget_keeps_no_later_result_from_waking_the_parent(world):
    long, short, parent = world.gate(), world.gate(), await world.pi()
    first = await parent.start(long.before("finding " * 6_000), name="long-one")
    await parent.start(short.before("Brief report."), name="short-one")
    await parent.run(Reply("Nearly full.", tokens=170_000))
    cue = await parent.begin(world.hang())
    await until(lambda: world.model.asked(cue))
    long.set()
    await until(lambda: any(each["type"] == "usage" for each in entries(parent.file)))
    await parent.command("abort")
    await parent.result(first)
    world.model.on(cue)
    short.set()
    await until(lambda: "Brief report." in world.model.requests[-1].text)


async def test_the_turn_limit_also_ends_turns_that_an_extension_causes(world):
    world.extension("""if (inChild) pi.on("agent_end", ({ messages }) =>
      messages.at(-1).stopReason === "stop" &&
      pi.sendMessage({ customType: "x", content: "On." }));""")
    result = await (await world.pi()).delegate(*["The answer."] * 9, maxTurns=2)
    assert (result["status"], result["report"]) == ("completed", "The answer.")
    assert len(result["requests"]) == 3
    assert "It reached its limit of turns" in result["text"]
