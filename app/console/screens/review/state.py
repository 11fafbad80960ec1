"""The state of one review: its works, what each is compared with, and what has been looked at."""

from collections.abc import Collection, Sequence

from pi_subagents.app.console.base import BaseApp
from pi_subagents.app.console.screens.review.reading import Reading
from pi_subagents.app.console.screens.review.sections import (
    Document,
    Shown,
    notes_of,
    size_of,
    standing_of,
)
from pi_subagents.app.console.screens.review.subject import Work
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import counted, dollars

AT_ONCE = 4


class Review:
    def __init__(self, app: BaseApp, reading: Reading) -> None:
        self.works: list[Work] = []
        self._app, self._reading = app, reading
        self._since_last_look = False
        self._pair: tuple[str, str] | None = None
        """The keys of a rival, and of the one that its diff starts from."""

    def work(self, key: str) -> Work | None:
        return next((each for each in self.works if each.key == key), None)

    @property
    def is_comparing(self) -> bool:
        return self._since_last_look or self._pair is not None

    @property
    def is_of_a_bystander(self) -> bool:
        """One child that has ended with no worktree and no edit, such as a batch's reviewer."""
        work, *others = self.works
        diff = self._reading.diff(work)
        return not (others or work.row.worktree or work.row.live or (diff and diff.files))

    def unsettled(self) -> set[str]:
        """The keys of those that another reading may find different."""
        failed = (e for e in self.works if (diff := self._reading.diff(e)) and diff.error)
        return {each.key for each in (*failed, *(e for e in self.works if e.is_changing))}

    def last_look(self, work: Work) -> str:
        if not (snapshot := self._reading.snapshot(work)):
            return ""
        return self._app.preferences.progress(work.path).last_look(snapshot)

    def rivals_of(self, work: Work) -> list[Work]:
        same = (e for e in self.works if work.contest and e.contest == work.contest)
        return [e for e in same if e.key != work.key and e.row.existing_worktree]

    def stop_comparing(self) -> None:
        self._since_last_look, self._pair = False, None

    def compare_with_last_look(self) -> None:
        if not self._since_last_look and not any(map(self.last_look, self.works)):
            raise Refusal("Nothing has changed since your last look.")
        self._since_last_look, self._pair = not self._since_last_look, None

    def compare_with_next_rival(self, work: Work) -> None:
        """After the last of them, with none."""
        keys = [each.key for each in self.rivals_of(work)]
        if self._pair and self._pair[1] in keys:
            keys = keys[keys.index(self._pair[1]) + 1 :]
        self._since_last_look, self._pair = False, (work.key, keys[0]) if keys else None

    def note_look(self, keys: Collection[str]) -> list[Work]:
        """Returns those that have changed since the last. Work in progress makes no look."""
        changed = []
        for work in self.works:
            if work.key in keys and not work.is_changing and self._reading.is_fresh(work):
                before = self._app.preferences.progress(work.path)
                if (after := before.having_seen(self._reading.snapshot(work))) != before:
                    self._app.keep_progress(work.path, after)
                    changed += [work] if before.seen else []
        return changed

    def next_to_read(self, current: str) -> list[tuple[Work, str]]:
        """The work at the cursor comes alone, since the human waits for it, and then the next."""
        start = next((i for i, each in enumerate(self.works) if each.key == current), 0)
        due = []
        for work in (*self.works[start:], *self.works[:start]):
            if not self._reading.is_fresh(work):
                due.append((work, ""))
            elif (since := self._since(work)) and not self._reading.is_fresh(work, since):
                due.append((work, since))
        return due[: 1 if due and due[0][0] is self.works[start] else AT_ONCE]

    def document(self) -> Document:
        shown = []
        for work in self._visible():
            comments = self._app.preferences.progress(work.path).comments
            notes = notes_of(work, comments, self._reading)
            since = self._since(work)
            diff = self._reading.diff(work, since) if since or not self.is_comparing else None
            shown.append(Shown(work, diff, notes, self._comparison()))
        return Document(shown, self._reading, has_several=len(self.works) > 1)

    def facts(self) -> list[str]:
        works, size = self.works, size_of(self.works, self._reading)
        tree = works[0].row.worktree
        if not tree:
            return [size, "no worktree, so in your checkout"]
        if len(works) == 1:
            state = f"{works[0].row.state}"
            words = dict.fromkeys([self._comparison(), state, *standing_of(works[0]), size])
            return [*filter(None, words), tree.branch]
        ready = f"{sum(each.is_ready for each in works)} of {counted(len(works), 'worktree')} ready"
        if merged := sum(bool(each.row.worktree and each.row.worktree.merged) for each in works):
            ready = f"{ready}, {merged} merged" if works[merged:] else f"all {merged} merged"
        costs = [each.row.total_cost for each in works]
        cost = dollars(None if None in costs else sum(filter(None, costs)))
        unread = sum(self._reading.diff(each) is None for each in works)
        to_come = f"{unread} to come" if unread else ""
        return [each for each in (self._comparison(), ready, size, cost, to_come) if each]

    def _visible(self) -> Sequence[Work]:
        if self._pair:
            return [each for each in self.works if each.key == self._pair[0]]
        return list(filter(self.last_look, self.works)) if self._since_last_look else self.works

    def _other(self) -> Work | None:
        return self.work(self._pair[1]) if self._pair else None

    def _since(self, work: Work) -> str:
        if self._pair and (other := self._other()):
            return self._reading.snapshot(other) if work.key == self._pair[0] else ""
        return self.last_look(work) if self._since_last_look else ""

    def _comparison(self) -> str:
        if other := self._other():
            return f"against {other.row.name}"
        return "since your last look" if self._since_last_look else ""
