"""Confines this process and all that it starts, through nono: Landlock or macOS's Seatbelt."""

import importlib
import importlib.util
import json
import os
import sys
from contextlib import suppress
from typing import Any

from pi_subagents.supervisor import system
from pi_subagents.supervisor.sandbox import mounts
from pi_subagents.supervisor.sandbox.paths import Policy


def confine(policy: Policy) -> None:
    nono = _nono()
    rights = nono.CapabilitySet()
    rights.allow_path("/", nono.AccessMode.READ)
    for path in policy.writable:
        if os.path.basename(path) in (".cache", ".npm"):  # A new home folder lacks them.
            with suppress(OSError):
                os.mkdir(path)
    for path in filter(os.path.exists, policy.writable):
        allow = rights.allow_path if os.path.isdir(path) else rights.allow_file
        allow(path, nono.AccessMode.READ_WRITE)
    if policy.is_read_only:
        rights.block_network()
    if not system.IS_MAC:
        _protect_with_mounts(policy)
    else:
        for rule in _seatbelt_rules(policy):
            rights.platform_rule(rule)
    # Landlock alone would let UDP through.
    if policy.is_read_only and not system.IS_MAC:
        nono.apply_seccomp(rights)
    else:
        nono.apply(rights)


def _protect_with_mounts(policy: Policy) -> None:
    """Landlock only allows, so it cannot protect a path inside a writable folder."""
    if policy.is_read_only:
        with suppress(OSError):  # Here the mounts only add what Landlock misses: modes and times.
            mounts.protect(policy)
    else:
        mounts.protect(policy)


def _seatbelt_rules(policy: Policy) -> list[str]:
    rules = []
    for path in policy.protected:
        inside = (each for each in policy.writable if each.startswith(f"{path}/"))
        spared = "".join(f" (require-not {_subpath(each)})" for each in inside)
        rules.append(f"(deny file-write* (require-all {_subpath(path)}{spared}))")
    return rules


def _subpath(path: str) -> str:
    return f"(subpath {json.dumps(path, ensure_ascii=False)})"


def _nono() -> Any:
    """Only its compiled part: the package imports pydantic, at 200 ms for each command."""
    spec = importlib.util.find_spec("nono_py")
    if spec is None:
        raise RuntimeError("nono-py is not installed, as on a Python that it has no build for")
    sys.modules["nono_py"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("nono_py._nono_py")
