"""Installs the extension as one small loader in Pi's extensions folder. Settings are not touched.

The loader only points at this package, so an upgrade in place needs no new install.
"""

import json
import sys
from contextlib import suppress
from typing import Literal

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import EXTENSION, Home, write_atomically

_SIGNATURE = "// pi-subagents-tui loader, format "
_LOADER = f"""\
{_SIGNATURE}1. `pi-subagents-tui uninstall` removes this file.
import {{ existsSync }} from "node:fs";

const entry = {json.dumps(str(EXTENSION / "parent.ts"))};
const python = {json.dumps(sys.executable)};

export default async function (pi) {{
	if (process.env.PI_SUBAGENT_SESSION) return; // A child loads its own side.
	if (existsSync(entry)) return void (await import(entry)).default(pi, python);
	const advice = "Subagents are off: pi-subagents-tui is gone. If you removed it, delete " +
		"extensions/pi-subagents-tui.ts in Pi's agent folder. If it has moved, run its `install`.";
	pi.on("session_start", (_, ctx) => ctx.ui.notify(advice, "warning"));
}}
"""

Installed = Literal["current", "stale", "missing", "foreign"]


def state(home: Home) -> Installed:
    try:
        found = home.loader.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        raise Refusal(f"Cannot read {home.loader}: {error.strerror}.") from error
    paths = [line for line in _LOADER.split("\n") if line.startswith("const ")]
    if found.startswith(_SIGNATURE) and all(line in found for line in paths):
        return "current"
    return "stale" if found.startswith(_SIGNATURE) else "foreign"


def install(home: Home) -> bool:
    """False if there was nothing to do."""
    if _own_state(home) == "current" and home.loader.read_text("utf-8", "replace") == _LOADER:
        return False
    try:
        write_atomically(home.loader, _LOADER)
    except OSError as error:
        raise Refusal(f"Cannot write {home.loader}: {error.strerror}.") from error
    return True


def uninstall(home: Home) -> bool:
    """False if there was nothing to do. History, transcripts and worktrees stay."""
    if _own_state(home) == "missing":
        return False
    try:
        home.loader.unlink()
    except OSError as error:
        raise Refusal(f"Cannot remove {home.loader}: {error.strerror}.") from error
    with suppress(OSError):
        home.loader.parent.rmdir()
    return True


def _own_state(home: Home) -> Installed:
    if (found := state(home)) == "foreign":
        raise Refusal(f"{home.loader} is not a file of ours. Move it away first.")
    return found
