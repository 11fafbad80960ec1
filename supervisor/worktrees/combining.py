"""Puts children's work on top of the user's files, as a tree. No file is touched."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work

_SHOWN_FILES = 10
_SHOWN_LINES = 60
_HUNK = re.compile(r"^<{7} .*?^>{7} [^\n]*", re.MULTILINE | re.DOTALL)


@dataclass
class Combined:
    tree: str
    taken: list[str] = field(default_factory=list)
    """For each child, its tree as far as it is merged with this."""
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    """By the name of the child that brought them."""
    reworked: list[str] = field(default_factory=list)
    """The files that the user has changed since an earlier merge of them."""

    def add(self, store: Trees, name: str, work: Work, files: Collection[str] = ()) -> None:
        earlier, base, theirs = work.began.merged, work.base, work.tree
        if files:
            theirs = store.taking(earlier or base, theirs, chosen(store, work, files))
        if earlier:  # After a fix: put back what the user undid of that merge, then add the rest.
            restored, reworked = store.merge(base, self.tree, earlier)
            self.tree, base = store.taking(restored, self.tree, set(reworked)), earlier
            self.reworked += reworked
        self.tree, conflicts = store.merge(base, self.tree, theirs, name)
        self.taken.append(theirs)
        if conflicts:
            self.conflicts[name] = conflicts


def chosen(store: Trees, work: Work, files: Collection[str]) -> set[str]:
    """A folder stands for all that changed in it."""
    changed = {*store.changed(work.base, work.tree)}
    if work.began.merged:
        changed |= store.changed(work.began.merged, work.tree).keys()
    return {path for path in changed if any(is_at(path, each) for each in files)}


def is_at(path: str, place: str) -> bool:
    return place in (".", path) or path.startswith(f"{place}/")


def require_resolved(store: Trees, name: str, work: Work) -> None:
    if left := [path for path in work.began.conflicts if _hunks_in(store, work.tree, path)]:
        raise Refusal(f"Nothing was merged: {name} has left conflict markers in {listing(left)}.")


def hunks(store: Trees, tree: str, paths: Sequence[str]) -> str:
    sections = []
    for path in paths[:_SHOWN_FILES]:
        lines = "\n…\n".join(_hunks_in(store, tree, path)).splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = [f"… {len(lines) - _SHOWN_LINES} more lines"]
        body = "\n".join(lines) or "It is binary, or one side has deleted or moved it."
        sections.append(f"=== {path}\n{body}")
    return "\n".join(sections)


def _hunks_in(store: Trees, tree: str, path: str) -> list[str]:
    text = store.git.attempt("cat-file", "blob", f"{tree}:{path}").stdout.decode(errors="replace")
    return _HUNK.findall(text)
