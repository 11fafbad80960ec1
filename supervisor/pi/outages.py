"""Tells a provider's error that will pass from one that will not. Pi hands on only its text."""

import re
from dataclasses import dataclass
from datetime import datetime


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_STATUS = re.compile(r"^\D{0,30}\b([45]\d\d)\b")
_NEVER_PASSES = _any_of(
    r"^\W*(401|402|404|413)\b",
    r"authentication|unauthori[sz]ed|(invalid|incorrect|no).?(x.)?api.?key|permission_error",
    r"request too large|(prompt|input|message)s? (is |are )?too long",
    r"context.(length|window)|limit: 0\b|not available on",
)
_SPENT = _any_of(
    r"quota|usage.?limit|billing|\bbalance\b|credits|budget|allowance|payment",
    r"(daily|weekly|monthly|today's).{0,30}limit|per.day|\"code\":\s*\"?1308\b",
)
_SHORT_QUOTA = _any_of(r"per.?(minute|second)", r"resource has been exhausted")
_PASSES = _any_of(
    r"(?<!\w)(408|429|50[0234]|52[0459])(?!\w)",
    r"rate.?limit|too many (requests|tokens)|throttl|slow.down|too quickly|resource.?exhausted",
    r"overloaded|busy|high demand|at capacity|(service|temporarily).{0,20}unavailable|retry delay",
    r"(server|internal|api|network|connection|upstream|websocket).?error|provider returned",
    r"connection.{0,20}(refused|reset|closed|lost)|fetch failed|socket",
    r"other side closed|terminated|timed?.?out",
    r"getaddrinfo|\bE(CONN\w+|TIMEDOUT|PIPE|NOTFOUND|AI_AGAIN|NETUNREACH|HOSTUNREACH)\b",
    r"stream.{0,30}(ended|interrupted|disconnected|failed)|upstream|(retry|repeat) \w+ request",
)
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
    r"(\d\d:\d\d)[\d:.]*\s?(Z|UTC|[+-]\d\d:\d\d)?",
    re.IGNORECASE,
)
_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


@dataclass(frozen=True)
class PassingError:
    until: float | None
    """When the provider says that it ends, in Unix seconds."""


def outage_in(error: str, now: float) -> PassingError | None:
    error = error[:4_000]
    status = int(found[1]) if (found := _STATUS.match(error)) else 0
    if _NEVER_PASSES.search(error):
        return None
    if status in (400, 403, 422) and not re.search(
        r"(rate|usage).?limit|quota", error, re.IGNORECASE
    ):
        return None
    is_spent = _SPENT.search(error) and not _SHORT_QUOTA.search(error) and status < 500
    if not (_SPENT.search(error) or _PASSES.search(error)):
        return None
    return _with_reset_time(error, now) or (None if is_spent else PassingError(None))


def _with_reset_time(error: str, now: float) -> PassingError | None:
    if wait := _WAIT.search(error):
        spans = re.findall(_SPAN, wait[1].lower())
        return PassingError(now + sum(float(count) * _seconds_in(unit) for count, unit in spans))
    if seconds := _SECONDS.search(error):
        return PassingError(now + int(seconds[1]))
    if epoch := _EPOCH.search(error):
        return PassingError(int(epoch[1]))
    if date := _DATE.search(error):
        try:
            at = datetime.fromisoformat(
                f"{date[1]}T{date[2]}{(date[3] or '').upper().replace('UTC', 'Z')}"
            )
        except ValueError:
            return None
        return PassingError(
            at.timestamp() if at.tzinfo else None
        )  # With no zone, only probing can tell.
    return None


def _seconds_in(unit: str) -> float:
    return 0.001 if unit.startswith(("ms", "milli")) else _UNITS[unit[0]]
