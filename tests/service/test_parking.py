"""Work that waits: for its provider, for the user, and without its Pi."""

import asyncio
import json

import pytest

from pi_subagents.supervisor.data import Unattended
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.clock import rare_reviews
from tests.support.folders import entry
from tests.support.worktrees import changes_of

LIMITED = "429 Too many requests"


async def refused(rig, *names, error=LIMITED):
    for name in names or rig.running():
        await rig.child(name).finishes("", stop="error", error=error)
    await asyncio.sleep(0.1)


async def test_a_storm_fails_nobody_and_wakes_the_parent_once(rig):
    parent, clock = await rig.pi(), asyncio.get_running_loop().time
    await parent.start("many", each=list(map(str, range(24))))
    await refused(rig)
    assert rig.running() == []
    assert (await parent.row("many-23")).activity == "waits on its provider"
    probes, waves = [], []
    while clock() < 45:
        probes += [round(clock())] * len(rig.running())
        await refused(rig)
    while len(parent.mail()) < 24:
        waves += [len(rig.running())] if rig.running() else []
        for name in rig.running():
            await rig.child(name).finishes()
        await asyncio.sleep(0.6)
    assert [each // 10 for each in probes] == [1, 3]
    assert waves[:4] == [1, 2, 4, 8]
    assert {each["status"] for each in parent.results().values()} == {"completed"}
    assert (parent.wakes, len(parent.mail("subagent_note"))) == (1, 1)


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_parked_child_keeps_its_session_worktree_steers_and_figures(
    rig, shell, repo, restarts
):
    row = await shell.launch(isolation="worktree", maxTurns=5)
    first = rig.child()
    (repo.joinpath(first.job.cwd) / "half.txt").touch()
    await first.says("Half way.", ("bash", {}), cost=0.5)
    await refused(rig, error="429 Please try again in 20m.")
    await shell.request(requests.Send(row.id, "Hurry."))
    if restarts:
        await rig.restart()
    await asyncio.sleep(1_190)
    parked = await shell.row(row.id)
    assert (parked.state, parked.cost, parked.activity[:19]) == (
        "parked",
        0.5,
        "retries at 12:20:00",
    )
    assert [file.path for file in await changes_of(shell, row.id)] == ["half.txt"]
    await asyncio.sleep(11)
    second = rig.child()
    assert (second.job.session_file, second.job.cwd) == (first.job.session_file, first.job.cwd)
    assert second.prompts[0].startswith("You were paused for 20m")
    assert second.prompts[0].endswith("\n\n[From the user] Hurry.")
    assert second.max_turns == 4
    await second.finishes("The rest of it.", cost=0.25)
    result = await shell.result(row.id)
    assert (result.status, result.cost) == ("completed", 0.75)


@pytest.mark.parametrize(("awaited", "seconds"), [(False, 6 * 3_600), (True, 600)])
async def test_the_wait_is_bounded(rig, shell, awaited, seconds):
    clock = asyncio.get_running_loop().time
    row = (
        await shell.request(requests.Start(entry(), unattended=Unattended(is_awaited=awaited)))
    ).row
    await rig.child().says("Findings so far.", ("bash", {}))
    with rare_reviews():
        while (await shell.row(row.id)).live:
            await refused(rig)
            await asyncio.sleep(9)
    result = await shell.result(row.id)
    assert (result.error, result.report) == ("provider-error", "Findings so far.")
    assert seconds / 2 < clock() < seconds + 20


@pytest.mark.parametrize(
    "error", ["401 Invalid API key", "429 insufficient_quota", "429 Try again in 3 days"]
)
async def test_what_will_not_pass_in_time_fails_at_once(rig, shell, error):
    rig.settings(maxConcurrent=1)
    await shell.request(requests.Start(entry("many", each=["a", "b"])))
    for _ in range(2):
        await refused(rig, error=error)
    assert [row.state for row in await shell.request(requests.Members("many"))] == ["failed"] * 2


async def test_other_models_and_keys_go_on_and_one_bad_request_holds_nobody_for_long(rig, shell):
    await shell.launch("cursed")
    await refused(rig)
    await shell.launch("same")
    await shell.launch("smaller", model="small")
    await (await rig.shell(SOME_API_KEY="another-key-0123456789")).launch("other-key")
    assert rig.running() == ["smaller", "other-key"]
    await asyncio.sleep(11)
    await refused(rig, "cursed")
    await asyncio.sleep(21)
    assert rig.running()[2:] == ["same"]


async def test_a_500_gets_three_parked_tries_and_holds_nobody(rig, shell):
    await shell.launch("cursed")
    for number in range(4):
        await refused(rig, "cursed", error="500 Failed to parse tool call arguments")
        await shell.launch(f"other-{number}")
        assert rig.running() == [f"other-{number}"]
        await rig.child(f"other-{number}").finishes()
        await asyncio.sleep(41)
    assert (await shell.result("cursed")).error == "provider-error"
    assert [child.name for child in rig.children].count("cursed") == 4


async def test_a_child_fails_alone_after_five_tries_between_which_others_were_answered(rig, shell):
    await shell.launch("healthy")
    await shell.launch("cursed")
    for number in range(6):
        await refused(rig, "cursed", error="502 Bad gateway")
        await rig.child("healthy").uses("read", path=str(number))
        if number:
            await shell.launch(f"other-{number}")
            await rig.child(f"other-{number}").finishes()
        await asyncio.sleep(81)
    assert (await shell.result("cursed")).error == "provider-error"
    assert [child.name for child in rig.children].count("cursed") == 6


async def test_the_probes_of_a_suspended_pi_expire_for_other_clients(rig, shell):
    parent = await rig.pi()
    await parent.start("many", each=list("abcde"))
    await shell.launch("other")
    await refused(rig)
    parent.on_event = lambda _: None
    await asyncio.sleep(42)
    assert rig.running() == ["other"]


@pytest.mark.parametrize("how", ["now", "moved", "fallback", "stopped"])
async def test_the_user_decides_what_becomes_of_a_parked_batch(rig, shell, how):
    rig.settings(maxConcurrent=1, fallbackModel="small" if how == "fallback" else "")
    await (await rig.pi()).start("many", each=["a", "b"])
    await refused(rig, error="429 Try again in 2h.")
    if how == "stopped":
        await shell.request(requests.Stop("many"))
    elif how != "fallback":
        await shell.request(requests.Retry("many", "small" if how == "moved" else ""))
    for _ in range(2):
        await asyncio.sleep(1)
        for name in rig.running():
            await rig.child(name).finishes()
    results = await shell.request(requests.WaitForAll("many"))
    assert {each.status for each in results} == {"cancelled" if how == "stopped" else "completed"}
    moved = how in ("moved", "fallback")
    assert rig.children[-1].option("--model") == f"scripted/{'small' if moved else 'large'}"
    assert ("It was moved from scripted/large to scripted/small." in results[1].notes) == moved


async def test_a_member_that_is_parked_for_long_does_not_hold_the_rest(rig):
    parent = await rig.pi()
    await parent.start("many", each=["a", "b"])
    await rig.child("many-a").finishes()
    await refused(rig, "many-b", error="429 Try again in 2h.")
    assert list(parent.results()) == ["many-a"]


async def test_a_question_for_the_user_waits_for_hours_and_never_reaches_the_model(rig, shell):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi()
    await parent.tool("start", children=[entry("asker", timeoutMs=60_000), entry("next")])
    ask = await rig.child("asker").asks("May I delete it?", for_user="true", wait=False)
    await asyncio.sleep(601)
    assert "delete" not in str(await parent.tool("status"))
    assert rig.running() == ["next"]
    await rig.child("next").finishes()
    await rig.restart()
    with rare_reviews():
        await asyncio.sleep(30_000)
    assert (await parent.tool("send", id="asker", message="Yes."))["delivery"] == "steer"
    assert (rig.running(), parent.mail("subagent_ping")) == ([], [])
    rig.children_read_prompts = False
    await shell.request(requests.Answer(ask, "No."))
    rig.children_read_prompts = True
    await rig.restart()
    await asyncio.sleep(0.1)
    assert 'You asked: "May I delete it?"\nThe user answered: No.' in rig.child("asker").prompts[0]
    await rig.child("asker").finishes()
    assert not any("Nobody answered" in note for note in (await shell.result("asker")).notes)


async def test_what_the_parents_model_decided_shows(rig):
    parent = await rig.pi()
    await parent.start()
    await rig.child().asks("May I?")
    await parent.tool("send", id="test-worker", message="Yes.")
    await rig.child().finishes()
    assert (await parent.row("test-worker")).decisions == ('"May I?" with "Yes."',)
    assert (
        """The parent's model, not the user, answered "May I?" with "Yes."."""
        in (await parent.result("test-worker")).notes
    )


@pytest.mark.parametrize("where", ["no_ask", "print"])
async def test_where_no_person_can_be_reached_there_is_no_consent(rig, shell, where):
    if where == "print":
        await (await rig.pi(mode="print")).request(requests.Call(entry()))
    else:
        await shell.request(requests.Start(entry(), unattended=Unattended(no_ask=True)))
    await rig.child().asks(forUser=True)
    assert "you have no consent" in rig.child().answers[0]


async def test_max_cost_caps_one_batch_across_a_restart(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.request(
        requests.Start(entry("many", each=["a", "b", "c"]), unattended=Unattended(max_cost=1))
    )
    await shell.launch("apart")
    await rig.child("many-a").says("Dear.", ("bash", {}), cost=0.6)
    await rig.restart()
    await rig.child("many-b").says("Dear.", ("bash", {}), cost=0.6)
    assert [each.error for each in await shell.request(requests.WaitForAll("many"))][1:] == [
        "cost-limit"
    ] * 2
    assert rig.running() == ["apart"]
    with pytest.raises(Refusal, match="no price"):
        await shell.request(
            requests.Start(entry(model="unpriced"), unattended=Unattended(max_cost=1))
        )


async def test_notify_hears_of_each_thing_once_and_of_failures_together(rig):
    rig.settings(notify=f"cat >> {rig.root}/told; exit 1", maxConcurrent=8)
    await (await rig.pi()).start("many", each=list("abcdef"))
    ask = await rig.child("many-a").asks("$(touch x) Delete?", forUser=True)
    await refused(rig, "many-b", "many-c", error="401 Invalid API key")
    await asyncio.sleep(6)
    await refused(rig, "many-d", "many-e")
    await refused(rig, "many-f", error="401 Invalid API key")
    await (await rig.shell()).request(requests.Stop("many"))
    await asyncio.sleep(20)
    told = list(map(json.loads, (rig.root / "told").read_text().splitlines()))
    assert [(each["event"], each["name"]) for each in told] == [
        ("question", "many-a"),
        ("failure", "many-b, many-c"),
        ("parked", "many-d"),
        ("batch", "many"),
    ]
    assert (told[0]["askId"], told[0]["text"]) == (ask, "$(touch x) Delete?")
    assert told[3]["text"].startswith("3 failed, 3 cancelled")


@pytest.mark.parametrize("keeps", [False, True])
async def test_kept_children_outlive_their_pi_and_their_results_wait_for_it(rig, keeps):
    rig.settings(maxConcurrent=1)
    parent = await rig.pi("parent")
    await parent.start("many", each=["a", "b"])
    if keeps:
        await parent.request(requests.KeepAll())
    assert await parent.request(requests.AtStake()) == (0 if keeps else 2)
    farewell = await parent.request(requests.Leave())
    await parent.disconnect()
    assert ("start --resume many" in farewell) != keeps
    for _ in range(2):
        await asyncio.sleep(200)
        for name in rig.running():
            await rig.child(name).finishes()
    back = await rig.pi("parent")
    assert [each["status"] for each in back.results().values()] == [
        "completed" if keeps else "cancelled"
    ] * 2


async def test_a_parked_question_is_declined_once_nobody_is_left_to_answer(rig, shell):
    await shell.watch()
    await (await rig.pi(mode="print")).request(requests.Call(entry()))
    await rig.child().asks(forUser=True)
    await asyncio.sleep(601)
    await shell.disconnect()
    assert "you have no consent" in rig.child().prompts[0]


async def test_a_short_stated_time_that_proves_wrong_gives_way_to_backing_off(rig, shell):
    await shell.launch()
    for _ in range(600):
        await refused(rig, error="429 Try again in 200ms.")
    assert len(rig.children) == 3


async def test_a_question_for_the_user_outlasts_a_supervisor_that_dies_just_after_it(rig, shell):
    await shell.launch()
    await rig.child().says("Half way.", ("bash", {}), cost=0.5)
    ask = await rig.child().asks("Delete?", forUser=True)
    await rig.restart()
    await shell.request(requests.Answer(ask, "No."))
    await asyncio.sleep(10)
    assert "The user answered: No." in rig.child().prompts[0]
    await rig.child().finishes()
    result = await shell.result("test-worker")
    assert (result.status, result.cost) == ("completed", 0.5)
    assert "Nobody answered" not in " ".join(result.notes)


async def test_a_retry_says_that_a_child_waits_for_an_answer(rig, shell):
    row = await shell.launch()
    await rig.child().asks("Delete?", forUser=True)
    await asyncio.sleep(700)
    with pytest.raises(Refusal, match="waits for an answer"):
        await shell.request(requests.Retry(row.id, ""))


async def test_a_capped_child_is_never_moved_to_a_model_without_a_price(rig, shell):
    rig.settings(fallbackModel="unpriced")
    await shell.request(requests.Start(entry(), unattended=Unattended(max_cost=1)))
    await refused(rig)
    with pytest.raises(Refusal, match="no price"):
        await shell.request(requests.Retry("test-worker", "unpriced"))
    await asyncio.sleep(11)
    assert "unpriced" not in " ".join(rig.child().job.argv)


async def test_notify_hears_of_a_cap_and_of_a_question_that_no_parent_is_there_for(rig, shell):
    rig.settings(notify=f"cat >> {rig.root}/told")
    parent = await rig.pi()
    await parent.start("kept")
    await parent.request(requests.KeepAll())
    await parent.disconnect()
    await rig.child("kept").asks("Which?")
    await shell.request(requests.Start(entry("capped"), unattended=Unattended(max_cost=1)))
    await rig.child("capped").says("Dear.", ("bash", {}), cost=2)
    await asyncio.sleep(60)
    told = map(json.loads, (rig.root / "told").read_text().splitlines())
    assert {(each["event"], each["name"]) for each in told} == {
        ("question", "kept"),
        ("failure", "capped"),
    }


async def test_a_parked_child_that_was_moved_shows_its_new_model(rig, shell):
    row = await shell.launch()
    await rig.child().asks("Delete?", forUser=True)
    await asyncio.sleep(700)
    await shell.request(requests.Retry(row.id, "small"))
    assert (await shell.row(row.id)).model == "scripted/small"


async def test_a_stated_outage_after_a_500_still_holds_the_queue_after_a_restart(rig, shell):
    rig.settings(maxConcurrent=1)
    await shell.launch("first")
    await rig.child("first").finishes("", stop="error", error="500 Oops")
    await asyncio.sleep(11)
    await rig.child("first").finishes("", stop="error", error="429 Try again in 2h.")
    await shell.launch("second")
    await asyncio.sleep(1)
    assert rig.running() == []
    await rig.restart()
    await asyncio.sleep(5)
    assert rig.running() == []


async def test_a_child_on_a_new_model_has_its_three_tries(rig, shell):
    row = await shell.launch()
    for _ in range(3):
        await asyncio.sleep(25)
        await rig.child().finishes("", stop="error", error="500 Oops")
    await shell.request(requests.Retry(row.id, "small"))
    await asyncio.sleep(1)
    await rig.child().finishes("", stop="error", error="500 Oops")
    await asyncio.sleep(1)
    assert (await shell.row(row.id)).state == "parked"


async def test_a_question_outlasts_a_restart_whichever_console_comes_back_first(rig, shell):
    other = await rig.shell()
    await shell.watch()
    await (await rig.pi(mode="print")).request(requests.Call(entry()))
    await rig.child().asks(forUser=True)
    await rig.restart()
    await other.request(requests.Watch(None, answers=False))
    await shell.watch()
    await asyncio.sleep(5)
    assert (await shell.row("test-worker")).asks


async def test_a_dialog_of_a_process_that_is_being_parked_is_dismissed(rig, shell):
    await shell.launch()
    child = rig.child()
    await child.asks(forUser=True)
    child.frozen = True
    await asyncio.sleep(600.5)
    child.frozen = False
    await child.opens_dialog("confirm", title="Really abort?")
    assert child.answers == [None]
