"""What the first release left in an agent folder works with real Pi."""

import pytest

from pi_subagents.app import installing
from tests.support import release
from tests.support.world import until

pytestmark = pytest.mark.own_supervisor


async def test_the_first_releases_loader_mail_and_sessions_work(world):
    release.unpack(world)
    assert installing.state(world.home) == "current"
    parent = await world.pi("--session", world.root / "sessions/parent.jsonl")
    await until(lambda: "old-unread" in [mail["details"]["name"] for mail in parent.mail()])
    (reader,) = world.root.glob("sessions/subagents/old-reader-*")
    resumed = await parent.delegate("Again.", sessionFile=str(reader), agent="worker")
    assert resumed["name"] == "old-reader"
    assert "read" in resumed["requests"][0].tools
    assert "bash" not in resumed["requests"][0].tools
    assert "Merged 1 file" in (await world.cli("merge", "old-editor")).stdout
