"""Reads the facts out of a provider's error: its status, its codes and when it ends."""

import re
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from pi_subagents.supervisor.drivers.events import ProviderError
from pi_subagents.supervisor.protocol.child import ProviderAnswer

_READ_CHARACTERS = 4_000
# As in `429 {…}`, `Error: 429` and `NAME API error (429): {…}`.
_STATUS = re.compile(r"^(?:\w+: )?([45]\d\d)\b|^[^\d{]{0,40}\(([45]\d\d)\)")
# A body may be JSON inside a JSON string.
_CODE = re.compile(r'"(?:code|type|status|status_code)\\*"\s*:\s*\\*"?([\w.]+)[\\",}\s]')
_LEADING_CODE = re.compile(r"^(?:\d{3}:? |Error Code )?([a-z]+(?:_[a-z]+)+)(?::|$)")
_NO_CODES = {"error", "null", "response.failed"}

_SPAN = r"(\d{1,9}(?:\.\d+)?)\s*(ms|milli\w*|days?|hours?|hrs?|min\w*|sec\w*|[dhms])(?![a-z])"
_WAIT = re.compile(
    rf"(?:(?:again|retry|resets?)\s+(?:in|after)|retry.?delay\W*|server requested|please wait)"
    rf"\s*~?((?:{_SPAN}[\s,]*)+)",
    re.IGNORECASE,
)
_SECONDS = re.compile(r"(?:resets_in_seconds|retry.after)\W{1,6}(\d{1,9})\b", re.IGNORECASE)
_EPOCH = re.compile(r"(?:resets?_at|ratelimit-reset)\W{1,8}(\d{10})", re.IGNORECASE)
_DATE = re.compile(
    r"(?:reset|regain|until|again)\D{0,30}(\d{4}-\d\d-\d\d)(?: at |[T ])"
    r"(\d\d:\d\d)[\d:.]*\s?(Z|UTC|[+-]\d\d:\d\d)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d{1,9}(\.\d+)?")
_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def read(text: str, answer: ProviderAnswer | None) -> ProviderError:
    """`answer` is what the program saw of the response. Its text for it may have lost all that."""
    seen = answer or ProviderAnswer()
    both = f"{seen.event}\n{text[:_READ_CHARACTERS]}"
    codes = [each.lower() for each in (*_CODE.findall(both), *_LEADING_CODE.findall(text[:200]))]
    statuses = [str(seen.status), *map("".join, _STATUS.findall(text[:200])), *codes]
    status = next((int(each) for each in statuses if re.fullmatch(r"[45]\d\d", each)), None)
    # A refusal of the request itself may quote that request, with any wait that it mentions.
    says_when = both if status is None or status in (403, 408, 429) or status >= 500 else ""
    return ProviderError(
        text or "The model failed.",
        status,
        frozenset(codes) - _NO_CODES,
        wait_seconds=_wait_seconds(seen, says_when),
        resets_at=_resets_at(seen, both),
        is_unanswered=seen.is_unanswered,
    )


def _wait_seconds(seen: ProviderAnswer, text: str) -> float | None:
    if _NUMBER.fullmatch(seen.retry_after_ms):
        return float(seen.retry_after_ms) / 1000
    if _NUMBER.fullmatch(seen.retry_after):
        return float(seen.retry_after)
    if seconds := _SECONDS.search(text):
        return int(seconds[1])
    if wait := _WAIT.search(text):
        spans = re.findall(_SPAN, wait[1].lower())
        return sum(float(count) * _seconds_in(unit) for count, unit in spans)
    return None


def _resets_at(seen: ProviderAnswer, text: str) -> float | None:
    """A time with no zone says nothing."""
    with suppress(ValueError):
        return parsedate_to_datetime(seen.retry_after).timestamp()
    if epoch := _EPOCH.search(text):
        return int(epoch[1])
    if date := _DATE.search(text):
        with suppress(ValueError):
            zone = date[3].upper().replace("UTC", "Z")
            return datetime.fromisoformat(f"{date[1]}T{date[2]}{zone}").timestamp()
    return None


def _seconds_in(unit: str) -> float:
    return 0.001 if unit.startswith(("ms", "milli")) else _UNITS[unit[0]]
