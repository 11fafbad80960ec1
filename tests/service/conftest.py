import pytest

from tests.support.clock import fake_the_clock
from tests.support.rig import Rig


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    fake_the_clock(monkeypatch)
    async with Rig(tmp_path.resolve()) as made:
        yield made


@pytest.fixture
def repo(rig):
    rig.repository(**{"base.txt": "one\ntwo\nthree\nfour\nfive\n", ".gitignore": "*.log\n"})
    return rig.project


@pytest.fixture
async def shell(rig):
    return await rig.shell()
