"""Puts children's work on top of the user's files, as a tree. No file is touched."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from pi_subagents.supervisor.data import MergeReport
from pi_subagents.supervisor.errors import NotMerged, Refusal, listing
from pi_subagents.supervisor.locations import is_inside
from pi_subagents.supervisor.worktrees.baseline import Merged
from pi_subagents.supervisor.worktrees.files import snapshots
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.listing import Modes, folders_of, read
from pi_subagents.supervisor.worktrees.files.places import Places
from pi_subagents.supervisor.worktrees.files.snapshots import Snapshot
from pi_subagents.supervisor.worktrees.files.trees import Change, Trees
from pi_subagents.supervisor.worktrees.work import Work

_BESIDE = "~subagent"
_NO_HUNKS = "It is binary, or one side has deleted, moved or ignored it or its folder."
_SHOWN_FILES = 10
_SHOWN_LINES = 60
_LABEL = re.compile(r"(?<=[<>] )[0-9a-f]{12}\^\{/([^}\n]*)\}")
_HUNK = re.compile(r"^<{7} .*?^>{7} [^\n]*", re.MULTILINE | re.DOTALL)


@dataclass
class Combined:
    tree: str
    modes: Modes = field(default_factory=dict)
    merged_modes: set[str] = field(default_factory=set)
    """The paths whose mode an earlier merge has brought. The user may have changed it since."""
    taken: dict[str, Merged] = field(default_factory=dict)
    """By name, each child's work as far as it is merged with this."""
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    """By the name of the child that brought them."""
    reworked: list[str] = field(default_factory=list)
    """The files that the user has changed since an earlier merge of them."""
    keeps_mine: bool = False
    """Lines in conflict stay as they were, and get no markers."""

    def add(self, trees: Trees, name: str, work: Work, files: Collection[str] = ()) -> None:
        earlier, base, theirs, modes = work.began.merged, work.base, work.tree, work.modes
        if files:
            paths = chosen(trees, work, files)
            theirs = trees.taking(earlier.tree or base, theirs, paths)
            modes = {path: mode for path, mode in modes.items() if path in paths}
        self.merged_modes |= {path for path, _ in modes.items() & earlier.modes.items()}
        if earlier.tree:
            self._put_back(trees, work, files)
            base = earlier.tree
        self.merge(trees, name, base, theirs)
        self.modes |= modes
        self.taken[name] = Merged(theirs, modes=earlier.modes | modes if files else modes)

    def merge(self, trees: Trees, name: str, base: str, theirs: str) -> None:
        ours = self.tree
        self.tree, conflicts = trees.merge(base, ours, theirs, name)
        if conflicts and self.keeps_mine:
            self.tree = trees.settled_for(ours, base, theirs, self.tree, conflicts)
            self.conflicts[name] = conflicts
        elif conflicts:
            self.conflicts[name] = conflicts + self._set_beside(trees, ours, theirs, conflicts)

    def modes_for(self, top: str, changed: Mapping[str, Change]) -> Modes:
        """Those that this folder does not have yet, once these files have changed in it."""
        places = Places(Path(top))

        def is_due(path: str, mode: int | None) -> bool:
            present = places.mode_of(path)
            if path in self.merged_modes and present is not None:
                return False
            if path in changed:
                return changed[path].status != "D"
            return present != mode and (present is not None or path.endswith("/"))

        return {path: mode for path, mode in self.modes.items() if is_due(path, mode)}

    def _put_back(self, trees: Trees, work: Work, files: Collection[str]) -> None:
        """The user may have dropped an earlier merge, to have it fixed first."""
        restored, reworked = trees.merge(work.base, self.tree, work.began.merged.tree)
        settled = {*reworked, *committed_since(trees.checkout, work, "HEAD")}
        wanted = {path for path in trees.changed(self.tree, restored) if path not in settled}
        self.tree = trees.taking(self.tree, restored, wanted & chosen(trees, work, files or ["."]))
        self.merged_modes -= wanted
        self.reworked += reworked

    def _set_beside(self, trees: Trees, ours: str, theirs: str, conflicts: list[str]) -> list[str]:
        """A binary file can hold no markers, so the child's version gets a name of its own."""
        marked, versions = trees.changed(ours, self.tree), trees.changed(ours, theirs)
        lost = (path for path in conflicts if path not in marked and path in versions)
        copies = {path + _BESIDE: versions[path] for path in lost if versions[path].status == "M"}
        self.tree = trees.with_files(self.tree, copies)
        return list(copies)


