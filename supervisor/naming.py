"""Children's names. One is also part of a file's name, and a word on a command line."""

import itertools
import re
import unicodedata
from collections.abc import Container

MAX_CHARACTERS = 64
TITLE_CHARACTERS = 120
TASK_CHARACTERS = 60
"""A name is made from only this much of a task, so that its session can open before the rest."""
_BYTES_PER_CHARACTER = 3
"""At most, on average: a file's name holds 255 bytes."""
_SHORT_BYTES = 60
_NAME_WORDS = 3
_FILLERS = "a an and are as at be for from i in is it of on please that the this to with you your"
_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
"""They count as marks, but nobody can see or type them."""


def tidy(written: str) -> str:
    """`Fix_Bug 123` becomes `fix-bug-123`. It is empty if no letter or digit is left."""
    return _cut("-".join(_words(written[: 4 * MAX_CHARACTERS])), MAX_CHARACTERS)


def short(written: str) -> str:
    """For a name that nobody chose. In a script without spaces, one word is a whole sentence."""
    return _cut(tidy(written), MAX_CHARACTERS, _SHORT_BYTES)


def from_task(task: str) -> str:
    return short("-".join(_telling_words(task)[:_NAME_WORDS])) or "helper"


def is_settled(start_of_task: str) -> bool:
    """Whether the rest of the task can no longer change its name."""
    return len(start_of_task) >= TASK_CHARACTERS or len(_telling_words(start_of_task)) > _NAME_WORDS


def _telling_words(task: str) -> list[str]:
    return [each for each in _words(task[:TASK_CHARACTERS]) if each not in _FILLERS.split()]


def of_member(group: str, item: str) -> str:
    """A path is told by its end, and anything else by its start."""
    start, end = item[:TASK_CHARACTERS], item[-TASK_CHARACTERS:]
    words = _words(start)[:4] if " " in item else _words(end)[-3:]
    return tidy("-".join([_cut(group, MAX_CHARACTERS // 2), *words]))


def numbered(name: str, taken: Container[str]) -> str:
    stem = _cut(name, MAX_CHARACTERS - 5)
    choices = itertools.chain([name], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(each for each in choices if each not in taken)


def unnumbered(name: str) -> str:
    return name.rstrip("-0123456789")


def folded(text: str) -> str:
    """One spelling for the ways in which the same letters can be typed."""
    plain = unicodedata.normalize("NFKC", _VARIATION_SELECTORS.sub("", text))
    # Python would leave a second dot on the Turkish capital's lower case.
    return unicodedata.normalize("NFKC", plain.replace("İ", "i").lower())


def _words(text: str) -> list[str]:
    """A mark belongs to the letter before it, as the vowels of Hindi and Thai do."""
    words = [""]
    for each in folded(text):
        if each.isalnum() or (words[-1] and unicodedata.category(each) in ("Mn", "Mc")):
            words[-1] += each
        else:
            words.append("")
    return list(filter(None, words))


def _cut(name: str, characters: int, size: int = 0) -> str:
    start = name[:characters].encode()[: size or characters * _BYTES_PER_CHARACTER]
    return start.decode(errors="ignore").rstrip("-")
