"""A worktree as git knows it: its entry in the repository, its index, and what it ignores.

The entry is locked, so that `git worktree prune` spares it where our folder cannot be seen. The
lock's reason also tells a worktree that a stop or a crash left half made from a whole one.
"""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import is_checkout, is_inside
from pi_subagents.supervisor.worktrees.baseline import data_folder
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.worktree import exists

_HALF_MADE = "pi-subagents-tui is setting it up"
_WHOLE = "it holds a subagent's work, and `pi-subagents-tui discard` removes it"
_KEYS_OF_FILTERS = ("git-crypt",)
"""Folders that a filter looks for in each worktree's own git folder."""


def head_of(git: Git) -> str:
    head = git.commit_of("HEAD")
    if head is None:
        raise Refusal(f"A worktree needs a commit to start from, and {git.folder} has none yet.")
    return head


def tip_of(worktree: Worktree, git: Git) -> str | None:
    return git.commit_of(f"refs/heads/{worktree.branch}")


def entries(git: Git) -> list[list[str]]:
    with git.registry_lock():
        listed = git("worktree", "list", "--porcelain", "-z")
    return [each.split("\0") for each in listed.split("\0\0")]


def add(worktree: Worktree, checkout: Git, start: str, folder: str = "") -> None:
    """With no files, and half made. A new branch begins at `start`."""
    command = ("worktree", "add", "--no-checkout", "--lock", "--reason", _HALF_MADE, "-f", "-f")
    folder = folder or worktree.path
    with checkout.registry_lock():
        if tip_of(worktree, checkout):
            checkout(*command, folder, worktree.branch)
        else:
            checkout(*command, "--no-track", "-b", worktree.branch, folder, start)
    own = _git_folder(Git(folder, checkout.env))
    for name in _KEYS_OF_FILTERS:
        if os.path.isdir(keys := checkout.path_of(name)):
            (own / name).symlink_to(os.path.relpath(keys, own))


def mark_whole(inside: Git) -> None:
    (_git_folder(inside) / "locked").write_text(f"{_WHOLE}\n")


def is_half_made(worktree: Worktree, env: Mapping[str, str]) -> bool:
    own = {f"worktree {os.path.realpath(worktree.path)}", f"locked {_HALF_MADE}"}
    return any(own <= set(fields) for fields in entries(Git(worktree.primary, env)))


