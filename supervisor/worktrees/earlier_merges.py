"""Which part of a child's work has gone somewhere before, so that a merge adds only what is newer.

Without that, a fix that takes something back would look like no change, and be left out.
"""

from typing import NamedTuple

from msgspec.structs import replace

from pi_subagents.supervisor.worktrees.baseline import Baseline, Merged
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work


class Earlier(NamedTuple):
    work: Merged
    is_known: bool
    """It went to this very place. Otherwise it may have come there, as by a squash, or not."""


def at(work: Work, start: str, *, branch: str = "") -> Earlier:
    """`start` is the commit that the merge builds on: HEAD, or the tip of `branch`."""
    began, branched = work.began, work.began.branched
    if branched and (branched.name == branch or work.git.is_ancestor(branched.tip, of=start)):
        return Earlier(branched.work, is_known=True)
    if began.merged.tree:
        return Earlier(began.merged, is_known=not branch)
    if branched:
        return Earlier(Merged(branched.work.tree), is_known=False)
    return Earlier(Merged(began.source.taken_over if began.source else ""), is_known=False)


def in_files(trees: Trees, work: Work, files: str, start: str, *, branch: str = "") -> Baseline:
    """Its baseline, with all that the tree `files` has of its work counted as merged."""
    earlier, is_known = at(work, start, branch=branch)
    if is_known and earlier is not work.began.merged:  # These are that branch's files.
        return replace(work.began, merged=earlier, branched=None)
    if is_known or not earlier.tree:
        return work.began
    restored, conflicts = trees.merge(work.base, files, earlier.tree)
    lacking = {*conflicts, *trees.changed(files, restored)}
    held = trees.taking(earlier.tree, work.base, lacking)
    return replace(work.began, merged=Merged(held if held != work.base else ""))
