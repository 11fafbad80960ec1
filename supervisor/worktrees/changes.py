"""All that a child has changed in its worktree: committed, uncommitted and untracked."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pi_subagents.supervisor.data import FileChange, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import baseline, work
from pi_subagents.supervisor.worktrees.files import diffs, filters
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work

_TREE = re.compile(r"[0-9a-f]{40,64}")


def changes(
    worktree: Worktree, env: Mapping[str, str], since: str = ""
) -> tuple[str, list[FileChange]]:
    """Its tree, and how that differs from its beginning or from the tree `since`.

    Each file is as git would commit it, unless that hides its change or makes it binary.
    """
    if worktree.in_use and baseline.read(worktree.path) is None:
        return "", []  # It is not made yet.
    trees = work.trees_of(worktree, env)
    own = work.of(worktree, trees)
    if since:
        if not _TREE.fullmatch(since) or trees.git.attempt("cat-file", "-e", since).returncode:
            raise Refusal("The state to compare with is no longer kept.")
        own = replace(own, base=since, changed=trees.changed(since, own.tree), modes={})
    files = {each.path: each for each in _between(trees, own.base, own.tree)}
    for each in _as_committed(trees, own, [e for e in files.values() if e.added is not None]):
        if each.added is not None and each.path in files:
            files[each.path] = each
    modes = (FileChange(e, 0, 0, f"new mode {own.modes[e]:o}\n") for e in own.only_modes)
    return own.tree, [*files.values(), *modes]


def _as_committed(trees: Trees, own: Work, texts: list[FileChange]) -> list[FileChange]:
    paths = {path for each in texts for path in (each.path, each.renamed_from)}
    sides = (trees.changed(own.tree, own.base), own.changed)
    before, after = ({path: e for path, e in side.items() if path in paths} for side in sides)
    with trees.with_history() as history:
        cleaned = filters.committed(history, before), filters.committed(history, after)
        if cleaned == (before, after):
            return []
        base, tree = map(history.with_files, (own.base, own.tree), cleaned)
        return _between(history, base, tree)


def _between(trees: Trees, base: str, tree: str) -> list[FileChange]:
    output = trees.git("diff", "--find-renames", *diffs.FORMAT, base, tree, "--")
    return diffs.as_shown(diffs.by_file(output))
