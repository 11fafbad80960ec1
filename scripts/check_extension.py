"""Type-checks the extension against the pinned Pi's own declarations."""

import os
import subprocess
import sys
from pathlib import Path

from pi_subagents.app.demo import toolchain

TYPESCRIPT = "7.1.2"

root = Path(__file__).parents[1]
declarations = root / ".typecheck" / "node_modules"
declarations.unlink(missing_ok=True)
declarations.symlink_to(toolchain.pinned_pi())
tsc = toolchain.packages(f"typescript-{TYPESCRIPT}", f"typescript@{TYPESCRIPT}") / ".bin" / "tsc"
env = os.environ | {"PATH": toolchain.path_with_node()}
sys.exit(subprocess.run([tsc, "--project", root], env=env).returncode)
