"""Worktrees of projects as people have them: with filters, hooks, other disks and environments."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from pi_subagents.supervisor.errors import NotMerged, Refusal
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.worktrees.files import contents, copying
from tests.support import disks
from tests.support.worktrees import (
    COMMIT,
    GIT,
    add_submodule,
    changed,
    everything_in,
    merge,
    replacing,
    work,
    worktrees_of,
)


@pytest.fixture
def notebook(rig, repo):
    rig.git("config", "filter.strip.clean", "sed /^out/d")
    rig.write("project/.gitattributes", "*.nb filter=strip\n")
    book = rig.write("project/book.nb", "cell\n\n\n\nend\nout mine\n")
    rig.git("add", "-A")
    rig.git("commit", "-qm", "Book")
    return book


async def test_a_check_works_with_the_project_on_another_mount(rig):
    with disks.on_another_mount(rig.root) as rig.project:
        rig.git("init", "-q")
        rig.git("commit", "-qm", "Start", "--allow-empty")
        (rig.project / "mine").touch()
        shell = await rig.shell()
        await merge(shell, (await work(shell, "touch new")).id, check="ls mine new", remove=True)
        assert (rig.project / "new").exists()


async def test_work_that_a_filter_strips_is_kept_and_shown(rig, shell, notebook):
    result = await work(shell, "echo out theirs >> book.nb")
    assert result.worktree.dirty
    assert "+out theirs" in (await changed(shell, result))["book.nb"]


async def test_a_filter_applies_to_the_commit_and_the_patch_and_not_to_the_files(
    rig, shell, notebook
):
    result = await work(
        shell, f"{replacing('cell', 'CELL', 'book.nb')}; echo out x >> book.nb; {COMMIT}"
    )
    assert "out" not in (await changed(shell, result))["book.nb"]
    await merge(shell, result.id, commit=True)
    assert notebook.read_text() == "CELL\n\n\n\nend\nout mine\nout x\n"
    assert rig.git("show", "HEAD:book.nb") == "CELL\n\n\n\nend"


async def test_a_commit_leaves_out_the_users_edit_of_a_file_with_crlf(rig, shell, repo):
    rig.git("config", "core.autocrlf", "true")
    (repo / "base.txt").write_bytes(b"mine\r\ntwo\r\nthree\r\nfour\r\nfive\r\n")
    result = await work(shell, f"{replacing('five', 'FIVE')}; {COMMIT}")
    await merge(shell, result.id, commit=True)
    assert rig.git("show", "HEAD:base.txt") == "one\ntwo\nthree\nfour\nFIVE"
    assert (repo / "base.txt").read_bytes() == b"mine\r\ntwo\r\nthree\r\nfour\r\nFIVE\r\n"


async def test_a_merge_driver_of_the_project_is_used(rig, shell, repo):
    rig.write("project/.gitattributes", "base.txt merge=union\n")
    result = await work(shell, "echo theirs >> base.txt")
    (repo / "base.txt").write_text((repo / "base.txt").read_text() + "mine\n")
    await merge(shell, result.id)
    assert (repo / "base.txt").read_text().endswith("five\nmine\ntheirs\n")


async def test_a_change_of_letter_case_lands_and_is_undone_on_a_disk_that_ignores_it(rig):
    with disks.ignoring_case(rig.project):
        files = {"button.tsx": "b\n", "ui/a.tsx": "a\n", ".gitignore": "*.log\n"}
        rig.repository(**files)
        rig.write("project/ui/mine.log", "mine")
        shell, before = await rig.shell(), everything_in(rig.project)
        result = await work(shell, "mv button.tsx Button.tsx; mv ui UI")
        await merge(shell, result.id)
        assert {"Button.tsx", "UI/a.tsx", "UI/mine.log"} <= everything_in(rig.project).keys()
        await shell.request(requests.UndoMerge())
        assert everything_in(rig.project) == before


async def test_two_names_that_the_users_disk_cannot_tell_apart_change_nothing(rig):
    with disks.ignoring_case(rig.project):
        rig.repository()
        shell, before = await rig.shell(), everything_in(rig.project)
        result = await work(shell, "echo 1 > read.me; echo 2 > READ.ME")
        if len(await changed(shell, result)) == 2:  # On a Mac, the worktree's disk is alike.
            with pytest.raises(Refusal, match="for another file"):
                await merge(shell, result.id)
        assert everything_in(rig.project) == before


@pytest.mark.parametrize("kind", ["a path", "a finder"])
async def test_a_python_that_is_not_copied_imports_the_project_from_the_worktree(rig, repo, kind):
    conda = rig.root / "conda"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", conda], check=True)
    (packages,) = conda.glob("lib/*/site-packages")
    rig.write("project/src/lib.py", "assert True")
    finder = f"""import sys, importlib.util as u
