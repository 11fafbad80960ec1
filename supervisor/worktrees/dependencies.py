"""Gives a worktree its own copy of the dependencies, and keeps its tools from the checkout's."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees.baseline import data_folder
from pi_subagents.supervisor.worktrees.git import Git, without_repository

MAX_COPIED_BYTES = 1 << 30
_FOLDERS = ("node_modules", "vendor", ".bundle", "__pypackages__")
_MANIFESTS = ("package.json", "pyproject.toml", "requirements.txt", "composer.json", "Gemfile")
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_PATH_VARIABLES = ("PATH", "VIRTUAL_ENV", "PYTHONPATH", "NODE_PATH", "UV_PROJECT_ENVIRONMENT")
_HOLDS_PATHS = re.compile(
    r"(/\.?bin/[^/]+|\.pth|\.egg-link|/__editable__[^/]*\.py|/direct_url\.json|/pyvenv\.cfg)$"
)
_MAX_SCRIPT_BYTES = 1 << 20
_CLONE = ("-c",) if sys.platform == "darwin" else ("--reflink=always",)


def is_rebuilt(folder: str) -> bool:
    """Whether it holds only what a tool would make again."""
    return _is_dependency(folder) or os.path.basename(folder) in _CACHES


def _is_dependency(folder: str) -> bool:
    is_pis = folder.endswith(("/.pi/npm", "/.pi/git"))
    is_named = os.path.basename(folder) in _FOLDERS or folder.endswith(".egg-info")
    return os.path.isdir(folder) and (is_pis or is_named or os.path.exists(f"{folder}/pyvenv.cfg"))


def _found_in(git: Git) -> Iterator[str]:
    """Those that git does not track, also just inside a folder that it does not track."""
    for path in (each.rstrip("/") for each in git.fields("ls-files", "--others", "--directory")):
        folder = os.path.join(git.folder, path)
        if _is_dependency(folder):
            yield path
        elif os.path.isdir(folder) and not os.path.exists(f"{folder}/.git"):
            with suppress(OSError):
                yield from (
                    f"{path}/{e}" for e in os.listdir(folder) if _is_dependency(f"{folder}/{e}")
                )


def are_named_in(paths: Iterable[str]) -> bool:
    return any(os.path.basename(path) in _MANIFESTS for path in paths)


def repoint_links(worktree: Worktree, paths: Iterable[str]) -> None:
    """Through an absolute one, a child would write into the checkout."""
    for link in filter(os.path.islink, (os.path.join(worktree.path, path) for path in paths)):
        if target := _moved(os.readlink(link), {worktree.checkout: worktree.path}):
            os.unlink(link)
            os.symlink(target, link)


def copy(worktree: Worktree, env: Mapping[str, str]) -> str:
    """Returns what the child must be told, if anything."""
    paths = _found_in(Git(worktree.checkout, env))
    copies = {f"{worktree.checkout}/{path}": f"{worktree.path}/{path}" for path in paths}
    copies = {source: target for source, target in copies.items() if not os.path.lexists(target)}
    moves = {worktree.checkout: worktree.path}
    if outside := _outside_environment(worktree, env):
        copies[outside] = moves[outside] = _own_environment(worktree)
    clones, room, left_out = _can_clone(worktree), MAX_COPIED_BYTES, []
    for source, target in copies.items():
        if not clones:
            if (size := _size_of(source)) > room:
                left_out.append(os.path.relpath(source, worktree.checkout))
                continue
            room -= size
        os.makedirs(os.path.dirname(target), exist_ok=True)
        command = ["cp", "-RPp", *(_CLONE if clones else ()), os.path.realpath(source), target]
        if (done := subprocess.run(command, capture_output=True)).returncode != 0:
            raise Refusal(f"Cannot copy {source}: {done.stderr.decode(errors='replace')[-300:]}")
        _repoint(source, target, moves)
    if not left_out:
        return ""
    return (
        f"{listing(left_out)} was too large to copy. Install the dependencies that you need here."
    )


def environment(worktree: Worktree, env: Mapping[str, str]) -> dict[str, str]:
    """An activated environment would otherwise test, and change, the user's own copy."""
    moved = without_repository(env)
    if Path(worktree.path).is_relative_to(worktree.checkout):
        return moved  # One from release 0.1.0 has no dependencies of its own.
    moves = {worktree.checkout: worktree.path}
    if os.path.isdir(_own_environment(worktree)) and "VIRTUAL_ENV" in env:
        moves[os.path.realpath(env["VIRTUAL_ENV"])] = _own_environment(worktree)

    def move(path: str) -> str:
        new = _moved(os.path.realpath(path), moves) if os.path.isabs(path) else None
        is_tools = new is not None and any(
            map(_is_dependency, map(str, (path, *Path(path).parents)))
        )
        return new if new and (is_tools or os.path.exists(new)) else path

    for name in (each for each in _PATH_VARIABLES if each in env):
        moved[name] = os.pathsep.join(map(move, env[name].split(os.pathsep)))
    return moved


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


def _moved(path: str, moves: Mapping[str, str]) -> str | None:
    for old, new in moves.items():
        if path == old or path.startswith(f"{old}/"):
            return new + path[len(old) :]
    return None


def _repoint(source: str, target: str, moves: Mapping[str, str]) -> None:
    olds = b"|".join(re.escape(os.fsencode(old)) for old in moves)
    mentions = re.compile(rb"(%s)(?![\w.-])" % olds)
    for entry in _walk(target):
        if entry.is_symlink():
            link = os.readlink(entry.path)
            was_in = os.path.dirname(source + entry.path[len(target) :])
            meant = os.path.normpath(os.path.join(was_in, link))
            now = _moved(meant, moves) or meant
            if os.path.normpath(os.path.join(os.path.dirname(entry.path), link)) != now:
                os.unlink(entry.path)
                os.symlink(now, entry.path)
        elif _HOLDS_PATHS.search(entry.path) and entry.stat().st_size < _MAX_SCRIPT_BYTES:
            text = Path(entry.path).read_bytes()
            new = mentions.sub(lambda found: os.fsencode(moves[os.fsdecode(found[1])]), text)
            if new != text and b"\0" not in text:
                Path(entry.path).write_bytes(new)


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


def _can_clone(worktree: Worktree) -> bool:
    """Whether the file system copies on write between the two places."""
    git = Path(worktree.checkout, ".git")
    with tempfile.TemporaryDirectory(dir=data_folder(worktree.path)) as folder:
        command = ["cp", *_CLONE, str(git / "HEAD" if git.is_dir() else git), folder]
        return subprocess.run(command, capture_output=True).returncode == 0
