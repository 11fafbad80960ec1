"""Puts children's work on top of the user's files, as a tree. No file is touched."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import baseline
from pi_subagents.supervisor.worktrees.trees import Trees
from pi_subagents.supervisor.worktrees.work import Work, of

_BESIDE = "~subagent"
_SHOWN_FILES = 10
_SHOWN_LINES = 60
_LABEL = re.compile(r"(?<=[<>] )[0-9a-f]{12}\^\{/([^}\n]*)\}")
_HUNK = re.compile(r"^<{7} .*?^>{7} [^\n]*", re.MULTILINE | re.DOTALL)


@dataclass
class Combined:
    tree: str
    taken: dict[str, str] = field(default_factory=dict)
    """By name, each child's tree as far as it is merged with this."""
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    """By the name of the child that brought them."""
    reworked: list[str] = field(default_factory=list)
    """The files that the user has changed since an earlier merge of them."""

    def add(self, store: Trees, name: str, work: Work, files: Collection[str] = ()) -> None:
        earlier, base, theirs = work.began.merged.tree, work.base, work.tree
        if files:
            theirs = store.taking(earlier or base, theirs, chosen(store, work, files))
        if earlier:
            self._put_back(store, work, files)
            base = earlier
        ours = self.tree
        self.tree, conflicts = store.merge(base, ours, theirs, name)
        self.taken[name] = theirs
        if conflicts:
            self.conflicts[name] = conflicts + self._set_beside(store, ours, theirs, conflicts)

    def _put_back(self, store: Trees, work: Work, files: Collection[str]) -> None:
        """The user may have dropped an earlier merge, to have it fixed first."""
        restored, reworked = store.merge(work.base, self.tree, work.began.merged.tree)
        since = ("--format=", "--name-only", "--no-renames", f"{work.began.head}..HEAD", "--")
        settled = {*reworked, *store.git.fields("log", *since)}
        wanted = {path for path in store.changed(self.tree, restored) if path not in settled}
        self.tree = store.taking(self.tree, restored, wanted & chosen(store, work, files or ["."]))
        self.reworked += reworked

    def _set_beside(self, store: Trees, ours: str, theirs: str, conflicts: list[str]) -> list[str]:
        """A binary file can hold no markers, so the child's version gets a name of its own."""
        marked, versions = store.changed(ours, self.tree), store.changed(ours, theirs)
        lost = (path for path in conflicts if path not in marked and path in versions)
        copies = {path + _BESIDE: versions[path] for path in lost if versions[path].status == "M"}
        self.tree = store.with_files(self.tree, copies)
        return list(copies)


def in_order(
    store: Trees, children: Mapping[str, Worktree], given_up: Collection[str] = ()
) -> dict[str, Work]:
    """One that has caught up with the others comes after them."""
    works = {name: of(each, store, given_up) for name, each in children.items()}
    for name, work in works.items():
        # The work that it began with then comes from its source, and only the rest from it.
        source = baseline.read(work.began.source) if work.began.source else None
        is_given = any(each.path == work.began.source for each in children.values())
        if source and (is_given or source.merged.tree) and work.fork == work.began.head:
            works[name] = replace(work, base=work.began.taken_over)
    return dict(sorted(works.items(), key=lambda pair: pair[1].began.caught_up_at))


def chosen(store: Trees, work: Work, files: Collection[str]) -> set[str]:
    """A folder stands for all that changed in it."""
    changed = {*store.changed(work.base, work.tree)}
    if work.began.merged.tree:
        changed |= store.changed(work.began.merged.tree, work.tree).keys()
    return {path for path in changed if any(is_at(path, each) for each in files)}


def is_at(path: str, place: str) -> bool:
    return place in (".", path) or path.startswith(f"{place}/")


def require_resolved(store: Trees, name: str, work: Work) -> None:
    if left := [path for path in work.began.conflicts if _hunks_in(store, work.tree, path)]:
        raise Refusal(f"Nothing was merged: {name} has left conflict markers in {listing(left)}.")
    added = store.changed(work.base, work.tree) if work.began.conflicts else {}
    if left := [path for path in work.began.conflicts if path.endswith(_BESIDE) and path in added]:
        raise Refusal(f"Nothing was merged: {name} has not taken or removed {listing(left)}.")


def hunks(store: Trees, tree: str, paths: Sequence[str]) -> str:
    sections = []
    for path in (each for each in paths[:_SHOWN_FILES] if not each.endswith(_BESIDE)):
        lines = "\n…\n".join(_hunks_in(store, tree, path)).splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = [f"… {len(lines) - _SHOWN_LINES} more lines"]
        body = "\n".join(lines) or "It is binary, or one side has deleted or moved it."
        sections.append(f"=== {path}\n{body}")
    return "\n".join(sections)


def _hunks_in(store: Trees, tree: str, path: str) -> list[str]:
    text = store.git.attempt("cat-file", "blob", f"{tree}:{path}").stdout.decode(errors="replace")
    return _HUNK.findall(_LABEL.sub(r"\1", text))
