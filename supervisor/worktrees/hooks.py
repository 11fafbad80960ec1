"""Keeps the user's git hooks, settings and Python from pointing into a worktree, which will go.

All worktrees share them, and installers such as `pre-commit install` write their own path there.
"""

import filecmp
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import editable
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.places import is_file
from pi_subagents.supervisor.worktrees.worktree import PREFIX


def save(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Into the store. What a sibling's set-up has just changed stays as it was last saved."""
    git, saved = Git(worktree.checkout, env), Path(worktree.store, "hooks")
    any_worktree = os.path.join(os.path.dirname(worktree.path), PREFIX)
    saved.mkdir(parents=True, exist_ok=True)
    with git.registry_lock():
        folder = Path(git.path_of("hooks"))
        has_hooks = folder.is_dir() or not git.setting("core.hooksPath")
        is_sound = has_hooks and not _settings_naming(git, any_worktree)
        if is_sound or not saved.with_name("config").exists():
            shutil.copyfile(git.path_of("config"), saved.with_name("config"))
        if str(folder).startswith(any_worktree):
            return
        for name in {*_hooks_in(folder), *_hooks_in(saved)}:
            if not _points_into(folder / name, any_worktree):
                _replace(saved / name, folder / name)


def restore(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Put back each that points into this worktree. Its project may be gone."""
    git, saved = Git(worktree.checkout, env), Path(worktree.store, "hooks")
    editable.point_back(worktree)
    with suppress(Refusal), git.registry_lock():
        _restore_settings(worktree, git, saved.with_name("config"))
        folder = Path(git.path_of("hooks"))
        for name in (e for e in _hooks_in(folder) if _points_into(folder / e, worktree.path)):
            _replace(folder / name, saved / name)
            for moved_aside in set(_hooks_in(folder)) - {name, *_hooks_in(saved)}:
                with suppress(OSError):
                    if filecmp.cmp(folder / moved_aside, folder / name, shallow=False):
                        (folder / moved_aside).unlink()


def _restore_settings(worktree: Worktree, git: Git, saved: Path) -> None:
    names = set(_settings_naming(git, worktree.path))
    now = _settings(git, "--local")
    if chosen := now.get("core.hookspath"):  # As after `husky init`, whose folder is ignored.
        has_it = [
            os.path.isdir(os.path.join(e, chosen)) for e in (worktree.checkout, worktree.path)
        ]
        if has_it == [False, True]:
            names.add("core.hookspath")
    # Half of a filter's settings would break git.
    sections = {name.rpartition(".")[0] for name in names if name.count(".") > 1}
    names.update(name for name in now if name.rpartition(".")[0] in sections)
    earlier = _settings(git, "--file", str(saved)) if names and saved.exists() else {}
    for name in (each for each in names if now[each] != earlier.get(each)):
        if name in earlier:
            git("config", "--replace-all", name, earlier[name])
        else:
            git("config", "--unset-all", name)


def _settings(git: Git, *source: str) -> dict[str, str]:
    entries = (each.partition("\n") for each in git.fields("config", *source, "--list"))
    return {name: value for name, _, value in entries}


def _settings_naming(git: Git, path: str) -> list[str]:
    now = _settings(git, "--local")
    return [name for name in now if path in now[name] and not name.startswith("includeif.")]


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
