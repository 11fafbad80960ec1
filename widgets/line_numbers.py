"""Which lines of the old and the new file a place in a diff stands for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

HUNK = re.compile(r"^@@ -(\d+)(?:,\d+)? \+(\d+)", re.MULTILINE)
COMMENT, FINDING = NOTE_MARKS = ("›", "⚑")
"""Each starts a line that is no part of the diff, and speaks of the one above it."""


class Numbers(NamedTuple):
    old: int
    new: int


class Line(NamedTuple):
    text: str
    """With its mark."""
    numbers: Numbers | None
    """Only a line of code has them."""

    @property
    def mark(self) -> str:
        return self.text[:1]

    @property
    def is_code(self) -> bool:
        return self.mark in ("+", "-", " ")

    @property
    def number(self) -> int | None:
        """In the new file, unless it was removed."""
        return self.numbers and (self.numbers.old if self.mark == "-" else self.numbers.new)


def numbered(text: str, numbers: Numbers | None = None) -> Iterator[Line]:
    for line in text.split("\n"):
        if numbers and (mark := line[:1]) in ("+", "-", " "):
            yield Line(line, numbers)
            numbers = Numbers(numbers.old + (mark != "+"), numbers.new + (mark != "-"))
        else:
            yield Line(line, None)
            if hunk := HUNK.match(line):
                numbers = Numbers(int(hunk[1]), int(hunk[2]))


def after(text: str, before: Numbers | None) -> Numbers | None:
    """None until there has been a hunk's heading."""
    text = f"\n{text}"
    if (start := text.rfind("\n@@ ")) >= 0 and (hunk := HUNK.match(text, start + 1)):
        before, text = Numbers(int(hunk[1]), int(hunk[2])), text[hunk.end() :]
    if before is None:
        return None
    same = text.count("\n ")
    return Numbers(before.old + same + text.count("\n-"), before.new + same + text.count("\n+"))
