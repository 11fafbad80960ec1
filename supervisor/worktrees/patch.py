"""Children's combined work as a patch that `git apply` takes."""

import os
from collections.abc import Mapping

from pi_subagents.supervisor.data import Patch, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import baseline, combining, committable, work
from pi_subagents.supervisor.worktrees.files import snapshots
from pi_subagents.supervisor.worktrees.files.git import SUBMODULE
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees

MAX_BYTES = 200 << 20

_Files = dict[str, Change]


def patch(children: Mapping[str, Worktree], env: Mapping[str, str], *, binary: bool) -> Patch:
    """It starts from the files that they began with. Binaries are named unless `binary`."""
    trees = work.trees_of(next(iter(children.values())), env)
    made = {n: each for n, each in children.items() if not each.in_use or baseline.read(each.path)}
    works = combining.in_order(trees, work.of_all(made, trees))
    if any(each.base != each.committed for each in works.values()):
        snapshots.of_checkout(trees)  # Only the checkout has the bytes of the user's binaries.
    with trees.with_history() as history:
        sides = {name: _sides(history, each) for name, each in works.items()}
        first = {path: each for old, _ in reversed(sides.values()) for path, each in old.items()}
        tree = start = history.with_files("", first)
        for name, (old, new) in sides.items():
            base = history.with_files(start, old)
            tree, conflicts = history.merge(base, tree, history.with_files(base, new), name)
            if conflicts:
                raise Refusal(
                    f"{name} conflicts with the others in {listing(conflicts)}, so no one patch"
                    " holds them all. Name fewer."
                )
        options = ("--patch", "--find-renames", *(["--binary"] if binary else []))
        output = history.git.output("diff-tree", *options, start, tree)
    if len(output) > MAX_BYTES:
        raise Refusal(f"The patch is over {MAX_BYTES >> 20} MB. Merge the work instead.")
    hidden = [p for name, each in works.items() for p in each.changed if p not in sides[name][1]]
    notes = []
    if hidden:
        notes.append(f"git would commit no change of {listing(hidden, 10)}, so the patch has none.")
    if staged := [path for each in works.values() for path in each.only_in_git()]:
        notes.append(f"No patch can hold what git alone was told of {listing(staged, 10)}.")
    return Patch(os.fsdecode(output), tuple(notes))


def _sides(history: Trees, own: work.Work) -> tuple[_Files, _Files]:
    """Its changed files, before and after."""
    base, tree = (committable.tree_of(history, own, e, own.changed) for e in (own.base, own.tree))
    old, new = history.changed(tree, base), history.changed(base, tree)
    paths = [path for path in new if SUBMODULE not in (old[path].mode, new[path].mode)]
    return {path: old[path] for path in paths}, {path: new[path] for path in paths}
