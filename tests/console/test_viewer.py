"""The transcript viewer: following, folding, searching, selecting, and any text at all."""

from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.style import Style
from textual.strip import Strip

from pi_subagents.app.console.viewer import ViewerApp
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.text import printable
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets.layout import text_of
from pi_subagents.widgets.pager import Listed, Pager, Position
from pi_subagents.widgets.palette import Palette
from tests.support.driving import driving
from tests.support.sessions import append, chained, lines, message, tool, write
from tests.support.world import until

PALETTE = Palette(*[Style()] * 11, dark=True)
MARKDOWN = ["```", "```py\n", "\n", "\n\n", "# ", "- ", "1. ", "7) ", "> ", "**", "`", "    "]
TRAPS = ["<result>", "Vec<T>", "&#x202e;", "[a](b)", "[r]: x\n", "[/x]", "|a|b|\n|-|-|\n|c|d|e|\n"]
CONTROLS = ["\x1b[2J", "\x1b[31m", "長", "\ud800", "\t", "\r"]
FRAGMENTS = st.sampled_from(MARKDOWN + TRAPS + CONTROLS)
TEXTS = st.lists(FRAGMENTS | st.text(max_size=8), max_size=12).map("".join)


@given(
    TEXTS,
    st.sampled_from(["plain", "markdown", "diff"]),
    st.sampled_from(["assistant", "tool"]),
    st.integers(6, 90),
)
@example("word " * 1500 + "\n\n```py\n" + "x = 1\n" * 900 + "```\nEnd", "markdown", "assistant", 40)
def test_any_text_renders_within_the_width_and_loses_no_letter(text, syntax, kind, width):
    pager = Pager(
        Listed([Block(kind, body=text, syntax=syntax), Block("tool", text, text, text)]),
        PALETTE,
        width,
    )
    drawn = list(pager.forward(Position(0)))
    assert drawn == list(pager.backward())[::-1]
    shown = "".join(text_of(line) for _, line in drawn)
    assert shown == printable(shown)
    assert all(Strip(line).cell_length <= width for _, line in drawn)
    assert not [char for char in Counter(printable(text)) - Counter(shown) if char.isalnum()]


@pytest.fixture
def viewer(tmp_path):
    def viewer(entries):
        return driving(ViewerApp(Home(tmp_path), write(tmp_path / "s.jsonl", entries)), (80, 24))

    return viewer


def speeches(count):
    return [message("assistant", f"Message number {n}.") for n in range(count)]


async def test_it_follows_the_tail_until_the_reader_scrolls_and_drops_no_history(viewer, tmp_path):
    async with viewer(speeches(3_000)) as ui:
        await ui.shows("number 2999.")
        append(tmp_path / "s.jsonl", lines(chained([message("user", "Fresh")], 3_000)))
        await ui.shows("Fresh")
        await ui.hides("reading")
        await ui.press("k")
        before = ui.text
        append(tmp_path / "s.jsonl", lines(chained([message("user", "Later")], 3_001)))
        await until(lambda: ui.app.reader.transcript.span.stop == 2)
        assert ui.text == before
        await ui.press("g")
        await ui.shows("number 0.")
        await ui.press("G")
        await ui.shows("Later")
        await ui.pilot.click(offset=(79, 11))
        await ui.shows("Message number 14")


async def test_calls_and_thinking_fold_by_mouse_and_by_key(viewer):
    thought = message("assistant", [{"type": "thinking", "thinking": "Hmm. " * 30 + "Inner end"}])
    async with viewer(
        [thought, *tool("bash", "one\ntwo", arguments={"command": "make"}, durationMs=2000)]
    ) as ui:
        await ui.shows("▸ bash make", "2 lines · 2.0s", "▸ thinking")
        assert "Inner end" not in ui.text
        await ui.click("bash make")
        await ui.shows("│ two")
        await ui.press("left", "enter")
        await ui.shows("Inner end")
        await ui.press("e", "e")
        await ui.hides("│ two")


async def test_search_goes_to_and_fro_and_into_folded_text(viewer):
    folded = tool("bash", "filler\n" * 5_000 + "the Needle one\n" + "filler\n" * 99 + "needle two")
    async with viewer(
        [*folded, *speeches(500), message("user", "needle three"), *speeches(50)]
    ) as ui:
        await ui.shows("number 49.")
        await ui.type("/NEEDLE")
        for key, found in (
            ("enter", "three"),
            ("n", "two"),
            ("n", "one"),
            ("N", "two"),
            ("n", "one"),
            ("n", "three"),
        ):
            await ui.press(key)
            await ui.shows(f"eedle {found}")
        await ui.press("slash", *"absent", "enter")
        await ui.shows("No match.")


async def test_dragging_copies_the_text(viewer):
    async with viewer([message("user", "alpha beta\ngamma delta")]) as ui:
        await ui.shows("gamma")
        await ui.pilot.mouse_down(offset=ui.place_of("beta"))
        await ui.pilot.hover(offset=ui.place_of("a delta"))
        await ui.pilot.mouse_up(offset=ui.place_of("a delta"))
        assert ui.app.clipboard == "beta\ngamma"


async def test_a_five_megabyte_line_is_all_there(viewer):
    async with viewer([message("assistant", "START" + "長x" * 1_250_000 + " END"), '{"torn']) as ui:
        await ui.shows("END", "1 torn line")
        await ui.press("g")
        await ui.shows("START")
        await ui.press("slash")  # The view shrinks under a full page.
        await ui.shows("START", "Search:")
