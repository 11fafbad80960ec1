"""Brings a worktree of an earlier release, and the journal of its merge, to the present formats.

Release 0.2.0 kept trees as git would commit them, in a store that borrowed the repository's
objects. Release 0.1.0 kept only a commit and a ref. Both had git write a worktree's files, so git
can tell what those were. It takes git, and so is done when a job first uses the worktree.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor.data import Data, Json, Worktree, dumps, loads
from pi_subagents.supervisor.locations import moved, write_atomically
from pi_subagents.supervisor.worktrees import baseline, removal, repository, work
from pi_subagents.supervisor.worktrees.baseline import Baseline, Merged, Source
from pi_subagents.supervisor.worktrees.files import contents, filters, listing, snapshots
from pi_subagents.supervisor.worktrees.files.copying import Copier
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.landing import Journal, Landing
from pi_subagents.supervisor.worktrees.files.trees import LINK, Change, Trees
from pi_subagents.supervisor.worktrees.making import dependencies
from pi_subagents.supervisor.worktrees.worktree import exists, sibling_at


class _BaselineOne(Data, frozen=True):
    head: str
    copied: str
    ready: str
    ignored: dict[str, tuple[int, int]] = {}
    merged: Merged = Merged()
    given_up: tuple[str, ...] = ()
    source: str = ""
    taken_over: str = ""
    caught_up_at: float = 0
    users: str = ""
    others: dict[str, str] = {}
    conflicts: tuple[str, ...] = ()


def upgrade(worktree: Worktree, env: Mapping[str, str]) -> None:
    """With those that it has caught up with, whose baselines a merge reads too."""
    _upgrade_once(worktree, env)
    stored = baseline.read_file(worktree.path, "baseline.json", Json) or {}
    for path in stored.get("others", {}).values():
        _upgrade_once(sibling_at(worktree, path), env)


def _upgrade_once(worktree: Worktree, env: Mapping[str, str]) -> None:
    if not exists(worktree) or _is_current(worktree):
        return
    git = repository.attached(worktree, env)
    if repository.is_half_made(worktree, env):
        return
    os.makedirs(baseline.data_folder(worktree.path), exist_ok=True)
    with removal.lock(worktree):
        if not _is_current(worktree):
            _upgrade(worktree, git)


def upgrade_journal(checkout: str, worktrees: Iterable[Worktree], env: Mapping[str, str]) -> None:
    """With those of the worktrees that it names, since it has how much of them had been merged."""
    path, old = _last_journal(checkout, env)
    if old.get("version") == 1:
        named = tuple(old["mergedBefore"])
        for worktree in (each for each in worktrees if each.path in named):
            upgrade(worktree, env)
        journal = msgspec.convert(old, Journal)
        new = journal.written.keys() - set(journal.replaced)
        folders = {f"{folder}/": None for folder in listing.folders_of(new)}
        journal = replace(journal, folders={**folders}, worktrees=named, version=2)
        write_atomically(path, dumps(journal))


def _source(worktree: Worktree, trees: Trees, path: str, taken_over: str) -> Source:
    """Its work will count as merged with this worktree's only if this has all of it."""
    source, merged = sibling_at(worktree, path), Merged()
    if exists(source):
        _upgrade_once(source, trees.env)
        theirs = work.of(source, trees)
        if trees.merge(theirs.base, taken_over, theirs.tree) == (taken_over, []):
            merged = Merged(theirs.tree, modes=theirs.modes)
    return Source(path, merged, taken_over)


def _is_current(worktree: Worktree) -> bool:
    stored = baseline.read_file(worktree.path, "baseline.json", Json)
    return stored is not None and stored["version"] != 1


def _upgrade(worktree: Worktree, git: Git) -> None:
    trees, env = work.trees_of(worktree, git.env), git.env
    old_objects = os.path.join(baseline.data_folder(worktree.path), "objects")
    merged_ref = f"refs/pi-subagent-merged/{Path(worktree.path).name}"
    old = baseline.read_file(worktree.path, "baseline.json", _BaselineOne)
    if old is None:
        base, merged = worktree.base, Merged(git.commit_of(merged_ref) or "")
        old = _BaselineOne(base, base, base, merged=merged)
        _copy_dependencies(worktree, env)
    journal = _last_journal(worktree.checkout, env)[1]
    before = msgspec.convert(journal.get("mergedBefore", {}).get(worktree.path, {}), Merged)
    found = listing.read(worktree.path, env, enters_repositories=True)
    tops = (worktree.path, worktree.checkout)
    inner = [f"{top}/{path}" for top in tops for path in found.submodules]
    borrowed = [Git(e, env).path_of("objects") for e in inner if os.path.exists(f"{e}/.git")]
    with trees.with_history(old_objects, *borrowed) as history:
        raw = _Raw(worktree, trees, history, old.ready)
        modes = raw.new_modes()
        source, merged_modes = None, modes if old.merged.tree else {}
        if old.source:
            source = _source(worktree, trees, old.source, raw.of(old.taken_over))
        began = Baseline(
            head=old.head,
            committed=raw.of(old.head, apart_from=found.submodules),
            users=raw.of(old.users or old.copied),
            copied=raw.of(old.copied),
            ready=raw.of(old.ready),
            ignored=old.ignored,
            merged=Merged(raw.of(old.merged.tree), old.merged.commit, merged_modes),
            merged_before=replace(before, tree=raw.of(before.tree)),
            given_up=old.given_up,
            source=source,
            caught_up_at=old.caught_up_at,
            others=old.others,
            own_modes=tuple(modes),
            conflicts=old.conflicts,
        )
    baseline.write_files(worktree.path, raw.now)
    baseline.write(worktree.path, began)
    repository.mark_whole(git)
    git.attempt("update-ref", "-d", merged_ref)
    shutil.rmtree(old_objects, ignore_errors=True)


