"""Reports as real models make them. No findings are lost behind `completed`."""

import asyncio

import pytest

from pi_subagents.supervisor.launches.child import reminders

FOUND = "The leak is in pool.py, line 40."
LONG = "The pool never closes a connection that has timed out. " * 8


async def reported(rig, story):
    parent = await rig.pi()
    await parent.start()
    await story(rig.child())
    await rig.child().settles()
    await asyncio.sleep(1)
    return parent.results()["test-worker"]


@pytest.mark.parametrize(
    ("text", "arguments", "report"),
    [
        ("", {"summary": FOUND}, FOUND),
        ("", {"result": FOUND}, FOUND),
        ("", {"report": {"file": "pool.py"}}, '{"file": "pool.py"}'),
        ("", {"report": "One leak.", "files": ["a"], "x": ""}, 'One leak.\n\nfiles: ["a"]'),
        (FOUND, {"report": "See above."}, f"{FOUND}\n\nSee above."),
        ("Two.", {"report": "As stated in my message."}, "Two.\n\nAs stated in my message."),
        (
            "Port 8443.",
            {"report": "I gave it in my message."},
            "Port 8443.\n\nI gave it in my message.",
        ),
        (FOUND, {"success": True}, f"{FOUND}\n\nsuccess: true"),
        (FOUND, {"report": FOUND}, FOUND),
        ("true", {"report": "Done."}, "true\n\nDone."),
        ("No", {"report": "Nothing more."}, "No\n\nNothing more."),
    ],
)
async def test_a_verdict_keeps_the_findings_wherever_they_are(rig, text, arguments, report):
    result = await reported(rig, lambda child: child.says(text, ("subagent_done", arguments)))
    assert (result["status"], result["report"]) == ("completed", report)


@pytest.mark.parametrize(
    ("beside_a_call", "last", "kept"),
    [
        (FOUND, "Done.", True),
        (FOUND, "All done, the task is complete!", True),
        (FOUND, "Fertig.", True),
        (FOUND, "Done, scratch file removed.", True),
        (FOUND, "I have listed everything that I could find in the message above.", True),
        ("true", "Done.", True),
        ("泄漏在第40行。", "我已经完成了这项任务，所有的发现请参见上面的消息。", True),
        ("Zeile 40.", "Die Antwort steht, wie bereits beschrieben, weiter oben.", True),
        (LONG, LONG.upper(), False),
    ],
)
async def test_findings_beside_a_last_call_survive_a_closing_word(rig, beside_a_call, last, kept):
    async def story(child):
        await child.uses("bash", saying=beside_a_call, command="rm scratch")
        await child.says(last)

    before = f"{beside_a_call.strip()}\n\n" if kept else ""
    assert (await reported(rig, story))["report"] == before + last.strip()


@pytest.mark.parametrize(
    "last", ["It renders.", "I see that the diagram was rendered as it should be.", ""]
)
async def test_a_turn_after_a_full_answer_does_not_replace_it(rig, last):
    async def story(child):
        await child.says(FOUND)
        await child.says(last)

    result = await reported(rig, story)
    assert (result["status"], result["report"]) == ("completed", f"{FOUND}\n\n{last}".strip())


@pytest.mark.parametrize("supervisor_dies", [False, True])
@pytest.mark.parametrize(("second", "status"), [("", "idle"), (FOUND, "completed")])
async def test_an_empty_reply_is_asked_once_for_the_report(rig, second, status, supervisor_dies):
    parent = await rig.pi()
    await parent.start()
    child = rig.child()
    await child.uses("bash", saying="I will start with the tests.", command="make test")
    await child.finishes("")
    if supervisor_dies:
        child._listener = None
    await child.finishes(second)
    if supervisor_dies:
        await rig.restart()
    assert child.prompts[1:] == [reminders.ASK_FOR_REPORT]
    result = parent.results()["test-worker"]
    assert result["status"] == status
    assert result["report"] == f"I will start with the tests.\n\n{second}".strip()
    assert not any("never read" in note for note in result.get("notes", ()))


async def test_a_brief_finding_survives_a_brief_verdict(rig):
    async def story(child):
        await child.uses("bash", saying=FOUND, command="rm scratch")
        await child.says("", ("subagent_done", {"report": "详见上文"}))

    assert (await reported(rig, story))["report"] == f"{FOUND}\n\n详见上文"


async def test_findings_outlast_much_narration(rig):
    async def story(child):
        await child.uses("ls", saying=LONG)
        for number in range(9):
            await child.uses("read", saying=f"Checking {number}.", path=str(number))
        await child.says("", ("subagent_done", {"report": "Nothing more."}))

    assert (await reported(rig, story))[
        "report"
    ] == f"{LONG.strip()}\n\nChecking 8.\n\nNothing more."


async def test_a_verdict_with_no_report_at_all_is_no_success(rig):
    result = await reported(rig, lambda child: child.says("", ("subagent_done", {"report": ""})))
    assert result["error"] == "no-report"


@pytest.mark.parametrize(
    "words", ["Done, let me know if you need anything else.", "I'll leave it unchanged because…"]
)
async def test_a_passed_check_completes_whatever_the_last_words(rig, shell, words):
    await shell.launch(check="true")
    await rig.child().finishes(words)
    result = await shell.result("test-worker")
    assert (result.status, result.report) == ("completed", words)


async def test_an_answer_outlasts_the_parking_of_the_turn_after_it(rig, shell):
    await shell.launch()
    await rig.child().says(FOUND)
    await rig.child().finishes("", stop="error", error="429 Slow down")
    await asyncio.sleep(11)
    await rig.child().uses("ls", saying="Looking.")
    await rig.child().finishes(LONG)
    assert (await shell.result("test-worker")).report == f"{FOUND}\n\n{LONG.strip()}"


async def test_a_question_is_read_whatever_its_fields(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().asks("", prompt="Which?", options=["A", {"label": "B"}], wait="false")
    (ask,) = (await (await rig.shell()).row("test-worker")).asks
    assert (ask.question, ask.options, ask.blocking) == ("Which?", ("A", "B"), False)
