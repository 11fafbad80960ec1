"""A child's own work: what its worktree holds now, against what it was given."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.data import Diffstat, Worktree
from pi_subagents.supervisor.worktrees import baseline, ignored, snapshots, trees
from pi_subagents.supervisor.worktrees.baseline import Baseline, Merged
from pi_subagents.supervisor.worktrees.git import Git
from pi_subagents.supervisor.worktrees.landing import Landing
from pi_subagents.supervisor.worktrees.snapshots import Snapshot
from pi_subagents.supervisor.worktrees.trees import SUBMODULE, Trees
from pi_subagents.supervisor.worktrees.worktree import checked, merged_ref, remove

_MOST_NAMED = 20


@dataclass(frozen=True)
class Work:
    worktree: Worktree
    began: Baseline
    fork: str
    """The last commit that it shares with the user."""
    base: str
    tree: str
    """The work is the difference between these two."""
    now: Snapshot
    undone: tuple[str, ...]
    """Where the child undid the user's uncommitted work. In `tree`, that is put back."""

    def new_ignored(self, env: Mapping[str, str]) -> list[str]:
        stamps = ignored.stamps(Git(self.worktree.path, env), self.now.submodules)
        seen = set(self.began.untracked)
        new = [p for p, at in stamps.items() if self.began.ignored.get(p) != at and p not in seen]
        return new + self.now.dependencies

    def inner_histories(self, env: Mapping[str, str]) -> list[str]:
        """The repositories that it has made, and the submodules that it has committed in."""
        inner = {path: Git(f"{self.worktree.path}/{path}", env) for path in self.now.submodules}
        return self.now.repositories + [
            path for path, git in inner.items() if _has_committed(git.wary())
        ]

    def has_left_its_branch(self, env: Mapping[str, str]) -> bool:
        """Whether that has commits which its files do not show."""
        arguments = (
            "--ignore-missing",
            f"refs/heads/{self.worktree.branch}",
            "^HEAD",
            f"^{self.fork}",
            "--",
        )
        return bool(Git(self.worktree.path, env)("rev-list", *arguments))


def of(worktree: Worktree, store: Trees, given_up: Collection[str] = ()) -> Work:
    git = checked(worktree, store.env)
    store.borrow(baseline.objects_of(worktree.path))
    began = baseline.read(worktree.path)
    if began is None:
        merged = Merged(git.commit_of(merged_ref(worktree)) or "")
        began = Baseline(worktree.base, worktree.base, worktree.base, merged=merged)
    now = snapshots.take(store, worktree.path, enters_repositories=True)
    fork, base = _fork(worktree, began, git), began.ready
    if fork != began.head:  # It has rebased, or the user has merged its branch.
        links = [p for p, c in store.changed(began.head, fork).items() if c.mode == SUBMODULE]
        base = store.merge_preferring(began.head, store.taking(fork, began.head, links), base)
    restored, undone = _with_the_users_work(store, began, now)
    began = replace(began, given_up=(*began.given_up, *(p for p in undone if p in given_up)))
    undone = [path for path in undone if path not in began.given_up]
    tree = store.taking(now.tree, restored, set(undone))
    return Work(worktree, began, fork, base, tree, now, tuple(undone))


def _fork(worktree: Worktree, began: Baseline, git: Git) -> str:
    users = Git(worktree.checkout, git.env).commit_of("HEAD") or began.head
    shared = git.attempt("merge-base", "HEAD", users).stdout.decode().strip()
    if not shared or shared == began.head:
        return began.head
    is_later = git.attempt("merge-base", "--is-ancestor", began.head, shared).returncode == 0
    return shared if is_later else began.head


def _with_the_users_work(store: Trees, began: Baseline, now: Snapshot) -> tuple[str, list[str]]:
    """Its tree with the user's uncommitted work put back, and the files where that was needed.

    Nothing tells a `git reset` or `git clean` from a wish, and the user may have no other copy.
    """
    users, inner = began.users or began.copied, tuple(f"{path}/" for path in now.submodules)
    given = {path for path in store.changed(began.head, users) if not path.startswith(inner)}
    if given.isdisjoint(store.changed(began.ready, now.tree)):
        return now.tree, []
    restored = store.merge_preferring(began.head, now.tree, users)
    touched = given & store.changed(began.ready, now.tree).keys()
    return restored, [path for path in store.changed(now.tree, restored) if path in touched]


def inspect(worktree: Worktree, env: Mapping[str, str], *, stays: bool = False) -> Worktree:
    """The report on an ended child's worktree, which is removed if it holds nothing at all."""
    git, branch = checked(worktree, env), f"refs/heads/{worktree.branch}"
    Landing(git).recover()
    with trees.temporary(worktree.path, env) as store:
        work = of(worktree, store)
        counts = [each.split("\t", 2) for each in numstat(store, work)]
        # What the user had not committed is not the child's to commit.
        uncommitted = store.changed(git("rev-parse", "HEAD"), work.tree).keys()
        is_loose = not uncommitted.isdisjoint(path for _, _, path in counts)
    added, removed = (sum(int(c[side]) for c in counts if c[side] != "-") for side in (0, 1))
    worktree = replace(
        worktree,
        commits=int(git("rev-list", "--count", "HEAD", branch, f"^{work.fork}", "--")),
        dirty=is_loose or bool(work.new_ignored(env)),
        diffstat=Diffstat(len(counts), added, removed),
        undone=work.undone[:_MOST_NAMED],
    )
    on_branch = git.attempt("symbolic-ref", "HEAD").stdout.decode().strip() == branch
    # Commits that it made and then left are only in its reflog, which goes with it.
    has_history = worktree.commits or _has_committed(git) or work.inner_histories(env)
    # Undoing what was merged is work too.
    holds_work = counts or worktree.dirty or work.undone or has_history or work.began.merged.tree
    return worktree if holds_work or stays or not on_branch else remove(worktree, env)


def _has_committed(git: Git) -> bool:
    steps = git("reflog", "--no-show-signature", "--format=%gs", "HEAD", "--").split("\n")
    return any(not step.startswith(("reset", "clone", "checkout")) for step in steps if step)


def numstat(store: Trees, work: Work) -> list[str]:
    return store.git.fields("diff-tree", "-r", "--no-renames", "--numstat", work.base, work.tree)
