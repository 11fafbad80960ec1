"""All that a child has changed in its worktree: committed, uncommitted and untracked."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from pi_subagents.supervisor.data import FileChange, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import baseline, work
from pi_subagents.supervisor.worktrees.files import filters
from pi_subagents.supervisor.worktrees.files.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work

MAX_PATCH_CHARACTERS = 32 << 20
_HEADERS = re.compile(
    r"^(diff --git|index|similarity index|rename from|rename to) .*\n?", re.MULTILINE
)
_TREE = re.compile(r"[0-9a-f]{40,64}")
_PLAIN = ("--find-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short")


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
    output = trees.git("diff", *_PLAIN, "--numstat", "--patch", "-z", base, tree, "--")
    counts, _, patch = output.partition("\0\0")
    sections = re.split(r"^(?=diff --git )", patch, flags=re.MULTILINE)[1:]
    # A file that became a link has two sections under one heading.
    patches = ("".join(same) for _, same in groupby(sections, lambda s: s.partition("\n")[0]))
    files, room = [], MAX_PATCH_CHARACTERS
    fields = iter(filter(None, counts.split("\0")))
    for count, text in zip(fields, patches, strict=False):
        added, removed, path = count.split("\t", 2)
        old, path = ("", path) if path else (next(fields), next(fields))
        hunks = text[text.find("\n@@") + 1 :] if "\n@@" in text else _HEADERS.sub("", text)
        if len(hunks) > room:
            hunks = "The diff is past 32 MB here. Read this file in the worktree."
        room -= len(hunks)
        lines = [None if count == "-" else int(count) for count in (added, removed)]
        files.append(FileChange(path, lines[0], lines[1], hunks, old))
    return files
