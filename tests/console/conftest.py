import pytest

from pi_subagents.app.console.screens import questions


@pytest.fixture(autouse=True)
def a_quick_reader(monkeypatch):
    """A test has read a dialog as soon as it appears."""
    monkeypatch.setattr(questions, "NOTICE_SECONDS", 0)
