"""The one owner of worktree records: who holds each, whether it is ready, and what became of it.

A launch holds its worktree from its admission to its end, and the next one waits in the queue.
Its own children work under that hold. Anything else takes a `hold`, which is refused by name while
a launch needs the worktree, and keeps launches waiting meanwhile.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pi_subagents.supervisor.data import State, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent, RowChanged
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.locations import is_inside, moved
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.queue.slots import worktrees_of
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.worktrees.worktree import exists


class Worktrees:
    def __init__(self, store: Store, records: Records) -> None:
        self.released: Publisher[None] = Publisher()
        self._store, self._records = store, records
        self._existing = {each.path: each for each in store.existing_worktrees()}
        self._users: dict[str, set[str]] = defaultdict(set)
        """For each path, the live launches that work there or wait to."""
        self._holds: dict[str, str] = {}
        self._halfway: set[str] = set()
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        for launch in records.live():
            if launch.workplace:
                self._users[launch.workplace.worktree].add(launch.id)
        records.events.subscribe(self._on_event)
        self.settle()

    # Queries.

    def __getitem__(self, path: str) -> Worktree:
        if worktree := self.find(path):
            return worktree
        raise Refusal(f"The record of the worktree {path} is lost. Take its files by hand.")

    def find(self, path: str) -> Worktree | None:
        return self._existing.get(path) or self._store.worktree(path)

    def of(self, launch: Launch) -> Worktree | None:
        """With that launch's own subfolder."""
        place = launch.workplace
        worktree = self.find(place.worktree) if place else None
        return replace(worktree, subfolder=place.subfolder) if worktree and place else None

    def around(self, launch: Launch) -> Worktree | None:
        """Its own, or the one that its folder is in, as for the child of an isolated child."""
        folders = map(str, (Path(launch.cwd), *Path(launch.cwd).parents))
        return self.of(launch) or next(filter(None, map(self._existing.get, folders)), None)

    def existing(self) -> list[Worktree]:
        return list(self._existing.values())

    def held(self) -> list[str]:
        """By no launch of their own. A launch's children may take a moment longer to end."""
        nested = (e for e in self._records.live() if e.spec.parent_launch and not e.workplace)
        orphans = (e for e in nested if not self._records.is_live(e.spec.parent_launch or ""))
        return [*self._holds, *(each.path for each in map(self.around, orphans) if each)]

    def holder_of(self, launch: Launch) -> str:
        """What holds a worktree that this launch needs, if that is no launch."""
        return next((self._holds[path] for path in worktrees_of(launch) if path in self._holds), "")

    def needed_by(self, path: str) -> list[Launch]:
        live = self._records.live()
        return [each for each in live if path in worktrees_of(each) or is_inside(each.cwd, path)]

    def made_from(self, path: str) -> list[Worktree]:
        """A child's child may have a worktree of its own, whose work would land here."""
        return [each for each in self._existing.values() if each.checkout == path]

    def unused_stores(self) -> set[str]:
        """None is ever used again."""
        used = {each.store for each in self._existing.values()}
        return set(filter(os.path.isdir, self._store.stores_of_removed_worktrees() - used))

    # Holds.

    def turn_in(self, checkout: str) -> asyncio.Lock:
        """For what changes a checkout, or has to see it at rest."""
        return self._turns[checkout]

    @contextmanager
    def hold(self, paths: Collection[str], holder: str) -> Iterator[None]:
        for path in paths:
            self.require_free(path)
            if users := [each.name for each in self.needed_by(path)]:
                names = listing(users, 5)
                raise Refusal(f"That worktree is still needed by {names}. Wait, or stop that.")
        self._holds |= dict.fromkeys(paths, holder)
        try:
            yield
        finally:
            for path in paths:
                del self._holds[path]
            self.released.publish(None)

    def require_free(self, path: str) -> None:
        if holder := self._holds.get(path):
            name = self[path].writer.name
            raise Refusal(f"The worktree of {name} is held by {holder}. Wait for that to end.")

    # What is learnt of a worktree.

    def add(self, planned: Worktree, first: Launch) -> None:
        """In the transaction that records its first launch."""
        self._save(replace(planned, store=self._store_for(planned), writer=first.as_writer()))

    def note_made(self, made: Worktree) -> None:
        facts = _fields(made, "base", "began_on", "has_users_edits", "differences")
        self._change(made.path, **facts, discarded_at=None)

    def note_contents(self, seen: Worktree) -> None:
        names = ("commits", "dirty", "diffstat", "files", "undone", "ignored", "merged", "pruned")
        self._change(seen.path, **_fields(seen, *names))

    def note_unread(self, path: str) -> None:
        """It could not be inspected."""
        self._change(path, dirty=True, merged=False)

    def note_command(self, path: str, command: str) -> None:
        if not self[path].named_checkout:
            self._change(path, named_checkout=command)

    def note_patch(self, path: str, file: str) -> None:
        self._change(path, patched=tuple(dict.fromkeys((*self[path].patched, file))))

    def note_rivals(self, path: str, judge: Launch) -> None:
        self._change(path, has_rivals=True, judge=judge.session.path)

    def note_ending(self, launch: Launch, status: State) -> None:
        """The launch has done all that it will there."""
        if launch.workplace and (worktree := self.find(launch.workplace.worktree)):
            self._users[worktree.path].discard(launch.id)
            if worktree.writer.id == launch.id:
                worktree = replace(worktree, writer=replace(worktree.writer, state=status))
            self._save(worktree)

    def note_merge(self, path: str, branch: str, *, is_whole: bool) -> None:
        self._change(path, merged=is_whole, merged_at=time.time(), merged_into=branch)

    def note_branch(self, path: str, branch: str) -> None:
        if self[path].branched_to != branch:
            self._change(path, branched_to=branch, pull_request="")

    def note_pull_request(self, path: str, address: str) -> None:
        self._change(path, pull_request=address)

    def note_landed(self, path: str, *, is_landed: bool) -> None:
        self._change(path, merged=is_landed)

    def note_undo(self, path: str, still_on: str) -> None:
        """`still_on` is a branch that has its work all the same."""
        if still_on:
            self._change(path, merged_into=still_on)
        else:
            self._change(path, merged=False, merged_at=None, merged_into="")

    @contextmanager
    def removing(self, path: str, *, is_discarded: bool = False) -> Iterator[None]:
        """Around a job that may remove it. If we never hear of its end, `settle` looks."""
        self._change(path, removal_began=True, discarded_at=time.time() if is_discarded else None)
        try:
            yield
        except Refusal:
            if exists(self[path]):
                self._change(path, removal_began=False, discarded_at=None)
            raise
        self._change(path, removal_began=False, pruned=not exists(self[path]))

    def settle(self) -> None:
        for each in self.existing():
            if each.removal_began and each.path not in self._holds and not exists(each):
                self._change(each.path, removal_began=False, pruned=True)
                self._halfway.add(each.path)

    def take_halfway(self) -> list[Worktree]:
        """Those whose folder has gone, while their branch may not have."""
        paths, self._halfway = self._halfway, set()
        return [each for each in map(self.find, paths) if each and each.pruned]

    def follow_rename(self, path: str, project: str) -> None:
        """Its checkout now has this name."""
        worktree = self._existing.pop(path)
        old = worktree.checkout
        places = {e: moved(getattr(worktree, e), old, project) for e in ("path", "primary")}
        with self._store.database.one_commit():
            for launch in self._store.working_in(path):
                self._records.move_project(launch.id, old, project)
            self._save(replace(worktree, checkout=project, **places))

    def _on_event(self, event: LaunchEvent) -> None:
        launch = event.launch
        if not launch.workplace or not (worktree := self.find(launch.workplace.worktree)):
            return
        if isinstance(event, events.Submitted):
            self._users[worktree.path].add(launch.id)
            self._save(worktree)
        elif isinstance(event, events.ProcessStarted) and launch.takes_over_from(worktree.writer):
            self._change(worktree.path, writer=launch.as_writer(), merged=False)

    def _store_for(self, worktree: Worktree) -> str:
        others = (each.store for each in self.made_from(worktree.checkout))
        folder = os.path.dirname(worktree.store or worktree.path)
        return next(others, os.path.join(folder, f"base-{os.urandom(6).hex()}"))

    def _to_be_made_again(self, removed: Worktree) -> Worktree:
        """One that a launch waits for counts as kept, and empty."""
        return replace(
            removed,
            store=removed.store if removed.path in self._existing else self._store_for(removed),
            commits=0,
            dirty=False,
            diffstat=None,
            files=(),
            undone=(),
            ignored=(),
            patched=(),
            merged=False,
            discarded_at=None,
            pruned=False,
        )

    def _change(self, path: str, **changes: Any) -> None:
        self._save(replace(self[path], **changes))

    def _save(self, worktree: Worktree) -> None:
        path, before = worktree.path, self.find(worktree.path)
        if not (in_use := bool(self._users[path])):
            del self._users[path]
        if in_use and worktree.pruned:
            worktree = self._to_be_made_again(worktree)
        worktree = worktree.used(in_use=in_use)
        if worktree.pruned:
            self._existing.pop(path, None)
        else:
            self._existing[path] = worktree
        if worktree != before:
            for launch in self._store.save_worktree(worktree, before):
                self._records.row_changes.publish(RowChanged(launch, urgent=True))


def _fields(worktree: Worktree, *names: str) -> dict[str, Any]:
    return {name: getattr(worktree, name) for name in names}
