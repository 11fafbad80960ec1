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
        folder, settings = Path(git.path_of("hooks")), _settings(git, "--local")
        if baseline.read_file(worktree.path, _FILE, _AtFirst) is None:
            baseline.write_file(worktree.path, _FILE, _AtFirst(settings.get(_HOOKS, [""])[-1]))
        if not _naming(settings, any_worktree):
            shutil.copyfile(git.path_of("config"), Path(worktree.store, "config"))
        if str(folder).startswith(any_worktree):
            return
        for name in _hooks_in(folder) | _hooks_in(saved):
            if not _points_into(folder / name, any_worktree):
                _replace(saved / name, folder / name)


def restore(worktree: Worktree, env: Mapping[str, str], *, is_going: bool = False) -> None:
    """Put back each that points into this worktree. Its project may be gone."""
    git = Git(worktree.checkout, env)
    editable.point_back(worktree)
    with suppress(Refusal), git.registry_lock():
        _restore_settings(worktree, git)
        _restore_hooks_folder(worktree, git, is_going=is_going)
        _restore_hooks(worktree, git)


def _restore_settings(worktree: Worktree, git: Git) -> None:
    now, saved = _settings(git, "--local"), Path(worktree.store, "config")
    if not (names := _naming(now, worktree.path)):
        return
    earlier = _settings(git, "--file", str(saved)) if saved.exists() else {}
    # Half of a filter's settings would break git.
    filters = {name.rpartition(".")[0] for name in names if name.startswith("filter.")}
    for name, values in now.items():
        is_filters, before = name.rpartition(".")[0] in filters, earlier.get(name, [])
        if name in names or is_filters:
            unwanted = {e for e in values if worktree.path in e or (is_filters and e not in before)}
            for value in (each for each in before if each not in values):
                git("config", "--add", name, value)
            for value in unwanted:
                git("config", "--fixed-value", "--unset-all", name, value)


def _restore_hooks_folder(worktree: Worktree, git: Git, *, is_going: bool) -> None:
    """`husky init` chooses one that only the worktree has, and that no merge brings."""
    chosen = _settings(git, "--local").get(_HOOKS, [""])[-1]
    at_first = baseline.read_file(worktree.path, _FILE, _AtFirst)
    if not chosen or at_first is None or chosen == (before := at_first.hooks_path):
        return
    if os.path.isdir(os.path.join(worktree.checkout, chosen)):
        return
    if not os.path.isdir(os.path.join(worktree.path, chosen)):
        return
    visible = ("--cached", "--others", "--exclude-standard", "--", chosen)
    if is_going or not Git(worktree.path, git.env).fields("ls-files", *visible):
        git("config", *(("--replace-all", _HOOKS, before) if before else ("--unset-all", _HOOKS)))


def _restore_hooks(worktree: Worktree, git: Git) -> None:
    """An installer may have kept the user's own under another name, and that copy goes."""
    folder, saved = Path(git.path_of("hooks")), Path(worktree.store, "hooks")
    for name in (each for each in _hooks_in(folder) if _points_into(folder / each, worktree.path)):
        _replace(folder / name, saved / name)
        for moved_aside in _hooks_in(folder) - _hooks_in(saved) - {name}:
            with suppress(OSError):
                if filecmp.cmp(folder / moved_aside, folder / name, shallow=False):
                    (folder / moved_aside).unlink()


def _settings(git: Git, *source: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, _, value in (e.partition("\n") for e in git.fields("config", *source, "--list")):
        values.setdefault(name, []).append(value)
    return values


def _naming(settings: Mapping[str, list[str]], path: str) -> set[str]:
    """Those with this path in a value, apart from the includes that we add."""
    names = (name for name in settings if not name.startswith("includeif."))
    return {name for name in names if any(path in value for value in settings[name])}


def _hooks_in(folder: Path) -> set[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return {name for name in names if not name.endswith(".sample") and is_file(folder / name)}


def _points_into(hook: Path, path: str) -> bool:
    if hook.is_symlink():
        return os.path.realpath(hook).startswith(path)
    return hook.is_file() and os.fsencode(path) in hook.read_bytes()


def _replace(target: Path, source: Path) -> None:
    target.unlink(missing_ok=True)
    if is_file(source):
        shutil.copy2(source, target, follow_symlinks=False)
