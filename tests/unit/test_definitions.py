"""Definitions as people really write and save them."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_subagents.supervisor.agents import catalog, frontmatter
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.errors import Refusal

DEFAULT = "Pi's default tools"


@pytest.fixture
def load(tmp_path):
    def load(files, cwd="repo", trust="unasked"):
        (tmp_path / "repo").mkdir(exist_ok=True)
        (tmp_path / "repo/.git").write_text("gitdir: elsewhere")
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return catalog.load(tmp_path / "user", str(tmp_path / cwd), trust)

    return load


def definition(lines="", description="Does a job."):
    return f"---\ndescription: {description}\n{lines}\n---\nThe body.\n"


def shown(found, name):
    return next(agent for agent in found.agents(["my_tool"]) if agent.name == name)


@pytest.mark.parametrize(
    ("lines", "tools"),
    [
        ("", DEFAULT),
        ("tools: READ, Glob", "read, find"),
        ("tools: [read, 'ls']", "read, ls"),
        ("tools:\n  - read\n  - My_Tool", "read, my_tool"),
        ("tools:\n- read\n- ls", "read, ls"),
        ("tools:\n\t- read", "read"),
        ("Tools: read ls", "read, ls"),
        ("tools:read", "read"),
        ("  tools: read", "read"),
        ("tools = read", "read"),
        ("tools: read # and no more", "read"),
        ("tools: read, WebFetch, Bash(git diff:*)", "read"),
        *((f"tools:{nothing}", "no tools") for nothing in ("", " []", " none", ' ""', " null")),
        ("tools: *", DEFAULT),
        ("tools: {read: true}", "read"),
        ("tools:\n  '*': false\n  ls: true", "ls"),
        ("tools:\n  write: false\n  grep: yes", f"{DEFAULT} plus grep less write"),
        ("disallowedTools: Bash(rm:*)\ndeny-tools: edit", f"{DEFAULT} less bash, edit"),
        ("disallowed_tools: [write]\nexcludeTools: ls\ntools: read, write, ls", "read"),
        ("disallowedTools: '*'", "no tools"),
    ],
)
@pytest.mark.parametrize("description", ["Plain.", 'Use when: "asked"'], ids=["yaml", "loose"])
def test_restrictions_read_the_same_in_valid_and_in_loose_yaml(load, lines, tools, description):
    agent = shown(load({"user/a.md": definition(lines, description)}), "a")
    assert agent.tools == tools
    assert agent.description == description
    assert agent.usable


@pytest.mark.parametrize(
    "lines",
    [
        "tools: [read, ls",
        "tools:\n  bash: ask",
        "tools:\n  - name: read",
        "tools: --approve",
        "tols: read",
        "allowedTools: read",
        "tools: read\ntools: bash",
        "disallowedTools:\n  bash: true",
        "isolation: container",
        "thinking: hard",
        "extensions: ./relative.ts",
    ],
)
def test_what_cannot_be_read_refuses_the_launch_with_file_and_line(load, lines):
    found = load({"user/a.md": definition(lines)})
    with pytest.raises(Refusal, match=r"a\.md:[34]: `\w+` cannot be used"):
        found.find("a")
    assert "\na:" not in found.roster_message()


def test_a_description_may_run_on_over_unindented_lines(load):
    example = 'Plans. See:\nContext: a release\n<example>\nuser: "plan"\nnote: brief\n</example>'
    text = definition("mode: helper\ntools: read", example) + "\n---\nMore."
    found = load({"user/a.md": text}).find("a")
    assert found.description == example
    assert found.ignored == ("mode",)
    assert found.tools.allow == ("read",)
    assert found.body == "The body.\n\n---\nMore."


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", ["", "\ufeff", "\n\n"])
def test_how_a_file_was_saved_makes_no_difference(load, newline, start):
    text = start + definition("name: no\nthinking: off\ntools: ls", "Größe").replace("---", "--- ")
    found = load({"user/A.MD": text.replace("\n", newline)}).find("NO")
    assert found.name == "no"
    assert found.description == "Größe"
    assert found.thinking == "off"
    assert found.body == "The body."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\ndescription: x\n", "1: the frontmatter has no closing"),
        ("---\nname: x\n---\n", "1: it has no `description`"),
        (definition("", "Größe").encode("latin-1"), "2: the file is not UTF-8"),
        (definition().encode("utf-16-le"), "1: the file holds NUL"),
        (definition("x: " + "[" * 5_000), "2: the frontmatter nests deeper"),
        (definition("x: " + "y" * 40_000), "1: the frontmatter is longer"),
        (definition() + "y" * (1 << 20), "1: the file is larger"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_and_the_others_load(load, content, cause):
    found = load(
        {"user/bad.md": content, "user/good.md": definition(), "user/README.md": "# Notes"}
    )
    assert list(found.definitions) == ["explore", "good", "reviewer", "worker"]
    (problem,) = found.problems
    assert f"bad.md:{cause}" in problem
    with pytest.raises(Refusal, match=cause):
        found.find("bad")


def test_a_broken_file_does_not_fall_back_to_the_built_in_that_it_meant_to_restrict(load):
    with pytest.raises(Refusal, match="no closing"):
        load({"user/worker.md": "---\ndescription: x\ntools: read\n"}).find("worker")


def test_the_nearest_project_folder_outranks_the_users_and_the_built_ins(load):
    files = {
        "user/worker.md": definition(),
        "user/a.md": definition(),
        ".pi/agents/out.md": definition(),
    }
    files |= {"repo/.pi/agents/a.md": definition(), "repo/sub/.pi/agents/deep/b.md": definition()}

    def scopes(cwd):
        return {
            name: each.scope
            for name, each in load(files, cwd).definitions.items()
            if name not in ("explore", "reviewer")
        }

    assert scopes("repo/other") == {"a": "project", "worker": "user"}
    assert scopes("repo/sub/x") == {"a": "user", "b": "project", "worker": "user"}
    assert scopes("no-repo") == {"a": "user", "worker": "user"}


def test_links_are_followed_once_and_two_files_with_one_name_are_reported(load, tmp_path):
    load({"user/a.md": definition(), "elsewhere/b.md": definition()})
    for name, target in {"loop": "user", "more": "elsewhere", "again.md": "user/a.md"}.items():
        (tmp_path / "user" / name).symlink_to(tmp_path / target)
    os.mkfifo(tmp_path / "user" / "pipe.md")
    assert list(load({}).definitions) == ["a", "b", "explore", "reviewer", "worker"]
    with pytest.raises(Refusal, match=r"a\.md and .*twin\.md are both named"):
        load({"user/twin.md": definition("name: A")}).find("a")


@pytest.mark.parametrize("count", [1, 40, 600])
def test_the_roster_stays_short(load, count):
    found = load({f"user/agent-{n}.md": definition("", "Long words. " * 30) for n in range(count)})
    assert len(found.roster_message()) <= min(catalog.ROSTER_CHARACTERS + 100, 500 * count)


@given(st.text(alphabet="ab:-[]{}&*!|>'\"#?, \n\t\\", max_size=60))
def test_any_frontmatter_is_read_or_refused_and_never_crashes(source):
    try:
        fields, body = frontmatter.split(
            f"---\ndescription: x\n{source}\n---\nBody", {"description"}
        )
    except frontmatter.Unreadable:
        return
    assert fields[0].key == "description"
    assert body[-4:] == "Body"


NAMES = st.lists(
    st.sampled_from(["read", "bash", "b*", "*", "mcp__x__*", "mcp__x__y"]), max_size=3
).map(tuple)
LIMITS = st.builds(Tools, st.none() | NAMES, NAMES)


@given(LIMITS, LIMITS, st.sampled_from(["read", "bash", "edit", "mcp__x__y", "mcp__x__z"]))
def test_combined_limits_permit_only_what_both_do(one, other, tool):
    assert (one & other).permits(tool) <= (one.permits(tool) and other.permits(tool))
    assert one.exceeds(other) or one.permits(tool) <= other.permits(tool)
