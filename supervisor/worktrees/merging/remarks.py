"""What a merge says of the work that it has landed, wherever that went."""

from collections.abc import Collection, Mapping

from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import baseline
from pi_subagents.supervisor.worktrees.work import Work


def files(paths: Collection[str]) -> str:
    return f"{counted(len(paths), 'file')}: {listing(paths, 20)}"


def on(works: Mapping[str, Work], *, kept: Collection[str], reworked: Collection[str]) -> list[str]:
    words = []
    if kept:
        words.append(f"The conflicts in {listing(sorted({*kept}))} kept what was there.")
    if reworked:
        names = listing(sorted({*reworked}))
        words.append(f"You changed {names} after the last merge: only newer work went there.")
    own = {each.worktree.path for each in works.values()}
    for name, each in works.items():
        for other, path in each.began.others.items():
            theirs = None if path in own else baseline.read(path)
            if theirs and not theirs.merged.tree and not theirs.branched:
                words.append(f"{name} built on the work of {other}, which is not merged.")
    return words
