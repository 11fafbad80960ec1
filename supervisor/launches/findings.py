"""What a child has said, and how much of it belongs in its report.

Its last words are the report, unless that would lose its findings. Models write them beside a call
and then say "Done.", and an extension may cause one more turn after a full answer.
"""

import json
import re
from collections import deque

SUBSTANTIAL_CHARACTERS = 200
_TEXTS_KEPT = 3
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
        "has",
        "have",
        "i",
        "is",
        "it",
        "m",
        "my",
        "now",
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
        self._texts: deque[str] = deque(maxlen=_TEXTS_KEPT + 1)
        self._answers: list[str] = []

    @property
    def last(self) -> str:
        return self._texts[-1] if self._texts else ""

    @property
    def has_answer(self) -> bool:
        return bool(self._answers)

    def add(self, text: str, *, meant_as_last: bool) -> None:
        if text := text.strip():
            self._texts.append(text)
            is_introduction = text.endswith(":") and len(text) < SUBSTANTIAL_CHARACTERS
            if meant_as_last and not is_introduction:
                self._answers.append(text)

    def forget_answers(self) -> None:
        """The child waits for other work, so what it has said was not its last word."""
        self._answers.clear()

    def ending_with(self, last: str) -> str:
        earlier = [text for text in self._texts if text not in last][-_TEXTS_KEPT:]
        if not _says_nothing(last):
            floor = max(SUBSTANTIAL_CHARACTERS, 2 * len(last))
            earlier = [text for text in earlier if len(text) > floor]
        floor = min(SUBSTANTIAL_CHARACTERS, len(last))
        answers = [text for text in self._answers if len(text) > floor and text not in last]
        lost = [text for text in answers if text not in earlier]
        return "\n\n".join(dict.fromkeys(filter(None, (*lost, *earlier, last))))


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


def _says_nothing(text: str) -> bool:
    if len(text) >= SUBSTANTIAL_CHARACTERS:
        return False
    only_closes = _CLOSING_WORDS.issuperset(re.findall(r"\w+", text.lower()))
    return only_closes or _POINTS_BACK.search(text.lower()) is not None
