"""The list of children and their files, whose ticks say what a merge takes."""

from collections.abc import Iterator, Sequence

from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.screens.dialogs import app_of
from pi_subagents.app.console.screens.review.reading import Reading
from pi_subagents.app.console.screens.review.sections import counts_of, standing_of
from pi_subagents.app.console.screens.review.subject import Work
from pi_subagents.supervisor.data import FileChange
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import one_line
from pi_subagents.widgets.plain import MUTED, plain, say
from pi_subagents.widgets.ticks import Ticks

_WHOLE = "/"
"""Among the unticked paths, it stands for all of a child's work."""


class FileList(Ticks):
    BINDINGS = [
        Binding("space", "select", "Tick", tooltip="Tick or untick this file or child"),
        Binding("enter", "screen.files", "To the diff", tooltip="Go back to the diff"),
    ]

    class Chosen(Message):
        def __init__(self, owner: str, path: str) -> None:
            super().__init__()
            self.owner, self.path = owner, path

    def __init__(self, reading: Reading) -> None:
        super().__init__(compact=True)
        self._reading = reading
        self._works: dict[str, Work] = {}
        self._entries: list[tuple[Content, str, bool]] = []
        self._indexes: dict[str, int] = {}
        self._rival = ""
        """The one at the cursor. A merge there takes it and nothing else."""

    def show(self, works: Sequence[Work]) -> None:
        self._works = {each.key: each for each in works}
        entries = [e for work in works if work.row.existing_worktree for e in self._of(work)]
        before, self._entries = self._entries, entries
        with self.prevent(Ticks.SelectionHighlighted, Ticks.SelectedChanged):
            if [each[:2] for each in entries] != [each[:2] for each in before]:
                self._indexes = {value: index for index, (_, value, _) in enumerate(entries)}
                held = before[self.highlighted][1] if self.highlighted is not None else ""
                self.clear_options()
                self.add_options(Selection(*each) for each in entries)
                self.highlighted = self._indexes.get(held, 0) if entries else None
            ticked = set(self.selected)
            for _, value, is_ticked in entries:
                if is_ticked != (value in ticked):
                    (self.select if is_ticked else self.deselect)(value)

    def follow(self, owner: str, path: str) -> None:
        rival = owner if owner in self._works and self._works[owner].contest else ""
        if rival != self._rival:
            self._rival = rival
            self.show(list(self._works.values()))
        if not self.has_focus and (index := self._indexes.get(f"{owner}\0{path}")) is not None:
            with self.prevent(Ticks.SelectionHighlighted):
                self.highlighted = index

    def is_wanted(self, work: Work) -> bool:
        """Whether the human has left any of it ticked."""
        unticked, files = self._unticked(work), self._files(work)
        return _WHOLE not in unticked and not (files and unticked >= {e.path for e in files})

    def has_unticked_files(self, works: Sequence[Work]) -> bool:
        return any(map(self._unticked, works))

    def paths_of(self, works: Sequence[Work]) -> tuple[str, ...]:
        """The ticked ones, or none if that is all of them."""
        ticked, unticked = list[str](), set[str]()
        for work in works:
            left_out = self._unticked(work)
            for file in self._files(work):
                paths = filter(None, (file.renamed_from, file.path))
                (unticked.update if file.path in left_out else ticked.extend)(paths)
        if torn := unticked.intersection(ticked):
            raise Refusal(f"{min(torn)} is ticked for one child and not for another. Press o.")
        return tuple(dict.fromkeys(ticked)) if unticked else ()

    def _of(self, work: Work) -> Iterator[tuple[Content, str, bool]]:
        unticked, has_several = self._unticked(work), len(self._works) > 1
        is_meant = work.key == self._rival if self._rival else work.is_ready and not work.contest
        is_taken = self.is_wanted(work) and (is_meant or not has_several)
        if has_several:
            about = plain(f" {one_line(standing_of(work)[0])}", MUTED)
            yield plain(one_line(work.row.name), "bold") + about, f"{work.key}\0", is_taken
        for file in self._files(work):
            folder, _, name = file.path.rpartition("/")
            about = plain(f" {counts_of(file)} {one_line(folder)}", MUTED)
            label = plain(" " * has_several + one_line(name)) + about
            yield label, f"{work.key}\0{file.path}", is_taken and file.path not in unticked

    def _files(self, work: Work) -> Sequence[FileChange]:
        return diff.files if (diff := self._reading.diff(work)) else ()

    def _unticked(self, work: Work) -> set[str]:
        """They are kept as a draft is, so that leaving the screen does not tick them again."""
        return set(app_of(self).preferences.draft(f"unticked:{work.key}").split("\0")) - {""}

    def on_selection_list_selection_toggled(self, event: Ticks.SelectionToggled[str]) -> None:
        key, _, path = event.selection.value.partition("\0")
        work, is_ticked = self._works[key], event.selection.value in self.selected
        unticked = self._unticked(work)
        if len(self._works) > 1 and not work.is_ready and not work.contest:
            why = standing_of(work)[0]
            say(self, f"{work.row.name}: {why}. Press o to act on it alone.", "warning")
        elif not path:
            unticked = set() if is_ticked else {_WHOLE}
        else:
            if _WHOLE in unticked:
                unticked = {each.path for each in self._files(work)}
            unticked = unticked - {path} if is_ticked else unticked | {path}
        app_of(self).keep_draft(f"unticked:{key}", "\0".join(sorted(unticked)))
        self.show(list(self._works.values()))

    def on_selection_list_selection_highlighted(
        self, event: Ticks.SelectionHighlighted[str]
    ) -> None:
        if self.has_focus:
            self.post_message(self.Chosen(*event.selection.value.split("\0")))
