"""The benchmark's providers keep the documented rules."""

from tests.support.caches import AnthropicCache, OpenAiCache


def anthropic(*blocks, system="s" * 8_000):
    mark = {"cache_control": {"type": "ephemeral"}}
    *earlier, last = ({"type": "text", "text": text} for text in blocks)
    messages = [{"role": "user", "content": [*earlier, last | mark]}]
    return {"model": "m", "system": [{"type": "text", "text": system} | mark], "messages": messages}


def openai(text, key="key"):
    return {"model": "m", "prompt_cache_key": key, "messages": [{"content": text}]}


def answered(cache, body):
    charge, prefixes = cache.look_up(body)
    cache.store(prefixes)
    return charge


def test_nothing_can_be_read_before_a_reply_has_begun():
    for cache, body in ((AnthropicCache(), anthropic("a")), (OpenAiCache(), openai("a" * 8_000))):
        cache.look_up(body)
        assert answered(cache, body).read == 0
        assert answered(cache, body).read > 0


def test_a_prefix_lasts_five_minutes_from_its_last_use():
    now = 0
    cache, hits = AnthropicCache(lambda: now), []
    for seconds in (0, 299, 299, 301):
        now += seconds
        hits.append(bool(answered(cache, anthropic("a")).read))
    assert hits == [False, True, True, False]


def test_anthropic_serves_no_part_of_a_block():
    answered(cache := AnthropicCache(), anthropic("a"))
    assert answered(cache, anthropic("a", system="s" * 8_001)).read == 0


def test_anthropic_looks_back_twenty_blocks():
    def read_after(added):
        answered(cache := AnthropicCache(), anthropic("a" * 4_000))
        return answered(cache, anthropic("a" * 4_000, *"b" * added)).read

    assert (read_after(19) // 1_000, read_after(20) // 1_000) == (3, 2)


def test_a_short_prefix_is_not_cached():
    for cache, body in (
        (AnthropicCache(), anthropic("a", system="s")),
        (OpenAiCache(), openai("a")),
    ):
        answered(cache, body)
        charge = answered(cache, body)
        assert (charge.read, charge.written) == (0, 0)


def test_openai_serves_steps_of_128_tokens_under_one_key():
    answered(cache := OpenAiCache(), openai("a" * 5_000 + "b" * 5_000))
    assert answered(cache, openai("a" * 10_000)).read == 1_152
    assert answered(cache, openai("a" * 10_000, key="another")).read == 0


def test_openai_overflows_past_fifteen_requests_a_minute():
    cache = OpenAiCache(overflows=True)
    hits = [bool(answered(cache, openai("a" * 8_000)).read) for _ in range(30)]
    assert (hits[:15].count(False), hits[15:].count(False)) == (1, 1)
