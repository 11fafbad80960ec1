"""The ways in which a model names a process that is to go on."""

import pytest

from pi_subagents.supervisor.runner.wanted import is_named

SERVER = ["/usr/bin/node", "web/a.js", "--port", "80"]


@pytest.mark.parametrize(
    "name",
    [
        "42",
        "pid 42",
        "PID: 42",
        "the server (pid 42)",
        "node",
        "./web/a.js",
        "node web/a.js > a.log 2>&1 &",
        "node web/a.js 2>/dev/null",
        "PORT=80 nohup node 'web/a.js' --port 80",
        "cd app && node web/a.js | tee log",
    ],
)
def test_it_is_found(name):
    assert is_named(name, 42, SERVER)


@pytest.mark.parametrize(
    "name", ["4", "80", "node (pid 43)", "nod", "node b.js", "&", "nohup", "'"]
)
def test_another_is_not(name):
    assert not is_named(name, 42, SERVER)
