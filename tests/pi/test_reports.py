"""A report is made by the position and length of a child's messages, whatever their words."""

from pi_subagents.app.demo.model import Reply, call

FINDING = "The cache key leaves out the user's id, so that one user sees another's basket. " * 6


async def test_a_child_whose_check_passes_has_completed_whatever_it_says(world):
    parent = await world.pi()
    for words in (
        "Done, let me know if you need anything else.",
        "I'll leave it unchanged because the tests already pass.",
    ):
        result = await parent.delegate(Reply(calls=[("ls", {})]), words, check="true")
        assert (result["status"], result["exitCode"], result["report"]) == ("completed", 0, words)


async def test_a_finding_is_kept_in_front_of_a_short_last_message(world):
    parent = await world.pi()
    for finding, last in (
        ("Der Schlüssel fehlt.", "Die Analyse ist abgeschlossen, das Ergebnis steht weiter oben."),
        (FINDING.strip(), "分析已经完成。详细结果请参见上文。"),
        ("true", "Done."),
    ):
        result = await parent.delegate(Reply(finding, [("ls", {})]), last)
        assert result["report"].startswith(finding)
        assert result["report"].endswith(last)


async def test_a_child_that_would_end_without_a_word_is_asked_for_its_report(world):
    blank = call("subagent_done", report=" ", keepRunning=[])
    result = await (await world.pi()).delegate(blank, call("subagent_done", report="Found it."))
    assert (result["status"], result["report"]) == ("completed", "Found it.")
    assert "Call subagent_done again" in result["requests"][1].last


async def test_a_child_is_asked_for_its_report_only_once(world):
    result = await (await world.pi()).delegate(*[call("subagent_done")] * 3)
    assert len(result["requests"]) == 2
