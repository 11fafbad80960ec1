"""Children's names. One is also part of a file's name, and a word on a command line."""

import itertools
import re
import unicodedata
from collections.abc import Container

MAX_CHARACTERS = 64
TITLE_CHARACTERS = 120
TASK_CHARACTERS = 60
"""A name is made from only this much of a task, so that its session can open before the rest."""
_NAME_WORDS = 3
_FILLERS = "a an and are as at be for from i in is it of on please that the this to with you your"


def tidy(written: str) -> str:
    """`Fix_Bug 123` becomes `fix-bug-123`. It is empty if no Latin letter or digit is left."""
    return "-".join(_words(written[: 4 * MAX_CHARACTERS]))[:MAX_CHARACTERS].rstrip("-")


def from_task(task: str) -> str:
    return tidy("-".join(_telling_words(task)[:_NAME_WORDS])) or "helper"


def is_settled(start_of_task: str) -> bool:
    """Whether the rest of the task can no longer change its name."""
    return len(start_of_task) >= TASK_CHARACTERS or len(_telling_words(start_of_task)) > _NAME_WORDS


def _telling_words(task: str) -> list[str]:
    return [each for each in _words(task[:TASK_CHARACTERS]) if each not in _FILLERS.split()]


def of_member(group: str, item: str) -> str:
    """A path is told by its end, and anything else by its start."""
    words = (
        _words(item[:TASK_CHARACTERS])[:4] if " " in item else _words(item[-TASK_CHARACTERS:])[-3:]
    )
    return tidy("-".join([group[: MAX_CHARACTERS // 2], *words]))


def numbered(name: str, taken: Container[str]) -> str:
    stem = name[: MAX_CHARACTERS - 5].rstrip("-")
    choices = itertools.chain([name], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(each for each in choices if each not in taken)


def unnumbered(name: str) -> str:
    return name.rstrip("-0123456789")


def _words(text: str) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return re.findall("[a-z0-9]+", "".join(c for c in decomposed if not unicodedata.combining(c)))
