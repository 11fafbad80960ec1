import json
import re

import pytest

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home


@pytest.fixture
def path(tmp_path):
    return tmp_path / "settings.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bad_value_is_named_and_the_rest_apply(path, encoding):
    values = {"MaxDepth": "3", "maxConcurrent": 0, "maxCostUSD": 2.5, "idleMinute": 1}
    values["deliver"] = " STEER "
    path.write_text(json.dumps(values, indent=1).replace("\n", "\r\n"), encoding)
    found = settings.load(path, {})
    assert (found.max_depth, found.max_concurrent, found.max_cost_usd) == (3, 8, 2.5)
    assert found.deliver == "steer"
    assert "maxConcurrent cannot be 0" in found.problems[0]
    assert 'Did you mean "idleMinutes"?' in found.problems[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"maxDepth": 2,\n}', "JSON: .* line [23]"),
        ("[]", "one JSON object"),
        ("[" * 99_999, "not valid JSON"),
        (" " * (2 << 20), "larger"),
    ],
    ids=range(4),
)
def test_a_broken_file_is_named_and_never_overwritten(path, content, cause):
    path.write_text(content)
    assert re.search(cause, settings.load(path, {}).problems[0])
    with pytest.raises(Refusal):
        settings.save_pool(path, ["x"])
    assert path.read_text() == content


def test_the_flag_outranks_the_variable_which_outranks_the_file(path):
    path.write_text('{"maxConcurrent": 2, "maxDepth": 4}')
    env = {"PI_SUBAGENT_MAX_SUBAGENTS": "3", "PI_SUBAGENT_ALLOW_NESTING": "1"}
    assert [settings.load(path, *more).max_concurrent for more in ([{}], [env], [env, "4"])] == [
        2,
        3,
        4,
    ]
    assert settings.load(path, env).max_depth == 4
    assert "--subagent-concurrency cannot be" in settings.load(path, {}, "many").problems[0]
    assert Home("/x").settings({"PI_SUBAGENT_CONFIG": str(path)}) == path
