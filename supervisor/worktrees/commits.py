"""Makes a child's commits again on the user's branch, without the user's uncommitted work."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees.git import Git
from pi_subagents.supervisor.worktrees.trees import SUBMODULE, Trees
from pi_subagents.supervisor.worktrees.work import Work

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


@dataclass
class Replayed:
    start: str
    head: str
    count: int = 0
    last: dict[str, str] = field(default_factory=dict)
    """Each child's own last commit, by its name."""


def replay_all(store: Trees, works: Mapping[str, Work]) -> Replayed:
    start = Git(store.folder, store.env)("rev-parse", "HEAD")
    made = Replayed(start, start)
    for name, work in works.items():
        made.head, made.last[name], count = _replay(store, name, work, made.head)
        made.count += count
    _require_room(store, made)
    return made


def export(store: Trees, made: Replayed) -> tuple[str, str]:
    """Puts them into the user's repository. Returns HEAD as it is, and as it is to be."""
    _require_room(store, made)
    store.export([made.head], [made.start], Git(store.folder, store.env).path_of("objects"))
    return made.start, made.head


def _replay(store: Trees, name: str, work: Work, onto: str) -> tuple[str, str, int]:
    """The new head, the child's last commit, and how many commits were made."""
    child = Git(work.worktree.path, store.env)
    since, last = work.fork, child("rev-parse", "HEAD")
    if (taken := work.began.merged.commit) and child.attempt(
        "merge-base", "--is-ancestor", taken, last
    ).returncode == 0:
        since = taken
    users = store.changed(work.fork, work.base).keys() - store.changed(work.fork, since).keys()
    head, count = onto, 0
    for commit in child("rev-list", "--reverse", "--first-parent", f"{since}..{last}").split():
        changed = store.changed(since, commit)
        if links := [path for path, change in changed.items() if change.mode == SUBMODULE]:
            raise Refusal(
                f"Nothing was merged: {name} has committed {listing(links)}, a submodule."
                " Merge without --commit."
            )
        # Where it committed a file of the user's, only what it added to that is its own.
        base = store.taking(since, work.base, users & changed.keys())
        tree, conflicts = store.merge(base, onto, commit, name)
        if conflicts:
            raise Refusal(
                f"Nothing was merged: the commits of {name} do not apply to HEAD in"
                f" {listing(conflicts)}. Commit your own changes there, or merge without --commit."
            )
        if store.changed(head, tree):
            head, count = _again(store, commit, tree, head), count + 1
    return head, last, count


def _require_room(store: Trees, made: Replayed) -> None:
    checkout, paths = Git(store.folder, store.env), store.changed(made.start, made.head)
    if checkout("rev-parse", "HEAD") != made.start:
        raise Refusal("Nothing was merged: HEAD moved meanwhile.")
    if any(os.path.exists(checkout.path_of(name)) for name in _UNDER_WAY):
        raise Refusal("Nothing was merged: git is in the middle of a merge or a rebase here.")
    staged = checkout.fields("diff-index", "--cached", "--name-only", "HEAD")
    if both := [path for path in staged if path in paths]:
        raise Refusal(f"Nothing was merged: you have staged changes to {listing(both)}.")


def _again(store: Trees, commit: str, tree: str, parent: str) -> str:
    """With its own author and message. The user commits it, if git knows who they are."""
    shown = store.git(
        "log", "-1", "--no-show-signature", "--date=raw", "--format=%an%n%ae%n%ad%n%B", commit
    )
    author, email, date, message = shown.split("\n", 3)
    identity = Git(store.folder, store.env).attempt("var", "GIT_COMMITTER_IDENT").stdout
    user, _, rest = os.fsdecode(identity).partition(" <")
    git = store.git.with_variables(
        GIT_AUTHOR_NAME=author,
        GIT_AUTHOR_EMAIL=email,
        GIT_AUTHOR_DATE=date,
        GIT_COMMITTER_NAME=user or author,
        GIT_COMMITTER_EMAIL=rest.partition(">")[0] or email,
    )
    arguments = ("commit-tree", "--no-gpg-sign", "-p", parent, f"{tree}^{{tree}}")
    return git.output(*arguments, stdin=os.fsencode(message)).decode().strip()
