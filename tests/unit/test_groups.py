"""An item is only ever text."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.batches import groups

ITEMS = st.text(st.sampled_from("ab -;$()`'\"\\*\n/é"), min_size=1)


@pytest.mark.parametrize("written", ["{item}", "'{item}'", '"{item}"', "${item}", '"{item}"""'])
@settings(max_examples=25)
@given(ITEMS)
def test_a_check_gets_its_item_as_one_word(written, item):
    command = groups.with_variable(f"printf '[%s]' {written}")
    done = subprocess.run(
        ["/bin/sh", "-c", command], env=groups.environment(item), capture_output=True, text=True
    )
    assert done.stdout == f"[{'./' if item[0] == '-' else ''}{item}]"


@given(st.text())
def test_a_members_name_is_a_plain_word(item):
    name = naming.of_member("fix", item)
    assert name.startswith("fix")
    assert naming.tidy(name) == name
