"""Lays out a review: how rivals compare, then each child with its reports and its files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from rich.cells import cell_len, set_cell_size

from pi_subagents.app.console.preferences import Comment
from pi_subagents.app.console.screens.review import findings
from pi_subagents.app.console.screens.review.notes import Annotated, Note, annotated
from pi_subagents.app.console.screens.review.reading import Reading
from pi_subagents.app.console.screens.review.subject import Work
from pi_subagents.supervisor.data import Diff, FileChange
from pi_subagents.supervisor.text import counted, dollars, one_line
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets.child_lines import fate_of, review_of
from pi_subagents.widgets.diff_view import Section

FOLDED_ABOVE_LINES = 1_000
"""Among other files, one this long is mostly a lock file or generated."""


@dataclass(frozen=True)
class Shown:
    work: Work
    diff: Diff | None
    """None until it is read."""
    notes: tuple[Note, ...]
    comparison: str = ""
    """What the diff starts from, in words, if that is not the work's beginning."""


class Document:
    def __init__(self, shown: Sequence[Shown], reading: Reading, *, has_several: bool) -> None:
        self.sections: list[Section] = []
        self._reading, self._has_several = reading, has_several
        self._annotated: dict[tuple[str, str], Annotated] = {}
        for contest in dict.fromkeys(each.work.contest for each in shown if each.work.contest):
            self.sections += self._of_rivals([e.work for e in shown if e.work.contest == contest])
        for each in shown:
            self.sections += self._of_work(each)
        self.sections = self.sections or [Section("", "", Block("notice", "no changes"))]

    def annotated(self, section: Section) -> Annotated:
        return self._annotated.get(section[:2]) or Annotated("", {})

    def _of_rivals(self, rivals: Sequence[Work]) -> Iterator[Section]:
        contest, judge = rivals[0].contest, rivals[0].judge
        if rivals[1:]:
            table = _table(
                [
                    one_line(each.row.name, 24),
                    size_of([each], self._reading),
                    dollars(each.row.total_cost),
                    ", ".join(standing_of(each)),
                ]
                for each in rivals
            )
            yield Section("", contest, Block("user", counted(len(rivals), "rival"), body=table))
        if judge:
            report = self._reading.report(judge)
            title, state = f"Report of {judge.name}", f"{judge.state}"
            block = Block("user", title, summary=state, body=report, syntax="markdown")
            yield Section("", f"{contest} report", block)

    def _of_work(self, shown: Shown) -> Iterator[Section]:
        work, diff, row = shown.work, shown.diff, shown.work.row
        files = diff.files if diff else ()
        if self._has_several and not row.worktree and diff and not files and not diff.error:
            return
        paths = {each.path for each in files}
        stray = tuple(note for note in shown.notes if diff and note.path not in paths)
        if self._has_several or stray:
            about = self._annotated[work.key, ""] = annotated("", stray)
            size = [] if shown.comparison else [size_of([work], self._reading)]
            summary = " · ".join([*standing_of(work), *size])
            argument = shown.comparison or row.title
            block = Block(
                "user", row.name, argument, summary, about.body, "diff", failed=row.has_failed
            )
            yield Section(work.key, "", block)
        for step in work.steps:
            if report := self._reading.report(step):
                title = f"Report of {step.name}"
                block = Block("tool", title, report, body=report, syntax="markdown", folded=True)
                yield Section(work.key, f"/{step.session_file}", block)
        if not files:
            yield Section(work.key, "/", _in_place_of_files(shown))
        times: Counter[str] = Counter()
        for file in files:
            name = file.path + "/" * times[file.path]  # A transcript may edit one file often.
            times[file.path] += 1
            own = [note for note in shown.notes if note.path == file.path]
            edits = [each for each in files if each.path == file.path] if own else []
            notes = tuple(note for note in own if _edit_for(note, edits) is file)
            body = self._annotated[work.key, name] = annotated(file.patch, notes)
            is_long = (file.added or 0) + (file.removed or 0) > FOLDED_ABOVE_LINES
            block = Block(
                "file",
                f"{file.renamed_from} → {file.path}" if file.renamed_from else file.path,
                summary=f"{counts_of(file)} {row.name if self._has_several else ''}",
                body=body.body,
                syntax="diff",
                folded=is_long and not notes and (self._has_several or len(files) > 1),
                path=file.path,
            )
            yield Section(work.key, name, block)


def notes_of(work: Work, comments: Sequence[Comment], reading: Reading) -> tuple[Note, ...]:
    diff, review = reading.diff(work), work.row.review
    paths = tuple(each.path for each in diff.files) if diff else ()
    notes = [
        Note("Reviewer", replace(each, file=findings.path_ending(each.file, paths) or each.file))
        for each in (review.findings if review else ())
    ]
    for step in work.steps:
        notes += (Note(step.name, each) for each in findings.in_report(reading.report(step), paths))
    return (*notes, *(Note("You, sent" if each.is_sent else "You", each) for each in comments))


def standing_of(work: Work) -> list[str]:
    """What decides whether it is wanted, the most telling first."""
    row, tree = work.row, work.row.existing_worktree
    is_unready = tree and not tree.ready and not row.live
    words = (
        fate_of(row) or ("not ready" if is_unready else ""),
        f"check {row.check}" if row.check else "",
        review_of(row),
    )
    return [*filter(None, words)] or [f"{row.state}"]


def size_of(works: Sequence[Work], reading: Reading) -> str:
    """Of one that is not read yet, what was recorded at its end."""
    files = added = removed = 0
    for work in works:
        tree, diff = work.row.worktree, reading.diff(work)
        if diff and (diff.snapshot or not tree):
            files += len(diff.files)
            added += sum(each.added or 0 for each in diff.files)
            removed += sum(each.removed or 0 for each in diff.files)
        elif stat := tree and tree.diffstat:
            files, added, removed = files + stat.files, added + stat.added, removed + stat.removed
    noun = "file" if any(each.row.worktree for each in works) else "edit"
    return f"{counted(files, noun)} +{added:,} −{removed:,}"


def counts_of(file: FileChange) -> str:
    return "binary" if file.added is None else f"+{file.added} −{file.removed}"


def _edit_for(note: Note, edits: Sequence[FileChange]) -> FileChange:
    quote = note.about.quote if isinstance(note.about, Comment) else ""
    return next((each for each in reversed(edits) if quote in each.patch), edits[-1])


def _in_place_of_files(shown: Shown) -> Block:
    tree = shown.work.row.worktree
    if tree and tree.pruned:
        return Block("notice", "its worktree has been removed")
    if shown.diff and shown.diff.error:
        return Block("error", "cannot be shown", body=shown.diff.error)
    return Block("notice", f"no changes {shown.comparison}" if shown.diff else "reading…")


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = list(rows)
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)
