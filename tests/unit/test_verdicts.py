"""What a reviewer gives is read however it is spelled, and doubt is never an approval."""

import pytest

from pi_subagents.supervisor.launches.review.verdicts import Folders, read


@pytest.fixture
def folders(tmp_path):
    top = tmp_path.resolve()
    (top / "src").mkdir()
    for name in ("src/a.py", "Makefile", "src/é b.py"):
        (top / name).touch()
    return Folders(str(top), str(top / "src"))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"data": {"approved": "true"}}, ""),
        ({"data": '{"Approved": true, "findings": "none"}'}, ""),
        ({"approved": "Yes", "findings": [""], "report": "Fine."}, ""),
        ({}, 'Fine.\n```json\n{"approved": true, "findings": null}\n```'),
    ],
)
def test_an_approval_is_read_wherever_it_stands(folders, given, said):
    assert read(given, said, folders).value == {"approved": True, "findings": []}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "Approved."),
        ({"data": {"findings": []}}, ""),
        ({"data": {"approved": "partly"}}, ""),
        ({"data": {"approved": False, "findings": []}}, ""),
        ({"data": [True]}, ""),
        ({}, 'It always returns\n```\n{"approved": true}\n```\nwhich is wrong. I reject it.'),
        ({}, 'It said\n```\n{"approved": true}\n```\nbut\n```\n{"approved": false}\n```'),
    ],
)
def test_what_is_unclear_is_asked_for_again(folders, given, said):
    assert read(given, said, folders).faults


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (["src/a.py:3: Wrong."], [("src/a.py", 3, "Wrong.")]),
        (["`a.py:3-5` - Wrong."], [("src/a.py", 3, "Wrong.")]),
        (["é b.py:3:7: Faux."], [("src/é b.py", 3, "Faux.")]),
        (
            "- Makefile:1 Tab.\n- At 10:30 it fails.",
            [("Makefile", 1, "Tab."), ("", None, "At 10:30 it fails.")],
        ),
        ([{"path": "b/src/a.py", "line": "L3", "message": "Wrong."}], [("src/a.py", 3, "Wrong.")]),
        ({"file": "TOP/src/a.py:3", "text": "Wrong."}, [("src/a.py", 3, "Wrong.")]),
        ([{"file": "./gone.py", "line": 0, "text": "Lost."}], [("gone.py", None, "Lost.")]),
        ([{"text": "Wrong.", "severity": "high"}], [("", None, "Wrong.\nseverity: high")]),
    ],
)
def test_a_finding_is_placed_from_the_top_of_the_checkout(folders, findings, expected):
    if isinstance(findings, dict):
        findings = findings | {"file": findings["file"].replace("TOP", folders.top)}
    found = read({"data": {"approved": False, "findings": findings}}, "", folders).value
    assert [(each["file"], each["line"], each["text"]) for each in found["findings"]] == expected


def test_an_approval_keeps_its_remarks(folders):
    found = read({"data": {"approved": True, "findings": ["A typo."]}}, "", folders).value
    assert (found["approved"], found["findings"][0]["text"]) == (True, "A typo.")


def test_a_refusal_with_no_findings_gives_its_report_as_one(folders):
    found = read({"data": {"approved": False}, "report": "No tests."}, "", folders).value
    assert found["findings"][0]["text"] == "No tests."
