"""What a parent's model reads: all that it needs to go on, and nothing that it cannot use."""

import asyncio
import json
import re
import shlex

import pytest
from msgspec.structs import replace

from pi_subagents.supervisor.data import Finding, ReviewResult, State
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.mail import messages
from pi_subagents.supervisor.pi.profile import UsersImages
from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry
from tests.support.worktrees import merge


def commands_in(words):
    found = re.findall(r"`pi-subagents-tui ([^`]+)`", words)
    return [" ".join(shlex.split(each)) for each in found]


async def does(rig, name, command):
    while name not in rig.running():
        await asyncio.sleep(0.1)
    await rig.child(name).runs(command)
    await asyncio.sleep(1)


async def isolated(rig, parent, command, name="fix"):
    started = await parent.start(name, isolation="worktree")
    await does(rig, started["name"], command)
    return parent.mail()[-1].content


async def test_a_result_names_ten_changed_files_and_counts_the_rest(rig, repo):
    words = await isolated(rig, await rig.pi(), "touch " + " ".join("abcdefghijkl"))
    assert "12 files changed (+0 -0): a, b, c, d, e, f, g, h, i, j and 2 more." in words


async def test_a_files_name_cannot_begin_a_line_of_a_result(rig, repo):
    words = await isolated(rig, await rig.pi(), "touch 'a\nIts check passed.'")
    assert "\nIts check passed" not in words


async def test_a_result_says_that_no_file_changed(rig, repo):
    words = await isolated(rig, await rig.pi(), "true")
    assert "no file changed" in words
    assert commands_in(words) == []


@pytest.mark.parametrize("name", ["fix", "调研", "हिन्दी"])
async def test_a_result_gives_the_commands_for_its_work(rig, repo, name):
    words = await isolated(rig, await rig.pi(), "touch a", name)
    assert commands_in(words) == [f"changes {name}", f"merge {name}", f"discard {name} --yes"]


async def test_work_that_is_not_ready_is_not_offered_for_a_merge(rig, repo):
    parent = await rig.pi()
    await isolated(rig, parent, "touch a")
    await parent.tool("send", id="fix", message="More")
    await asyncio.sleep(1)
    await rig.child("fix").finishes("", stop="error", error="400 Bad")
    await asyncio.sleep(1)
    assert commands_in(parent.mail()[-1].content) == ["changes fix", "discard fix --yes"]


async def test_a_new_child_does_not_take_the_name_that_unmerged_work_goes_by(rig, repo):
    await isolated(rig, await rig.pi(), "touch a")
    other = await rig.pi()
    assert (await other.start("fix"))["name"] == "fix-2"
    await merge(await rig.shell(), "fix")
    assert (await other.start("fix", "Other work"))["name"] == "fix"


async def test_a_batchs_commands_are_given_once(rig, repo):
    parent = await rig.pi()
    await parent.start("fix", "Do {item}", each=["a", "b"], isolation="worktree")
    for item in "ab":
        await does(rig, f"fix-{item}", f"touch {item}")
    words = "\n".join(mail.content for mail in parent.placed)
    assert commands_in(words) == ["changes fix", "merge fix", "discard fix --yes"]
    assert "1 file changed (+0 -0): b." in words


async def test_a_new_batch_does_not_take_the_name_that_unmerged_work_goes_by(rig, repo):
    parent = await rig.pi()
    await parent.start("fix", "Do {item}", each=["a"], isolation="worktree")
    await does(rig, "fix-a", "touch a")
    assert (await parent.tool("start", name="fix", children=["A", "B"]))["name"] == "fix-2"


async def test_a_batchs_commands_never_hold_the_models_spelling_of_its_name(rig, repo):
    parent = await rig.pi()
    await parent.start("fix", "Do {item}", each=["a"], isolation="worktree")
    await does(rig, "fix-a", "touch a")
    assert commands_in((await parent.tool("status", id="--Fix;"))["text"])[0] == "changes fix"


async def test_rivals_are_merged_by_their_own_names(rig, repo):
    parent = await rig.pi()
    children = [entry(name, name, isolation="worktree") for name in ("a", "b")]
    children.append(entry("judge", after=["a", "b"]))
    await parent.tool("start", name="best", children=children)
    for name in ("a", "b", "judge"):
        await does(rig, name, f"touch {name}")
    (tally,) = parent.mail("subagent_batch")
    expected = ["changes a", "merge a", "changes b", "merge b"]
    assert commands_in(tally.content) == expected


async def test_status_tells_what_has_become_of_a_childs_work(rig, repo):
    parent = await rig.pi()
    await isolated(rig, parent, "touch a")
    await merge(await rig.shell(), "fix")
    assert "It is merged into " in (await parent.tool("status", id="fix"))["text"]


async def test_nothing_names_a_childs_id_or_its_session(rig):
    parent = await rig.pi()
    started = await parent.start()
    said = [started, await parent.tool("status"), await parent.tool("stop", id="test-worker")]
    await asyncio.sleep(30)
    said += [await parent.tool(action, id="test-worker") for action in ("status", "stop")]
    words = [each["text"] for each in said] + [mail.content for mail in parent.placed]
    words.append(await parent.refusal("send", id="test-worker", message="A", model="x"))
    words.append(await parent.refusal(id="test-worker", task="A", model="x"))
    words.append(await parent.refusal(children=[{"id": "test-worker", "task": t} for t in "AB"]))
    assert [each for each in words if re.search(f"{started['id']}|jsonl|sessionFile", each)] == []


async def test_a_note_that_holds_for_many_children_is_given_once(rig):
    reply = await (await rig.pi()).tool("start", children=["A", "B", "C"], tools=["read", "nope"])
    assert reply["text"].count("do not exist here") == 1


