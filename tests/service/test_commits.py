"""Work that is committed: on a new branch or on the user's, through their hooks and signing."""

import asyncio
import itertools
import time
from contextlib import suppress

import pytest

from pi_subagents.supervisor.errors import NeedsConfirmation, NotMerged, Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs
from tests.support.worktrees import (
    COMMIT,
    GIT,
    add_submodule,
    everything_in,
    merge,
    replacing,
    work,
    worktrees_of,
)

ADD_TO_B = "An earlier merge made the branch b, without test-worker. Add to it?"
FIVE = replacing("five", "FIVE")
everywhere = pytest.mark.parametrize(
    ("where", "ref"), [({"commit": True}, "main"), ({"branch": "b"}, "b")], ids=["commit", "branch"]
)


def hook(rig, name, body):
    rig.script(f"project/.git/hooks/{name}", body)


def state(rig):
    """All that a merge which fails must leave alone."""
    branches = [e for e in rig.git("for-each-ref").split("\n") if "pi-subagent/" not in e]
    return everything_in(rig.project), rig.git("ls-files", "--stage"), branches


def subjects(rig, ref):
    return rig.git("log", "--reverse", "--format=%s", ref).split("\n")[1:]


def files(rig, ref):
    return rig.git("ls-tree", "-r", "--name-only", ref).split("\n")


async def test_a_branch_has_all_the_work_and_the_checkout_stays_as_it_is(rig, shell, repo):
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    (repo / "staged.txt").write_text("hunter2\n")
    rig.git("add", "staged.txt")
    await work(shell, f"{FIVE}; {COMMIT}; printf 'a\\0b' > loose.bin", "one")
    await work(shell, "echo x > run.sh; chmod +x run.sh; ln -s run.sh link; rm .gitignore", "two")
    before = state(rig)
    assert "Made the branch feat/x with 3" in await merge(shell, "one", "two", branch="feat/x")
    assert state(rig)[:2] == before[:2]
    assert subjects(rig, "main") == []
    assert subjects(rig, "feat/x") == ["work", "Title of one", "Title of two"]
    assert files(rig, "feat/x") == ["base.txt", "link", "loose.bin", "run.sh"]
    assert rig.git("show", "feat/x:base.txt") == "one\ntwo\nthree\nfour\nFIVE"
    assert rig.git("show", "feat/x:loose.bin") == "a\0b"
    modes = rig.git("ls-tree", "--format=%(objectmode)", "feat/x", "link", "run.sh")
    assert modes.split() == ["120000", "100755"]
    assert "mine" not in rig.git("log", "-p", "feat/x")
    tree = (await shell.row("one")).worktree
    assert (tree.merged, tree.merged_into, tree.branched_to) == (True, "feat/x", "feat/x")
    assert len(worktrees_of(rig)) == 2
    rig.git("fsck", "--strict")


@everywhere
async def test_a_message_makes_one_commit_and_stays_text(rig, shell, repo, where, ref):
    rig.git("config", "commit.cleanup", "strip")
    await work(shell, f"{FIVE}; {COMMIT}", "one")
    await work(shell, "touch new", "two")
    message = "--amend 修复 $(touch x)\n\n#12 is fixed."
    await merge(shell, "one", "two", message=message, **where)
    assert rig.git("log", "--format=%B", ref) == f"{message}\n\nStart"
    assert files(rig, ref) == [".gitignore", "base.txt", "new"]


@everywhere
async def test_a_fix_that_the_child_did_not_commit_is_shipped(rig, shell, repo, where, ref):
    first = await work(shell, f"echo rejected > new.txt; touch junk; {COMMIT}")
    await work(shell, "echo fixed > new.txt; rm junk", sessionFile=first.session_file)
    await merge(shell, first.name, **where)
    assert rig.git("show", f"{ref}:new.txt") == "fixed"
    assert "junk" not in files(rig, ref)
    assert rig.git("status", "--porcelain") == ""


@everywhere
@pytest.mark.parametrize("commits", [COMMIT, "true"], ids=["committed", "loose"])
async def test_a_later_fix_goes_on_top(rig, shell, repo, where, ref, commits):
    first = await work(shell, f"echo v1 > new.txt; touch junk; {FIVE}; {commits}")
    await merge(shell, first.name, **where)
    fix = f"echo v2 > new.txt; rm junk; {replacing('FIVE', 'five')}; {commits}"
    await work(shell, fix, sessionFile=first.session_file)
    assert not (await shell.row(first.name)).worktree.merged
    await merge(shell, first.name, **where)
    assert len(subjects(rig, ref)) == 2
    assert rig.git("diff", "--name-only", f"{ref}~2", ref) == "new.txt"
    assert rig.git("show", f"{ref}:new.txt") == "v2"
    assert rig.git("status", "--porcelain") == ""


