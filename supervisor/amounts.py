"""Sums of money and lengths of time as people and models write them. None is neither."""

import re

_NUMBER = r"(\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*[.,]?\d+)"
_DOLLARS = re.compile(rf"(?:us ?\$|usd|\$)? ?{_NUMBER} ?(?:\$|usd|(?:us )?dollars?)?")
_CENTS = re.compile(rf"{_NUMBER} ?(?:c|¢|cents?)")
_UNITS = {
    "ms|millis|milliseconds?": 1,
    "s|secs?|seconds?": 1_000,
    "m|mins?|minutes?": 60_000,
    "h|hrs?|hours?": 3_600_000,
}
_LENGTH = re.compile(rf"{_NUMBER} ?(?:{'|'.join(f'({unit})' for unit in _UNITS)})(?![a-z]) ?")
_LONGEST = 40


def dollars_in(text: str) -> float | None:
    """Of `$0.50`, `0,50 USD` or `50 cents`."""
    if found := _CENTS.fullmatch(text := _tidy(text)):
        return _number(found[1]) / 100
    return _number(found[1]) if (found := _DOLLARS.fullmatch(text)) else None


def milliseconds_in(text: str) -> float | None:
    """Of `90s`, `5 minutes` or `1h30m`."""
    if not (text := _tidy(text)) or _LENGTH.sub("", text):
        return None
    sizes = list(_UNITS.values())
    return sum(_number(e[1]) * sizes[(e.lastindex or 2) - 2] for e in _LENGTH.finditer(text))


def _tidy(text: str) -> str:
    return " ".join(text.lower().split()) if len(text) <= _LONGEST else ""


def _number(text: str) -> float:
    """A comma before three digits groups thousands, unless there are none."""
    groups_thousands = re.match(r"[1-9]\d{0,2},\d{3}(?!\d)", text)
    return float(text.replace(",", "" if groups_thousands else "."))
