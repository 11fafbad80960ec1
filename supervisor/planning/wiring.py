"""Gives a call's entries their places in a batch: what each waits for, and where it works."""

import os
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import structs

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.batches import groups
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.errors import listing, nearest
from pi_subagents.supervisor.launches.lookup import Lookup
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Awaited, Launch, LaunchSpec, Step
from pi_subagents.supervisor.text import one_line

_SEVERAL = "several"
"""In place of one worktree."""


class Wiring:
    def __init__(self, entries: Sequence[CallEntry], name: str, lookup: Lookup) -> None:
        """`lookup` finds this parent's earlier children and groups. Faults go into `entries`."""
        self.entries, self._earlier = list(entries), lookup.members
        self._worktree_of = lookup.launches.worktrees.of
        self.is_mended = True
        """Whether the entries, with their faults mended, still make the job that was meant."""
        self._steps: list[Step] = []
        batch = secrets.token_hex(6) if len(entries) > 1 or entries[0].each else ""
        if entries[1:]:
            name = name or f"batch-{batch[:4]}"
        self._step = Step(batch, name)  # A lone group's batch takes the group's name.
        self._names = [each.name or naming.tidy(each.id) for each in entries]
        self._labels = [labels.of_step(batch, n) if batch else "" for n in range(len(entries))]
        self._index = {label: index for index, label in enumerate(self._labels)}
        self._worktrees: dict[str, str] = {}
        """By label, the one that its launches work in."""
        for index in range(len(entries)):
            self._link(index)
        self.order = self._in_order()

    def placed(self, is_isolated: Callable[[CallEntry], bool]) -> list[CallEntry]:
        """The entries with their steps. One that follows one worktree works in it, or on a copy."""
        for index in self.order:
            entry, label = self.entries[index], self._labels[index]
            if reference := entry.id or entry.session_file:
                self._worktrees[label] = self._shared_worktree(self._earlier(reference))
                continue
            followed = {self._worktrees[each.label]: each for each in self._steps[index].after}
            followed.pop("", None)
            own = is_isolated(entry)
            self._worktrees[label] = (_SEVERAL if entry.each else label) if own else ""
            if len(followed) == 1 and _SEVERAL not in followed:
                ((worktree, awaited),) = followed.items()
                step = self._steps[index]
                self._steps[index] = structs.replace(step, worktree_of=awaited, branches=own)
                self._worktrees[label] = self._worktrees[label] or worktree
        return [replace(e, step=step) for e, step in zip(self.entries, self._steps, strict=True)]

    def disturbed_checks(self, specs: Sequence[LaunchSpec], cwd: str) -> list[int]:
        """The entries whose check would judge the half-made edits of others in their folder."""
        before: dict[int, set[int]] = {}
        for index in self.order:
            before[index] = {n for each in self._awaited_by(index) for n in (each, *before[each])}
        told = (
            os.path.join(cwd, e.cwd) if e.cwd else s.process.cwd
            for e, s in zip(self.entries, specs, strict=True)
        )
        folders = [f"{os.path.normpath(each)}/" for each in told]
        here = [n for n, spec in enumerate(specs) if not spec.isolated]
        editors = [n for n in here if not specs[n].process.restrictions.is_read_only]

        def disturbs(editor: int, checked: int) -> bool:
            if editor == checked:
                return bool(self.entries[checked].each)
            one, other = folders[editor], folders[checked]
            in_turn = editor in before[checked] or checked in before[editor]
            return not in_turn and (one.startswith(other) or other.startswith(one))

        checks = ((n, specs[n].check) for n in here)
        checked = (n for n, check in checks if check and groups.VARIABLE not in check.command)
        return [n for n in checked if any(disturbs(editor, n) for editor in editors)]

    def _link(self, index: int) -> None:
        entry = self.entries[index]
        after = tuple(dict.fromkeys(e for name in entry.after for e in self._named(name, index)))
        items = tuple(each for item in entry.each for each in self._item(item, index))
        step = structs.replace(self._step, label=self._labels[index], after=after, each=items)
        self._steps.append(step)

    def _named(self, written: str, index: int) -> list[Awaited]:
        if found := self._in_call(written):
            return found
        name = naming.tidy(written)
        if launches := self._earlier(written):
            is_set = len(launches) > 1 or launches[0].spec.step.group == name
            label_of = {e.id: e.spec.step.label if is_set else e.session.path for e in launches}
            found = [Awaited(name, label) for label in dict.fromkeys(label_of.values())]
            for each in found:
                own = [e for e in launches if label_of[e.id] == each.label]
                self._worktrees[each.label] = self._shared_worktree(own)
            return found
        others = [each for n, each in enumerate(self._names) if each and n != index]
        near = nearest(name, others)
        self.is_mended &= bool(near)
        after = _mended(self.entries[index].after, written, near)
        fault = f'after: no entry or child is named "{one_line(written, 80)}".'
        self._fault(index, f"{fault} Entries: {listing(others)}.", after=after)
        return []

    def _in_call(self, written: str) -> list[Awaited]:
        """An entry that has no name goes by its agent's."""
        name = naming.tidy(written)
        found = [n for n, each in enumerate(self._names) if name and each == name]
        found = [n for n, e in enumerate(self.entries) if e.written_name == written] or found
        if not found and not self._earlier(written):
            unnamed = ((n, e) for n, e in enumerate(self.entries) if not e.name)
            found = [n for n, e in unnamed if e.agent.lower() == written.lower()]
        return [Awaited(name or one_line(written, 40), self._labels[n]) for n in found]

    def _item(self, item: str, index: int) -> Sequence[str | Awaited]:
        """Text may begin with an at sign too, as `@types/node` does."""
        if not (reference := re.fullmatch(r"\{?@([^/{}]+)\}?", item)):
            return [item]
        name = reference[1]
        listers = self._in_call(name) or self._in_call(name.partition(".")[0])
        for lister in (self._index[each.label] for each in listers):
            schema = self.entries[lister].schema or groups.LIST_SCHEMA
            self.entries[lister] = replace(self.entries[lister], schema=schema)
            if schema.get("type") != "array":
                fault = f"{item} needs a list, so its schema must be an array's."
                self._fault(lister, fault, schema=None)
        near = nearest(naming.tidy(item), filter(None, self._names), cutoff=0.75)
        if not listers and (near or len(self.entries[index].each) == 1):
            self.is_mended &= bool(near)
            each = _mended(self.entries[index].each, item, near and f"@{near}")
            fault = f'each: no entry of this call is named "{one_line(name, 80)}".'
            self._fault(index, fault, each=each)
        return listers or [item]

    def _awaited_by(self, index: int) -> list[int]:
        awaited = self._steps[index].awaited
        return [self._index[each.label] for each in awaited if each.label in self._index]

    def _in_order(self) -> list[int]:
        """As written, unless an entry comes before one that it waits for."""
        while True:
            graph = {index: self._awaited_by(index) for index in range(len(self.entries))}
            if all(each < index for index, awaited in graph.items() for each in awaited):
                return list(graph)
            try:
                return list(TopologicalSorter(graph).static_order())
            except CycleError as error:
                cycle = error.args[1]
            self.is_mended = False
            names = " -> ".join(self._names[n] or self.entries[n].agent for n in cycle)
            each = tuple(item for item in self.entries[min(cycle)].each if item[0] != "@")
            self._fault(min(cycle), f"These wait for each other: {names}.", after=(), each=each)
            self._steps[min(cycle)] = Step()

    def _shared_worktree(self, launches: Sequence[Launch]) -> str:
        paths = {e.path for e in map(self._worktree_of, launches) if e and not e.pruned}
        is_group = any(each.spec.step.group and not each.spec.step.worktree_of for each in launches)
        has_several = len(paths) > 1 or (paths and is_group and launches[1:])
        return _SEVERAL if has_several else "".join(paths)

    def _fault(self, index: int, fault: str, **mended: Any) -> None:
        self.entries[index] = self.entries[index].with_fault(fault, **mended)


def _mended(values: tuple[str, ...], wrong: str, right: str) -> tuple[str, ...]:
    """With no right value, the wrong one is left out."""
    return tuple(right if each == wrong else each for each in values if right or each != wrong)
