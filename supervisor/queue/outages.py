"""Tells a provider's error that will pass from one that will not, by its status and its codes."""

import re
from dataclasses import dataclass

from pi_subagents.supervisor.drivers.events import ProviderError

_EMPTY_ACCOUNT = {
    *("insufficient_quota", "billing_not_active", "billing_hard_limit_reached", "billing_error"),
    *("exceeded_current_quota_error", "1113"),  # Moonshot's and Zhipu's.
}
_CODES_BY_STATUS = {
    400: "invalid_request_error invalid_prompt context_length_exceeded request_too_large"
    " authentication_error permission_error not_found_error model_not_found usage_not_included",
    429: "rate_limit_error rate_limit_exceeded usage_limit_reached slow_down resource_exhausted",
    503: "overloaded_error server_is_overloaded service_unavailable unavailable timeout_error",
}
"""An error inside a stream has only a code. One that is not listed counts as a 500."""
_PASSING_WORDS = re.compile(
    r"(rate|usage).?limit|too many (requests|tokens)|throttl|overloaded|busy|unavailable"
    r"|(server|internal|network|connection|upstream|websocket).?error|provider returned"
    r"|connection.{0,20}(refused|reset|closed|lost)|fetch failed|socket|other side closed"
    r"|terminated|timed?.?out|getaddrinfo|\bE(CONN\w+|TIMEDOUT|PIPE|NOTFOUND|\w+UNREACH)\b"
    r"|stream.{0,30}(ended|interrupted|disconnected|failed)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PassingError:
    until: float | None = None
    """When the provider says that it ends, in Unix seconds."""
    may_be_the_request: bool = False
    """A server fails in this way on a request that it cannot handle, too."""


def judge(error: ProviderError, now: float) -> PassingError | None:
    if error.wait_seconds is not None:
        return PassingError(now + error.wait_seconds)
    if error.resets_at is not None and error.resets_at > now:
        return PassingError(error.resets_at)
    if error.codes & _EMPTY_ACCOUNT:
        return None
    if (status := _status_of(error)) is None:
        passes = error.is_unanswered or _PASSING_WORDS.search(error.text[:4_000])
        return PassingError() if passes else None
    if status == 500:
        return PassingError(may_be_the_request=True)
    return PassingError() if status in (408, 429) or status >= 502 else None


def _status_of(error: ProviderError) -> int | None:
    if error.status or not error.codes:
        return error.status
    listed = (s for s, codes in _CODES_BY_STATUS.items() if error.codes.intersection(codes.split()))
    return max(listed, default=500)
