"""The files that git ignores: those that a worktree is given, and those that a child has made."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.worktrees import dependencies
from pi_subagents.supervisor.worktrees.baseline import data_folder
from pi_subagents.supervisor.worktrees.git import Git

_NOT_SETTINGS = re.compile(r"(^|/)\.pi/(npm|git|sessions|agent)/|\.jsonl$|\.lock/")


def copy_included(worktree: Worktree, checkout: Git) -> list[str]:
    """Those that `.worktreeinclude` names, and Pi's settings, which may hold a gate's rules."""
    source = Path(worktree.checkout, worktree.subfolder)
    settings = [*source.glob(".pi/**/*"), *source.glob(".mcp.json")]
    paths = [str(each.relative_to(worktree.checkout)) for each in settings if each.is_file()]
    paths = [path for path in paths if not _NOT_SETTINGS.search(path)]
    if os.path.exists(listed := os.path.join(worktree.checkout, ".worktreeinclude")):
        paths += checkout.fields("ls-files", "--others", "--ignored", f"--exclude-from={listed}")
    copied = []
    for path in paths:
        original, copy = Path(worktree.checkout, path), Path(worktree.path, path)
        is_rebuilt = any(
            dependencies.is_rebuilt(str(each)) for each in original.parents[: path.count("/")]
        )
        if original.is_file() and not is_rebuilt and not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(original, copy)
            copied.append(path)
    return copied


def stamps(git: Git, submodules: Iterable[str]) -> dict[str, tuple[int, int]]:
    """The time and size of each, apart from dependencies and caches."""
    found = {}
    for repository in (git.folder, *(os.path.join(git.folder, each) for each in submodules)):
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        for path in Git(repository, git.env).wary().fields("ls-files", *options):
            for file in _files_in(os.path.join(repository, path.rstrip("/"))):
                with suppress(FileNotFoundError):
                    status = os.lstat(file)
                    found[os.path.relpath(file, git.folder)] = status.st_mtime_ns, status.st_size
    return found


def _files_in(path: str) -> Iterator[str]:
    if not os.path.isdir(path) or os.path.islink(path):
        yield path
    elif not dependencies.is_rebuilt(path):
        for name in os.listdir(path):
            yield from _files_in(os.path.join(path, name))


def hide(worktree: Worktree, checkout: Git, paths: Collection[str]) -> None:
    """Have this worktree alone ignore them, so that `git add -A` does not take them."""
    folder = Path(data_folder(worktree.path))
    patterns = (re.sub(r"([\\*?\[ !#])", r"\\\1", path).replace("\n", "?") for path in paths)
    own = "".join(f"/{pattern}\n" for pattern in patterns)
    (folder / "ignore").write_bytes(_users_patterns(checkout) + b"\n" + os.fsencode(own))
    checkout(
        "config", "--file", str(folder / "config"), "core.excludesFile", str(folder / "ignore")
    )
    with checkout.registry_lock():
        checkout("config", "--local", f"{_section(worktree)}.path", str(folder / "config"))
    # A `!` rule in .gitignore outranks ours. An empty entry that git is told to skip does as well.
    inside = Git(worktree.path, checkout.env, options=("--literal-pathspecs",))
    visible = set(paths).intersection(
        inside.fields("ls-files", "--others", "--exclude-standard") if paths else ()
    )
    if visible:
        listed = b"\0".join(map(os.fsencode, visible))
        inside.output(
            "add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=listed
        )
        inside.feed(visible, "update-index", "--skip-worktree", "--stdin")


def stop_hiding(worktree: Worktree, checkout: Git) -> None:
    checkout.attempt("config", "--local", "--remove-section", _section(worktree))


def _section(worktree: Worktree) -> str:
    """Unlike `extensions.worktreeConfig`, this changes nothing for any other worktree."""
    return f"includeIf.gitdir:**/worktrees/{os.path.basename(worktree.path)}"


def _users_patterns(git: Git) -> bytes:
    chosen = os.fsdecode(git.attempt("config", "--path", "core.excludesFile").stdout).strip()
    usual = git.env.get("XDG_CONFIG_HOME") or f"{git.env.get('HOME')}/.config"
    with suppress(OSError):
        return Path(git.folder, chosen or f"{usual}/git/ignore").read_bytes()
    return b""
