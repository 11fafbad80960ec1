"""The branches that merges make. git's reflog tells them from the user's own."""

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import repository
from pi_subagents.supervisor.worktrees.files.git import Git

_MARK = "pi-subagents-tui: made for a merge"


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


def create(git: Git, name: str, start: str) -> None:
    git("update-ref", "--create-reflog", "-m", _MARK, ref(name), start, "")


def first_commit(git: Git, name: str) -> str:
    """Where a merge began it. Empty if none did."""
    log = git.attempt("reflog", "--no-show-signature", "--format=%H %gs", ref(name), "--").stdout
    commit, _, why = log.decode(errors="replace").strip().rpartition("\n")[2].partition(" ")
    return commit if why == _MARK else ""


def take_back(git: Git, name: str, kept: str) -> None:
    """To that commit, or altogether if it began there."""
    if (first := first_commit(git, name)) == kept:
        git("update-ref", "-d", ref(name))
    elif first:
        git("update-ref", ref(name), kept)
