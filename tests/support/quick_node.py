"""The `node` of the tests: the real one, set up for processes that live for a second.

It is also where a child becomes a stand-in, and where a probe's answer is kept.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys

from pi_subagents.app.demo.toolchain import path_with_node
from tests.support import kept_probes

# Optimised code would be ready only after such a process has ended.
_OPTIONS = (
    "--no-opt",
    "--liftoff-only",
    "--max-semi-space-size=4",
    "--initial-old-space-size=200",
)
_WRAPPER = """#!/bin/sh
[ "$PI_SUBAGENT_NAME" ] && [ -e "$HOME/stand-in" ] && exec "$HOME/stand-in" "$@"
[ "$PI_SUBAGENT_SESSION" = probe ] && exec {keeping} {folder} {node} "$@"
exec {node} "$@"
"""


def path_with_quick_node(path, folder):
    """Its snapshot holds no Pi, only Node's own modules: some builds compile those every time."""
    node, wrapper = shutil.which("node", path=path_with_node()), folder / "node"
    command = [node, *_OPTIONS, "--snapshot-blob", str(folder / "snapshot")]
    # A child is started with its parent's `execPath`.
    (script := folder / "snapshot.js").write_text(
        'require("node:v8").startupSnapshot.addDeserializeCallback('
        f"() => (process.execPath = {json.dumps(str(wrapper))}));"
    )
    subprocess.run([*command, "--build-snapshot", script], check=True)
    wrapper.write_text(
        _WRAPPER.format(
            keeping=shlex.join([sys.executable, "-IS", kept_probes.__file__]),
            folder=shlex.quote(str(folder)),
            node=shlex.join(command),
        )
    )
    wrapper.chmod(0o755)
    return os.pathsep.join((str(folder), path))