def forget(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Once its folder is gone. So may its project be."""
    git = Git(worktree.primary, env)
    with suppress(Refusal), git.registry_lock():
        git.attempt("worktree", "remove", "--force", "--force", worktree.path)
        git.attempt("config", "--local", "--remove-section", _section(worktree))


def attached(worktree: Worktree, env: Mapping[str, str]) -> Git:
    """Its project may have moved, forgotten it or been cloned anew."""
    if not exists(worktree):  # git would quietly act on any checkout around it.
        raise Refusal(f"The worktree {worktree.path} is gone.")
    git, checkout = Git(worktree.path, env), Git(worktree.checkout, env)
    if not is_checkout(worktree.checkout):
        raise Refusal(
            f"{worktree.checkout} is gone. If it has moved, run this from its new place."
            f" The child's files are in {worktree.path}."
        )
    if not _works(git):
        checkout.attempt("worktree", "repair", worktree.path)
        if not _works(git):
            _add_again(worktree, checkout)
    return git


def _add_again(worktree: Worktree, checkout: Git) -> None:
    """git adds only an empty folder, so the entry is made for one and then handed over."""
    start = checkout.commit_of(worktree.base) or head_of(checkout)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(worktree.path)) as near:
        empty = os.path.join(near, os.path.basename(worktree.path))
        add(worktree, checkout, start, empty)
        mark_whole(inside := Git(empty, checkout.env))
        fill_index(inside, checkout)
        link = os.fsencode(f"gitdir: {_git_folder(inside)}\n")
        Path(worktree.path, ".git").write_bytes(link)
    checkout("worktree", "repair", worktree.path)
    _include_settings(worktree, checkout)


def clone_submodule(source: Git, target: str) -> None:
    """With no files, and no remote, so that nothing is pushed into the user's."""
    allowed = Git(source.folder, source.env, options=("-c", "protocol.file.allow=always"))
    options = ("--quiet", "--no-checkout", "--no-hardlinks", "--origin", "origin")
    allowed("clone", *options, "--", source.folder, target)
    clone = Git(target, source.env, options=("-c", f"core.hooksPath={os.devnull}"))
    clone("update-ref", "--no-deref", "-m", "checkout", "HEAD", head_of(source))
    clone("remote", "remove", "origin")


def fill_index(inside: Git, users: Git) -> set[str]:
    """From its HEAD. What the user has told git to overlook stays so. Returns what it tracks."""
    inside("read-tree", "--no-recurse-submodules", "HEAD")
    tracked, (assumed, skipped) = set(inside.fields("ls-files")), users.marked()
    inside.feed(tracked.intersection(assumed), "update-index", "--assume-unchanged", "--stdin")
    overlook(inside, tracked.intersection(skipped))
    return tracked


def overlook(inside: Git, tracked: Collection[str]) -> None:
    inside.feed(tracked, "update-index", "--skip-worktree", "--stdin")


def refresh_index(inside: Git) -> None:
    """Otherwise `git reset` would take every file for changed, and write it through its filters."""
    inside.attempt("update-index", "-q", "--ignore-submodules", "--refresh")


def hide(worktree: Worktree, checkout: Git, paths: Collection[str]) -> None:
    """Have this worktree alone ignore these too, so that `git add -A` does not take them."""
    folder = Path(data_folder(worktree.path))
    own = os.fsencode("".join(_patterns_for(worktree, path) for path in paths))
    if not (folder / "ignore").exists():
        (folder / "ignore").write_bytes(_users_patterns(checkout) + b"\n")
        _write_settings(folder, checkout)
        _include_settings(worktree, checkout)
    if not paths:
        return
    with (folder / "ignore").open("ab") as file:
        file.write(own)
    # A `!` rule in .gitignore outranks ours. An empty entry that git is told to skip does as well.
    inside = Git(worktree.path, checkout.env, options=("--literal-pathspecs",))
    untracked = inside.fields("ls-files", "--others", "--exclude-standard")
    if visible := set(paths).intersection(untracked):
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        inside.output("add", "--intent-to-add", *from_stdin, stdin=os.fsencode("\0".join(visible)))
        overlook(inside, visible)


def own_hooks_folder(checkout: Git) -> str:
    """Its path from the top if it is among the working files, where a worktree has its own."""
    chosen = checkout.setting("core.hooksPath")
    path = os.path.normpath(chosen)
    is_elsewhere = os.path.isabs(path) or is_inside(path, "..") or is_inside(path, ".git")
    return "" if not chosen or is_elsewhere else path


def _patterns_for(worktree: Worktree, path: str) -> str:
    """A folder that takes a file's place is the child's own."""
    pattern = re.sub(r"([\\*?\[ !#])", r"\\\1", path).replace("\n", "?")
    place = f"{worktree.path}/{path}"
    is_folder = os.path.isdir(place) and not os.path.islink(place)
    return f"/{pattern}\n" if is_folder else f"/{pattern}\n!/{pattern}/\n"


def _write_settings(folder: Path, checkout: Git) -> None:
    write = ("config", "--file", str(folder / "config"))
    checkout(*write, "core.excludesFile", str(folder / "ignore"))
    chosen = checkout.setting("core.hooksPath")
    if chosen and not os.path.isabs(chosen) and not own_hooks_folder(checkout):
        checkout(*write, "core.hooksPath", checkout.path_of("hooks"))


def _include_settings(worktree: Worktree, checkout: Git) -> None:
    settings = os.path.join(data_folder(worktree.path), "config")
    with checkout.registry_lock():
        checkout("config", "--local", f"{_section(worktree)}.path", settings)


def _section(worktree: Worktree) -> str:
    """Unlike `extensions.worktreeConfig`, this changes nothing for any other worktree."""
    return f"includeIf.gitdir:**/worktrees/{os.path.basename(worktree.path)}"


def _users_patterns(git: Git) -> bytes:
    usual = git.env.get("XDG_CONFIG_HOME") or f"{git.env.get('HOME')}/.config"
    chosen = git.setting("core.excludesFile") or f"{usual}/git/ignore"
    with suppress(OSError):
        return Path(git.folder, chosen).read_bytes()
    return b""


def _git_folder(git: Git) -> Path:
    return Path(git("rev-parse", "--absolute-git-dir"))


def _works(git: Git) -> bool:
    return git.attempt("rev-parse", "--git-dir").returncode == 0
