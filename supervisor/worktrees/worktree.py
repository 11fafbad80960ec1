"""Making a child's worktree, reporting on it and removing it. What holds work is never removed."""

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees.git import Git

_EXCLUDE = b"/.worktrees/"
_ENTRY_POINTS = ("index.ts", "index.js", "package.json")
_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


def exclusively() -> asyncio.Lock:
    """git's worktree commands trip over each other's half-made entries."""
    return _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


def folder_of(worktree: Worktree) -> str:
    return str(Path(worktree.path, worktree.subfolder))


def source_of(worktree: Worktree) -> Path:
    """The parent's folder, which `folder_of` mirrors."""
    return Path(worktree.checkout, worktree.subfolder)


def merged_ref(worktree: Worktree) -> str:
    """Names the child's work as it was last merged."""
    return f"refs/pi-subagent-merged/{Path(worktree.path).name}"


async def create(cwd: str, launch_id: str, env: Mapping[str, str]) -> Worktree:
    git = Git(cwd, env)
    if (await git.attempt("rev-parse", "--show-toplevel")).returncode != 0:
        raise Refusal(f"A worktree needs a git checkout, and {cwd} is in none.")
    if await git("rev-parse", "--show-superproject-working-tree"):
        raise Refusal(f"A worktree cannot be made in a submodule, and {cwd} is in one.")
    checkout, name = await git("rev-parse", "--show-toplevel"), f"subagent-{launch_id}"
    async with exclusively():
        listed = await git("worktree", "list", "--porcelain", "-z")
    primary = listed.partition("\0")[0].removeprefix("worktree ")
    path, subfolder = (
        os.path.join(primary, ".worktrees", name),
        await git("rev-parse", "--show-prefix"),
    )
    return await restore(Worktree(path, f"pi-subagent/{name}", "", checkout, subfolder), env)


async def restore(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
    """The worktree as it stands, or made again: on its branch if that is left, else from HEAD."""
    if not _exists(worktree):
        async with exclusively():
            worktree = await _add(worktree, Git(worktree.checkout, env))
    try:
        os.makedirs(folder_of(worktree), exist_ok=True)  # It may hold no committed file.
    except OSError as error:
        raise Refusal(f"Cannot make {folder_of(worktree)}: {error.strerror}.") from error
    return replace(worktree, pruned=False, merged=False)


async def _add(worktree: Worktree, git: Git) -> Worktree:
    await _exclude(git)
    if await git.commit_of(f"refs/heads/{worktree.branch}"):
        await git("worktree", "add", "--force", worktree.path, worktree.branch)
        return worktree
    head = await git.commit_of("HEAD")
    if head is None:
        raise Refusal(f"A worktree needs a commit to start from, and {git.folder} has none yet.")
    was_there = os.path.lexists(worktree.path)
    try:
        await git("worktree", "add", "--no-track", "-b", worktree.branch, worktree.path, head)
    except Refusal as error:  # A failed post-checkout hook leaves both behind.
        if not was_there:
            await git.attempt("worktree", "remove", "--force", worktree.path)
        await git.attempt("update-ref", "-d", f"refs/heads/{worktree.branch}", head)
        raise Refusal(f"The worktree could not be set up. {error}") from error
    return replace(worktree, base=head, commits=0, dirty=False)


async def _exclude(git: Git) -> None:
    path = Path(await git.path_of("info/exclude"))
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab+") as file:
            file.seek(0)
            if _EXCLUDE not in file.read().split():
                file.write(b"\n" + _EXCLUDE + b"\n")
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}.") from error


def missing_extensions(worktree: Worktree) -> tuple[str, ...]:
    """The checkout's Pi extensions that git did not bring along. One may be a permission gate."""
    ours, theirs = (
        source_of(worktree) / ".pi",
        Path(folder_of(worktree), ".pi"),
    )
    settings = ours / "settings.json"
    left_behind = settings.exists() and not (theirs / settings.name).exists()
    if left_behind and re.search(
        rb'"(extensions|packages)"\s*:\s*\[\s*[^\s\]]', settings.read_bytes()
    ):
        raise Refusal(f"{settings} loads extensions that a worktree would lack. Commit it first.")
    return tuple(
        str(path)
        for path in sorted(ours.glob("extensions/*"))
        if not (theirs / "extensions" / path.name).exists()
        and (
            path.suffix in (".ts", ".js") or any((path / entry).exists() for entry in _ENTRY_POINTS)
        )
    )


async def checkout_is_dirty(worktree: Worktree, env: Mapping[str, str]) -> bool:
    return bool(await Git(worktree.checkout, env)("status", "--porcelain", "-unormal"))


async def settle(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
    """The report on an ended child's worktree, which is removed if it holds nothing at all."""
    git, branch = checked(worktree, env), f"refs/heads/{worktree.branch}"
    commits = int(await git("rev-list", "--count", "HEAD", branch, f"^{worktree.base}", "--"))
    status = ("status", "--porcelain", "--ignored", "-unormal", "--ignore-submodules=none")
    worktree = replace(worktree, commits=commits, dirty=bool(await git(*status)))
    on_branch = (await git.attempt("symbolic-ref", "HEAD")).stdout.decode().strip() == branch
    # Commits that it made and then left are only in its reflog, which goes with it.
    visited = set((await git("reflog", "--format=%H", "HEAD", "--")).split())
    if commits or worktree.dirty or not on_branch or visited - {worktree.base}:
        return worktree
    if await git.commit_of(merged_ref(worktree)):
        return worktree  # Undoing what was merged is work too.
    with suppress(Refusal):
        return await remove(worktree, env, force=False)
    return worktree


async def remove(worktree: Worktree, env: Mapping[str, str], *, force: bool) -> Worktree:
    # From the primary checkout: the parent's may be a linked one that is gone.
    git = Git(str(Path(worktree.path).parents[1]), env)
    async with exclusively():
        if os.path.lexists(worktree.path):
            await git("worktree", "remove", *["--force"] * force, worktree.path)
        else:
            await git.attempt("worktree", "remove", worktree.path)
        await git("update-ref", "-d", f"refs/heads/{worktree.branch}")
        await git("update-ref", "-d", merged_ref(worktree))
        with suppress(OSError):
            Path(worktree.path).parent.rmdir()
    return replace(worktree, pruned=True)


def checked(worktree: Worktree, env: Mapping[str, str]) -> Git:
    """Without its `.git`, git would quietly act on the checkout around it."""
    if not _exists(worktree):
        raise Refusal(f"The worktree {worktree.path} is gone.")
    return Git(worktree.path, env)


def describe(worktree: Worktree) -> str:
    place = f"Worktree {worktree.path}, branch {worktree.branch}"
    if worktree.pruned:
        return f"{place}: it held nothing and was removed."
    state = "uncommitted files" if worktree.dirty else "nothing uncommitted"
    return f"{place}: {counted(worktree.commits, 'commit')}, {state}. It is kept, and not merged."


def _exists(worktree: Worktree) -> bool:
    return os.path.isfile(os.path.join(worktree.path, ".git"))
