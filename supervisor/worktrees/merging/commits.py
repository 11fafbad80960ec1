"""Makes a child's commits again on the user's branch, without the user's uncommitted work."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees.files import filters
from pi_subagents.supervisor.worktrees.files.git import SUBMODULE
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work


@dataclass
class Replayed:
    start: str
    head: str
    count: int = 0
    last: dict[str, str] = field(default_factory=dict)
    """Each child's own last commit, by its name."""


def replay_all(history: Trees, works: Mapping[str, Work]) -> Replayed:
    start = history.checkout("rev-parse", "HEAD")
    made = Replayed(start, start)
    for name, work in works.items():
        made.head, made.last[name], count = _replay(history, name, work, made.head)
        made.count += count
    _require_room(history, made)
    return made


def export(history: Trees, made: Replayed) -> tuple[str, str]:
    """Puts them into the user's repository. Returns HEAD as it is, and as it is to be."""
    _require_room(history, made)
    history.export(made.head, made.start)
    return made.start, made.head


def _replay(history: Trees, name: str, work: Work, onto: str) -> tuple[str, str, int]:
    """The new head, the child's last commit, and how many commits were made."""
    child = work.git
    since, last = work.fork, child("rev-parse", "HEAD")
    if (taken := work.began.merged.commit) and child.is_ancestor(taken, of=last):
        since = taken
    users, settled = history.changed(work.committed, work.base), history.changed(work.fork, since)
    head, count = onto, 0
    for commit in child("rev-list", "--reverse", "--first-parent", f"{since}..{last}").split():
        # One from before it merged the user's later commits must not seem to take those back.
        start = child.merge_base(since, commit) or since
        changed = history.changed(start, commit)
        if links := [path for path, change in changed.items() if change.mode == SUBMODULE]:
            raise Refusal(
                f"Nothing was merged: {name} has committed {listing(links)}, a submodule."
                " Merge without --commit."
            )
        # Where it committed a file of the user's, only what it added to that is its own.
        both = {path: users[path] for path in changed if path in users and path not in settled}
        if both and start != since and commit != last:  # Those are as of a later commit of theirs.
            continue
        base = history.with_files(start, filters.committed(history, both))
        tree, conflicts = history.merge(base, onto, commit, name)
        if conflicts and commit != last:  # A later one may resolve it, and then holds this too.
            continue
        if conflicts:
            raise Refusal(
                f"Nothing was merged: the commits of {name} do not apply to HEAD in"
                f" {listing(conflicts)}. Merge without --commit, or first commit"
                " any changes of yours there."
            )
        if history.changed(head, tree):
            head, count = _again(history, commit, tree, head), count + 1
    return head, last, count


def _require_room(history: Trees, made: Replayed) -> None:
    checkout, paths = history.checkout, history.changed(made.start, made.head)
    if checkout("rev-parse", "HEAD") != made.start:
        raise Refusal("Nothing was merged: HEAD moved meanwhile.")
    staged = checkout.fields("diff-index", "--cached", "--name-only", "HEAD")
    if both := [path for path in staged if path in paths]:
        raise Refusal(f"Nothing was merged: you have staged changes to {listing(both)}.")


def _again(history: Trees, commit: str, tree: str, parent: str) -> str:
    """With its own author and message. The user commits it, if git knows who they are."""
    options = ("-1", "--no-show-signature", "--date=raw", "--format=%an%n%ae%n%ad%n%B")
    author, email, date, message = history.git("log", *options, commit).split("\n", 3)
    identity = history.checkout.attempt("var", "GIT_COMMITTER_IDENT").stdout
    user, _, rest = os.fsdecode(identity).partition(" <")
    git = history.git.with_variables(
        GIT_AUTHOR_NAME=author,
        GIT_AUTHOR_EMAIL=email,
        GIT_AUTHOR_DATE=date,
        GIT_COMMITTER_NAME=user or author,
        GIT_COMMITTER_EMAIL=rest.partition(">")[0] or email,
    )
    arguments = ("commit-tree", "--no-gpg-sign", "-p", parent, f"{tree}^{{tree}}")
    return git.output(*arguments, stdin=os.fsencode(message)).decode().strip()
