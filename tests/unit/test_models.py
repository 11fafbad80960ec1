import pytest

from pi_subagents.supervisor.agents.models import choose
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.profile import Model, Profile
from pi_subagents.supervisor.settings import Settings

MODELS = (
    Model("direct", "claude-sonnet-4-20250514"),
    Model("direct", "claude-sonnet-4-5"),
    Model("direct", "claude-sonnet-4-5-20250929"),
    Model("direct", "claude-haiku-4-5"),
    Model("router", "vendor/claude-sonnet-5"),
    Model("router", "gpt-5-mini"),
    Model("router", "gpt-5.1", ("off", "high")),
    Model("local", "coder:7b"),
)


def chosen(wanted, thinking="", scoped=(), **settings):
    profile = Profile(
        "1.11.0",
        model="direct/claude-haiku-4-5",
        thinking="low",
        models=MODELS,
        scoped_models=scoped,
    )
    model, level = choose(wanted, thinking, profile, Settings(**settings))
    return f"{model.reference} {level}"


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("", "direct/claude-haiku-4-5 low"),
        ("Inherit", "direct/claude-haiku-4-5 low"),
        ("Sonnet", "direct/claude-sonnet-4-5 low"),
        ("router/sonnet", "router/vendor/claude-sonnet-5 low"),
        ("vendor/claude-sonnet-5", "router/vendor/claude-sonnet-5 low"),
        ("gpt-5:high", "router/gpt-5.1 high"),
        ("coder:7b", "local/coder:7b low"),
    ],
)
def test_a_wish_becomes_one_exact_model(wanted, expected):
    assert chosen(wanted) == expected


def test_scoped_models_come_before_the_parents_provider():
    assert chosen("sonnet", scoped=("router/vendor/claude-sonnet-5",)).startswith("router/")


@pytest.mark.parametrize("wanted", ["son", "direct/gpt-5.1", "--help"])
def test_no_match_lists_the_choices(wanted):
    with pytest.raises(Refusal, match="Choices: direct/"):
        chosen(wanted)


def test_a_pool_skips_what_cannot_think_as_asked():
    assert chosen("", "high", model_pool=("haiku", "gpt-5.1")) == "router/gpt-5.1 high"
    with pytest.raises(Refusal, match=r"No model of modelPool .* with thinking max"):
        chosen("", "max", model_pool=("haiku", "gpt-5.1"))
