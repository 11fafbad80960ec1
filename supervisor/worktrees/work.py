"""A child's own work: what its worktree holds now, against what it was given."""

import filecmp
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import baseline, litter, repository
from pi_subagents.supervisor.worktrees.baseline import Baseline
from pi_subagents.supervisor.worktrees.files import filters, listing, snapshots
from pi_subagents.supervisor.worktrees.files.git import SUBMODULE, Git
from pi_subagents.supervisor.worktrees.files.listing import Modes
from pi_subagents.supervisor.worktrees.files.snapshots import Snapshot
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees, changes_in


@dataclass(frozen=True)
class Work:
    worktree: Worktree
    git: Git
    began: Baseline
    fork: str
    """The last commit that it shares with the user."""
    committed: str
    """That commit's files."""
    base: str
    tree: str
    """The work is the difference between these two, and `modes`."""
    changed: dict[str, Change]
    modes: Modes
    """Those of its new files and folders, and each that it has changed."""
    now: Snapshot
    undone: tuple[str, ...]
    """Where the child undid the user's uncommitted work. In `tree`, that is put back."""
    litter: set[str]

    @property
    def only_modes(self) -> list[str]:
        """The files in which nothing else has changed."""
        return [path for path in self.modes if path not in self.changed and path[-1] != "/"]

    @property
    def is_landed(self) -> bool:
        """In the checkout, or on a branch."""
        merged, branched = self.began.merged, self.began.branched
        if branched and self.tree == branched.work.tree:
            return True
        is_anywhere = merged.tree or not branched
        is_same = self.tree == (merged.tree or self.base) and self.modes == merged.modes
        return bool(is_anywhere) and is_same

    @property
    def has_caught_up(self) -> bool:
        """Its commits from before may hold edits of the user's that nothing tells from its own."""
        return self.began.caught_up_at > 0 and self.began.source is None

    def new_ignored(self) -> list[str]:
        top, checkout, found = self.worktree.path, self.worktree.checkout, self.now.listing
        stamps = listing.ignored_stamps(top, found)
        new = [path for path, stamp in stamps.items() if self.began.ignored.get(path) != stamp]
        new = [path for path in new if not _is_same(f"{top}/{path}", f"{checkout}/{path}")]
        unlisted = (path for path in self.worktree.patched if path not in found)
        patched = {path for path in unlisted if os.path.exists(f"{top}/{path}")}
        return sorted({*new, *found.dependencies, *found.unreadable} - self.litter | patched)

    def inner_histories(self) -> list[str]:
        """The repositories that it has made, and the submodules that it has committed in."""
        found, top = self.now.listing, self.worktree.path
        inner = {path: Git(f"{top}/{path}", self.git.env).wary() for path in found.submodules}
        made = [path for path in found.repositories if path not in self.litter]
        return made + [path for path, git in inner.items() if has_committed(git)]

    def only_in_git(self) -> list[str]:
        """Changes that no file shows: of a submodule's commit, to untracked, or out of sight."""
        options = ("--cached", "--ita-invisible-in-index", "--ignore-submodules=none")
        staged = changes_in(self.git, "diff-index", *options, self.fork)
        if not staged:
            return []
        at_fork = changes_in(self.git, "diff-index", "-R", *options, self.fork)
        sparse = self.git.sparse(self.now.blobs)

        def is_unseen(path: str, change: Change) -> bool:
            if change.mode == SUBMODULE:  # The user may have had that commit checked out.
                users = Git(f"{self.worktree.checkout}/{path}", self.git.env)
                return users.commit_of("HEAD") != change.blob
            is_untracked = change.status == "D" and path in self.now.blobs
            was_submodule = path in at_fork and at_fork[path].mode == SUBMODULE
            return is_untracked or was_submodule or path in sparse

        return [path for path, change in staged.items() if is_unseen(path, change)]

    def has_left_its_branch(self) -> bool:
        """Whether that has commits which its files do not show."""
        branch = f"refs/heads/{self.worktree.branch}"
        left = self.git("rev-list", "--ignore-missing", branch, "^HEAD", f"^{self.fork}", "--")
        return bool(left)


def trees_of(worktree: Worktree, env: Mapping[str, str]) -> Trees:
    return Trees(worktree.checkout, env, worktree.store)


