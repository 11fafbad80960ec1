"""What is delivered together fits the room that the parent has."""

import asyncio
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from pi_subagents.supervisor.context_budget import SMALLEST_SHARE, shares, size_of
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from tests.support.folders import entry


@given(st.lists(st.integers(1, 60_000), min_size=1, max_size=300), st.integers(0, 500_000))
def test_shares_fit_are_even_and_waste_little(sizes, room):
    given = shares(sizes, room)
    cut = {share for share, size in zip(given, sizes, strict=False) if share < size}
    assert 0 < sum(given) <= max(room, SMALLEST_SHARE)
    assert len(cut) <= 1
    assert not cut or (max(given) in cut and sum(given) > room - len(given))
    assert given == sizes or sum(sizes) > room


async def fitted(parent, room):
    await asyncio.sleep(1)
    return await parent.request(requests.Fit(tuple(mail.id for mail in parent.received), room))


async def test_short_messages_stay_whole_and_each_cut_one_has_a_path_to_all_of_it(rig):
    parent = await rig.pi()
    names = ["short", "long", "huge", "pinger", "asker"]
    await parent.tool("start", children=[entry(name) for name in names])
    parent.busy = True
    await rig.child("short").finishes("Brief.")
    await rig.child("long").finishes("長" * 9_000 + "END")
    await rig.child("huge").finishes("word " * 30_000 + "END")
    await rig.child("pinger").says("", ("caller_ping", {"message": "ping " * 9_000 + "END"}))
    await rig.child("pinger").settles()
    await rig.child("asker").asks("why " * 9_000 + "END")
    mails = await fitted(parent, 12_000)
    assert sum(size_of(mail.content) for mail in mails) <= 12_000
    cut = [mail for mail in mails if "All of it is in " in mail.content]
    assert [mail.details["name"] for mail in cut] == names[1:]
    for mail in cut:
        path = mail.content.partition("All of it is in ")[2].partition("]")[0]
        assert "END" in Path(path).read_text()
    assert mails[0] == parent.received[0]
    assert mails[-1].content.endswith('Answer with subagent send, id "asker".')
    assert len((await parent.tool("status", id="asker"))["text"]) < 1_500


async def test_on_a_full_disk_a_cut_report_points_to_its_session(rig):
    parent = await rig.pi()
    started = await parent.start()
    parent.busy, rig.failing_jobs[jobs.SaveReports] = True, OSError("No space left")
    await rig.child().finishes("word " * 2_000)
    (mail,) = await fitted(parent, 0)
    assert f"All of it is in {started['sessionFile']}]" in mail.content


async def test_the_tools_own_replies_are_bounded_too(rig):
    parent = await rig.pi()
    started = await parent.tool("start", children=[f"Convert file {n}" for n in range(256)])
    assert len(started["text"]) < 12_000
    assert len((await parent.tool("status"))["text"]) < 6_000
