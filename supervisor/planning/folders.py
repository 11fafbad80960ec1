"""Where a child with `cwd` works."""

import os
from pathlib import Path

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.parents.pis import Caller
from pi_subagents.supervisor.planning.resuming import real_path
from pi_subagents.supervisor.text import one_line


def chosen(cwd: str, caller: Caller) -> str:
    """A child's child stays within that child's folder, to which a sandbox may hold it."""
    profile = caller.profile
    folder = Path(real_path(cwd, profile.cwd, profile.env, "cwd"))
    top = os.path.realpath(profile.cwd) if caller.parent_launch else project_of(profile.cwd)
    if not folder.is_relative_to(top):
        raise Refusal(f'cwd must be inside {top}, and "{one_line(cwd)}" is not.')
    if not folder.is_dir():
        raise Refusal(f"cwd must be a folder, and {folder} is none.")
    return profile.cwd if folder == Path(profile.cwd).resolve() else str(folder)


def has_pi_settings(folder: str) -> bool:
    """Pi and its gates read them only in the folder where they start. They may be code."""
    found = (*Path(folder).glob(".pi/*"), *Path(folder).glob(".mcp.json"))
    return any(each.name not in ("agents", "worktree-setup") for each in found)
