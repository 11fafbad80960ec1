"""Work that a new worktree begins with: another worktree's, or what its own branch still holds."""

import time

from msgspec.structs import replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.worktrees import baseline, repository, work
from pi_subagents.supervisor.worktrees.baseline import Merged, Source
from pi_subagents.supervisor.worktrees.combining import Combined
from pi_subagents.supervisor.worktrees.files import filters
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.landing import Landing
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.making import links
from pi_subagents.supervisor.worktrees.worktree import exists


def take_over(worktree: Worktree, trees: Trees, other: Worktree | None) -> list[str]:
    """It becomes the start of this worktree's own work. Returns the files in conflict."""
    git, began = Git(worktree.path, trees.env), baseline.read(worktree.path)
    if began is None:
        return []
    combined, source, tip = Combined(began.ready), None, repository.head_of(git)
    if other and exists(other):
        theirs = work.of(other, trees)
        combined.add(trees, "earlier", theirs)
        source = Source(other.path, Merged(theirs.tree, modes=theirs.modes), combined.tree)
    elif tip != began.head:  # Its folder was deleted, and its commits are left.
        committed = filters.following(trees, began.committed, began.head, tip, keeps_bytes=True)
        combined.merge(trees, "earlier", began.committed, committed)
    else:
        return []
    changed = trees.changed(began.ready, combined.tree)
    Landing(git).land_for_good(trees, changed, combined.modes_for(worktree.path, changed))
    links.repoint(worktree, changed)
    conflicts = combined.conflicts.get("earlier", [])
    began = replace(began, source=source, caught_up_at=time.time(), conflicts=tuple(conflicts))
    baseline.write(worktree.path, began)
    return conflicts
