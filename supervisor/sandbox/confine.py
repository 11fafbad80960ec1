"""Confines this process and all that it starts, through nono: Landlock or macOS's Seatbelt."""

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from typing import Any

from pi_subagents.supervisor import system
from pi_subagents.supervisor.sandbox import mounts, seatbelt
from pi_subagents.supervisor.sandbox.paths import SCRATCH, Policy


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
    if system.IS_MAC:
        for rule in seatbelt.rules(policy):
            rights.platform_rule(rule)
        nono.apply(rights)
        # Only once confined: an earlier command may have left a link in that folder.
        if policy.is_read_only and (scratch := os.environ.get(SCRATCH)):
            os.environ.update(seatbelt.redirect_temp_files(scratch, os.environ))
        return
    _protect_with_mounts(policy)
    if policy.is_read_only:
        nono.apply_seccomp(rights)  # Landlock alone would let UDP through.
    else:
        nono.apply(rights)


def _protect_with_mounts(policy: Policy) -> None:
    """Landlock only allows, so it cannot protect a path inside a writable folder."""
    if policy.is_read_only:
        with suppress(OSError):  # Here the mounts only add what Landlock misses: modes and times.
            mounts.protect(policy)
    else:
        mounts.protect(policy)


def _nono() -> Any:
    """Only its compiled part: the package imports pydantic, at 200 ms for each command."""
    spec = importlib.util.find_spec("nono_py")
    if spec is None:
        raise RuntimeError("nono-py is not installed, as on a Python that it has no build for")
    sys.modules["nono_py"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("nono_py._nono_py")