def of(worktree: Worktree, trees: Trees, given_up: Collection[str] = ()) -> Work:
    git = repository.attached(worktree, trees.env)
    if (began := baseline.read(worktree.path)) is None:
        raise Refusal(f"The worktree {worktree.path} is not made yet.")
    given = baseline.read_files(worktree.path)
    found = listing.read(worktree.path, trees.env, given.listing, enters_repositories=True)
    if closed := [path for path in found.unreadable if path in given.listing]:
        raise Refusal(f"{closed[0]} in {worktree.path} cannot be read. Change its mode.")
    made_by_checks = litter.leave_out(worktree, git, found)
    listing.require_few(worktree.path, found, found.files.keys() - given.listing.files.keys())
    now = snapshots.take(trees, worktree.path, found, given)
    fork, committed, base = _fork(worktree, began, git), began.committed, began.ready
    if fork != began.head and git.commit_of(began.head):  # It has rebased, or was merged by hand.
        committed = filters.following(trees, began.committed, began.head, fork)
        base = trees.merge_preferring(began.committed, committed, base)
    restored, undone = _with_the_users_work(trees, git, began, now)
    began = replace(began, given_up=(*began.given_up, *(p for p in undone if p in given_up)))
    undone = [path for path in undone if path not in began.given_up]
    tree = trees.taking(now.tree, restored, set(undone))
    changed = trees.changed(base, tree)
    if sparse := _made_sparse(git, changed):
        tree = trees.taking(tree, base, sparse)
        changed = trees.changed(base, tree)
    modes = _own_modes(began, given.listing.modes(), found.modes(), changed)
    for path in undone:  # It stands, and so do the folders that hold it.
        modes.pop(path, None)
        modes.pop(f"{path}/", None)
        for folder in (f"{each}/" for each in listing.folders_above(path)):
            if modes.get(folder) is None:
                modes.pop(folder, None)
    return Work(
        worktree=worktree,
        git=git,
        began=began,
        fork=fork,
        committed=committed,
        base=base,
        tree=tree,
        changed=changed,
        modes=modes,
        now=now,
        undone=tuple(undone),
        litter=made_by_checks,
    )


def of_all(
    children: Mapping[str, Worktree], trees: Trees, given_up: Collection[str] = ()
) -> dict[str, Work]:
    return {name: of(each, trees, given_up) for name, each in children.items()}


def has_committed(git: Git) -> bool:
    steps = filter(None, _reflog(git))
    return any(not step.startswith(("reset", "clone", "checkout")) for step in steps)


def _fork(worktree: Worktree, began: Baseline, git: Git) -> str:
    users = Git(worktree.checkout, git.env).commit_of("HEAD") or began.head
    shared = git.merge_base("HEAD", users)
    if not shared or shared == began.head:
        return began.head
    is_later = git.is_ancestor(began.head, of=shared)
    return shared if is_later or not git.commit_of(began.head) else began.head


def _with_the_users_work(
    trees: Trees, git: Git, began: Baseline, now: Snapshot
) -> tuple[str, list[str]]:
    """Its tree with the user's uncommitted work put back, and the files where that was needed.

    Nothing tells a `git reset` or `git clean` from a wish, and the user may have no other copy.
    """
    given = trees.changed(began.committed, began.users).keys()
    if not given or not (touched := given & trees.changed(began.ready, now.tree).keys()):
        return now.tree, []
    merged, conflicts = trees.merge(began.committed, now.tree, began.users)
    wiped = _wiped(trees, git, began, now) & set(conflicts) if conflicts else set()
    restored = trees.taking(trees.taking(merged, now.tree, set(conflicts)), began.users, wiped)
    undone = {path for path in trees.changed(now.tree, restored) if path in touched}
    return restored, sorted(undone - _replaced(now, undone))


def _wiped(trees: Trees, git: Git, began: Baseline, now: Snapshot) -> set[str]:
    """After a `git reset`, the tracked files that are nearer to the commit than to the user's.

    Otherwise a child that changes the user's own lines has meant to.
    """
    if not any(step.startswith("reset") for step in _reflog(git)):
        return set()
    to_commit, to_users = (trees.line_counts(e, now.tree) for e in (began.committed, began.users))
    users = trees.changed(began.committed, began.users)
    edited = (path for path in to_users if path in users and users[path].status == "M")
    # A binary file has no counts, and nothing tells where it came from.
    return {
        e for e in edited if not any(to_users[e]) or sum(to_commit.get(e, ())) < sum(to_users[e])
    }


def _made_sparse(git: Git, changed: Mapping[str, Change]) -> set[str]:
    """Files that are gone only since it has narrowed its checkout."""
    deleted = {path for path, change in changed.items() if change.status == "D"}
    if not deleted or git.attempt("config", "--bool", "core.sparseCheckout").stdout != b"true\n":
        return set()
    return deleted & git.sparse()


def _is_same(one: str, other: str) -> bool:
    with suppress(OSError):
        return not os.path.islink(one) and filecmp.cmp(one, other, shallow=False)
    return False


def _reflog(git: Git) -> list[str]:
    return git("reflog", "--no-show-signature", "--format=%gs", "HEAD", "--").split("\n")


def _replaced(now: Snapshot, undone: set[str]) -> set[str]:
    """To put a folder of its own in a file's place, or a file in a folder's, is no accident."""
    own_files = now.blobs.keys() - undone
    brought_back = listing.folders_of(undone)
    by_folders = (undone & now.listing.folders.keys()) - brought_back
    return by_folders | {e for e in undone if not own_files.isdisjoint(listing.folders_above(e))}


def _own_modes(began: Baseline, given: Modes, now: Modes, changed: Mapping[str, Change]) -> Modes:
    def is_its_own(path: str, mode: int | None) -> bool:
        if path.endswith("/"):
            return path != ".pi/" and not path.endswith("/.pi/")  # The sandbox makes that.
        # Where a file or its x bit is new and yet no change, it came with a commit of the user's.
        before = given.get(path)
        return path in changed or (before is not None and not (before ^ (mode or 0)) & 0o100)

    modes = {p: e for p, e in listing.changed_modes(given, now).items() if is_its_own(p, e)}
    earlier = (*began.own_modes, *began.merged.modes)
    return {path: now.get(path) for path in earlier if path in now or path[-1] == "/"} | modes