async def test_a_fix_is_committed_where_the_user_has_switched_to_the_branch(rig, shell, repo):
    first = await work(shell, "echo v1 > new.txt; touch junk")
    await merge(shell, first.name, branch="b")
    rig.git("switch", "-q", "b")
    await work(shell, "echo v2 > new.txt; rm junk", sessionFile=first.session_file)
    with pytest.raises(Refusal, match=r"You are on b\. To commit there, use --commit"):
        await merge(shell, first.name, branch="b")
    await merge(shell, first.name, commit=True)
    assert files(rig, "b") == [".gitignore", "base.txt", "new.txt"]
    assert ((repo / "new.txt").read_text(), rig.git("status", "--porcelain")) == ("v2\n", "")


@everywhere
async def test_work_that_was_first_tried_in_the_checkout_is_all_committed(
    rig, shell, repo, where, ref
):
    first = await work(shell, f"{FIVE}; printf 'v\\0001' > new.bin")
    await merge(shell, first.name)
    await work(shell, "printf 'v\\0002' > new.bin", sessionFile=first.session_file)
    await merge(shell, first.name, **where)
    assert rig.git("show", f"{ref}:base.txt").endswith("FIVE")
    assert rig.git("show", f"{ref}:new.bin") == "v\x002"


async def test_an_undo_of_the_checkout_leaves_the_branch_on_record(rig, shell, repo):
    result = await work(shell, FIVE)
    await merge(shell, result.id)
    await merge(shell, result.id, branch="b")
    await shell.request(requests.UndoMerge())
    tree = (await shell.row(result.id)).worktree
    assert (tree.merged, tree.merged_into, rig.git("status", "--porcelain")) == (True, "b", "")


async def test_work_on_a_branch_can_still_be_merged_into_the_checkout(rig, shell, repo):
    result = await work(shell, FIVE)
    await merge(shell, result.id, branch="b")
    (repo / "base.txt").write_text("ONE\ntwo\nthree\nfour\nfive\n")
    rig.git("commit", "-qam", "Mine")
    await merge(shell, result.id)
    assert (repo / "base.txt").read_text() == "ONE\ntwo\nthree\nfour\nFIVE\n"


@everywhere
@pytest.mark.parametrize("is_merged_first", [False, True])
@pytest.mark.parametrize("file", ["base.txt", "untracked.txt"])
async def test_work_that_rests_on_uncommitted_edits_is_refused_by_file(
    rig, shell, repo, where, ref, file, is_merged_first
):
    (repo / file).write_text("mine\ntwo\nthree\nfour\nfive\n")
    result = await work(shell, f"{replacing('mine', 'ours', file)}; touch new; {COMMIT}")
    if is_merged_first:
        await merge(shell, result.id)
    before = state(rig)
    with pytest.raises(Refusal, match=f"cannot be separated from your uncommitted edits in {file}"):
        await merge(shell, result.id, **where)
    assert state(rig) == before


@everywhere
async def test_chosen_files_are_committed_and_the_rest_later(rig, shell, repo, where, ref):
    result = await work(shell, f"touch a b; {COMMIT}")
    await merge(shell, result.id, files=("a",), **where)
    assert files(rig, ref) == [".gitignore", "a", "base.txt"]
    assert not (await shell.row(result.id)).worktree.merged
    await merge(shell, result.id, **where)
    assert files(rig, ref) == [".gitignore", "a", "b", "base.txt"]


@everywhere
async def test_a_hook_that_fails_changes_nothing_and_is_shown(rig, shell, repo, where, ref):
    result = await work(shell, f"touch good; {COMMIT}; touch bad")
    hook(rig, "pre-commit", "if [ -e bad ]; then echo bad is bad; exit 1; fi")
    before = state(rig)
    with pytest.raises(NotMerged, match=r'failed for "Title of test-worker"\.\nbad is bad'):
        await merge(shell, result.id, **where)
    assert (state(rig), len(worktrees_of(rig))) == (before, 1)
    await merge(shell, result.id, no_verify=True, **where)
    assert "bad" in files(rig, ref)


async def test_a_hook_that_fails_on_a_fix_leaves_the_branch_as_it_was(rig, shell, repo):
    first = await work(shell, "touch first")
    await merge(shell, first.name, branch="b")
    await work(shell, f"touch good; {COMMIT}; touch bad", sessionFile=first.session_file)
    hook(rig, "pre-commit", "! [ -e bad ]")
    before = state(rig)
    with pytest.raises(NotMerged):
        await merge(shell, first.name, branch="b")
    assert state(rig) == before


