"""Takes back the last merge into a checkout, or one that was killed halfway."""

import tempfile
from collections.abc import Mapping

from msgspec.structs import replace

from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import baseline
from pi_subagents.supervisor.worktrees.files.git import Git, folder_lock
from pi_subagents.supervisor.worktrees.files.landing import Landing


def last(checkout: str, env: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The files that an undo would change, and the worktrees whose work that is."""
    journal = Landing(Git(checkout, env)).last()
    return journal.files, list(journal.worktrees)


def undo(checkout: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """What was done, and for each worktree that had been merged, any branch that has its work."""
    landing = Landing(Git(checkout, env))
    with folder_lock(checkout):
        landing.recover()
        journal, kept = landing.undo()
    can_merge_again, still_on = True, {}
    for path in journal.worktrees:
        began = baseline.read(path)
        still_on[path] = began.branched.name if began and began.branched else ""
        if began and began.merged.tree:
            baseline.write(path, replace(began, merged=began.merged_before))
        else:  # It is gone, or has caught up and now takes these files for the user's.
            can_merge_again = False
    files = journal.files
    words = f"Took back the merge of {counted(len(files), 'file')}: {listing(files, 20)}."
    if not can_merge_again:
        kept = kept.rename(tempfile.mkdtemp(prefix="kept-", dir=kept.parents[1]))
        words += f" No merge would bring them again, so they are kept in {kept}."
    return words, still_on


def recover(checkout: str, env: Mapping[str, str]) -> None:
    with folder_lock(checkout):
        Landing(Git(checkout, env)).recover()