class F:
    def find_spec(name, *_):
        return u.spec_from_file_location(name, '{repo}/src/lib.py') if name == 'lib' else None
sys.meta_path.append(F)"""
    (packages / "__editable___lib_finder.py").write_text(finder)
    line = f"{repo}/src" if kind == "a path" else "import __editable___lib_finder"
    (packages / "__editable__.lib.pth").write_text(f"{line}\n")
    shell, check = await rig.shell(PATH=f"{conda}/bin:{rig.env['PATH']}"), "python -Bc 'import lib'"
    result = await work(shell, f"{check} && echo assert False > src/lib.py && ! {check}")
    with pytest.raises(NotMerged, match="AssertionError"):
        await merge(shell, result.id, check=check)


async def test_an_editable_install_of_a_childs_is_pointed_back_at_the_checkout(rig, repo):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.root / "conda"], check=True)
    (packages,) = rig.root.glob("conda/lib/*/site-packages")
    shell = await rig.shell(PATH=f"{rig.root}/conda/bin:{rig.env['PATH']}")
    await work(shell, f'echo "$PWD/src" > {packages}/__editable__.lib.pth')
    assert (packages / "__editable__.lib.pth").read_text() == f"{repo}/src\n"


async def test_an_ignored_file_that_is_written_again_as_the_user_has_it_is_no_work(
    rig, shell, repo
):
    rig.write("project/same.log", "same\n")
    assert (await work(shell, "echo same > same.log")).worktree.pruned


async def test_read_only_dependencies_are_copied(rig, shell, repo):
    rig.write("project/node_modules/.bin/tool", f"{repo}/x").chmod(0o555)
    (repo / "node_modules/.bin/link").symlink_to(repo / "base.txt")
    (repo / "node_modules/.bin").chmod(0o555)
    with disks.bound_by_modes():
        await work(shell, 'grep "$PWD" node_modules/.bin/tool')


async def test_ignored_instructions_and_skills_arrive(rig, repo):
    files = ("AGENTS.md", "sub/CLAUDE.md", ".agents/skills/a/SKILL.md", "own/b/SKILL.md", "own/b/x")
    rig.write("project/.git/info/exclude", "*.md\n.agents\n.pi\nown\n")
    for name in (*files, "../elsewhere/SKILL.md"):
        rig.write(f"project/{name}", "text")
    (repo / ".pi/skills").mkdir(parents=True)
    (repo / ".pi/skills/linked").symlink_to("../../../elsewhere")
    parent = await rig.pi(skills={"b": str(repo / "own/b/SKILL.md")})
    await parent.start(isolation="worktree")
    await rig.child().runs(f"cat {' '.join(files)} .pi/skills/linked/SKILL.md")
    assert parent.results()["test-worker"]["worktree"]["pruned"]


@pytest.mark.parametrize("folder", [".husky/_", "../hooks", ".git/own-hooks"])
async def test_a_hook_blocks_a_childs_commit_wherever_it_lies(rig, shell, repo, folder):
    rig.script(f"project/{folder}/pre-commit", "exit 1")
    rig.write(f"project/{folder}/.gitignore", "*")
    rig.git("config", "core.hooksPath", folder)
    assert (await work(shell, f"touch new; ! {{ {COMMIT}; }}")).worktree.commits == 0


INSTALLS = {
    "a script": 'mv "$H/pre-commit" "$H/pre-commit.legacy"; echo "exec $PWD/x" > "$H/pre-commit"',
    "a link": 'ln -s "$PWD/base.txt" "$H/pre-push"',
    "a setting": 'git config core.hooksPath "$PWD/hooks"; git config filter.a.clean "$PWD/strip"',
    "a filter": 'git config filter.b.clean "$PWD/strip"; git config filter.b.required true',
    "one of several values": 'git config --add include.path "$PWD/settings"',
    "a folder": "mkdir own; echo '*' > own/.gitignore; git config core.hooksPath own",
}


@pytest.mark.parametrize("by", ["set-up", "child"])
@pytest.mark.parametrize("kind", INSTALLS)
async def test_the_users_hooks_never_point_into_a_worktree(rig, repo, kind, by):
    install = f"H=$(git rev-parse --git-path hooks); {INSTALLS[kind]}"
    rig.script("project/.git/hooks/pre-commit", "echo mine")
    rig.git("config", "filter.a.clean", "mine")
    for name in ("first", "second"):
        rig.git("config", "--add", "include.path", name)
    rig.write("project/.pi/worktree-setup", install if by == "set-up" else "")
    before = everything_in(repo / ".git/hooks"), (repo / ".git/config").read_text()
    started = await (await rig.pi(trust="granted")).start(isolation="worktree")
    await rig.child().runs(f"touch new; {install if by == 'child' else ''}")
    assert everything_in(repo / ".git/hooks") == before[0]
    await merge(shell := await rig.shell(), started["id"], check="true")
    await shell.request(requests.Discard((started["id"],)))
    assert (everything_in(repo / ".git/hooks"), (repo / ".git/config").read_text()) == before


async def test_a_path_out_of_the_checkout_is_named_to_the_child_the_parent_and_a_check(rig, repo):
    rig.write("common/index.js", "")
    rig.write("project/src/a.js", 'require("../../common"); require("../base.txt") // ../../none')
    parent = await rig.pi()
    await parent.start(isolation="worktree")
    await rig.child().runs("touch new")
    words = f"do not resolve in the worktree: {rig.root}/common (in src/a.js)."
    assert words in rig.child().prompts[0]
    assert words in parent.mail()[0].content
    with pytest.raises(NotMerged, match=r"/common \(in src/a\.js\)"):
        await merge(await rig.shell(), "test-worker", check="test -e ../common")


async def test_links_lead_where_they_do_in_the_checkout(rig, shell, repo):
    rig.write("common/index.js", "")
    (repo / "common").symlink_to("../common")
    rig.git("add", "-A")
    rig.git("commit", "-qm", "Link")
    (repo / "latest").symlink_to(rig.write("project/a.log", "").name)
    result = await work(shell, f'test -e common/index.js && ln -s "$PWD/base.txt" own; {COMMIT}')
    assert "lead to files that the worktree lacks: latest." in rig.child().prompts[0]
    assert rig.git("diff", "--name-only", f"HEAD..{result.worktree.branch}") == "own"
    await merge(shell, result.id)
    assert (repo / "own").readlink() == repo / "base.txt"


@pytest.mark.parametrize("script", [False, True])
async def test_all_that_worktreeinclude_names_arrives(rig, repo, script):
    rig.write("project/.git/info/exclude", "third\ndata\nreal\n.env\nnode_modules\n")
    rig.write("project/.worktreeinclude", "third/party/vendor/\ndata\n.env\n")
    for name in ("project/third/party/vendor/a", "outside/b", "project/real/env"):
        rig.write(name, "")
    for name in (".env", "index.js"):
        rig.write(f"project/node_modules/package/{name}", "")
    (repo / "data").symlink_to("../outside")
    (repo / ".env").symlink_to("real/env")
    if script:
        rig.write("project/.pi/worktree-setup", "test ! -e node_modules")
    await (await rig.pi(trust="granted")).start(isolation="worktree")
    await rig.child().runs("cat third/party/vendor/a data/b .env && echo x > .env")
    assert (repo / "real/env").read_text() == ""


@pytest.mark.parametrize(
    ("command", "is_named"),
    [
        ("cd {top} && sed -i s/a/b/ base.txt", True),
        ('git -C "$HOME/project" commit -a', True),
        ("cd ~/alias/src", True),
        ("cp x ../../../project/", True),
        ("ls {top}-old {top}.bak /other{top}", False),
        ("cd {own} && ls ..", False),
    ],
)
async def test_a_command_that_names_the_checkout_is_reported(rig, shell, repo, command, is_named):
    (rig.root / "alias").symlink_to(repo)
    parent = await rig.pi()
    await parent.start(isolation="worktree")
    command = command.format(top=repo, own=rig.child().job.cwd)
    await rig.child().uses("bash", command=command)
    assert (await shell.row("test-worker")).worktree.named_checkout == command * is_named
    await rig.restart()
    await shell.result("test-worker")
    assert ("A command named the user's checkout" in parent.mail()[0].content) == is_named


@pytest.mark.parametrize("mark", ["--skip-worktree", "--assume-unchanged"])
async def test_an_edit_that_the_user_hides_from_git_stays_hidden(rig, shell, repo, mark):
    rig.git("update-index", mark, "base.txt")
    (repo / "base.txt").write_text("hunter2\n")
    result = await work(
        shell, f"grep hunter2 base.txt && touch new; {COMMIT}; {GIT} commit -am x; :"
    )
    assert "hunter2" not in rig.git("show", f"{result.worktree.branch}:base.txt")
    assert not rig.child().assignment["isolation"]["mayPush"]


async def test_a_worktree_with_only_untracked_files_of_the_users_may_push(rig, shell, repo):
    (repo / "notes.txt").touch()
    await work(shell, "true")
    assert rig.child().assignment["isolation"]["mayPush"]


@pytest.mark.parametrize("folder", ["vendor", "packages/a/node_modules"])
async def test_a_patch_of_a_dependency_keeps_its_worktree(rig, shell, repo, folder):
    rig.write("project/.git/info/exclude", "vendor\nnode_modules\n")
    rig.write(file := f"project/{folder}/dep/a.js", "old")
    parent, file = await rig.pi(), file.removeprefix("project/")
    started = await parent.start(isolation="worktree")
    await rig.child().uses("edit", path=file)
    await rig.child().runs(f"grep old {file} && echo new > {file}")
    assert f"no merge takes them: {file}." in parent.mail()[0].content
    assert "is kept" in await merge(shell, started["id"], remove=True)


async def test_what_a_check_makes_is_no_work_and_what_it_edits_is(rig, shell, repo):
    row, check = await shell.launch(isolation="worktree"), "mkdir -p out; date +%N > out/a.pyc"
    child = rig.child()
    Path(child.job.cwd, "own.txt").touch()
    await child.is_checked(f"{check}; touch check.log snapshot; echo x | tee own.txt >> base.txt")
    Path(child.job.cwd, "snapshot").write_text("the child's")
    await child.is_checked(check)
    await child.finishes()
    assert (await changed(shell, row)).keys() == {"base.txt", "own.txt", "snapshot"}
    assert "Removed" in await merge(shell, row.id, remove=True)
    assert not (repo / "out").exists()


async def test_a_cache_that_ignores_itself_keeps_no_worktree(rig, shell, repo):
    cache = "mkdir -p .pytest_cache/v; echo '*' > .pytest_cache/.gitignore; touch .pytest_cache/v/x"
    result = await work(shell, f"touch new; {cache}")
    assert (await merge(shell, result.id, remove=True)).endswith(
        "new. Removed the worktree of test-worker."
    )


def collect_garbage(rig, _):
    rig.write("project/staged.txt", "restaged\n")
    rig.git("add", "staged.txt")
    rig.git("gc", "-q", "--prune=now")
    rig.write("project/staged.txt", "staged\n")


def prune_unseen(rig, path):
    away = path.rename(rig.root / "away")
    rig.git("worktree", "prune")
    away.rename(path)


def forget(rig, _):
    shutil.rmtree(rig.project / ".git/worktrees")


def clone_anew(rig, _):
    shutil.rmtree(rig.project / ".git")
    rig.repository(**{"other.txt": "other\n"})


@pytest.mark.parametrize("mishap", [collect_garbage, prune_unseen, forget, clone_anew])
async def test_a_merge_needs_nothing_that_git_may_drop(rig, shell, repo, mishap):
    rig.write("project/staged.txt", "staged\n")
    rig.git("add", "staged.txt")
    result = await work(shell, f"{replacing('five', 'FIVE')}; {COMMIT}; echo theirs >> staged.txt")
    mishap(rig, Path(result.worktree.path))
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    await work(shell, "git status", sessionFile=result.session_file)
    assert "Removed" in await merge(shell, result.name, remove=True)
    assert (repo / "staged.txt").read_text() == "staged\ntheirs\n"
    assert (repo / "base.txt").read_text() == "mine\ntwo\nthree\nfour\nFIVE\n"
    assert "subagent" not in rig.git("worktree", "list") + rig.git("branch")


async def test_a_deleted_folder_is_made_again_with_its_commits(rig, shell, repo):
    first = await work(shell, f"printf '\\0' > pic; {replacing('five', 'FIVE')}; {COMMIT}")
    shutil.rmtree(first.worktree.path)
    (repo / "later.txt").touch()
    second = await work(shell, "test -e later.txt -a -s pic", sessionFile=first.session_file)
    assert (await changed(shell, second)).keys() == {"pic", "base.txt"}


@pytest.mark.parametrize("by", ["check", "hook"])
async def test_a_daemon_that_a_merge_starts_is_swept(rig, shell, repo, by):
    result = await work(shell, "touch new")
    sleeper = f"{sys.executable} -c 'import os, time; os.setsid(); time.sleep(60)'"
    daemon = f"{sleeper} >/dev/null 2>&1 & echo $! > {rig.root}/pid; sleep 0.3"
    if by == "hook":
        rig.script("project/.git/hooks/post-checkout", daemon)
    await merge(shell, result.id, check=daemon if by == "check" else "true")
    pid = int((rig.root / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


async def test_a_folder_that_became_a_link_is_undone(rig, shell):
    rig.repository(**{"docs/a.md": "a\n"})
    before = everything_in(rig.project)
    await merge(shell, (await work(shell, "mv docs manual; ln -s manual docs")).id)
    await shell.request(requests.UndoMerge())
    assert everything_in(rig.project) == before


async def test_a_file_that_is_saved_while_it_is_copied_is_not_reverted(
    rig, shell, repo, monkeypatch
):
    os.utime(file := repo / "base.txt", (10**9, 10**9))
    copied, listed, of_file = threading.Event(), copying.Copier.listed, contents.of_file

    def saving_first(path):
        if path == str(file) and copied.wait() and "one" in file.read_text():
            file.write_text(file.read_text().replace("one", "ONE"))
        return of_file(path)

    monkeypatch.setattr(copying.Copier, "listed", lambda *all: (listed(*all), copied.set()))
    monkeypatch.setattr(contents, "of_file", saving_first)
    await merge(shell, (await work(shell, replacing("five", "FIVE"))).id)
    assert file.read_text() == "ONE\ntwo\nthree\nfour\nFIVE\n"


async def test_a_stray_git_folder_makes_no_project(rig):
    (rig.root / ".git/hooks").mkdir(parents=True)
    assert project_of(rig.project) == str(rig.project)
    assert "is in none" in await (await rig.pi()).refusal(task="Work", isolation="worktree")


async def test_each_file_is_stored_once_and_none_is_hard_linked(rig, shell, repo):
    add_submodule(rig)
    (repo / "video.bin").write_bytes(b"\0" + os.urandom(2_000_000))
    (repo / "table.csv").write_text(os.urandom(1_000_000).hex())
    for name in ("first", "second"):
        await shell.launch(name, isolation="worktree")
    files = [p.lstat() for p in rig.home.agent_dir.glob("subagent-worktrees/**/*") if p.is_file()]
    assert len(worktrees_of(rig)) == 2
    assert sum(each.st_size for each in files) < 2 * 4_000_000 + 1_500_000
    assert {each.st_nlink for each in files} == {1}
    await rig.child("first").runs("echo x >> video.bin")
    await merge(shell, "first")
    assert (repo / "video.bin").stat().st_size == 2_000_003


async def test_a_read_only_folder_lands_and_is_undone(rig, shell, repo):
    rig.write("project/locked/a", "a").parent.chmod(0o555)
    before = everything_in(repo)
    locks = "mkdir new; touch new/a; chmod 755 locked; touch locked/b; chmod 555 new locked"
    result = await work(shell, locks)
    with disks.bound_by_modes():
        await merge(shell, result.id)
        assert everything_in(repo) == everything_in(result.worktree.path)
        await shell.request(requests.UndoMerge())
        assert everything_in(repo) == before
        await merge(shell, result.id, remove=True)
    assert list(rig.home.agent_dir.glob("subagent-worktrees/*")) == []


@pytest.mark.parametrize("name", ["data", "data/base"])
async def test_what_cannot_be_read_is_left_out_of_a_worktree_and_never_deleted(
    rig, shell, repo, name
):
    rig.write("project/data/base", "x")
    (repo / name).chmod(0)
    with disks.bound_by_modes():
        result = await work(shell, "touch new; mkdir own own.log; chmod 0 own own.log")
        assert f"{name} cannot be read" in rig.child().prompts[0]
        assert "own, own.log. So the worktree" in await merge(shell, result.id, remove=True)
    assert (repo / "new").exists()


async def test_a_check_that_moves_a_file_loses_nothing(rig, shell, repo):
    row = await shell.launch(isolation="worktree")
    await rig.child().is_checked("mv base.txt moved.txt")
    await rig.child().finishes()
    await merge(shell, row.id, remove=True)
    assert (repo / "moved.txt").exists()


async def test_a_file_written_into_a_dependency_that_was_not_there_is_kept(rig, shell, repo):
    rig.write("project/.git/info/exclude", "vendor\n")
    row = await shell.launch(isolation="worktree")
    await rig.child().uses("write", path="vendor/a.js")
    await rig.child().runs("mkdir vendor; touch vendor/a.js")
    assert (await shell.result(row.id)).worktree.ignored == ("vendor/a.js",)


async def test_a_check_sees_the_worktree_after_its_set_up_has_installed_it(rig, repo):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.root / "conda"], check=True)
    (packages,) = rig.root.glob("conda/lib/*/site-packages")
    rig.write("project/src/lib.py", "assert True")
    rig.script("project/.git/hooks/post-checkout", f'echo "$PWD/src" > {packages}/lib.pth')
    shell = await rig.shell(PATH=f"{rig.root}/conda/bin:{rig.env['PATH']}")
    await work(shell, "echo assert False > src/lib.py && ! python -Bc 'import lib'")


async def test_a_folder_of_hooks_that_the_user_chose_or_that_merges_stays_chosen(rig, shell, repo):
    await work(shell, "touch new", "kept")
    rig.git("config", "core.hooksPath", "own")
    await work(shell, "mkdir own; echo '*' > own/.gitignore", "installer")
    assert rig.git("config", "core.hooksPath") == "own"
    result = await work(shell, "mkdir hooks; touch hooks/a; git config core.hooksPath hooks")
    await merge(shell, result.id, remove=True)
    assert rig.git("config", "core.hooksPath") == "hooks"
