"""All that a child has changed in its worktree: committed, uncommitted and untracked."""

import re
from collections.abc import Mapping
from itertools import groupby

from pi_subagents.supervisor.data import FileChange, Worktree
from pi_subagents.supervisor.worktrees import trees, work
from pi_subagents.supervisor.worktrees.worktree import checked

MAX_PATCH_CHARACTERS = 32 << 20
_HEADERS = re.compile(
    r"^(diff --git|index|similarity index|rename from|rename to) .*\n?", re.MULTILINE
)
_PLAIN = ("--find-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short")


def changes(worktree: Worktree, env: Mapping[str, str]) -> list[FileChange]:
    checked(worktree, env)
    with trees.temporary(worktree.path, env) as store:
        own = work.of(worktree, store)
        output = store.git("diff", *_PLAIN, "--numstat", "--patch", "-z", own.base, own.tree, "--")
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
