"""Plans the commits that hold children's work, and none of the user's uncommitted work."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from pi_subagents.supervisor.data import MergeOptions
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees import combining, committable
from pi_subagents.supervisor.worktrees.earlier_merges import Earlier
from pi_subagents.supervisor.worktrees.files.git import SUBMODULE
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work


@dataclass(frozen=True)
class Commit:
    tree: str
    message: str
    author: dict[str, str] = field(default_factory=dict)
    """git's variables, if that is not the user."""

    @property
    def subject(self) -> str:
        return one_line(self.message.partition("\n")[0], 80)


class Series:
    def __init__(self, history: Trees, start: str, options: MergeOptions) -> None:
        self.history, self.start = history, start
        self.tree = start
        self.kept: list[str] = []
        """The files whose conflicts were settled for what was there."""
        self.reworked: list[str] = []
        """Those that the user has committed otherwise than an earlier merge had them."""
        self._options = options
        self._commits: list[Commit] = []

    @property
    def commits(self) -> list[Commit]:
        if not self.history.changed(self.start, self.tree):
            return []
        message = self._options.message
        return [Commit(self.tree, message)] if message else self._commits

    def add(self, name: str, work: Work, title: str, earlier: Earlier) -> None:
        """If its work does not fit, this refuses and nothing has changed."""
        history, files = self.history, self._options.files
        changed = {*work.changed, *history.changed(work.base, earlier.work.tree or work.base)}
        paths = {e for e in changed if any(combining.is_at(e, each) for each in files or ["."])}
        _require_committable(history, name, work, paths)
        as_committed = partial(committable.tree_of, history, work, paths=paths)
        base, ours, theirs = as_committed(work.base), self.tree, as_committed(work.tree)
        if not files:
            theirs = history.with_files(theirs, committable.untracked_by_it(work))
        reworked: list[str] = []
        if earlier.work.tree:
            settled = self._committed_since(work) if earlier.is_known else set()
            base, ours, reworked = self._put_back(base, as_committed(earlier.work.tree), settled)
        tree, conflicts = history.merge(base, ours, theirs, name)
        if conflicts:
            self._require_settling(name, work, tree, conflicts)
            tree = history.settled_for(ours, base, theirs, tree, conflicts)
        is_one = files or self._options.message or work.has_caught_up
        commits = [] if is_one else list(self._own_commits(name, work, earlier))
        if history.changed(commits[-1].tree if commits else self.tree, tree):
            commits.append(Commit(tree, title))
        self.tree = tree
        self._commits += commits
        self.kept += conflicts
        self.reworked += reworked

    def exported(self, tree: str, parent: str) -> str:
        """A commit of that tree in the user's repository. No ref names it."""
        commit = self.history.commit(tree, parent)
        self.history.export(commit, parent)
        return commit

    def _committed_since(self, work: Work) -> set[str]:
        """In these files, the user has committed all that they wanted of an earlier merge."""
        checkout = self.history.checkout
        paths = combining.committed_since(checkout, work, self.start)
        return paths - self._uncommitted if self.start == checkout.commit_of("HEAD") else paths

    def _put_back(self, base: str, taken: str, settled: set[str]) -> tuple[str, str, list[str]]:
        """An earlier merge may be uncommitted, or thrown away.

        Returns the base for the newer work, the tree to put it on, and the files left as they were.
        """
        history = self.history
        restored, conflicts = history.merge(base, self.tree, taken)
        differing = {*conflicts, *history.changed(self.tree, restored)}
        new_base = history.taking(taken, base, set(conflicts) - settled)
        ours = history.taking(restored, self.tree, settled.union(conflicts))
        return new_base, ours, sorted(settled & differing)

    def _require_settling(self, name: str, work: Work, marked: str, conflicts: list[str]) -> None:
        """Only `keep_mine` settles a conflict, and none that the user's own edits have caused."""
        given = self.history.changed(work.committed, work.base)
        if mixed := [path for path in conflicts if path in given and path in self._uncommitted]:
            raise _inseparable(name, mixed)
        if not self._options.keep_mine:
            side = "what is committed" if self.tree == self.start else "the commits or the others"
            raise combining.conflict(self.history, name, marked, conflicts, side)

    def _own_commits(self, name: str, work: Work, earlier: Earlier) -> Iterator[Commit]:
        """One that does not apply is left out, and the next that does holds its changes too."""
        history, child = self.history, work.git
        since, last = work.fork, child("rev-parse", "HEAD")
        if earlier.is_known and (taken := earlier.work.commit) and child.is_ancestor(taken, last):
            since = taken
        given, previous = history.changed(work.committed, work.base).keys(), self.tree
        for commit in child("rev-list", "--reverse", "--first-parent", f"{since}..{last}").split():
            # One from before it merged the user's later commits must not seem to take those back.
            start = child.merge_base(since, commit) or since
            changed = history.changed(start, commit)
            if not changed.keys().isdisjoint(work.began.ignored):  # Such as the user's `.env`.
                continue
            # Where it committed a file of the user's, only what it added to that is its own.
            both = given & changed.keys()
            if both and start != since and commit != last:  # Those are as of a later commit.
                continue
            links = {path for path, each in changed.items() if each.mode == SUBMODULE}
            base = self._with_the_users(work, start, both)
            tree, conflicts = history.merge(
                base, self.tree, history.taking(commit, base, links), name
            )
            if not conflicts and history.changed(previous, tree):
                yield self._again(commit, previous := tree)

    def _with_the_users(self, work: Work, commit: str, paths: Collection[str]) -> str:
        if not paths:
            return commit
        users = committable.tree_of(self.history, work, work.base, paths)
        return self.history.taking(commit, users, paths)

    def _again(self, commit: str, tree: str) -> Commit:
        options = ("-1", "--no-show-signature", "--date=raw", "--format=%an%n%ae%n%ad%n%B")
        name, email, date, message = self.history.git("log", *options, commit).split("\n", 3)
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": date}
        return Commit(tree, message, author)

    @cached_property
    def _uncommitted(self) -> set[str]:
        options = ("--porcelain", "--no-renames", "--untracked-files=all", "--ignore-submodules")
        return {entry[3:] for entry in self.history.checkout.fields("status", *options)}


def _require_committable(history: Trees, name: str, work: Work, paths: set[str]) -> None:
    if inner := committable.in_submodules(work, paths):
        raise Refusal(
            f"{name} has changed {listing(inner, 5)} in a submodule, which no commit here can"
            " hold. Merge it into your checkout, uncommitted."
        )
    if private := committable.holding_private_files(history, work, paths):
        raise _inseparable(name, private)


def _inseparable(name: str, paths: list[str]) -> Refusal:
    return Refusal(
        f"the work of {name} cannot be separated from your uncommitted edits in"
        f" {listing(paths)}. Commit those first, merge it uncommitted, or choose its other files."
    )
