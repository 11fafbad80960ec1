from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from pi_subagents.supervisor.drivers.pi import wire


@given(st.binary(), st.lists(st.integers(0, 50)))
def test_lines_come_out_the_same_however_the_bytes_arrive(data, cuts):
    data, lines = data.replace(b"a", b"\n"), wire.Lines()
    edges = [0, *sorted(cuts), 1 << 20]
    found = [line for a, b in pairwise(edges) for line in lines.feed(data[a:b])]
    assert found == data.split(b"\n")[:-1]


def test_a_line_past_the_limit_is_dropped_and_the_next_is_read():
    lines = wire.Lines(limit=4)
    assert [lines.feed(chunk) for chunk in (b"123", b"456", b"7\nok\n")] == [[], [], [b"", b"ok"]]


def test_junk_in_front_of_an_event_is_passed_over():
    assert (
        wire.parse(b'\xff{"type":"agent_start" oops {"type":"agent_settled"}') == wire.RunSettled()
    )


def test_what_a_skipped_event_repeats_is_not_taken_for_an_event():
    assert wire.parse(b'{"type":"agent_end","details":{"type":"agent_settled"}') is None
