"""What a child has said, and how much of it belongs in its report.

Its last words are the report, unless that would lose its findings. Models write them beside a call
and then say "Done.", and an extension may cause one more turn after a full answer.
"""

import json
import re
from collections import deque

BRIEF_CHARACTERS = 400
_RECENT = 3
_ANNOUNCES = re.compile(
    r"(\w+,? )?(let me|let's|i'll|i will|i'm going|i need to|here('s| is) (my|the) report)"
    r"((?![.!?:] |\n).)*|.*(:|\.\.\.)",
    re.IGNORECASE,
)
_POINTS_BACK = re.compile(r"\b(above|previous|prior|earlier|already|as (stated|noted|described))\b")
_CLOSING_WORDS = frozenset(
    [
        "a",
        "all",
        "am",
        "and",
        "are",
        "been",
        "complete",
        "completed",
        "done",
        "everything",
        "finished",
        "finishing",
        "has",
        "have",
        "i",
        "is",
        "it",
        "m",
        "my",
        "now",
        "null",
        "ok",
        "okay",
        "report",
        "reported",
        "s",
        "set",
        "status",
        "submitted",
        "success",
        "successful",
        "successfully",
        "task",
        "tasks",
        "that",
        "the",
        "true",
        "work",
    ]
)


class Findings:
    def __init__(self) -> None:
        self.last = ""
        self._recent: deque[str] = deque(maxlen=_RECENT + 1)
        self._longest = ""
        self._answers: deque[str] = deque(maxlen=_RECENT + 1)

    @property
    def has_answer(self) -> bool:
        return bool(self._answers)

    def add(self, text: str, *, meant_as_last: bool) -> None:
        self.last = text.strip() or self.last
        if text.strip() and not only_announces(self.last):
            if self.last not in self._recent:
                self._recent.append(self.last)
            self._longest = max(self._longest, self.last, key=len)
            if meant_as_last and self.last not in self._answers:
                self._answers.append(self.last)

    def note_waiting(self) -> None:
        """The child waits for other work, so a brief answer only said that it would."""
        for text in self._answers:
            if len(text) < BRIEF_CHARACTERS // 4 and text in self._recent:
                self._recent.remove(text)
                self._longest = "" if text == self._longest else self._longest
        self._answers.clear()

    def ending_with(self, last: str) -> str:
        def would_be_lost(text: str) -> bool:
            if text in last or _only_closes(text):
                return False
            if text in self._answers or _only_closes(last) or _points_back(last):
                return True
            return len(text) > (len(last) if len(last) < BRIEF_CHARACTERS else 2 * len(last))

        older = [text for text in (self._longest, *self._answers) if text not in self._recent]
        kept = filter(would_be_lost, dict.fromkeys((*older, *self._recent)))
        return "\n\n".join((*kept, last))


def only_announces(text: str) -> bool:
    """As in "I'll start by running the tests." Whatever is not plainly so may be a finding."""
    return len(text) < BRIEF_CHARACTERS // 2 and _ANNOUNCES.fullmatch(text) is not None


def words_in(arguments: object) -> str:
    """What a child put in a call of ours, whatever it called the fields."""
    if not isinstance(arguments, dict):
        return _as_text(arguments)
    given = {key: text for key, value in arguments.items() if (text := _as_text(value))}
    if len(given) == 1 and isinstance(arguments[next(iter(given))], str):
        return next(iter(given.values()))
    labelled = (text if key == "report" else f"{key}: {text}" for key, text in given.items())
    return "\n\n".join(labelled)


def _as_text(value: object) -> str:
    if value in (None, [], {}):
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _only_closes(text: str) -> bool:
    words = re.findall(r"\w+", text.lower()) if len(text) < BRIEF_CHARACTERS else []
    return bool(words) and _CLOSING_WORDS.issuperset(words)


def _points_back(text: str) -> bool:
    return len(text) < BRIEF_CHARACTERS and _POINTS_BACK.search(text.lower()) is not None