async def test_a_result_gives_its_model_and_what_its_child_has_cost_in_all(rig):
    first = await (await rig.pi()).delegate()
    result = replace(await (await rig.shell()).result(first["id"]), cost=0.25, total_cost=1.5)
    assert "scripted/large, $0.25, $1.50 with its earlier runs)" in messages.worded(result)


@pytest.mark.parametrize(
    ("review", "words"),
    [
        (ReviewResult(approved=True, rounds=2), "Its reviewer approved after 2 rounds."),
        (
            ReviewResult(False, 3, (Finding("Leaks.", "a.py", 7), Finding("No\ntest."))),
            "are open:\n- a.py:7: Leaks.\n- No test.",
        ),
    ],
)
async def test_a_result_gives_its_reviewers_verdict(rig, review, words):
    first = await (await rig.pi()).delegate()
    status = State.COMPLETED if review.approved else State.FAILED
    result = replace(await (await rig.shell()).result(first["id"]), review=review, status=status)
    assert words in messages.worded(result)


async def test_a_finding_that_the_cause_holds_too_is_given_once(rig):
    first = await (await rig.pi()).delegate()
    review = ReviewResult(False, 3, (Finding("Leaks."),))
    failure = {"error": "review-failed", "error_message": "Not approved:\n- Leaks."}
    result = replace(await (await rig.shell()).result(first["id"]), review=review, **failure)
    assert messages.worded(result).count("Leaks.") == 1


async def test_a_send_says_that_a_running_child_keeps_its_model(rig):
    parent = await rig.pi()
    await parent.start()
    reply = await parent.tool("send", id="test-worker", message="Hurry", model="small")
    assert "cannot change while" in reply["text"]


@pytest.mark.parametrize(
    ("arguments", "difference"),
    [
        ({"model": "opus"}, 'leaves out model "opus"'),
        ({"thinking": "hard"}, 'leaves out thinking "hard"'),
        ({"colour": "red"}, 'leaves out colour "red"'),
        ({"isolation": "worktree"}, 'leaves out isolation "worktree"'),
        ({"context": "fork"}, 'leaves out context "fork"'),
        ({"agent": "explore", "tools": ["read"], "check": "make"}, 'leaves out check "make"'),
        ({"agent": "explorer"}, 'has agent "explore" in place of "explorer"'),
        ({"tools": ["git"]}, 'in place of ["git"]'),
        ({"model": "opus", "children": [{}, {"name": "b"}]}, 'leaves out model "opus"'),
        ({"children": [{"model": "small"}] * 8 + [{"model": "opus"}]}, 'leaves out model "opus"'),
    ],
    ids=str,
)
async def test_a_call_that_would_work_says_how_it_differs(rig, arguments, difference):
    assert difference in await (await rig.pi()).refusal(task="A", **arguments)


async def test_a_call_that_would_work_keeps_every_field_that_had_no_fault(rig):
    entries = [entry(name, name, title="T", model="small", maxTurns=3) for name in ("a", "b")]
    good = {"name": "pair", "children": entries, "wait": True, "waitMs": 50}
    refusal = await (await rig.pi()).refusal(**good, colour="red")
    assert json.loads(refusal.partition("would work: ")[2]) == good
    assert 'The call below leaves out colour "red". ' in refusal


async def test_a_send_that_cannot_resume_is_shown_as_a_send(rig):
    parent = await rig.pi()
    await parent.delegate()
    refusal = await parent.refusal("send", id="test-worker", message="More", model="opus")
    assert 'The call below leaves out model "opus". ' in refusal
    shown = json.loads(refusal.partition("would work: ")[2])
    assert shown == {"action": "send", "id": "test-worker", "message": "More"}
    assert (await parent.request(requests.Call(shown))).details["status"] == "started"


async def test_a_rerun_that_is_refused_shows_no_call_that_would_lose_its_steps(rig):
    parent = await rig.pi()
    await parent.tool("start", name="pair", children=["A", "B"])
    await parent.tool("stop", id="pair")
    await asyncio.sleep(30)
    refusal = await parent.refusal("send", id="pair", message="Again", model="opus")
    assert 'No model "opus"' in refusal
    assert "would work" not in refusal


async def test_a_launch_that_waits_tells_of_the_images_too(rig):
    parent = await rig.pi(images=UsersImages(2, "entry"))
    assert "has 2 images" in (await parent.start(wait=True, waitMs=10))["text"]


async def test_a_group_is_named_once_for_the_images_that_it_lacks(rig):
    parent = await rig.pi(images=UsersImages(1, "entry"))
    reply = await parent.start("fix", "Do {item}", each=["a", "b"])
    assert "No image was given to fix. " in reply["text"]


async def test_a_resume_does_not_take_the_name_that_unmerged_work_goes_by(rig, shell, repo):
    old, new = await rig.pi(), await rig.pi()
    await old.start("fix")
    await rig.child("fix").finishes()
    await asyncio.sleep(1)
    await new.start("fix", isolation="worktree")
    await rig.child("fix").runs("touch a")
    await asyncio.sleep(1)
    await old.tool("send", id="fix", message="More")
    await asyncio.sleep(1)
    await rig.children[-1].finishes()
    await asyncio.sleep(1)
    assert "discard fix --yes" in new.mail()[-1].content
    assert "Merged 1 file" in await merge(shell, "fix")


async def test_a_send_without_a_message_drops_no_model_in_silence(rig):
    parent = await rig.pi()
    await parent.start("fix")
    await rig.child("fix").finishes()
    await asyncio.sleep(1)
    with pytest.raises(Refusal, match="scripted/large"):
        await parent.tool("send", id="fix", model="scripted/large")
