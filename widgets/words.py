"""Marks the words that differ between removed lines and the added lines that took their place."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from rich.text import Text

from pi_subagents.widgets.palette import BOLD, Palette

# Chinese, Japanese and Thai have no spaces, so there each character is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORDS = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.")
_MOST_WORDS = 400
_LINES_AHEAD = 8
_ALIKE = 0.5
"""Between lines that share less, nearly all of each would be marked."""


def mark(removed: Sequence[Text], added: Sequence[Text], palette: Palette) -> None:
    """Each removed line is paired with the likest of the next added ones, so order is kept."""
    new_words = [_WORDS.findall(each.plain) for each in added]
    start = 0
    for old in removed:
        old_words = _WORDS.findall(old.plain)
        ahead = range(start, min(len(added), start + _LINES_AHEAD))
        # A later line must be clearly liker, or a run of similar lines would pair up askew.
        scores = {i: _likeness(old_words, new_words[i]) - (i - start) / 20 for i in ahead}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is not None and _likeness(old_words, new_words[best]) >= _ALIKE:
            _mark_pair(old, added[best], old_words, new_words[best], palette)
            start = best + 1


def _likeness(old: list[str], new: list[str]) -> float:
    if max(len(old), len(new)) > _MOST_WORDS:
        return 0
    solid = ([word for word in side if not word.isspace()] for side in (old, new))
    return SequenceMatcher(None, next(solid), next(solid), autojunk=False).quick_ratio()


def _mark_pair(
    old: Text, new: Text, old_words: list[str], new_words: list[str], palette: Palette
) -> None:
    at_old, at_new = ([0, *accumulate(map(len, each))] for each in (old_words, new_words))
    steps = SequenceMatcher(None, old_words, new_words, autojunk=False).get_opcodes()
    for index, (kind, old_start, old_end, new_start, new_end) in enumerate(steps):
        is_gap = 0 < index < len(steps) - 1 and old_words[old_start:old_end] == [" "]
        if kind != "equal" or is_gap:
            old.stylize(palette.removed_word + BOLD, at_old[old_start], at_old[old_end])
            new.stylize(palette.added_word + BOLD, at_new[new_start], at_new[new_end])
