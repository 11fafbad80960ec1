"""Gives a worktree its own copy of the dependencies, and keeps its tools from the checkout's."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.worktrees import editable
from pi_subagents.supervisor.worktrees.baseline import data_folder
from pi_subagents.supervisor.worktrees.files.copying import Copier
from pi_subagents.supervisor.worktrees.files.git import without_repository
from pi_subagents.supervisor.worktrees.files.listing import Listing
from pi_subagents.supervisor.worktrees.files.places import opened
from pi_subagents.supervisor.worktrees.files.tool_folders import is_dependency
from pi_subagents.supervisor.worktrees.making import links

MAX_COPIED_BYTES = 1 << 30
_MANIFESTS = ("package.json", "pyproject.toml", "requirements.txt", "composer.json", "Gemfile")
_PATH_VARIABLES = ("PATH", "VIRTUAL_ENV", "PYTHONPATH", "NODE_PATH", "UV_PROJECT_ENVIRONMENT")
_HOLDS_PATHS = re.compile(
    r"(/\.?bin/[^/]+|\.pth|\.egg-link|/_[^/]*editable[^/]*\.py|/direct_url\.json|/pyvenv\.cfg)$"
)
_MAX_SCRIPT_BYTES = 1 << 20


def are_named_in(paths: Iterable[str]) -> bool:
    return any(os.path.basename(path) in _MANIFESTS for path in paths)


def copy(
    worktree: Worktree, env: Mapping[str, str], copier: Copier, top: str, found: Listing
) -> tuple[list[str], list[str]]:
    """Those of the folder `top`. Returns their paths, and a sentence if any is left out."""
    paths = [e for e in _found_in(top, found) if not os.path.lexists(f"{worktree.path}/{e}")]
    copies = {f"{top}/{path}": f"{worktree.path}/{path}" for path in paths}
    moves = {top: worktree.path, worktree.checkout: worktree.path}
    if outside := _outside_environment(worktree, env):
        copies[outside] = moves[outside] = _own_environment(worktree)
    room, left_out = MAX_COPIED_BYTES, []
    for source, target in copies.items():
        size = 0 if copier.clones else _size_of(source)
        if size > room:
            left_out.append(os.path.relpath(source, top))
        else:
            room -= size
            copy_folder(copier, source, target, moves)
    words = f"{listing(left_out)} was too large to copy, so the worktree needs its own install."
    return paths, [words] if left_out else []


def copy_folder(copier: Copier, source: str, target: str, moves: Mapping[str, str]) -> None:
    """Links, shebangs and editable installs then name the new places."""
    copier.whole(os.path.realpath(source), target)
    for entry in _walk(target):
        if entry.is_symlink():
            links.repoint_one(entry.path, source + entry.path[len(target) :], moves)
        elif _HOLDS_PATHS.search(entry.path) and entry.stat().st_size < _MAX_SCRIPT_BYTES:
            text = Path(entry.path).read_bytes()
            if (new := editable.with_moved_paths(text, moves)) != text and b"\0" not in text:
                with opened(entry.path):
                    Path(entry.path).write_bytes(new)


def environment(worktree: Worktree, env: Mapping[str, str]) -> dict[str, str]:
    """An activated environment would otherwise test, and change, the user's own copy."""
    own, moves = without_repository(env), {worktree.checkout: worktree.path}
    if os.path.isdir(_own_environment(worktree)) and "VIRTUAL_ENV" in env:
        moves[os.path.realpath(env["VIRTUAL_ENV"])] = _own_environment(worktree)

    def move(path: str) -> str:
        real = os.path.realpath(path)
        if not os.path.isabs(path) or (new := links.follow(real, moves)) == real:
            return path
        is_tools = any(map(is_dependency, map(str, (path, *Path(path).parents))))
        return new if is_tools or os.path.exists(new) else path

    for name in (each for each in _PATH_VARIABLES if each in env):
        own[name] = os.pathsep.join(map(move, env[name].split(os.pathsep)))
    if folders := editable.python_path(worktree):
        own["PYTHONPATH"] = os.pathsep.join(filter(None, (own.get("PYTHONPATH"), *folders)))
    return own


def _found_in(top: str, found: Listing) -> Iterator[str]:
    """Also just inside an ignored folder."""
    for path in (*found.ignored, *found.dependencies):
        folder = f"{top}/{path}"
        if is_dependency(folder):
            yield path
        elif not os.path.islink(folder) and not os.path.exists(f"{folder}/.git"):
            with suppress(OSError):
                inner = (f"{path}/{name}" for name in os.listdir(folder))
                yield from (each for each in inner if is_dependency(f"{top}/{each}"))


def _own_environment(worktree: Worktree) -> str:
    return os.path.join(data_folder(worktree.path), "venv")


def _outside_environment(worktree: Worktree, env: Mapping[str, str]) -> str | None:
    """An activated one that lies elsewhere, and has the checkout installed as editable."""
    folder = Path(os.path.realpath(env.get("VIRTUAL_ENV") or worktree.checkout))
    if folder.is_relative_to(worktree.checkout):
        return None
    files = (e for e in folder.glob("lib/python*/site-packages/*") if _HOLDS_PATHS.search(str(e)))
    checkout = os.fsencode(worktree.checkout)
    return str(folder) if any(e.is_file() and checkout in e.read_bytes() for e in files) else None


def _walk(folder: str) -> Iterator[os.DirEntry[str]]:
    """All but the folders."""
    waiting = [folder]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in list(entries):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                else:
                    yield entry


def _size_of(folder: str) -> int:
    return sum(entry.stat(follow_symlinks=False).st_size for entry in _walk(folder))
