"""Plans the commits that hold children's work, and none of the user's uncommitted work."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from pi_subagents.supervisor.data import MergeOptions
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import combining, committable
from pi_subagents.supervisor.worktrees.files.git import SUBMODULE
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work


@dataclass(frozen=True)
class Commit:
    tree: str
    message: str
    author: dict[str, str] = field(default_factory=dict)
    """git's variables, if that is not the user."""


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

    def add(self, name: str, work: Work, title: str) -> None:
        """If its work does not fit, this refuses and nothing has changed."""
        history, files, earlier = self.history, self._options.files, work.began.merged.tree
        paths = {*work.changed, *history.changed(work.base, earlier or work.base)}
        paths &= combining.chosen(history, work, files or ["."])
        if inner := committable.in_submodules(work, paths):
            raise Refusal(
                f"{name} has changed {listing(inner, 5)} in a submodule, which no commit here can"
                " hold. Merge it into your checkout, uncommitted."
            )
        as_committed = partial(committable.tree_of, history, work, paths=paths)
        base, ours, theirs = as_committed(work.base), self.tree, as_committed(work.tree)
        if not files:
            theirs = history.with_files(theirs, committable.untracked_by_it(work))
        reworked, kept = list[str](), list[str]()
        if earlier:
            taken = as_committed(earlier)
            ours, reworked = self._with_the_earlier_merge(name, work, base, taken, kept)
            base = taken
        tree = self._merge(name, work, base, ours, theirs, kept)
        commits = [] if files or self._options.message else list(self._own_commits(name, work))
        if history.changed(commits[-1].tree if commits else self.tree, tree):
            commits.append(Commit(tree, title))
        self.tree = tree
        self._commits += commits
        self.kept += kept
        self.reworked += reworked

    def exported(self, tree: str, parent: str) -> str:
        """A commit of that tree in the user's repository. No ref names it."""
        commit = self.history.commit(tree, parent)
        self.history.export(commit, parent)
        return commit

    def _with_the_earlier_merge(
        self, name: str, work: Work, base: str, taken: str, kept: list[str]
    ) -> tuple[str, list[str]]:
        """That may be uncommitted, or thrown away. A file that was committed since is settled."""
        history = self.history
        since = ("--format=", "--name-only", "--no-renames", self.start, f"^{work.began.head}")
        settled = set(history.checkout.fields("log", "--ignore-missing", *since, "--"))
        if self.start == history.checkout.commit_of("HEAD"):
            settled -= self._uncommitted
        settled &= history.changed(base, taken).keys()
        restored, _ = history.merge(base, self.tree, taken)
        reworked = sorted(settled & history.changed(self.tree, restored).keys())
        unsettled = history.taking(taken, base, settled)
        return self._merge(name, work, base, self.tree, unsettled, kept), reworked

    def _merge(
        self, name: str, work: Work, base: str, ours: str, theirs: str, kept: list[str]
    ) -> str:
        history = self.history
        tree, conflicts = history.merge(base, ours, theirs, name)
        if not conflicts:
            return tree
        given = history.changed(work.committed, work.base)
        if mixed := [path for path in conflicts if path in given and path in self._uncommitted]:
            raise Refusal(
                f"the work of {name} cannot be separated from your uncommitted edits in"
                f" {listing(mixed)}. Commit those first, or merge it uncommitted."
            )
        if not self._options.keep_mine:
            side = "your commits" if self.tree == self.start else "your commits or the others"
            raise combining.conflict(history, name, tree, conflicts, side)
        kept += conflicts
        return history.settled_for(ours, base, theirs, tree, conflicts)

    def _own_commits(self, name: str, work: Work) -> Iterator[Commit]:
        """One that does not apply is left out, and the next that does holds its changes too."""
        history, child = self.history, work.git
        since, last = work.fork, child("rev-parse", "HEAD")
        if (taken := work.began.merged.commit) and child.is_ancestor(taken, of=last):
            since = taken
        given = history.changed(work.committed, work.base).keys()
        users = given - history.changed(work.fork, since).keys()
        previous = self.tree
        for commit in child("rev-list", "--reverse", "--first-parent", f"{since}..{last}").split():
            # One from before it merged the user's later commits must not seem to take those back.
            start = child.merge_base(since, commit) or since
            changed = history.changed(start, commit)
            if links := [path for path, change in changed.items() if change.mode == SUBMODULE]:
                raise Refusal(
                    f"{name} has committed {listing(links)}, a submodule."
                    " Merge it into your checkout, uncommitted."
                )
            # Where it committed a file of the user's, only what it added to that is its own.
            both = users & changed.keys()
            if both and start != since and commit != last:  # Those are as of a later commit.
                continue
            base = self._with_the_users(work, start, both)
            tree, conflicts = history.merge(base, self.tree, commit, name)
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