def in_order(
    trees: Trees, children: Mapping[str, Work], merged_before: Collection[str] = ()
) -> dict[str, Work]:
    """One that has caught up with the others comes after them.

    `merged_before` are worktrees that one of these may be a copy of.
    """
    works = dict(children)
    for name, work in works.items():
        if (source := work.began.source) is None or work.fork != work.began.head:
            continue
        # The work that it began with comes from its source, and only the rest from it.
        if any(each.worktree.path == source.path for each in children.values()):
            base = source.taken_over
            works[name] = replace(work, base=base, changed=trees.changed(base, work.tree))
        elif source.path in merged_before and not work.began.merged.tree:
            began = structs.replace(work.began, merged=Merged(source.taken_over))
            works[name] = replace(work, began=began)
    return dict(sorted(works.items(), key=lambda pair: pair[1].began.caught_up_at))


def users_files(trees: Trees, works: Iterable[Work]) -> Snapshot:
    """With what earlier merges of these have brought, even if the user ignores it."""
    brought = {path for each in works if each.began.merged.tree for path in each.changed}
    found = read(trees.folder, trees.env, brought | folders_of(brought), enters_repositories=False)
    return snapshots.of_checkout(trees, found)


def is_still_kept(trees: Trees, work: Work) -> bool:
    """Whether a branch or the checkout has it. The user may have dropped the last merge."""
    if (branched := work.began.branched) and branched.work.tree == work.tree:
        holders = ("--count=1", "--contains", branched.tip, "refs/heads", "refs/remotes")
        if trees.checkout.attempt("for-each-ref", *holders).stdout:
            return True
    combined = Combined(users := users_files(trees, [work]).tree)
    combined.add(trees, "earlier", work)
    return combined.tree == users


def committed_since(checkout: Git, work: Work, commit: str) -> set[str]:
    """The files that commits have changed between its beginning and this one."""
    since = ("--format=", "--name-only", "--no-renames", commit, f"^{work.began.head}", "--")
    return set(checkout.fields("log", "--ignore-missing", *since))


def chosen(trees: Trees, work: Work, files: Collection[str]) -> set[str]:
    """A folder stands for all that changed in it."""
    changed = {*work.changed, *work.modes}
    if work.began.merged.tree:
        changed |= trees.changed(work.began.merged.tree, work.tree).keys()
    return {path for path in changed if any(is_at(path, each) for each in files)}


def is_at(path: str, place: str) -> bool:
    return place == "." or is_inside(path, place)


def require_resolved(trees: Trees, name: str, work: Work) -> None:
    if left := [path for path in work.began.conflicts if _hunks_in(trees, work.tree, path)]:
        raise Refusal(f"{name} has left conflict markers in {listing(left)}.")
    if left := [e for e in work.began.conflicts if e.endswith(_BESIDE) and e in work.changed]:
        raise Refusal(f"{name} has not taken or removed {listing(left)}.")


def conflict(trees: Trees, name: str, marked: str, paths: Sequence[str], side: str) -> NotMerged:
    """`marked` is the tree with the markers, and `side` says what the work conflicts with."""
    message = f"{name} conflicts in {listing(paths)} with {side}."
    details = _hunks(trees, marked, paths)
    return NotMerged(MergeReport(message, landed=False, conflicting=name, details=details))


def _hunks(trees: Trees, tree: str, paths: Sequence[str]) -> str:
    sections = []
    for path in (each for each in paths[:_SHOWN_FILES] if not each.endswith(_BESIDE)):
        lines = "\n…\n".join(_hunks_in(trees, tree, path)).splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = [f"… {len(lines) - _SHOWN_LINES} more lines"]
        body = "\n".join(lines) or _NO_HUNKS
        sections.append(f"=== {path}\n{body}")
    return "\n".join(sections)


def _hunks_in(trees: Trees, tree: str, path: str) -> list[str]:
    text = trees.git.attempt("cat-file", "blob", f"{tree}:{path}").stdout.decode(errors="replace")
    return _HUNK.findall(_LABEL.sub(r"\1", text))
