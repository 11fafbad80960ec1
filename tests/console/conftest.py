import asyncio

import pytest

from pi_subagents.app.console.screens import questions
from tests.support.clock import fake_the_clock
from tests.support.rig_link import LinkedRig


@pytest.fixture(autouse=True)
def a_quick_reader(monkeypatch):
    """A test has read a dialog as soon as it appears."""
    monkeypatch.setattr(questions, "NOTICE_SECONDS", 0)


@pytest.fixture(autouse=True)
def away_from_the_users_clipboard(monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "somewhere")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    async with LinkedRig(tmp_path.resolve()) as made:
        yield made
        fake_the_clock(monkeypatch, asyncio.get_running_loop().time())  # For the rig's last wait.
