"""Picks out of a report what it says of `file:line`."""

import re
from collections.abc import Collection
from functools import lru_cache

from pi_subagents.supervisor.data import Finding

_LINE = re.compile(r"[`*]*(?::L?|#L)(\d{1,7})")
_ITEM = re.compile(r"\n(?=(?:[-*+•]|\d+[.)]|#+) |\|)|\n\s*\n")
_BULLET = re.compile(r"^(?:[-*+•]|\d+[.)]|#+) +")
_OPENING_PLACE = re.compile(r"^`?[\w./-]+:\d+`?(?::| [-–—]) ")
_IN_A_NAME = re.compile(r"[A-Za-z0-9_./-]")
_MOST_CHARACTERS = 600
_FEWEST_CHARACTERS = 12
"""An item that says no more than this beside its place is a heading for the next."""


@lru_cache(maxsize=64)
def in_report(report: str, paths: tuple[str, ...]) -> list[Finding]:
    """One for each list item or paragraph, and each line of these files that it names."""
    found: list[Finding] = []
    items = [_BULLET.sub("", each.strip()) for each in _ITEM.split(report)]
    for item, following in zip(items, [*items[1:], ""], strict=True):
        lines = item.split("\n")
        # Lines that each name a place are a list, though they have no bullets.
        for part in lines if all(map(_LINE.search, lines)) else [item]:
            for place in _LINE.finditer(part):
                if path := path_ending(part[: place.start()], paths):
                    is_heading = len(part) - len(path) - len(place[0]) <= _FEWEST_CHARACTERS
                    has_more = is_heading and not _LINE.search(following)
                    found.append(Finding(_tidy(part, following * has_more), path, int(place[1])))
    return list(dict.fromkeys(found))


def path_ending(words: str, paths: Collection[str]) -> str:
    """The one path that the words end with: whole, or cut short at a folder."""
    lengths: dict[str, int] = {}
    for path in (each for each in paths if words.endswith(each.rpartition("/")[2])):
        parts = path.split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            before = words[-len(tail) - 1 : -len(tail)]
            is_bounded = not _IN_A_NAME.match(before) or (before == "/" and tail == path)
            if words.endswith(tail) and is_bounded:
                lengths[path] = 2 * len(tail) + (tail == path)
                break
    best = [path for path, length in lengths.items() if length == max(lengths.values())]
    return best[0] if len(best) == 1 else ""


def _tidy(*parts: str) -> str:
    """A place that opens the words is left out, since they are shown there."""
    words = " ".join(" ".join(parts).replace("**", "").split())
    words = _OPENING_PLACE.sub("", words) or words
    return words if len(words) <= _MOST_CHARACTERS else words[: _MOST_CHARACTERS - 1] + "…"
