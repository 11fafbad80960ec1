"""What every client decides alike: which worktrees to merge, onto which branch, and what to ask."""

from collections.abc import Sequence

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.data import Row, Worktree
from pi_subagents.supervisor.errors import Refusal, listing


def is_meant(row: Row) -> bool:
    """It is ready, and is not one of several to choose among."""
    tree = row.existing_worktree
    return tree is not None and tree.ready and not _is_undecided(tree)


def mergeable(rows: Sequence[Row]) -> list[Row]:
    if found := list(filter(is_meant, rows)):
        return found
    raise Refusal(f"No worktree is ready to merge. {left_out(rows)}".strip())


def left_out(rows: Sequence[Row]) -> str:
    """Sentences on those that `mergeable` passes over, if there are any."""
    trees = [row.worktree for row in rows if row.worktree and not is_meant(row)]
    rivals = [each.writer.name for each in trees if each.ready]
    unready = [
        f"{each.writer.name} ({'in use' if each.in_use else each.writer.state})"
        for each in trees
        if not each.ready
    ]
    words = [f"Left out, unless you name them: {listing(unready)}."] if unready else []
    if rivals:
        words.append(f"{listing(rivals)}: these were made to choose among. Name what to merge.")
    return " ".join(words)


def branch_for(rows: Sequence[Row], message: str = "") -> str:
    """The one that they went to before, or else one that is named after the message or the work."""
    for tree in (row.worktree for row in rows if row.worktree):
        if tree.branched_to:
            return tree.branched_to
    work = (rows[1:] and rows[0].batch_name) or rows[0].name
    return naming.short(message.strip().partition("\n")[0]) or work


def before_discarding(rows: Sequence[Row]) -> str:
    """The question for a person."""
    trees = {tree.path: tree for row in rows if (tree := row.existing_worktree)}.values()
    lost = [each.writer.name for each in trees if not each.merged]
    if not lost:
        branches = sorted({each.branched_to for each in trees} - {""})
        fate = f"went to the branch {listing(branches, 5)}" if branches else "is merged"
        fate = f"{'Their' if len(trees) > 1 else 'Its'} work {fate}."
    elif len(lost) == len(trees):
        fate = "Unmerged work is lost."
    else:
        fate = f"The work of {listing(lost, 10)} is not merged, and is lost."
    names = listing((each.writer.name for each in trees), 10)
    return f"Delete the worktree{'s' if len(trees) > 1 else ''} of {names}? {fate}"


def _is_undecided(tree: Worktree) -> bool:
    """To have merged a rival once is to have chosen it."""
    return tree.has_rivals and tree.merged_at is None