@everywhere
async def test_a_hook_has_the_dependencies_and_its_edits_are_kept(rig, shell, repo, where, ref):
    rig.write("project/.git/info/exclude", "node_modules\n.husky\n")
    rig.script("project/node_modules/.bin/upper", 'tr a-z A-Z < "$1" > "$1.new"; mv "$1.new" "$1"')
    await work(shell, "echo quiet > one.txt", "one")
    await work(shell, "echo calm > two.txt", "two")
    staged = "$(git diff --cached --name-only)"
    rig.script("project/.husky/pre-commit", f"node_modules/.bin/upper {staged}; git add -A")
    rig.git("config", "core.hooksPath", ".husky")
    (repo / "secret.txt").write_text("hunter2\n")
    await merge(shell, "one", "two", **where)
    assert rig.git("show", f"{ref}:one.txt", f"{ref}:two.txt") == "QUIET\nCALM"
    assert files(rig, ref) == [".gitignore", "base.txt", "one.txt", "two.txt"]
    assert rig.git("status", "--porcelain") == "?? secret.txt"


@everywhere
async def test_a_hook_that_mends_and_then_fails_gets_a_second_try(rig, shell, repo, where, ref):
    result = await work(shell, "echo 'loose ' > new.txt")
    hook(rig, "pre-commit", "grep -q ' $' new.txt || exit 0; echo loose > new.txt; exit 1")
    await merge(shell, result.id, **where)
    assert rig.git("cat-file", "-s", f"{ref}:new.txt") == "6"
    assert rig.git("status", "--porcelain") == ""


async def test_a_hook_sees_the_new_branchs_name(rig, shell, repo):
    result = await work(shell, FIVE)
    hook(rig, "prepare-commit-msg", 'echo "[$(git branch --show-current)] $(cat "$1")" > "$1"')
    await merge(shell, result.id, branch="ABC-12", message="Shout")
    assert subjects(rig, "ABC-12") == ["[ABC-12] Shout"]


@everywhere
async def test_signing_that_needs_a_terminal_changes_nothing(rig, repo, where, ref):
    shell = await rig.shell(GPG_TTY="/dev/null")
    result = await work(shell, FIVE)
    signer = rig.script("sign", 'read word < "${GPG_TTY:-/dev/tty}" || exit 1')
    rig.git("config", "gpg.program", signer)
    rig.git("config", "commit.gpgSign", "true")
    before = state(rig)
    with pytest.raises(NotMerged, match="failed to sign"):
        await merge(shell, result.id, **where)
    assert state(rig) == before
    await merge(shell, result.id, no_gpg_sign=True, **where)
    assert subjects(rig, ref) == ["Title of test-worker"]


@everywhere
async def test_commits_are_signed_as_the_users_own_are(rig, shell, repo, where, ref):
    result = await work(shell, f"{FIVE}; {COMMIT}")
    says = r"printf '\n[GNUPG:] SIG_CREATED \n' >&2; echo '-----BEGIN PGP SIGNATURE-----'"
    rig.git("config", "gpg.program", rig.script("sign", f"cat > /dev/null; {says}"))
    rig.git("config", "commit.gpgSign", "true")
    await merge(shell, result.id, **where)
    assert "gpgsig -----BEGIN" in rig.git("cat-file", "commit", ref)


async def test_a_branchs_check_has_none_of_the_users_uncommitted_work(rig, shell, repo):
    (repo / "helper.txt").touch()
    (repo / "base.txt").write_text("mine\ntwo\nthree\nfour\nfive\n")
    result = await work(shell, f"{FIVE}; touch new")
    with pytest.raises(NotMerged, match=r"helper\.txt"):
        await merge(shell, result.id, branch="b", check="cat helper.txt")
    await merge(shell, result.id, branch="b", check="ls new && grep FIVE base.txt && ! grep mine *")
    assert "new" in files(rig, "b")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mine", "already have a branch mine"),
        ("theirs", "already a branch origin/theirs"),
        ("mine/inner", "refs/heads/mine' exists"),
        *((each, "cannot be the name") for each in ("-f", "a b", "HEAD", "@{-1}", "pi-subagent/x")),
    ],
)
async def test_a_branch_that_cannot_be_new_is_refused(rig, shell, repo, name, cause):
    rig.git("branch", "mine")
    rig.git("update-ref", "refs/remotes/origin/theirs", "HEAD")
    result, before = await work(shell, FIVE), state(rig)
    with pytest.raises(Refusal, match=cause):
        await merge(shell, result.id, branch=name)
    assert (state(rig), len(worktrees_of(rig))) == (before, 1)