class _Raw:
    """Turns the trees of git's view into trees of raw files."""

    def __init__(self, worktree: Worktree, trees: Trees, history: Trees, ready: str) -> None:
        self._trees, self._history, self._old_ready = trees, history, ready
        files = history.changed(history.with_files("", {}), ready)
        known = {*files, *listing.folders_of(files)}
        found = listing.read(worktree.path, trees.env, known, enters_repositories=True)
        self.now = snapshots.take(trees, worktree.path, found, snapshots.Snapshot())
        users = snapshots.of_checkout(trees)
        self._sparse = Git(worktree.path, trees.env).sparse(found.files)
        self._gone = {f"{each}/" for each in known - files.keys() - found.folders.keys()}
        self._ready = trees.with_files("", self._checked_out(files))
        self._ready = trees.with_files(self._ready, self._with_links_moved(worktree))
        self._ready = trees.with_files(self._ready, self._with_other_line_endings(users.tree))

    def of(self, tree: str, apart_from: list[str] | None = None) -> str:
        if not tree:
            return ""
        inner = tuple(f"{path}/" for path in apart_from or ())
        changed = self._history.changed(self._old_ready, tree)
        changed = {path: each for path, each in changed.items() if not path.startswith(inner)}
        return self._trees.with_files(self._ready, self._checked_out(changed))

    def new_modes(self) -> listing.Modes:
        """Of the files that the child has added, and the folders that it has removed."""
        changed = self._trees.changed(self._ready, self.now.tree)
        added = {path for path, each in changed.items() if each.status == "A"}
        modes = {path: mode for path, mode in self.now.listing.modes().items() if path in added}
        return modes | dict.fromkeys(self._gone)

    def _checked_out(self, files: Mapping[str, Change]) -> dict[str, Change]:
        present = {path: each for path, each in files.items() if path not in self._sparse}
        return filters.checked_out(self._trees, present, self._history.git)

    def _with_links_moved(self, worktree: Worktree) -> dict[str, Change]:
        """A link into the worktree is now kept as one into the checkout."""
        trees = self._trees
        files = trees.changed(trees.with_files("", {}), self._ready)
        links = {path: each for path, each in files.items() if each.mode == LINK}
        targets = (os.fsdecode(target) for _, target in contents.read(trees, links))
        moved_targets = (moved(each, worktree.path, worktree.checkout) for each in targets)
        blobs = trees.write(map(os.fsencode, moved_targets))
        return {path: Change("M", LINK, blob) for path, blob in zip(links, blobs, strict=True)}

    def _with_other_line_endings(self, users: str) -> dict[str, Change]:
        """Of the files that the child has edited, the user's that differ from the base in no more.

        git gave the worktree its own line endings, and each line would now be in conflict.
        """
        trees = self._trees
        edited = trees.changed(self._ready, self.now.tree)
        changed = trees.changed(self._ready, users)
        theirs = {path: e for path, e in changed.items() if e.status == "M" and path in edited}
        bases = trees.changed(users, self._ready)
        base_texts = contents.read(trees, {path: bases[path] for path in theirs})
        pairs = zip(contents.read(trees, theirs), base_texts, strict=True)
        same = (path for (path, text), (_, base) in pairs if text.splitlines() == base.splitlines())
        return {path: theirs[path] for path in same}


def _copy_dependencies(worktree: Worktree, env: Mapping[str, str]) -> None:
    """A worktree of 0.1.0 found those of the checkout around it."""
    copier = Copier(worktree.checkout, baseline.data_folder(worktree.path), env)
    found = listing.read(worktree.checkout, env, enters_repositories=False)
    dependencies.copy(worktree, env, copier, worktree.checkout, replace(found, dependencies=[]))


def _last_journal(checkout: str, env: Mapping[str, str]) -> tuple[Path, Json]:
    path = Landing(Git(checkout, env)).folder / "last" / "journal.json"
    return path, loads(path.read_bytes(), Json) if path.exists() else {}
