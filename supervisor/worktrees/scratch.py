"""Runs a check on combined work, in a worktree that is made for that and then removed."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pi_subagents.supervisor.data import Ran, Worktree
from pi_subagents.supervisor.worktrees import commands, dependencies, making
from pi_subagents.supervisor.worktrees.git import folder_lock
from pi_subagents.supervisor.worktrees.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work
from pi_subagents.supervisor.worktrees.worktree import folder_of, planned, remove, source_of


@dataclass(frozen=True)
class Scratch:
    argv: Sequence[str]
    agent_dir: str
    trusted: bool
    is_called_off: Callable[[], bool]

    def check(self, store: Trees, tree: str, works: Sequence[Work]) -> Ran:
        env, scratch = store.env, self._place(works[0].worktree, store)

        def combined(own: Trees) -> str:
            own.borrow_from(store)
            return tree

        installers = [w for w in works if dependencies.are_named_in(store.changed(w.base, w.tree))]
        installed = installers[-1].worktree.path if installers else ""
        set_up = making.SetUp(trusted=self.trusted, overlay=combined, dependencies_from=installed)
        os.makedirs(os.path.dirname(scratch.path), mode=0o700, exist_ok=True)
        with open(f"{scratch.path}.lock", "w"), folder_lock(f"{scratch.path}.lock"):
            remove(scratch, env)  # An earlier check may have been killed.
            try:
                making.prepare(scratch, env, set_up)
                own = dependencies.environment(scratch, env)
                return commands.check(self.argv, folder_of(scratch), own, self.is_called_off)
            finally:
                remove(scratch, env)

    def _place(self, beside: Worktree, store: Trees) -> Worktree:
        checkout = making.locate(str(source_of(beside)), store.env, self.agent_dir)
        return planned(
            checkout, f"check-{hashlib.sha256(os.fsencode(checkout.top)).hexdigest()[:8]}"
        )
