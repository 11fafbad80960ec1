"""A child's own work: what its worktree holds now, against what it was given."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.data import Diffstat, Worktree
from pi_subagents.supervisor.worktrees import baseline, ignored, snapshots, trees
from pi_subagents.supervisor.worktrees.baseline import Baseline
from pi_subagents.supervisor.worktrees.git import Git
from pi_subagents.supervisor.worktrees.landing import Landing
from pi_subagents.supervisor.worktrees.snapshots import Snapshot
from pi_subagents.supervisor.worktrees.trees import SUBMODULE, Trees
from pi_subagents.supervisor.worktrees.worktree import checked, merged_ref, remove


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
    dropped: list[str]
    """The user's uncommitted files that the child reset or cleaned away. That is no work."""

    def new_ignored(self, env: Mapping[str, str]) -> list[str]:
        stamps = ignored.stamps(Git(self.worktree.path, env), self.now.submodules)
        seen = set(self.began.untracked)
        return [p for p, at in stamps.items() if self.began.ignored.get(p) != at and p not in seen]


def of(worktree: Worktree, store: Trees) -> Work:
    git = checked(worktree, store.env)
    store.borrow(baseline.objects_of(worktree.path))
    began = baseline.read(worktree.path)
    if began is None:
        merged = git.commit_of(merged_ref(worktree)) or ""
        began = Baseline(worktree.base, worktree.base, worktree.base, merged=merged)
    now = snapshots.take(store, worktree.path, enters_repositories=True)
    fork, base = _fork(worktree, began, git), began.ready
    if fork != began.head:  # It has rebased, or the user has merged its branch.
        links = [p for p, c in store.changed(began.head, fork).items() if c.mode == SUBMODULE]
        base = store.merge_preferring(began.head, store.taking(fork, began.head, links), base)
    dropped = _dropped(store, began, fork, base, now.tree)
    return Work(
        worktree, began, fork, base, store.taking(now.tree, base, set(dropped)), now, dropped
    )


def _fork(worktree: Worktree, began: Baseline, git: Git) -> str:
    users = Git(worktree.checkout, git.env).commit_of("HEAD") or began.head
    shared = git.attempt("merge-base", "HEAD", users).stdout.decode().strip()
    if not shared or shared == began.head:
        return began.head
    is_later = git.attempt("merge-base", "--is-ancestor", began.head, shared).returncode == 0
    return shared if is_later else began.head


def _dropped(store: Trees, began: Baseline, fork: str, base: str, now: str) -> list[str]:
    """`git stash`, `git reset --hard` and `git clean -x` would otherwise undo the user's work."""
    given, still = store.changed(fork, base), store.changed(fork, now)
    untracked = set(began.untracked) & given.keys()
    gone = [path for path in given if path not in still]
    were_all_cleaned = untracked <= set(gone)
    is_new = {path for path, change in given.items() if change.status == "A"}
    return [p for p in gone if p not in is_new or (p in untracked and were_all_cleaned)]


def inspect(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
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
    )
    on_branch = git.attempt("symbolic-ref", "HEAD").stdout.decode().strip() == branch
    # Commits that it made and then left are only in its reflog, which goes with it.
    repositories = (Git(f"{worktree.path}/{path}", env) for path in (".", *work.now.submodules))
    has_moved = any(map(_has_committed, repositories))
    # Undoing what was merged is work too.
    holds_work = counts or worktree.commits or worktree.dirty or has_moved or work.began.merged
    return worktree if holds_work or not on_branch else remove(worktree, env)


def _has_committed(git: Git) -> bool:
    steps = git("reflog", "--format=%gs", "HEAD", "--").split("\n")
    return any(not step.startswith(("reset", "clone", "checkout")) for step in steps if step)


def numstat(store: Trees, work: Work) -> list[str]:
    return store.git.fields("diff-tree", "-r", "--no-renames", "--numstat", work.base, work.tree)
