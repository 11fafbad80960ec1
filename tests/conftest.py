import gc
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from pi_subagents.app.demo.toolchain import from_conda_forge, path_with_pi
from tests.support.quick_node import path_with_quick_node
from tests.support.world import World

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup():
    """Otherwise a third of a console test's time goes to collecting garbage."""
    gc.disable()
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def pi_path(tmp_path_factory):
    """A Pi that cannot be had is an error here, never a skip."""
    return path_with_quick_node(path_with_pi(), tmp_path_factory.mktemp("node"))


@pytest.fixture(scope="session")
def bubblewrap():
    """The machine's own, or else one that is fetched."""
    if sys.platform != "linux":
        pytest.skip("Only Linux has bubblewrap.")
    path = shutil.which("bwrap") or str(from_conda_forge("bubblewrap", "bubblewrap") / "bin/bwrap")
    jail = [path, "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000"]
    if not _succeeds(*jail, "unshare", "--map-root-user", "--mount", "true"):
        pytest.skip("This system gives users no namespaces, as Ubuntu 24.04 does not.")
    return path


@pytest.fixture(scope="session")
def can_protect_folders():
    """Whether the `workspace` sandbox has what it needs. The system is asked, not the product."""
    return sys.platform != "linux" or any(
        _succeeds("unshare", *user, "--mount", "true") for user in ([], ["--map-root-user"])
    )


def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(autouse=True)
def away_from_the_users_folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PI_", "TMUX", "NO_COLOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "unused-agent-folder"))


@pytest.fixture(scope="session")
def kept_pis():
    yield (idle := [])
    for process in idle:
        process.end()


@pytest.fixture
async def world(request, tmp_path_factory, pi_path, kept_pis):
    """Each has the same path while it is in use, so that the kept Pi finds it."""
    base = tmp_path_factory.getbasetemp()
    try:
        async with World(base / "world", pi_path, kept_pis) as made:
            made.share_loader(base / made.home.loader.name)
            if request.node.get_closest_marker("stand_ins"):
                made.use_stand_ins()
            if not request.node.get_closest_marker("own_supervisor"):
                await made.host()
            yield made
    finally:
        (base / "world").rename(tmp_path_factory.mktemp("ended"))
