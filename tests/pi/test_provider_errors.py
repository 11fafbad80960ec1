"""A provider's error is judged by what came back, however Pi words it."""

import time

import pytest

from tests.support.folders import custom, entries
from tests.support.providers import MODEL, FailingProvider
from tests.support.world import until

HOURS = 3_600


@pytest.fixture
def provider(world):
    world.pi_settings(retry={"enabled": False})
    with FailingProvider() as server:
        yield server
        server.shutdown()


def error(status, message, headers=None, **fields):
    return status, headers or {}, {"error": {"message": message, **fields}}


def plan_limit(resets_at):
    details = {"type": "usage_limit_reached", "message": "The usage limit has been reached"}
    event = {"type": "error", "error": details | {"plan_type": "plus", "resets_at": resets_at}}
    return 101, {}, event | {"status_code": 429, "headers": {"Set-Cookie": "private"}}


async def parked_or_ended(world):
    started = await world.launch(model=MODEL)
    return await world.row(started, lambda row: row.state == "parked" or not row.live)


def answers(row):
    return [each["data"] for each in custom(row.session_file, "subagent_provider")]


async def test_a_chatgpt_plans_limit_parks_a_child_until_it_resets(world, provider):
    resets_at = int(time.time()) + 2 * HOURS
    provider.join(world, "openai-codex-responses", plan_limit(resets_at))
    row = await parked_or_ended(world)
    assert row.state == "parked"
    assert row.retry_at == pytest.approx(resets_at, abs=120)
    assert "private" not in str(entries(row.session_file))


async def test_a_chatgpt_plans_limit_moves_a_child_to_the_fallback_model(world, provider):
    provider.join(world, "openai-codex-responses", plan_limit(int(time.time()) + 2 * HOURS))
    world.settings(fallbackModel="scripted/small")
    world.model.otherwise = "Done elsewhere."
    result = await world.api.wait((await world.launch(model=MODEL)).id)
    assert (result.status, result.report) == ("completed", "Done elsewhere.")


async def test_a_429_in_chinese_parks_a_child(world, provider):
    provider.join(world, "openai-completions", error(429, "已达到 5 小时的使用上限。", code="1308"))
    assert (await parked_or_ended(world)).state == "parked"


@pytest.mark.parametrize("api", ["openai-responses", "anthropic-messages"])
async def test_a_child_is_parked_for_as_long_as_retry_after_says(world, provider, api):
    provider.join(world, api, error(429, "Not now.", {"Retry-After": str(2 * HOURS)}))
    row = await parked_or_ended(world)
    assert row.retry_at == pytest.approx(time.time() + 2 * HOURS, abs=120)


@pytest.mark.parametrize(
    ("api", "status", "code"),
    [("openai-responses", 404, "model_not_found"), ("azure-openai-responses", 401, "401")],
)
async def test_an_error_that_will_not_pass_fails_a_child_at_once(
    world, provider, api, status, code
):
    provider.join(world, api, error(status, "It is unavailable to you.", code=code))
    row = await parked_or_ended(world)
    assert (row.state, provider.requests) == ("failed", 1)
    assert f"API error ({status})" in str(await world.api.wait(row.id))


async def test_each_failed_request_has_its_own_facts_just_before_its_reply(world, provider):
    world.pi_settings(retry={"baseDelayMs": 1, "maxRetries": 1})
    provider.join(world, "openai-completions", error(503, "Busy.", {"retry-after-ms": "1"}), None)
    row = await parked_or_ended(world)
    await until(lambda: answers(row)[1:])
    facts = [(each["status"], each["retryAfterMs"], each["isUnanswered"]) for each in answers(row)]
    assert facts[:2] == [(503, "1", False), (0, "", True)]
    saved = entries(row.session_file)
    explained = {each["id"] for each in custom(row.session_file, "subagent_provider")}
    failed = [each for each in saved if each.get("message", {}).get("stopReason") == "error"]
    assert {each["parentId"] for each in failed} == explained
