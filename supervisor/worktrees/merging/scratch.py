"""A worktree that is made for a merge's check, its commits or its push, and then removed."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pi_subagents.supervisor.data import MergeReport, Ran, Worktree
from pi_subagents.supervisor.errors import NotMerged, Refusal
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees import commands, removal, repository
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.listing import Listing
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making import dependencies
from pi_subagents.supervisor.worktrees.making.copy import Copy, Options, fill, finish
from pi_subagents.supervisor.worktrees.merging import branches
from pi_subagents.supervisor.worktrees.watching import Watcher
from pi_subagents.supervisor.worktrees.work import Work
from pi_subagents.supervisor.worktrees.worktree import PREFIX, exists, folder_of, sibling_at

MARK = "check-"
_ENTERED = "refs/worktree/entered"
"""Private to the scratch worktree. It names the branch of the user's that is being made."""

Arrange = Callable[[Worktree, Copy], None]
"""Turns a copy of the user's files into those that are wanted."""


def name_for(checkout: str) -> str:
    """Always the same, so that the next merge clears up after one that was killed."""
    return MARK + hashlib.sha256(os.fsencode(checkout)).hexdigest()[:8]


def clear(sibling: Worktree, env: Mapping[str, str]) -> None:
    """Its own branch says how far the commits on a branch of the user's are to be kept."""
    scratch, checkout = beside(sibling), Git(sibling.checkout, env)
    if exists(scratch):
        with suppress(Refusal):  # As when it has entered none.
            entered = Git(scratch.path, env)("symbolic-ref", "--quiet", _ENTERED)
            if kept := repository.tip_of(scratch, checkout):
                branches.take_back(checkout, entered.removeprefix(branches.ref("")), kept)
    removal.remove(scratch, env)


@dataclass(frozen=True)
class Scratch:
    trees: Trees
    sibling: Worktree
    """Any worktree of the same checkout."""
    trusted: bool
    watcher: Watcher
    sweep: Callable[[], object]
    """Ends what its commands have left running."""

    def clear_leftover(self) -> None:
        if os.path.lexists(beside(self.sibling).path):
            self._clear()

    def check(self, argv: Sequence[str], works: Collection[Work], arrange: Arrange) -> None:
        self.watcher.begin("Making a worktree for the check.")
        with self._emptied() as scratch:
            differences = self._fill(scratch, works, arrange, "its check")
            self.watcher.begin(f"Running the check: {argv[-1]}")
            env = dependencies.environment(scratch, self.trees.env)
            ran = commands.check(argv, folder_of(scratch), env, self.watcher)
        self.watcher.require_wanted()
        if ran.exit_code != 0:
            message = f"the check failed with status {ran.exit_code}: {one_line(argv[-1])}"
            details = "\n\n".join([ran.output, *differences])
            raise NotMerged(MergeReport(message, landed=False, details=details))

    @contextmanager
    def for_git(
        self, commit: str, works: Collection[Work], hooks: Collection[str]
    ) -> Iterator["Place"]:
        """At that commit. Only hooks need its files, which take most of the time."""
        checkout = self.trees.checkout
        with self._emptied() as scratch:
            git = Git(scratch.path, self.trees.env)
            if has_files := _has_any(checkout, hooks):
                self.watcher.begin("Making a worktree for your git hooks.")
                self._fill(
                    scratch, works, lambda *_: reset(git, commit), "a worktree for the hooks"
                )
            else:
                repository.add(scratch, checkout, commit)
            yield Place(scratch, git, self.watcher, has_files)

    @contextmanager
    def _emptied(self) -> Iterator[Worktree]:
        self._clear()
        try:
            yield beside(self.sibling)
        finally:
            self._clear()

    def _fill(
        self, scratch: Worktree, works: Collection[Work], arrange: Arrange, what: str
    ) -> list[str]:
        """Returns sentences on what is not as it is in the checkout."""
        options = Options(trusted=self.trusted, watcher=self.watcher)
        try:
            copy = fill(scratch, self.trees, options, _installed(works))
            arrange(scratch, copy)
            differences = finish(scratch, self.trees.env, options, copy)
            os.makedirs(folder_of(scratch), exist_ok=True)
        except (Refusal, OSError) as error:
            raise Refusal(f"{what} could not be set up. {error}") from error
        return differences

    def _clear(self) -> None:
        self.sweep()
        clear(self.sibling, self.trees.env)


@dataclass(frozen=True)
class Place:
    """A scratch worktree in which git commits or pushes."""

    worktree: Worktree
    git: Git
    watcher: Watcher
    has_files: bool

    def enter(self, branch: str, start: str) -> None:
        """Hooks and `gh` go by the branch's name. What it gains is taken back unless it is kept."""
        self.git("update-ref", "HEAD", start)
        if not branch:
            return
        if (tip := self.git.commit_of(branches.ref(branch))) not in (None, start):
            raise Refusal(f"{branch} has changed meanwhile.")
        for name in (_ENTERED, "HEAD"):
            self.git("symbolic-ref", name, branches.ref(branch))
        if tip is None:
            branches.create(
                self.git, branch, start, Git(self.worktree.checkout, self.git.env).branch()
            )

    def keep(self) -> None:
        self.git("update-ref", branches.ref(self.worktree.branch), "HEAD")

    def run(self, *argv: str, text: str = "", **variables: str) -> Ran:
        """With no terminal, so that what would ask for a password fails and says so."""
        env = dependencies.environment(self.worktree, self.git.env) | variables
        env.pop("GPG_TTY", None)
        env |= {"GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1"}
        ran = commands.check(argv, self.worktree.path, env, self.watcher, text)
        self.watcher.require_wanted()
        return ran


def reset(git: Git, commit: str) -> None:
    """Untracked files that only an entry in the index hides go first, or a hook could add them."""
    for path in git.fields("diff-index", "--cached", "--name-only", "--diff-filter=A", "HEAD"):
        Path(git.folder, path).unlink(missing_ok=True)
    git("reset", "--quiet", "--hard", "--no-recurse-submodules", commit)


def beside(sibling: Worktree) -> Worktree:
    name = PREFIX + name_for(sibling.checkout)
    return sibling_at(sibling, os.path.join(os.path.dirname(sibling.store), name))


def _installed(works: Collection[Work]) -> tuple[str, Listing] | None:
    installers = [each for each in works if dependencies.are_named_in(each.changed)]
    return (installers[-1].worktree.path, installers[-1].now.listing) if installers else None


def _has_any(git: Git, hooks: Collection[str]) -> bool:
    """Newer versions of git also take hooks from the settings."""
    folder = git.path_of("hooks")
    has_file = any(os.access(os.path.join(folder, name), os.X_OK) for name in hooks)
    return has_file or git.attempt("config", "--get-regexp", r"^hook\..*\.event$").returncode == 0
