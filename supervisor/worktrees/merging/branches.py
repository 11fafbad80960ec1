"""The branches that merges make. git's reflog tells them from the user's own."""

import os

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import repository
from pi_subagents.supervisor.worktrees.files.git import Git

REFLOG_ACTION = "pi-subagents-tui merge"
_MARK = "pi-subagents-tui: branched from"


def ref(name: str) -> str:
    return f"refs/heads/{name}"


def require_usable(git: Git, name: str) -> None:
    """It is new, or an earlier merge has made it."""
    is_valid = git.attempt("check-ref-format", ref(name)).returncode == 0
    if not is_valid or name in ("HEAD", "@") or name.startswith(("-", "pi-subagent/")):
        raise Refusal(f'"{name}" cannot be the name of a branch.')
    if name == git.branch():
        raise Refusal(f"You are on {name}. To commit there, use --commit.")
    if git.commit_of(ref(name)):
        if not first_commit(git, name):
            raise Refusal(f"You already have a branch {name}. Choose another name.")
    elif remote := git("for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{name}"):
        raise Refusal(f"There is already a branch {remote.split()[0]}. Choose another name.")


def require_not_checked_out(git: Git, name: str) -> None:
    for fields in repository.entries(git):
        if f"branch {ref(name)}" in fields:
            raise Refusal(f"{name} is checked out in {fields[0].removeprefix('worktree ')}.")


def create(git: Git, name: str, start: str, parent: str) -> None:
    """`parent` is the branch that the user is on."""
    git("update-ref", "--create-reflog", "-m", f"{_MARK} {parent}", ref(name), start, "")


def first_commit(git: Git, name: str) -> str:
    """Where a merge began it. Empty if none did."""
    commit, why = _reflog(git, name)[-1]
    return commit if why.startswith(_MARK) else ""


def parent_of(git: Git, name: str) -> str:
    return _reflog(git, name)[-1][1].removeprefix(_MARK).strip()


def made_by_merges(git: Git, name: str) -> set[str]:
    return {commit for commit, why in _reflog(git, name) if why.startswith(REFLOG_ACTION)}


def take_back(git: Git, name: str, kept: str) -> None:
    """To that commit, or altogether if it began there."""
    if (first := first_commit(git, name)) == kept:
        git("update-ref", "-d", ref(name))
    elif first:
        git("update-ref", ref(name), kept)


def _reflog(git: Git, name: str) -> list[tuple[str, str]]:
    """Each commit and the reason for it, the newest first. With no log there is one blank."""
    log = git.attempt("reflog", "--no-show-signature", "--format=%H %gs", ref(name), "--").stdout
    lines = os.fsdecode(log).removesuffix("\n").split("\n")
    return [(commit, why) for commit, _, why in (line.partition(" ") for line in lines)]
