import pytest

from pi_subagents.supervisor.pi import secrets


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("redis://:hunter2@db/0", "redis://[hidden]@db/0"),
        ("https://me:p@ss@host/x", "https://[hidden]@host/x"),
        ("https://host/x?api_key=abc&page=2", "https://host/x?api_key=[hidden]&page=2"),
        ("Bad key sk-abcdefghijklmnopqrst.", "Bad key [hidden]."),
        ("Bearer abcdefghijklmnop.qrs", "Bearer [hidden]"),
        ("Wrong key plain-words", "Wrong key [hidden]"),
    ],
)
def test_a_secret_is_masked_by_its_value_or_its_shape(text, masked):
    assert secrets.mask(text, ["plain-words", "key"]) == masked


@pytest.mark.parametrize(
    "text",
    [
        "https://host:8080/a@b",
        "git@host:team/repo.git",
        "No model claude-sonnet-4-5-20250929 in /tmp/a1b2c3d4e5f6a7b8c9d0e1f2/x",
    ],
)
def test_what_only_resembles_a_secret_stays_even_in_an_error(text):
    assert secrets.mask_error(text) == text


def test_an_error_loses_any_long_random_word():
    assert secrets.mask_error("Key a1b2c3d4e5f6a7b8c9d0e1f2 is bad") == "Key [hidden] is bad"
