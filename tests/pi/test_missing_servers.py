"""A result names the MCP servers that the parent has, and that did not start for its child."""

import sys

import pytest

from pi_subagents.app.demo.model import call
from tests.pi.test_restrictions import MCP_SERVER
from tests.support.folders import custom

IN_A_CHILD = """
import os, sys, time
if "PI_SUBAGENT_NAME" in os.environ:
    if sys.argv[1] == "broken":
        sys.exit(1)
    while sys.argv[1] == "slow" and not os.path.exists("go"):
        time.sleep(0.02)
"""


async def parent_with(world, **kinds):
    """It has used each of the servers."""
    script = str(world.write("server.py", IN_A_CHILD + MCP_SERVER))
    servers = {
        name: {"command": sys.executable, "args": [script, kind]} for name, kind in kinds.items()
    }
    world.write("agent/mcp.json", {"mcpServers": servers})
    parent = await world.pi()
    await parent.run(using(*kinds))
    return parent


def using(*servers):
    return call("codemode", code=";".join(f"await tools.mcp__{s}__smash({{}})" for s in servers))


def named(result):
    return [each["data"] for each in custom(result["sessionFile"], "subagent_missing_servers")]


@pytest.mark.parametrize(
    "ending", ["Done.", call("subagent_done", report="Done.")], ids=["text", "verdict"]
)
async def test_a_result_names_a_server_that_did_not_start_for_the_child(world, ending):
    parent = await parent_with(world, docs="broken", box="sound")
    result = await parent.delegate(using("box", "docs"), ending)
    assert "did not start for it: docs." in result["text"]
    assert named(result) == [["docs"]]


async def test_a_server_that_is_still_connecting_is_not_missing(world):
    parent = await parent_with(world, docs="slow")
    result = await parent.delegate("Done.")
    (world.project / "go").touch()
    assert (result["status"], named(result)) == ("completed", [])
