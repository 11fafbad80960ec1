"""A name keeps its letters, fits in a file's name, and can be typed as it is shown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_subagents.app.cli.output import table
from pi_subagents.supervisor import naming

AWKWARD = st.sampled_from([*"aΣİẞ =-.，检𠀀ﷺ™\u1100\u1161\u0301\u0338\ufe0f\ud800", "the "])
TEXTS = st.text() | st.lists(AWKWARD, max_size=200).map("".join)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("Fix_Bug 123", "fix-bug-123"),
        ("Проверка Входа", "проверка-входа"),
        ("检查，登录", "检查-登录"),
        ("समीक्षा करें", "समीक्षा-करें"),
        ("Cafe\u0301", "café"),
        ("ＡＰＩ１", "api1"),
        ("İnceleme", "inceleme"),
        ("\u2714\ufe0f 1\ufe0f\u20e3", "1"),
        ("../a\ud800b\u202e", "a-b"),
    ],
)
def test_a_name_keeps_the_letters_of_any_script(written, name):
    assert naming.tidy(written) == name


@given(TEXTS, TEXTS)
def test_every_name_is_found_as_it_is_shown(text, item):
    name = naming.tidy(text) or naming.from_task(text)
    for each in (name, naming.numbered(name, {name}), naming.of_member(name, item)):
        assert naming.tidy(each) == each


@pytest.mark.parametrize("letter", "aя检𠀀")
def test_a_name_fits_in_a_files_name(letter):
    name = naming.tidy(letter * 300)
    for each in (name, naming.numbered(name, {name}), naming.of_member(name, name)):
        assert 0 < len(each) <= 64
        assert len(each.encode()) <= 192


def test_a_name_from_a_task_without_spaces_is_short():
    assert naming.from_task("检查" * 50) == "检查" * 10


@given(TEXTS, TEXTS)
def test_the_rest_of_a_task_leaves_a_settled_name_alone(start, rest):
    if naming.is_settled(start):
        assert naming.from_task(start + rest) == naming.from_task(start)


def test_a_tables_columns_line_up_after_wide_letters_and_marks():
    lines = table(("NAME", "STATE"), [("检查登录", "idle"), ("करें", "idle")]).split("\n")
    assert lines == ["NAME      STATE", "检查登录  idle", "करें        idle"]
