"""Making worktrees, on real git: what they hold, and when they are removed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.worktrees.files import copying
from pi_subagents.supervisor.worktrees.making import dependencies
from tests.support.folders import custom, entry
from tests.support.worktrees import COMMIT, changed, contents, merge, work, worktrees_of


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("true", {"pruned": True}),
        ("echo x > new.txt", {"pruned": False, "commits": 0, "dirty": True}),
        (f"echo x > new.txt; {COMMIT}", {"pruned": False, "commits": 1, "dirty": False}),
        ("echo x > build.log", {"pruned": False, "dirty": True}),
        ("rm base.txt", {"pruned": False}),
        ("git init -q inner; echo x > inner/file", {"pruned": False}),
        ("git checkout -qb other", {"pruned": False}),
        (f"git checkout -q --detach; touch x; {COMMIT}; git checkout -q -", {"pruned": False}),
    ],
    ids=[
        "nothing",
        "a file",
        "a commit",
        "ignored",
        "a deletion",
        "a repository",
        "a branch",
        "a left commit",
    ],
)
async def test_only_a_worktree_that_holds_nothing_is_removed(rig, shell, repo, command, expected):
    tree = (await work(shell, command)).worktree
    assert {field: getattr(tree, field) for field in expected} == expected
    assert Path(tree.path).exists() != tree.pruned
    assert bool(rig.git("branch", "--list", tree.branch)) != tree.pruned
    assert rig.git("status", "--porcelain") == ""


@pytest.mark.parametrize("where", ["subfolder", "linked", "detached"])
async def test_the_child_starts_where_the_parent_is_and_the_merge_lands_there(
    rig, shell, repo, where
):
    checkout = cwd = repo
    if where == "subfolder":
        (cwd := repo / "src" / "deep").mkdir(parents=True)
    elif where == "linked":
        rig.git("worktree", "add", "-q", checkout := rig.root / "linked")
        cwd = checkout
    else:
        rig.git("checkout", "-q", "--detach")
    (checkout / "unsaved.txt").write_text("mine")
    parent = await rig.pi(cwd=str(cwd))
    started = await parent.start(isolation="worktree")
    top = Path(started["worktree"]["path"])
    assert (top / "unsaved.txt").read_text() == "mine"
    assert Path(rig.child().job.cwd) == top / cwd.relative_to(checkout)
    await rig.child().runs("echo x > new.txt")
    await merge(shell, started["id"])
    assert (cwd / "new.txt").read_text() == "x\n"
    assert "The user merged" in parent.mail("subagent_note")[0].content


@pytest.mark.parametrize(
    ("fault", "words"),
    [("none", "is in none"), ("empty", "has none yet"), ("submodule", "in a submodule")],
)
async def test_where_isolation_is_impossible_nothing_starts(rig, fault, words):
    cwd = rig.project
    if fault == "empty":
        rig.git("init", "-q")
    elif fault == "submodule":
        rig.repository()
        rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", cwd, "sub")
        cwd /= "sub"
    parent = await rig.pi(cwd=str(cwd))
    assert words in await parent.refusal(children=[entry("plain-one"), entry(isolation="worktree")])
    assert rig.children == worktrees_of(rig) == []


async def test_a_set_up_that_fails_fails_the_launch_and_leaves_nothing(rig, repo):
    rig.script("project/.git/hooks/post-checkout", "touch half-made; echo no way >&2; exit 1")
    reply = await (await rig.pi()).start(isolation="worktree")
    assert reply["error"] == "start-failed"
    assert "no way" in reply["text"]
    assert rig.children == worktrees_of(rig) == []
    assert "pi-subagent" not in rig.git("for-each-ref")


async def test_the_checkouts_hook_runs_as_it_does_for_git_worktree_add(rig, shell, repo):
    rig.script("project/.husky/post-checkout", f'echo "$@" "$(ls)" >> {rig.root}/calls')
    rig.git("config", "core.hooksPath", ".husky")
    await work(shell, "true")
    rig.git("worktree", "add", "-q", rig.root / "by-hand")
    ours, gits = (rig.root / "calls").read_text().splitlines()
    assert ours == gits


async def test_a_resume_makes_a_removed_worktree_again_from_head(rig, shell, repo):
    first = await work(shell, "true")
    assert first.worktree.pruned
    rig.git("commit", "--allow-empty", "-qm", "Later")
    second = await work(shell, "echo x > new.txt", sessionFile=first.session_file)
    assert second.worktree.base == rig.git("rev-parse", "HEAD")
    assert Path(first.worktree.path, "new.txt").exists()
    assert not (repo / "new.txt").exists()


async def test_a_resume_that_is_stopped_in_the_queue_keeps_the_earlier_work(rig, shell, repo):
    first = await work(shell, "echo x > new.txt")
    rig.settings(maxConcurrent=1)
    await shell.launch("busy-one")
    queued = [await shell.launch(sessionFile=first.session_file)]
    queued.append(await shell.launch("fresh-one", isolation="worktree"))
    await shell.request(requests.StopAll(None))
    assert [(await shell.result(row.id)).worktree.pruned for row in queued] == [False, True]
    assert Path(first.worktree.path, "new.txt").exists()


async def test_it_holds_what_the_user_sees_and_none_of_that_is_work(rig, shell, repo):
    rig.write("project/staged.txt", "staged")
    rig.git("add", "-A")
    for name in ("base.txt", "new/untracked.txt", "wanted.log", "other.log"):
        rig.write(f"project/{name}", "mine")
    rig.write("project/.worktreeinclude", "\ufeffwanted.log\r\n")
    before = contents(repo), rig.git("status", "--porcelain")
    row = await shell.launch(isolation="worktree")
    assert not Path(row.worktree.path).is_relative_to(repo)
    assert contents(row.worktree.path) | {"other.log": b"mine"} == before[0]
    assert not Path(row.worktree.path, "other.log").exists()
    await rig.child().finishes()
    assert (await shell.result(row.id)).worktree.pruned
    assert (contents(repo), rig.git("status", "--porcelain")) == before


async def test_it_has_the_projects_pi_files_even_if_they_are_ignored(rig, shell, repo):
    rig.write("project/.git/info/exclude", ".pi\n")
    rig.write("project/.pi/rules.json", "deny")
    assert (await work(shell, "grep -q deny .pi/rules.json")).worktree.pruned


@pytest.mark.parametrize("hide", ["true", "git update-index --skip-worktree base.txt"])
async def test_an_edit_that_git_was_told_to_overlook_is_work(rig, shell, repo, hide):
    rig.git("config", "core.ignoreStat", "true")
    await merge(shell, (await work(shell, f"{hide}; echo theirs > base.txt")).id)
    assert (repo / "base.txt").read_text() == "theirs\n"


async def test_a_child_sees_its_own_workspace_package_and_its_installs_stay_its_own(
    rig, shell, repo
):
    rig.write("project/packages/lib/index.js", "fine")
    rig.write("project/node_modules/dep/index.js", "dep")
    (repo / "node_modules/lib").symlink_to("../packages/lib")
    (repo / "node_modules/absolute").symlink_to(repo / "packages/lib")
    before = contents(repo)
    breaks = "echo broken > packages/lib/index.js; echo patched >> node_modules/dep/index.js"
    sees = (
        "grep -q broken node_modules/lib/index.js && grep -q broken node_modules/absolute/index.js"
    )
    result = await work(shell, f"{breaks}; {sees}")
    assert contents(repo) == before
    assert (await changed(shell, result)).keys() == {"packages/lib/index.js"}


@pytest.mark.parametrize("place", ["project/.venv", "elsewhere"])
async def test_an_activated_editable_environment_follows_the_child(rig, repo, place):
    venv = rig.root / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "__editable__.lib.pth").write_text(f"{repo}/src\n")
    rig.write("project/src/lib.py", "state = 'fine'")
    tool = "import lib, site; open(site.getsitepackages()[0] + '/installed', 'w'); print(lib.state)"
    rig.write(f"{place}/bin/tool", f"#!{venv}/bin/python -B\n{tool}").chmod(0o755)
    shell = await rig.shell(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{rig.env['PATH']}")
    await work(shell, """echo "state = 'broken'" > src/lib.py; tool | grep -q broken""")
    assert not (packages / "installed").exists()


async def test_dependencies_too_large_to_copy_are_left_to_the_child(rig, shell, repo, monkeypatch):
    monkeypatch.setattr(dependencies, "MAX_COPIED_BYTES", 2)
    monkeypatch.setattr(copying, "CP_CLONES", "--no-such-option")
    rig.write("project/node_modules/dep/index.js", "large")
    await work(shell, "test ! -e node_modules")
    assert "node_modules was too large to copy" in rig.child().prompts[0]


@pytest.mark.parametrize("first_line", ["", "\ufeff#!/bin/sh\r\n"])
async def test_the_set_up_script_runs_and_what_it_makes_is_no_work(rig, repo, first_line):
    script = 'echo "from $1 $PI_SUBAGENT_CHECKOUT"\r\n'
    script += "echo x > made.txt; echo y >> base.txt; touch a.log\r\n"
    rig.write("project/.pi/worktree-setup", first_line + script)
    parent = await rig.pi(trust="granted")
    started = await parent.start(isolation="worktree")
    assert custom(started["sessionFile"], "subagent_setup")[0]["data"] == f"from {repo} {repo}"
    await rig.child().runs("test -e made.txt && echo z > new.txt")
    await merge(await rig.shell(), started["id"], remove=True)
    assert rig.git("status", "--porcelain") == "?? .pi/\n?? new.txt"
    assert worktrees_of(rig) == []


async def test_a_failing_script_fails_the_launch_and_an_untrusted_one_is_not_run(rig, repo):
    rig.write("project/.pi/worktree-setup", "echo no registry; exit 4")
    reply = await (await rig.pi(trust="granted")).start(isolation="worktree")
    assert reply["error"] == "start-failed"
    assert "status 4:\nno registry" in reply["text"]
    assert worktrees_of(rig) == []
    started = await (await rig.pi()).start(isolation="worktree")
    assert "was not run" in custom(started["sessionFile"], "subagent_setup")[0]["data"]


async def test_a_worktree_is_made_only_when_its_child_has_a_slot(rig, shell, repo):
    rig.settings(maxConcurrent=1)
    for name in ("first-one", "second-one"):
        await shell.launch(name, isolation="worktree")
    assert len(worktrees_of(rig)) == 1


async def test_a_nested_repository_is_left_out_by_name(rig, shell, repo):
    rig.git("init", "-q", "inner")
    rig.write("project/inner/file", "mine")
    result = await work(shell, "test ! -e inner && echo x > new.txt")
    assert "inner: a repository of its own" in rig.child().prompts[0]
    assert "Merged 1 file" in await merge(shell, result.id)
    assert (repo / "inner/file").read_text() == "mine"


async def test_a_sparse_checkout_stays_sparse_and_loses_nothing(rig, shell):
    rig.repository(**{"in/a.txt": "a\n", "out/b.txt": "b\n", "out/c.txt": "c\n"})
    rig.git("sparse-checkout", "set", "in")
    result = await work(shell, "test ! -e out && echo x >> in/a.txt")
    assert "Merged 1 file" in await merge(shell, result.id)
    assert rig.git("status", "--porcelain") == " M in/a.txt"
    assert not (rig.project / "out").exists()


async def test_an_old_git_is_refused_by_name(rig, repo):
    old = f'[ "$3" = --version ] && exec echo git version 2.34.1; exec {shutil.which("git")} "$@"'
    folder = rig.script("bin/git", old).parent
    parent = await rig.pi(env={"PATH": f"{folder}:{rig.env['PATH']}"})
    assert "git 2.38 or later, and this is 2.34.1" in await parent.refusal(
        **entry(isolation="worktree")
    )


async def test_untracked_source_is_never_taken_for_dependencies_or_a_way_back(rig, shell, repo):
    rig.write("project/vendor/a.js", "mine")
    (repo / "current").symlink_to(repo / "vendor")
    result = await work(shell, "echo x > current/new.js")
    assert not (repo / "vendor/new.js").exists()
    assert (await changed(shell, result)).keys() == {"vendor/new.js"}
