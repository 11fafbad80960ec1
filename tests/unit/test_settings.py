import json
import re

import pytest

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home

COMMENTED = """// Mine.
{
  "maxCostUsd": 1, /* "modelPool": ["old"], */
  "freeModels": ["a//b", "c,]",], // "maxDepth": 5
}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "settings.json"


def load(path, flag="", **env):
    env["PI_SUBAGENT_CONFIG"] = str(path)
    return settings.load(settings.source_for(Home("/unused"), env, flag))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bad_value_is_named_and_the_rest_apply(path, encoding):
    values = {"MaxConcurrent": "3", "maxDepth": 0, "maxCostUSD": 2.5, "modelPol": []}
    values["deliver"] = " STEER "
    path.write_text(json.dumps(values, indent=1).replace("\n", "\r\n"), encoding)
    loaded = load(path)
    assert loaded.settings == settings.Settings(max_concurrent=3, max_cost_usd=2.5, deliver="steer")
    assert loaded.refusal is None
    assert "maxDepth cannot be 0" in loaded.problems[0]
    assert 'Did you mean "modelPool"?' in loaded.problems[1]


def test_comments_and_trailing_commas_parse_and_outlast_a_saved_pool(path):
    path.write_text(COMMENTED)
    expected = {"maxCostUsd": 1, "freeModels": ("a//b", "c,]")}
    assert load(path).values == expected
    for pool in (["x", "y"], ["z"]):
        settings.save(path, "modelPool", pool)
        assert load(path).values == expected | {"modelPool": tuple(pool)}
    assert path.read_text().replace('\n  "modelPool": ["z"],', "") == COMMENTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('// Mine.\n{\n"maxDepth" 2\n}', "JSON: .* line 3"),
        ("[]", "one JSON object"),
        ("[" * 99_999, "not valid JSON"),
        (" " * (2 << 20), "larger"),
    ],
    ids=range(4),
)
def test_a_broken_file_is_named_and_never_overwritten(path, content, cause):
    path.write_text(content)
    assert re.search(cause, load(path).refusal)
    with pytest.raises(Refusal):
        settings.save(path, "modelPool", ["x"])
    assert path.read_text() == content


def test_the_flag_outranks_the_variable_which_outranks_the_file(path):
    path.write_text('{"maxConcurrent": 2, "maxDepth": 4}')
    env = {"PI_SUBAGENT_MAX_SUBAGENTS": "3", "PI_SUBAGENT_ALLOW_NESTING": "1"}
    assert load(path).settings.max_concurrent == 2
    assert load(path, **env).settings.max_concurrent == 3
    assert load(path, "4", **env).settings.max_concurrent == 4
    assert load(path, **env).settings.max_depth == 4
    assert "--subagent-concurrency cannot be" in load(path, "many").problems[0]


@pytest.mark.parametrize("left", ["", "// My lim"])
def test_a_file_that_a_failed_save_cut_off_keeps_the_last_good_limits(path, left):
    path.write_text(left)
    loaded = settings.load(settings.SettingsSource(str(path)), {"maxCostUsd": 1})
    assert loaded.settings.max_cost_usd == 1
    assert "is empty" in loaded.problems[0]
    assert load(path).problems == ()


@pytest.mark.parametrize(
    "text",
    [
        '{"agents": {"a": {"model": "m", "maxCostUsd": 0.5}, "b": {"enabled": false}}}',
        '{"Agents": {" A": {"Model": " m", "max_cost": "$0.50", "thinking": ""}, "b": "off"}}',
        '{"agents": {"a": "m", "b": {"disabled": true}}, "agents": {"A": {"maxCostUsd": "50c"}}}',
    ],
)
def test_pins_are_read_as_people_write_them(path, text):
    path.write_text(text)
    pins = {"a": settings.Pin("m", max_cost_usd=0.5), "b": settings.Pin(enabled=False)}
    assert (load(path).settings.agents, load(path).problems) == (pins, ())


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"agents": {"a": {"modle": "m"}}}, 'agents: "a" cannot have "modle", only model,'),
        ({"agents": {"a": {"thinking": "lots"}}}, "thinking must be one of off,"),
        ({"agents": {"a": {"maxCostUsd": 0}}}, '"a": maxCostUsd cannot be 0'),
        ({"agents": {"a": ["m"]}}, '"a" must be an object'),
        ({"agents": {"a": "m", "A": "n"}}, "has model twice"),
        ({"agents": [{"name": "a"}]}, "agents cannot be"),
        ({"modelSlots": {"ollama/*": 0}}, 'modelSlots: "ollama/*" cannot be 0'),
        ({"modelSlots": 1}, "modelSlots cannot be 1"),
        ({"modelSlot": {"ollama/*": 1}}, 'Did you mean "modelSlots"?'),
    ],
)
def test_a_mistake_in_a_pin_or_a_slot_lifts_nothing(path, values, cause):
    path.write_text(json.dumps(values))
    assert cause in load(path).refusal
