"""Reading session files of every age and state."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.transcripts.search import last_match
from pi_subagents.supervisor.transcripts.transcript import Transcript
from tests.support.sessions import HEADER, append, chained, lines, message, tool, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.jsonl"


def blocks(transcript):
    transcript.read_all()
    return [transcript.block(index) for index in transcript.span]


def bodies(transcript):
    return [block.body for block in blocks(transcript)]


@given(parents=st.lists(st.integers(0, 200), min_size=1, max_size=120))
def test_only_the_branch_of_the_last_entry_is_shown(tmp_path_factory, parents):
    tree = {n: parent % n if n else None for n, parent in enumerate(parents)}
    entries = [
        message("assistant", str(n)) | {"parentId": None if up is None else f"e{up}"}
        for n, up in tree.items()
    ]
    branch, at = [], len(tree) - 1
    while at is not None:
        branch, at = [str(at), *branch], tree[at]
    assert (
        bodies(Transcript(write(tmp_path_factory.getbasetemp() / "tree.jsonl", entries))) == branch
    )


def test_a_file_of_version_one_has_no_ids_and_is_read_whole(path):
    entries = [{"type": "session"}, message("user", "One"), message("assistant", "Two")]
    path.write_bytes(b"\xef\xbb\xbf" + lines(entries).replace("\n", "\r\n").encode().rstrip())
    assert bodies(Transcript(path)) == ["One", "Two"]


def test_torn_lines_are_counted_and_do_not_hide_what_came_before(path):
    torn = '{"type":"message","id":"x'
    transcript = Transcript(
        write(path, [message("user", "A"), torn, message("user", "B"), torn, message("user", "C")])
    )
    assert bodies(transcript) == ["A", "B", "C"]
    assert transcript.torn == 2


def test_images_and_unknown_entries_keep_their_place(path):
    image = [
        {"type": "text", "text": "See"},
        {"type": "image", "mimeType": "image/png", "data": "AA"},
    ]
    hidden = {"type": "custom_message", "content": "Hidden", "display": False}
    odd = [{"type": "from_the_future"}, {"type": "message", "message": 7}]
    found = blocks(
        Transcript(write(path, [message("user", image), hidden, *odd, message("user", "End")]))
    )
    assert [block.body or block.title for block in found] == [
        "See\n[image image/png]",
        *["unknown entry"] * 2,
        "End",
    ]


def test_each_call_is_one_block_with_its_result_however_far_back(path):
    entries = [
        e
        for n in range(300)
        for e in tool("bash", f"out {n}", "same-id", {"command": f"run {n}"}, durationMs=1500)
    ]
    transcript = Transcript(write(path, entries))
    assert not transcript.whole
    assert [(b.argument, b.summary) for b in blocks(transcript)] == [
        (f"run {n}", f"out {n} · 1.5s") for n in range(300)
    ]


def test_following_takes_in_a_line_only_once_it_is_whole(path):
    call, result = chained(tool("bash", "output"))
    path.write_text(lines([HEADER, call]) + lines([result])[:30])
    transcript = Transcript(path)
    assert blocks(transcript)[0].open_call == "c"
    append(path, lines([result])[30:])
    assert transcript.read_newer()
    assert bodies(transcript) == ["output"]
    assert transcript.torn == 0
    assert not transcript.read_newer()
    append(path, lines([message("user", "Elsewhere") | {"id": "new", "parentId": "e0"}]))
    assert transcript.read_newer()
    assert transcript.stale


@pytest.mark.parametrize(
    "content", [b"", b"hello\n", b'{"type":"message"}\n', b"\xff\x00" * 99_999], ids=range(4)
)
def test_a_file_that_is_no_session_gets_one_line(path, content):
    path.write_bytes(content)
    with pytest.raises(Refusal, match=r"^[^\n]*is not a Pi session file[^\n]*$"):
        Transcript(path)


def test_a_search_reads_text_and_not_the_json_around_it(path):
    write(path, [message("user", 'Say "Größe"\nplease'), *tool("bash", "Deep in folded output")])
    assert [
        bool(last_match(path, needle)) for needle in ('"größe"', 'say "', "FOLDED", "parentId")
    ] == [True, True, True, False]