async def test_other_work_is_added_to_a_branch_only_after_a_question(rig, shell, repo):
    await work(shell, FIVE, "one")
    await work(shell, replacing("one", "ONE"), "two")
    await merge(shell, "one", branch="b")
    with pytest.raises(NeedsConfirmation, match="Add to it") as asked:
        await merge(shell, "two", branch="b")
    await merge(shell, "two", branch="b", confirmed=(str(asked.value),))
    assert rig.git("show", "b:base.txt") == "ONE\ntwo\nthree\nfour\nFIVE"


async def test_a_branch_that_is_checked_out_elsewhere_is_left_alone(rig, shell, repo):
    first = await work(shell, FIVE)
    await merge(shell, first.name, branch="b")
    rig.git("worktree", "add", "-q", rig.root / "other", "b")
    await work(shell, "touch fix", sessionFile=first.session_file)
    with pytest.raises(Refusal, match=r"b is checked out in .*other"):
        await merge(shell, first.name, branch="b")


async def test_a_worktree_is_pruned_only_while_its_branch_holds_its_work(rig, shell, repo):
    for name in ("kept", "dropped"):
        await work(shell, f"touch {name}", name)
        await merge(shell, name, branch=name)
    rig.git("branch", "-D", "dropped")
    await shell.request(requests.Prune(None, time.time() + 60, deletes=True))
    assert [(each.parent / "dropped").exists() for each in worktrees_of(rig)] == [True]


async def test_line_endings_that_were_committed_stay_as_they_are(rig, shell, repo):
    (repo / "dos.txt").write_bytes(b"a\r\nb\r\n")
    rig.git("add", "-A")
    rig.git("commit", "-qm", "DOS")
    rig.git("config", "core.autocrlf", "input")
    result = await work(shell, r"printf 'c\r\n' | tee -a dos.txt > new.txt")
    await merge(shell, result.id, branch="b")
    assert rig.git("diff", "--numstat", "main", "b") == "1\t0\tdos.txt\n1\t0\tnew.txt"
    assert rig.git("cat-file", "-s", "b:new.txt") == "2"


async def test_a_filter_that_the_child_chose_applies(rig, shell, repo):
    rig.git("config", "filter.upper.clean", "tr a-z A-Z")
    result = await work(shell, "echo '*.big filter=upper' > .gitattributes; echo x > a.big")
    await merge(shell, result.id, branch="b")
    assert rig.git("show", "b:a.big") == "X"


async def test_a_disk_without_modes_makes_no_program_of_a_file(rig, shell, repo):
    rig.git("config", "core.fileMode", "false")
    (repo / "base.txt").chmod(0o777)
    await merge(shell, (await work(shell, "echo six >> base.txt")).id, branch="b")
    assert rig.git("ls-tree", "b", "base.txt").startswith("100644")


async def test_a_file_that_the_child_took_out_of_git_stays_out(rig, shell, repo):
    result = await work(shell, f"git rm -q --cached base.txt; {GIT} commit -qm out; touch new")
    await merge(shell, result.id, branch="b")
    assert files(rig, "b") == [".gitignore", "new"]


async def test_edits_in_a_submodule_are_not_left_out_of_a_commit_in_silence(rig, shell, repo):
    add_submodule(rig)
    result = await work(shell, "echo x >> sub/lib.txt; touch new")
    with pytest.raises(Refusal, match=r"sub/lib\.txt in a submodule"):
        await merge(shell, result.id, branch="b")


async def test_a_kill_at_any_step_leaves_the_branch_whole_or_not_there(
    rig, shell, repo, monkeypatch
):
    result = await work(shell, f"touch a; {COMMIT}; touch b")
    steps, last = itertools.count(), [0]

    async def between_steps(stepped):
        if isinstance(stepped.job, jobs.MergeWorktrees) and stepped.next_step == "command":
            between_steps.has_begun = True
        if getattr(between_steps, "has_begun", False) and next(steps) == last[0]:
            stepped.kill()
        await asyncio.sleep(0)

    rig.interleave(monkeypatch, between_steps)
    while not rig.git("branch", "--list", "b"):
        steps, between_steps.has_begun = itertools.count(), False
        with suppress(Refusal):
            await merge(shell, result.id, branch="b")
        assert len(worktrees_of(rig)) == 1
        last[0] += 3
    assert last[0] > 6
    assert subjects(rig, "b") == ["work", "Title of test-worker"]
    await merge(shell, result.id, branch="b", confirmed=(ADD_TO_B,))
    assert subjects(rig, "b") == ["work", "Title of test-worker"]
