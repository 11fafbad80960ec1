"""Runs a check on combined work, in a worktree that is made for that and then removed."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pi_subagents.supervisor.data import Ran, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import commands, removal
from pi_subagents.supervisor.worktrees.combining import Combined
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making import dependencies, links
from pi_subagents.supervisor.worktrees.making.copy import Options, fill, finish
from pi_subagents.supervisor.worktrees.work import Work
from pi_subagents.supervisor.worktrees.worktree import PREFIX, folder_of, sibling_at

MARK = "check-"


def name_for(checkout: str) -> str:
    """Always the same, so that the next check clears up after one that was killed."""
    return MARK + hashlib.sha256(os.fsencode(checkout)).hexdigest()[:8]


@dataclass(frozen=True)
class Scratch:
    argv: Sequence[str]
    trusted: bool
    is_called_off: Callable[[], bool]
    sweep: Callable[[], object]
    """Ends what its set-up and its check have left running."""

    def check(self, trees: Trees, combined: Combined, works: Sequence[Work]) -> Ran:
        first = works[0].worktree
        name = PREFIX + name_for(first.checkout)
        scratch = sibling_at(first, os.path.join(os.path.dirname(first.store), name))
        self._clear(scratch, trees)
        try:
            differences = self._make(scratch, trees, combined, works)
            env = dependencies.environment(scratch, trees.env)
            ran = commands.check(self.argv, folder_of(scratch), env, self.is_called_off)
        finally:
            self._clear(scratch, trees)
        return replace(ran, output="\n\n".join([ran.output, *differences]))

    def _make(
        self, scratch: Worktree, trees: Trees, combined: Combined, works: Sequence[Work]
    ) -> list[str]:
        installers = [each for each in works if dependencies.are_named_in(each.changed)]
        installed = [(each.worktree.path, each.now.listing) for each in installers]
        options = Options(trusted=self.trusted)
        try:
            copy = fill(scratch, trees, options, installed[-1] if installed else None)
            changed = trees.changed(copy.users.tree, combined.tree)
            modes = combined.modes_for(scratch.path, changed)
            Landing(Git(scratch.path, trees.env)).land_for_good(trees, changed, modes)
            links.repoint(scratch, changed)
            differences = finish(scratch, trees.env, options, copy)
            os.makedirs(folder_of(scratch), exist_ok=True)
        except (Refusal, OSError) as error:
            raise Refusal(f"Nothing was merged: its check could not be set up. {error}") from error
        return differences

    def _clear(self, scratch: Worktree, trees: Trees) -> None:
        self.sweep()
        removal.remove(scratch, trees.env)
