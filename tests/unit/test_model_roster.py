"""The few models that a parent's model is told of."""

import random
import re

from pi_subagents.supervisor.agents import model_roster, models
from pi_subagents.supervisor.pi.profile import Model, Profile
from pi_subagents.supervisor.settings import Settings

PRICES = {"claude-3-haiku": 0.5, "claude-haiku-4-5": 2, "claude-haiku-4-5:batch": 1}
PRICES |= {"claude-sonnet-4-5": 6, "claude-opus-4-1": 30, "claude-opus-4-5": 10, "other-9": 0.1}
MODELS = (
    *(Model("a", name, price=price) for name, price in PRICES.items()),
    Model("b", "gpt", price=3),
    Model("ollama", "qwen:7b", priced=False),
)


def line(known=MODELS, scoped=(), **settings):
    profile = Profile("1", model="a/claude-sonnet-4-5", models=known, scoped_models=scoped)
    return model_roster.line(profile, Settings(**settings)).partition(": ")[2]


def test_with_no_word_from_the_user_it_has_the_newest_of_the_parents_series():
    assert line() == (
        "a/claude-haiku-4-5 (1x), a/claude-sonnet-4-5 (3x, default), a/claude-opus-4-5 (5x)"
    )


def test_the_users_classes_pool_and_scoped_models_take_their_place():
    chosen = {"model_pool": ("missing", "gpt"), "model_classes": {"best": ("opus",)}}
    assert line(scoped=("ollama/qwen:7b",), **chosen) == (
        "ollama/qwen:7b (no price), b/gpt (1x, default), best (3.3x)"
    )


def test_a_model_with_no_price_is_free_only_if_the_user_says_so():
    assert line(scoped=("ollama/qwen:7b",), free_models=("qwen:7b",)).startswith(
        "ollama/qwen:7b (free), "
    )


def test_it_says_nothing_where_there_is_no_choice():
    assert line(MODELS[3:4]) == line(()) == line(scoped=("ollama/qwen:7b",), max_cost_usd=1) == ""


def test_the_order_of_pis_catalog_changes_nothing():
    assert line(MODELS[::-1]) == line()


def test_it_is_short_and_each_word_leads_to_that_model():
    draw = random.Random(1)
    for _ in range(100):
        names = {"".join(draw.choices("ab-1:/.é", k=draw.randint(1, 120))) for _ in range(30)}
        known = tuple(Model("p", name, price=draw.random() * 50) for name in sorted(names))
        scoped = tuple(each.reference for each in known[: draw.choice((0, 30))])
        profile = Profile("1", model=known[0].reference, models=known, scoped_models=scoped)
        said = model_roster.line(profile, Settings())
        assert len(said) <= 300
        for word in re.findall(r"(\S+) \(", said):
            assert models.choose(word, "", profile, Settings())[0].reference == word
