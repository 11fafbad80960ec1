import os

import pytest
from hypothesis import HealthCheck, settings

from pi_subagents.app.demo.toolchain import path_with_pi
from tests.support.world import World

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pi_path():
    """A Pi that cannot be had is an error here, never a skip."""
    return path_with_pi()


@pytest.fixture(autouse=True)
def away_from_the_users_folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PI_", "TMUX", "NO_COLOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "unused-agent-folder"))


@pytest.fixture
async def world(tmp_path_factory, pi_path):
    async with World(tmp_path_factory.mktemp("w"), pi_path) as made:
        made.share_loader(tmp_path_factory.getbasetemp() / made.home.loader.name)
        yield made
