"""How diffs, tables, links and failed commands are drawn."""

from dataclasses import replace

from rich.style import Style

from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.supervisor.transcripts.transcript import Transcript
from pi_subagents.widgets.layout import text_of
from pi_subagents.widgets.pager import Listed, Pager, Position
from pi_subagents.widgets.palette import Palette
from tests.support.sessions import tool, write

WORD = Style(bgcolor="green")
PALETTE = Palette(*[Style()] * 9, added_word=WORD, removed_word=Style(), dark=True)


def drawn(*blocks, width=60):
    return [line for _, line in Pager(Listed(list(blocks)), PALETTE, width).forward(Position(0))]


def words(*blocks):
    return "\n".join(text_of(line).strip() for line in drawn(*blocks))


def blocks_of(tmp_path, entries):
    transcript = Transcript(write(tmp_path / "s.jsonl", entries))
    transcript.read_all()
    return [block for _, block in transcript.scan(transcript.span)]


def colours(lines):
    return {part.text: part.style.color for line in lines for part in line if part.style}


def test_a_diff_has_line_numbers_syntax_colours_and_its_changed_words_marked():
    patch = (
        "@@ -7,2 +7,2 @@\n import os\n-limit = compute(10, strict)\n+limit = compute(20, strict)"
    )
    block = Block("file", "a.py", body=patch, syntax="diff", folded=False, path="a.py")
    assert "7  import os\n" in words(block)
    lines = drawn(block)
    marked = [p.text for line in lines for p in line if p.style and p.style.bgcolor == WORD.bgcolor]
    assert marked == ["20"]
    assert colours(lines)["import"]


def test_line_numbers_run_on_through_a_long_diff():
    patch = "@@ -0,0 +1,3000 @@\n" + "\n".join(f"+line {n}" for n in range(1, 3_001))
    shown = words(Block("file", "a", body=patch, syntax="diff", folded=False, path="a"))
    assert all(f"{n} +line {n}\n" in f"{shown}\n" for n in range(1, 3_001, 7))


def test_a_table_that_is_too_wide_becomes_records_and_the_prose_still_renders():
    table = "|File|Kind|Owner|Risk|Note|\n|-|-|-|-|-|\n|src/auth.py|module|platform|high|Look|"
    shown = words(Block("assistant", body=f"**Findings** first.\n\n{table}", syntax="markdown"))
    assert "Findings first." in shown
    assert "File: src/auth.py\nKind: module" in shown


def test_a_link_shows_its_words_and_its_address():
    body = "See [the guide](https://example.org/guide)."
    shown = words(Block("assistant", body=body, syntax="markdown"))
    assert "See the guide (https://example.org/guide)." in shown


def test_a_failed_command_shows_its_last_lines_while_folded(tmp_path):
    output = "\n".join(f"line {n}." for n in range(50))
    entries = tool("bash", output, arguments={"command": "make"}, isError=True)
    shown = words(*blocks_of(tmp_path, entries))
    assert "line 49." in shown
    assert "line 10." not in shown


def test_written_code_is_highlighted(tmp_path):
    entries = tool("write", "ok", arguments={"path": "a.py", "content": "import os\n"})
    (block,) = blocks_of(tmp_path, entries)
    assert colours(drawn(replace(block, folded=False)))["import"]
