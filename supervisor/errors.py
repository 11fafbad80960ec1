"""The errors that a caller is meant to read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pi_subagents.supervisor.data import MergeReport


class Refusal(Exception):
    """A request was not carried out. The text names the thing, the cause and the next step."""


class Unreachable(Refusal):
    """No supervisor answers, or the one that did has gone."""


class NeedsConfirmation(Refusal):
    """A human must agree first. The text is the question: repeat the request with it confirmed."""


class NotMerged(Refusal):
    """A conflict or a failed check stopped a merge. `Client.send_back` takes the report."""

    def __init__(self, report: "MergeReport") -> None:
        super().__init__(f"{report.message}\n{report.details}".strip())
        self.report = report


def nearest(wrong: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Empty if no choice is near."""
    import difflib  # Only a failing command pays for the import.

    return "".join(difflib.get_close_matches(wrong[:200], list(choices), n=1, cutoff=cutoff))


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """` Did you mean "x"?` for the nearest choice, or nothing."""
    return f' Did you mean "{near}"?' if (near := nearest(wrong, choices)) else ""


def listing(choices: Iterable[str], most: int = 40) -> str:
    names = list(choices)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more
