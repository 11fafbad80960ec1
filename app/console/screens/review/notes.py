"""Puts comments and findings into a patch, each below the line that it is about."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pi_subagents.app.console.preferences import Comment
from pi_subagents.supervisor.data import Finding
from pi_subagents.supervisor.text import printable
from pi_subagents.widgets.line_numbers import COMMENT, FINDING, Line, numbered

_TOP = -1
# git counts none of these as the end of a line, and they would be drawn as one.
_FALSE_ENDS = re.compile("\r(?!\n)|[\u2028\u2029]")


class Note(NamedTuple):
    author: str
    about: Comment | Finding

    @property
    def path(self) -> str:
        return self.about.path if isinstance(self.about, Comment) else self.about.file

    @property
    def number(self) -> int | None:
        return self.about.number if isinstance(self.about, Comment) else self.about.line

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}" if self.path and self.number else self.path


class Annotated(NamedTuple):
    body: str
    notes: dict[int, Note]
    """By each line of the body that they take."""

    def code_at(self, index: int) -> Line | None:
        """For a line of a note, the one that it stands below."""
        while index in self.notes:
            index -= 1
        line = list(numbered(self.body))[index] if index >= 0 else None
        return line if line and line.is_code else None

    def new_number_at(self, index: int) -> int | None:
        """Where in the file as it is now: at a heading, the first line below it."""
        while index in self.notes:
            index -= 1
        lines = list(numbered(self.body))[max(0, index) :]
        return next((max(1, each.numbers.new) for each in lines if each.numbers), None)

    def comments_at(self, index: int) -> list[Comment]:
        """The one that takes this line, or else those below it."""
        below = [index] if index in self.notes else []
        while index not in self.notes and index + len(below) + 1 in self.notes:
            below.append(index + len(below) + 1)
        abouts = (self.notes[each].about for each in below)
        return [each for each in abouts if isinstance(each, Comment)]


def annotated(patch: str, notes: tuple[Note, ...]) -> Annotated:
    """A note whose line is not in the patch comes first, and names its place."""
    if any(each in patch for each in "\r\u2028\u2029"):  # Far faster than the pattern.
        patch = _FALSE_ENDS.sub("␍", patch)
    return _with_notes(patch, notes) if notes else Annotated(patch, {})


@lru_cache(maxsize=32)
def _with_notes(patch: str, notes: tuple[Note, ...]) -> Annotated:
    lines = list(numbered(patch.removesuffix("\n"))) if patch else []
    below: dict[int, list[Note]] = defaultdict(list)
    for note in notes:
        below[_index_of(note.about, lines)].append(note)
    body, taken = list[str](), {}
    for index in range(_TOP, len(lines)):
        body += [lines[index].text] if index != _TOP else []
        for note in below.get(index, ()):
            mark = COMMENT if isinstance(note.about, Comment) else FINDING
            place = f", on {note.place}" if index == _TOP and note.place else ""
            for words in printable(f"{note.author}{place}: {note.about.text}").split("\n"):
                taken[len(body)] = note
                body.append(mark + words)
    return Annotated("\n".join(body), taken)


def _index_of(about: Comment | Finding, lines: Sequence[Line]) -> int:
    """A comment follows its line when that moves. A finding has only a number."""
    if isinstance(about, Finding):
        kept = (i for i, line in enumerate(lines) if line.numbers and line.mark != "-")
        return next((i for i in kept if lines[i].number == about.line), _TOP)
    same = [i for i, e in enumerate(lines) if about.quote and e.text[1:] == about.quote[1:]]

    def distance(index: int) -> tuple[bool, int]:
        line = lines[index]
        return line.mark != about.quote[0], abs((line.number or 0) - (about.number or 0))

    return min((i for i in same if lines[i].is_code), key=distance, default=_TOP)
