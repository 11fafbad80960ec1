"""Has a worktree's links lead where the checkout's do, and names what does not resolve there."""

import os
from collections.abc import Iterable, Mapping

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.locations import moved
from pi_subagents.supervisor.worktrees.files.places import opened


def repoint(worktree: Worktree, paths: Iterable[str]) -> list[str]:
    """Of these, which may be any files. Returns those that had to change."""
    moves = {worktree.checkout: worktree.path}
    return [
        path
        for path in paths
        if os.path.islink(link := f"{worktree.path}/{path}")
        and repoint_one(link, f"{worktree.checkout}/{path}", moves)
    ]


def repoint_one(link: str, original: str, moves: Mapping[str, str]) -> bool:
    """An absolute one would lead back into the checkout, and one that leaves it to nothing."""
    target = os.readlink(link)
    meant = follow(os.path.normpath(os.path.join(os.path.dirname(original), target)), moves)
    if os.path.normpath(os.path.join(os.path.dirname(link), target)) == meant:
        return False
    with opened(os.path.dirname(link)):
        os.unlink(link)
        os.symlink(meant, link)
    return True


def follow(path: str, moves: Mapping[str, str]) -> str:
    """`moves` has the new place of each folder."""
    return next((e for old, new in moves.items() if (e := moved(path, old, new)) != path), path)


def unresolved(
    worktree: Worktree, links: Iterable[str], outside: Mapping[str, list[str]]
) -> list[str]:
    """`outside` has the paths that lead out of the checkout, by the file that names them."""

    def is_missing(path: str) -> bool:
        is_there = os.path.exists(f"{worktree.checkout}/{path}")
        return is_there and not os.path.exists(f"{worktree.path}/{path}")

    words, named_in = [], {path: file for file, paths in outside.items() for path in paths}
    full = {e: os.path.normpath(f"{worktree.checkout}/{e}") for e in named_in if is_missing(e)}
    if paths := [f"{full[each]} (in {named_in[each]})" for each in sorted(full)]:
        words.append(
            "The project refers to files outside it, by relative paths that do not resolve in"
            f" the worktree: {listing(paths, 5)}. They can be read by these full paths."
        )
    if paths := sorted(filter(is_missing, links)):
        words.append(f"These links lead to files that the worktree lacks: {listing(paths, 5)}.")
    return words
