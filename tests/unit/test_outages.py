"""Which of the providers' errors pass, and when."""

import pytest

from pi_subagents.supervisor.drivers import provider_errors
from pi_subagents.supervisor.protocol.child import ProviderAnswer
from pi_subagents.supervisor.queue.outages import PassingError, judge

NOW = 1_800_000_000


def outage_in(error, **answer):
    return judge(provider_errors.read(error, ProviderAnswer(**answer)), NOW)


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ('529 {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}', None),
        (
            '429 {"type":"rate_limit_error","message":"Exceeds 30,000 input tokens per minute."}',
            None,
        ),
        (
            "429 Rate limit reached (TPM). Please try again in 1.5s. See account/billing.",
            1.5,
        ),
        ("429 Rate limit reached on tokens per day (TPD). Please try again in 1h2m3s.", 3_723),
        ("429 Please try again in 250ms.", 0.25),
        ("You have hit your ChatGPT usage limit (plus plan). Try again in ~42 min.", 2_520),
        (
            '429 You exceeded your quota, check your plan and billing. {"retryDelay": "34s"}',
            34,
        ),
        ("429 Quota exceeded for metric 'requests per minute'", None),
        ("429 Resource has been exhausted (e.g. check quota).", None),
        ("Server requested 120s retry delay (max: 60s). 429", 120),
        ('429 {"type":"usage_limit_reached","resets_in_seconds":900}', 900),
        ('429 free-models-per-day {"X-RateLimit-Reset":"1800000060000"}', 60),
        (
            "400 Reached your usage limits. You will regain access on 2027-01-15 at 09:00 UTC.",
            3_600,
        ),
        ('429 {"code":"1308","message":"Your limit will reset at 2027-01-15 20:00:00"}', None),
        ("Throttling error: Too many tokens, please wait before trying again.", None),
        ("429 You've hit your limit · resets 7pm (Europe/Berlin)", None),
        ("429 Usage limit reached. Try again at 9:15 PM.", None),
        ("429 请求过于频繁", None),
        ("429 Monthly usage limit reached", None),
        ("Azure OpenAI API error (503): {}", None),
        ("Connection error.", None),
        ("502 Bad gateway from the load balancer", None),
        ("504 upstream took too long", None),
        ("getaddrinfo EAI_AGAIN api.example.invalid", None),
        ("Anthropic stream ended before message_stop", None),
    ],
)
def test_what_passes(error, seconds):
    assert outage_in(error) == PassingError(seconds and NOW + seconds)


@pytest.mark.parametrize(
    "error",
    [
        '401 {"type":"authentication_error","message":"invalid x-api-key"}',
        "400 Your credit balance is too low to access the API.",
        "429 insufficient_quota: You exceeded your current quota, check your billing details.",
        "APIError: 400 invalid_request_error: messages.429.content is empty",
        "402 Insufficient Balance",
        "400 Invalid message: def backoff(retry_after=3600)  # Try again in 5 minutes.",
        "400 Invalid message: the token was valid until 2020-01-01 at 09:00 UTC",
        'OpenAI API error (404): {"code":"model_not_found","message":"Temporarily unavailable"}',
        "Azure OpenAI API error (401): Access denied. Connection error.",
        '{"type":"error","error":{"type":"invalid_request_error","message":"Server busy"}}',
        "400 prompt is too long: 250000 tokens > 200000 maximum",
        "400 Provider returned error: tools.0.input_schema is invalid",
        "400 Unknown parameter, request 14290503",
    ],
)
def test_what_does_not(error):
    assert outage_in(error) is None


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        ({"status": 429}, None),
        ({"status": 403, "retry_after": "90"}, 90),
        ({"status": 429, "retry_after": "Fri, 15 Jan 2027 09:00:00 GMT"}, 3_600),
        ({"status": 429, "retry_after": "1", "retry_after_ms": "250"}, 0.25),
        ({"event": '{"error":{"type":"usage_limit_reached","resets_at":1800000900}}'}, 900),
        ({"event": '{"error":{"type":"overloaded_error"}}'}, None),
        ({"is_unanswered": True}, None),
    ],
)
def test_what_came_back_outranks_the_words(answer, seconds):
    assert outage_in("Ungültiger Schlüssel", **answer) == PassingError(seconds and NOW + seconds)


def test_a_500_may_be_the_requests_own_fault():
    assert outage_in("500 Failed to parse tool call arguments").may_be_the_request
