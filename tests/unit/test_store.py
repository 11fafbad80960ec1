import sqlite3
from pathlib import Path

import msgspec
import pytest

from pi_subagents.app.console.preferences import Preferences
from pi_subagents.supervisor.children.plan import Bounds
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.store import FORMAT, Store

STORED = Path(__file__).with_name("stored")


def test_a_store_of_format_one_opens_whole(tmp_path):
    with sqlite3.connect(path := tmp_path / "launches.sqlite") as database:
        database.executescript((STORED / "launches-1.sql").read_text())
    database.close()
    store = Store(path)
    (row,) = store.history("/project", 10, 0)
    launch, result = store.by_id(row.id)
    assert (row.name, result.report, row.kept_worktree.dirty) == (
        "test-worker",
        "The report.",
        True,
    )
    assert msgspec.convert(launch.bounds, Bounds).tools.deny == ("edit",)
    assert [mail.custom_type for mail in store.mail(row.parent)] == ["subagent_result"]
    assert (
        [lease.id for lease in store.leases()] == [each.row.id for each in store.unfinished()] != []
    )
    store.close()


def test_a_store_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    with sqlite3.connect(path := tmp_path / "launches.sqlite") as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    database.close()
    with pytest.raises(Refusal, match="newer version"):
        Store(path)


def test_two_consoles_keep_each_others_drafts(tmp_path):
    (path := tmp_path / "console.json").write_text(
        '{"version":1,"theme":"nord","drafts":{"a":"old"}}'
    )
    one, two = Preferences(path), Preferences(path)
    one.keep("b", "from one")
    two.keep("c", "from two \ud83d")
    one.save()
    two.save()
    again = Preferences(path)
    assert (again.theme, *map(again.draft, "abc")) == ("nord", "old", "from one", "from two \ud83d")
