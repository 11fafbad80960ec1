"""The review screen's reading of reports, patches and editors' names."""

from dataclasses import fields
from pathlib import Path

import pytest
from rich.console import Console
from rich.style import Style

from pi_subagents.app.console.preferences import Comment
from pi_subagents.app.console.programs import editor_command
from pi_subagents.app.console.screens.review import findings
from pi_subagents.app.console.screens.review.notes import Note, annotated
from pi_subagents.widgets import diffs, layout
from pi_subagents.widgets.palette import Palette

PATHS = ("src/a.py", "lib/a.py", "src/my file.md", "data.py", "说明.md")


@pytest.mark.parametrize(
    ("report", "places"),
    [
        ("See src/a.py:3 and `lib/a.py`:4-9.", [("src/a.py", 3), ("lib/a.py", 4)]),
        ("/tmp/worktree/src/a.py:3:14: unused", [("src/a.py", 3)]),
        ("[here](./src/a.py#L7)", [("src/a.py", 7)]),
        ("In my file.md:2, a typo", [("src/my file.md", 2)]),
        ("问题在说明.md:5这一行", [("说明.md", 5)]),
        ("a.py:3 could be either", []),
        ("metadata.py:3 and test/a.py:1 are other files, at 10:30", []),
    ],
)
def test_a_finding_is_on_the_one_changed_file_that_it_names(report, places):
    assert [(e.file, e.line) for e in findings.in_report(report, PATHS)] == places


def test_a_place_that_is_a_heading_takes_the_paragraph_below():
    (found,) = findings.in_report("### data.py:3\n\nIt leaks.\n\nBye.", PATHS)
    assert found.text == "data.py:3 It leaks."


def test_a_comment_follows_its_line_when_lines_are_added_above():
    note = Note("You", Comment("a", 1, "+old", "Why?"))
    assert annotated("@@ -0,0 +1,2 @@\n+new\n+old\n", (note,)).body.endswith("+old\n›You: Why?")


def test_a_comment_whose_line_has_gone_comes_first_and_names_its_place():
    note = Note("You", Comment("a", 1, "+old", "Why?"))
    assert annotated("@@ -0,0 +1 @@\n+new\n", (note,)).body.startswith("›You, on a:1: Why?")


def marked_words(patch):
    inks = {each.name: Style() for each in fields(Palette)} | {"dark": True}
    lines = (
        line
        for piece in layout.pieces(patch, "diff")
        for parts in diffs.lines_of(piece.text, None, "", Console(width=200), Palette(**inks))
        for line in parts
    )
    return [each.text for line in lines for each in line if each.style and each.style.bold]


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ("-x = sum(a)\n+# Exactly.\n+x = exact(a)", ["sum", "exact"]),
        ("-x = sum(a)\n›You: Why?\n+x = exact(a)", ["sum", "exact"]),
        ("-返回总和。\n+返回总数。", ["和", "数"]),
        ("-        one thing\n+        quite another", []),
        (" context\n" * 111 + "-x = sum(a)\n+x = exact(a)\n more", ["sum", "exact"]),
    ],
    ids=["after an added line", "around a comment", "unspaced", "unlike", "at a piece's end"],
)
def test_only_the_changed_words_of_a_replaced_line_are_marked(patch, words):
    assert marked_words(patch) == words


@pytest.mark.parametrize(
    ("editor", "arguments"),
    [
        ("nvim -u 'my rc'", ["-u", "my rc", "+7", "/w/-a b"]),
        ("code --wait", ["--wait", "--goto", "/w/-a b:7"]),
        ("/opt/hx", ["/w/-a b:7"]),
        ("env A=1 idea", ["A=1", "idea", "--line", "7", "/w/-a b"]),
        ("unheard-of", ["/w/-a b"]),
    ],
)
def test_each_editor_is_given_the_line_in_its_own_way(editor, arguments):
    assert editor_command(editor, Path("/w/-a b"), 7)[1:] == arguments
