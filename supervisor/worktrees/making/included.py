"""The ignored files that a worktree is given: what Pi and git read, and `.worktreeinclude`'s."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.locations import is_inside
from pi_subagents.supervisor.worktrees import repository
from pi_subagents.supervisor.worktrees.files import tool_folders
from pi_subagents.supervisor.worktrees.files.copying import Copier
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.listing import Listing
from pi_subagents.supervisor.worktrees.files.places import copy_file
from pi_subagents.supervisor.worktrees.making import dependencies, links

_INSTRUCTIONS = ("agents.md", "agents.override.md", "claude.md")
_NOT_SETTINGS = re.compile(r"/\.pi/(npm|git|sessions|agent)$|\.jsonl$|\.lock$")


def copy(
    worktree: Worktree, checkout: Git, copier: Copier, found: Listing, skills: Iterable[str]
) -> list[str]:
    """Returns the paths that it has added."""
    top, copied = worktree.checkout, []
    waiting = [*_read_by_pi(worktree, found, skills), *_named_by_the_user(checkout)]
    waiting += filter(None, [repository.own_hooks_folder(checkout)])
    seen = set(waiting)

    def add(paths: Iterable[str]) -> None:
        waiting.extend(new := [each for each in paths if each not in seen])
        seen.update(new)

    while waiting:
        path = _up_to_a_link(top, waiting.pop())
        source, target = f"{top}/{path}", f"{worktree.path}/{path}"
        is_new = not os.path.lexists(target)
        if os.path.islink(source):
            if is_new:
                copy_file(source, target)
                links.repoint(worktree, [path])
            if is_inside(real := os.path.realpath(source), top) and real != top:
                add([os.path.relpath(real, top)])
        elif os.path.isdir(source) and is_new:
            dependencies.copy_folder(copier, source, target, {top: worktree.path})
        elif os.path.isdir(source):
            add(f"{path}/{name}" for name in os.listdir(source) if name != ".git")
        elif os.path.isfile(source) and is_new:
            copy_file(source, target)
        if is_new and os.path.lexists(target):
            copied.append(path)
    return copied


def _read_by_pi(worktree: Worktree, found: Listing, skills: Iterable[str]) -> Iterator[str]:
    """Its settings may hold a gate's rules."""
    top, own = worktree.checkout, Path(worktree.subfolder)
    yield from (path for path in found.ignored if os.path.basename(path).lower() in _INSTRUCTIONS)
    for folder in (own, *own.parents):
        names = os.listdir(f"{top}/{folder}") if os.path.isdir(f"{top}/{folder}") else []
        yield from (str(folder / name) for name in names if name.lower() in _INSTRUCTIONS)
        yield str(folder / ".agents/skills")
    yield str(own / ".mcp.json")
    yield from _settings_in(top, str(own / ".pi"))
    for skill in (each for each in skills if is_inside(each, top)):
        is_folder = os.path.basename(skill) == "SKILL.md" and os.path.dirname(skill) != top
        yield os.path.relpath(os.path.dirname(skill) if is_folder else skill, top)


def _settings_in(top: str, path: str) -> Iterator[str]:
    place = f"{top}/{path}"
    if _NOT_SETTINGS.search(place) or tool_folders.is_rebuilt(place):
        return
    if os.path.islink(place) or not os.path.isdir(place):
        yield path
        return
    for name in os.listdir(place):
        yield from _settings_in(top, f"{path}/{name}")


def _named_by_the_user(checkout: Git) -> list[str]:
    """A pattern such as `.env` also matches files of packages, which come whole or not at all."""
    if not os.path.exists(patterns := os.path.join(checkout.folder, ".worktreeinclude")):
        return []
    options = ("--others", "--ignored", f"--exclude-from={patterns}")
    files = checkout.fields("ls-files", *options)
    wholes = [e for e in checkout.fields("ls-files", *options, "--directory") if e[-1] == "/"]
    wholes = [e for e in wholes if tool_folders.is_dependency(f"{checkout.folder}/{e[:-1]}")]
    inner = tuple(wholes)
    rest = (e for e in files if not e.startswith(inner) and "node_modules/" not in e)
    return [path.rstrip("/") for path in (*rest, *wholes)]


def _up_to_a_link(top: str, path: str) -> str:
    """Nothing is to be copied through one."""
    above = (str(each) for each in reversed(Path(path).parents[:-1]))
    return next((each for each in above if os.path.islink(f"{top}/{each}")), path)
