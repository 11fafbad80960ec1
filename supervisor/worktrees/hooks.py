"""Keeps the user's git hooks, settings and Python from pointing into a worktree, which will go.

All worktrees share them, and installers such as `pre-commit install` write their own path there.
"""

import filecmp
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Data, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import baseline, editable
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.places import is_file
from pi_subagents.supervisor.worktrees.worktree import PREFIX

_HOOKS = "core.hookspath"
_FILE = "hooks.json"


class _AtFirst(Data, frozen=True):
    """Each worktree has its own, since a sibling's child may change it for a long while."""

    hooks_path: str
    version: int = 1


def save(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Into the store. What a sibling's set-up has just changed stays as it was last saved."""
    git, saved = Git(worktree.checkout, env), Path(worktree.store, "hooks")
    any_worktree = os.path.join(os.path.dirname(worktree.path), PREFIX)
    saved.mkdir(parents=True, exist_ok=True)
    with git.registry_lock():
        folder = Path(git.path_of("hooks"))
        if baseline.read_file(worktree.path, _FILE, _AtFirst) is None:
            baseline.write_file(worktree.path, _FILE, _AtFirst(_hooks_setting(git)))
        if not _settings_naming(git, any_worktree):
            shutil.copyfile(git.path_of("config"), saved.with_name("config"))
        if str(folder).startswith(any_worktree):
            return
        for name in {*_hooks_in(folder), *_hooks_in(saved)}:
            if not _points_into(folder / name, any_worktree):
                _replace(saved / name, folder / name)


def restore(worktree: Worktree, env: Mapping[str, str], *, is_going: bool = False) -> None:
    """Put back each that points into this worktree. Its project may be gone."""
    git, saved = Git(worktree.checkout, env), Path(worktree.store, "hooks")
    editable.point_back(worktree)
    with suppress(Refusal), git.registry_lock():
        _restore_settings(worktree, git, saved.with_name("config"))
        _restore_hooks_folder(worktree, git, is_going=is_going)
        folder = Path(git.path_of("hooks"))
        for name in (e for e in _hooks_in(folder) if _points_into(folder / e, worktree.path)):
            _replace(folder / name, saved / name)
            for moved_aside in set(_hooks_in(folder)) - {name, *_hooks_in(saved)}:
                with suppress(OSError):
                    if filecmp.cmp(folder / moved_aside, folder / name, shallow=False):
                        (folder / moved_aside).unlink()


def _restore_settings(worktree: Worktree, git: Git, saved: Path) -> None:
    if not (names := set(_settings_naming(git, worktree.path))):
        return
    now, earlier = (
        _settings(git, "--local"),
        _settings(git, "--file", str(saved)) if saved.exists() else {},
    )
    # Half of a filter's settings would break git.
    filters = {name.rpartition(".")[0] for name in names if name.startswith("filter.")}
    for name, values in now.items():
        is_filters = name.rpartition(".")[0] in filters
        if name in names or is_filters:
            before = earlier.get(name, [])
            for value in (each for each in before if each not in values):
                git("config", "--add", name, value)
            for value in {
                e for e in values if worktree.path in e or (is_filters and e not in before)
            }:
                git("config", "--fixed-value", "--unset-all", name, value)


def _restore_hooks_folder(worktree: Worktree, git: Git, *, is_going: bool) -> None:
    """`husky init` chooses one that only the worktree has, and that no merge brings."""
    chosen, at_first = _hooks_setting(git), baseline.read_file(worktree.path, _FILE, _AtFirst)
    if not chosen or at_first is None or chosen == (before := at_first.hooks_path):
        return
    if os.path.isdir(os.path.join(worktree.checkout, chosen)):
        return
    if not os.path.isdir(os.path.join(worktree.path, chosen)):
        return
    visible = ("--cached", "--others", "--exclude-standard", "--", chosen)
    if is_going or not Git(worktree.path, git.env).fields("ls-files", *visible):
        git("config", *(("--replace-all", _HOOKS, before) if before else ("--unset-all", _HOOKS)))


def _hooks_setting(git: Git) -> str:
    return _settings(git, "--local").get(_HOOKS, [""])[-1]


def _settings(git: Git, *source: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, _, value in (e.partition("\n") for e in git.fields("config", *source, "--list")):
        values.setdefault(name, []).append(value)
    return values


def _settings_naming(git: Git, path: str) -> list[str]:
    own = {
        e: values
        for e, values in _settings(git, "--local").items()
        if not e.startswith("includeif.")
    }
    return [name for name, values in own.items() if any(path in each for each in values)]


def _hooks_in(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [name for name in names if not name.endswith(".sample") and is_file(folder / name)]


def _points_into(hook: Path, path: str) -> bool:
    if hook.is_symlink():
        return os.path.realpath(hook).startswith(path)
    return hook.is_file() and os.fsencode(path) in hook.read_bytes()


def _replace(target: Path, source: Path) -> None:
    target.unlink(missing_ok=True)
    if is_file(source):
        shutil.copy2(source, target, follow_symlinks=False)
