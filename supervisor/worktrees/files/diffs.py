"""Splits one `git diff` by file."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from pi_subagents.supervisor.data import FileChange

MAX_CHARACTERS = 32 << 20
"""Of all the patches that are passed on together."""
FORMAT = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short"),
    *("--numstat", "--patch", "-z"),
)
_HEADERS = re.compile(
    r"^(diff --git|index|similarity index|rename from|rename to) .*\n?", re.MULTILINE
)
_NAMES = re.compile(r"^--- .*\n\+\+\+ .*\n(?=@@)", re.MULTILINE)


def by_file(output: str) -> Iterator[FileChange]:
    """Of a diff in `FORMAT`. Each patch still has its headers."""
    counts, _, patch = output.partition("\0\0")
    sections = re.split(r"^(?=diff --git )", patch, flags=re.MULTILINE)[1:]
    # A file that became a link has two sections under one heading.
    patches = ("".join(same) for _, same in groupby(sections, lambda s: s.partition("\n")[0]))
    fields = iter(filter(None, counts.split("\0")))
    for count, text in zip(fields, patches, strict=False):
        added, removed, path = count.split("\t", 2)
        old, path = ("", path) if path else (next(fields), next(fields))
        lines = [None if count == "-" else int(count) for count in (added, removed)]
        yield FileChange(path, lines[0], lines[1], text, old)


def as_shown(files: Iterable[FileChange], *, with_modes: bool = False) -> list[FileChange]:
    """With only their hunks, as far as those fit."""
    shown, room = [], MAX_CHARACTERS
    for file in files:
        text = file.patch
        if with_modes or "\n@@" not in text:
            hunks = _NAMES.sub("", _HEADERS.sub("", text), count=1)
        else:
            hunks = text[text.find("\n@@") + 1 :]
        if len(hunks) > room:
            hunks = "The diff is past 32 MB here. Read this file itself."
        room -= len(hunks)
        shown.append(replace(file, patch=hunks))
    return shown
