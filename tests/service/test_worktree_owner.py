"""Who holds a worktree, when it is ready, and what becomes of it."""

import asyncio
import itertools
import time
from contextlib import suppress
from pathlib import Path

import pytest

from pi_subagents.supervisor.errors import NeedsConfirmation, NotMerged, Refusal
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.runner import jobs, sessions
from tests.support.folders import entry
from tests.support.rig import FakeParent
from tests.support.worktrees import COMMIT, changed, changes_of, merge, work, worktrees_of


class Pause:
    """Holds jobs of one kind at their first such step."""

    def __init__(self, rig, monkeypatch, kind=jobs.MergeWorktrees, step="command"):
        self.reached, self.go = asyncio.Event(), asyncio.Event()

        async def between_steps(stepped):
            if isinstance(stepped.job, kind) and stepped.next_step == step:
                self.reached.set()
                await self.go.wait()

        rig.interleave(monkeypatch, between_steps)

    async def within(self, work):
        task = asyncio.create_task(work)
        await self.reached.wait()
        return task


async def pipeline(rig, *steps):
    parent = await rig.pi()
    children = [entry("one", isolation="worktree"), *steps]
    await parent.tool("start", name="job", children=children)
    await rig.child("one").runs("echo good > new.txt")
    await asyncio.sleep(1)
    return parent


async def fails(child):
    Path(child.job.cwd, "new.txt").write_text("broken\n")
    await child.finishes("", stop="error", error="400 No")
    await asyncio.sleep(1)


async def as_parent(rig, child):
    """The Pi of a child that delegates."""
    parent = FakeParent(rig, "nested", child.job.env, {"cwd": child.job.cwd})
    parent.session = child.job.session_file
    return await parent.connect()


async def needs(shell):
    return (await shell.request(requests.Summarise(None))).needs.get("to review", 0)


async def test_a_step_that_comes_during_a_merge_waits_and_keeps_its_work(
    rig, shell, repo, monkeypatch
):
    first, pause = await work(shell, "echo x > new.txt", "first"), Pause(rig, monkeypatch)
    merging = await pause.within(merge(shell, first.id, check="true", remove=True))
    step = await shell.launch("step", after=["first"])
    assert (step.state, (await shell.row("step")).waiting_on) == ("queued", ("a merge",))
    pause.go.set()
    assert "step waits to work there. So the worktree of first is kept." in await merging
    await asyncio.sleep(1)
    await rig.child("step").runs("test -e new.txt && echo y > later.txt")
    await shell.result("step")
    assert "Merged 1 file" in await merge(shell, "step", remove=True)
    assert (repo / "later.txt").exists()


async def test_a_step_that_comes_during_a_removal_gets_the_worktree_anew(
    rig, shell, repo, monkeypatch
):
    first = await work(shell, "echo x > new.txt", "first")
    pause = Pause(rig, monkeypatch, jobs.LookLast, "git")
    merging = await pause.within(merge(shell, first.id, remove=True))
    await shell.launch("step", after=["first"])
    pause.go.set()
    assert "Removed" in await merging
    await asyncio.sleep(1)
    await rig.child("step").runs("test -e new.txt && echo y > later.txt")
    assert (await changed(shell, await shell.result("step"))).keys() == {"later.txt"}


@pytest.mark.parametrize("file", ["new.txt", "by-hand.txt", "by-hand.log"])
async def test_an_edit_by_hand_during_a_merge_is_kept(rig, shell, repo, file):
    result = await work(shell, "echo x > new.txt")
    edited = Path(result.worktree.path, file)
    assert "is kept" in await merge(shell, result.id, check=f"echo y >> {edited}", remove=True)
    assert edited.read_text().endswith("y\n")
    assert (repo / "new.txt").read_text() == "x\n"
    assert await needs(shell) == (not file.endswith(".log"))


async def test_a_discard_is_refused_by_name_during_a_merge(rig, shell, repo, monkeypatch):
    result, pause = await work(shell, "echo x > new.txt"), Pause(rig, monkeypatch)
    merging = await pause.within(merge(shell, result.id, check="true"))
    for request in (requests.Discard((result.id,)), requests.Reopen(result.id)):
        with pytest.raises(Refusal, match="test-worker is held by a merge"):
            await shell.request(request)
    pause.go.set()
    assert "Merged 1 file" in await merging


async def test_two_merges_at_once_are_checked_one_after_the_other(rig, shell, repo, monkeypatch):
    a, b = [await work(shell, f"touch {name}", name) for name in "ab"]
    pause, check = Pause(rig, monkeypatch), "! test -e a -a -e b"
    first = await pause.within(merge(shell, a.id, check=check))
    second = asyncio.create_task(merge(await rig.shell(), b.id, check=check))
    await asyncio.sleep(5)
    pause.go.set()
    await first
    with pytest.raises(NotMerged, match="check failed"):
        await second
    assert rig.git("status", "--porcelain") == "?? a"


async def test_a_launch_does_not_wait_for_a_merges_check(rig, shell, repo, monkeypatch):
    result, pause = await work(shell, "echo x > new.txt"), Pause(rig, monkeypatch)
    merging = await pause.within(merge(shell, result.id, check="true"))
    assert (await work(shell, "test ! -e new.txt", "other")).worktree.pruned
    pause.go.set()
    assert "Merged 1 file" in await merging


async def test_a_failed_step_makes_the_worktree_unready_under_each_name(rig, shell, repo):
    parent = await pipeline(rig, entry("two", after=["one"]))
    await fails(rig.child("two"))
    assert "all that is in them: two." in parent.mail("subagent_batch")[0].content
    for name in ("one", "two"):
        with pytest.raises(
            NeedsConfirmation, match="two, the last to write there, failed"
        ) as asked:
            await merge(shell, name)
    assert not (repo / "new.txt").exists()
    await merge(shell, "one", confirmed=(str(asked.value),))
    assert (repo / "new.txt").read_text() == "broken\n"


async def test_a_resume_that_completes_makes_it_ready_and_a_side_chat_does_not(rig, shell, repo):
    await pipeline(rig, entry("two", after=["one"]))
    await fails(rig.child("two"))
    file = rig.child("two").job.session_file
    assert not (await work(shell, "true", sessionFile=file, private=True)).worktree.ready
    assert (await work(shell, "echo mended > new.txt", sessionFile=file)).worktree.ready


async def test_a_reader_that_fails_leaves_it_ready(rig, shell, repo):
    await pipeline(rig, entry("look", agent="explore", after=["one"]))
    assert not (await shell.row("one")).worktree.ready
    await rig.child("look").finishes("", stop="error", error="400 No")
    tree = (await shell.result("look")).worktree
    assert (tree.ready, tree.writer.name) == (True, "one")


async def test_a_pipelines_worktree_is_counted_once_and_found_by_the_batchs_name(rig, shell, repo):
    await pipeline(rig, entry("two", after=["one"]), entry("look", agent="explore", after=["two"]))
    assert await needs(shell) == 0
    for name in ("two", "look"):
        await rig.child(name).finishes()
        await asyncio.sleep(1)
    await rig.restart()
    assert await needs(shell) == 1
    assert [row.name for row in await shell.history() if row.needs == "to review"] == ["two"]
    assert [each.path for each in await changes_of(shell, "job")] == ["new.txt"]
    await shell.request(requests.Discard(("job",)))
    assert await needs(shell) == 0
    assert all(row.worktree.discarded_at for row in await shell.history())


async def test_it_keeps_when_and_where_to_it_was_merged(rig, shell, repo):
    result = await work(shell, "echo x > new.txt")
    await merge(shell, result.id, remove=True)
    await rig.restart()
    tree = (await shell.row(result.id)).worktree
    assert (tree.merged, tree.pruned, tree.merged_into) == (True, True, "main")
    assert tree.merged_at == pytest.approx(time.time(), abs=60)


async def test_a_follow_up_that_changes_nothing_leaves_it_merged(rig, shell, repo):
    result = await work(shell, "echo x > new.txt")
    await merge(shell, result.id)
    assert (await work(shell, "true", sessionFile=result.session_file)).worktree.merged
    assert not (await work(shell, "rm new.txt", sessionFile=result.session_file)).worktree.merged


@pytest.mark.parametrize("operation", ["rebase", "merge", "cherry-pick"])
async def test_no_merge_lands_where_an_abort_would_take_it(rig, shell, repo, operation):
    result = await work(shell, "echo x > new.txt")
    for branch in ("side", "other"):
        rig.git("checkout", "-qb", branch, "main")
        (repo / "base.txt").write_text(branch)
        rig.git("commit", "-qam", branch)
    with pytest.raises(AssertionError):
        rig.git(operation, "side")
    with pytest.raises(Refusal, match=f"in the middle of a {operation}"):
        await merge(shell, result.id, remove=True)
    assert Path(result.worktree.path, "new.txt").exists()


async def test_another_branch_is_named_and_a_commit_there_asks_first(rig, shell, repo):
    result = await work(shell, f"echo x > new.txt; {COMMIT}")
    rig.git("checkout", "-qb", "release")
    words = "You are on the branch release, and were on the branch main when test-worker began."
    with pytest.raises(NeedsConfirmation, match=words) as asked:
        await merge(shell, result.id, commit=True)
    assert words in await merge(shell, result.id)
    await merge(shell, result.id, commit=True, confirmed=(str(asked.value),))
    assert rig.git("log", "-1", "--format=%s", "release") == "work"


async def test_a_change_of_branch_during_the_check_stops_the_merge(rig, shell, repo):
    result = await work(shell, "echo x > new.txt")
    with pytest.raises(Refusal, match="another branch meanwhile"):
        await merge(shell, result.id, check=f"git -C {repo} checkout -qb release")
    assert not (repo / "new.txt").exists()


async def test_pruning_frees_merged_worktrees_that_hold_nothing_else(rig, shell, repo):
    results = {n: await work(shell, f"touch {n}", n) for n in ("merged", "edited", "unmerged")}
    await merge(shell, "merged", "edited")
    Path(results["edited"].worktree.path, "by-hand").touch()
    await shell.request(requests.MarkSeen(tuple(each.id for each in results.values())))
    assert (
        await shell.request(requests.Prune(None, time.time() - 60, deletes=True))
    ).worktrees == 0
    planned = await shell.request(requests.Prune(None, time.time() + 60, deletes=False))
    assert (planned.worktrees, planned.children, len(worktrees_of(rig))) == (1, 1, 3)
    assert await shell.request(requests.Prune(None, time.time() + 60, deletes=True)) == planned
    assert {row.name for row in await shell.history()} == {"edited", "unmerged"}
    assert (len(worktrees_of(rig)), await needs(shell)) == (2, 2)


async def test_pruning_frees_a_worktree_whose_copy_was_merged(rig, shell, repo):
    await pipeline(rig, entry("copy", after=["one"], isolation="worktree"))
    await rig.child("copy").runs("echo better > new.txt")
    await merge(shell, "copy")
    assert (await shell.request(requests.Prune(None, time.time() + 1, deletes=True))).worktrees == 2
    assert list(rig.home.agent_dir.glob("subagent-worktrees/*")) == []


async def test_a_removal_that_outlives_its_supervisor_is_noticed(rig, shell, repo, monkeypatch):
    result = await work(shell, "echo x > new.txt")
    pause = Pause(rig, monkeypatch, jobs.LookLast, "git")
    await pause.within(merge(shell, result.id, remove=True))
    await rig.restart()
    pause.go.set()
    await asyncio.sleep(1)
    with pytest.raises(Refusal, match="has no worktree"):
        await merge(shell, result.id)
    assert (await shell.row(result.id)).worktree.merged


async def test_the_child_of_an_isolated_child_shares_its_hold_and_its_rules(rig, shell, repo):
    rig.settings(maxDepth=2)
    (repo / "base.txt").write_text("mine\n")
    row = await shell.launch("upper", isolation="worktree")
    upper = rig.child("upper")
    await (await as_parent(rig, upper)).start("lower")
    lower = rig.child("lower")
    assert lower.assignment["isolation"] == upper.assignment["isolation"]
    assert not lower.assignment["isolation"]["mayPush"]
    lower.frozen = True
    await upper.crashes()
    assert not (await shell.result("upper")).worktree.pruned
    with pytest.raises(Refusal, match="still needed by lower"):
        await shell.request(requests.Discard(("upper",)))
    await shell.launch(sessionFile=row.session_file)
    await asyncio.sleep(1)
    assert (await shell.states())["upper"] == "queued"
    await asyncio.sleep(20)
    assert (await shell.states()) == {"upper": "running"}


async def test_what_is_written_beside_a_nested_childs_check_is_work(rig, shell, repo):
    rig.settings(maxDepth=2)
    row = await shell.launch("upper", isolation="worktree")
    await (await as_parent(rig, rig.child("upper"))).start("lower")
    for name in ("lower", "upper"):
        await rig.child(name).is_checked(f"touch beside-{name}")
    assert (await changed(shell, row)).keys() == {"beside-lower", "beside-upper"}


async def test_a_worktree_that_another_was_made_from_is_not_discarded(rig, shell, repo):
    rig.settings(maxDepth=2)
    await shell.launch("upper", isolation="worktree")
    await (await as_parent(rig, rig.child("upper"))).start("lower", isolation="worktree")
    await rig.child("lower").runs("touch low")
    await rig.child("upper").crashes()
    with pytest.raises(Refusal, match="The worktree of lower was made from it"):
        await shell.request(requests.Discard(("upper",)))


async def test_what_is_known_of_a_worktree_outlasts_a_step_that_left_it_empty(rig, shell, repo):
    steps = [entry(f"plan-{n}", isolation="worktree") for n in "ab"]
    steps += [entry(n, after=[f"plan-{n}"]) for n in "ab"]
    await (await rig.pi()).tool("start", children=[*steps, entry("judge", after=["a", "b"])])
    await rig.child("plan-a").uses("bash", command=f"cd {repo}")
    await rig.child("plan-a").finishes()
    tree = (await shell.row("a")).worktree
    assert (tree.has_rivals, tree.named_checkout) == (True, f"cd {repo}")


async def test_pruning_spares_a_merge_that_the_user_has_dropped(rig, shell, repo):
    await merge(shell, (await work(shell, "touch new")).id)
    rig.git("clean", "-fq")
    assert (await shell.request(requests.Prune(None, time.time() + 1, deletes=True))).worktrees == 0


@pytest.mark.parametrize("is_dropped", [False, True])
async def test_a_copy_merges_after_its_source_was_merged_and_removed(rig, shell, repo, is_dropped):
    await pipeline(rig, entry("copy", after=["one"], isolation="worktree"))
    await rig.child("copy").runs("touch other" if is_dropped else "mv new.txt other")
    await merge(shell, "one", remove=True)
    if is_dropped:
        rig.git("clean", "-fq")
    await merge(shell, "copy")
    assert rig.git("status", "--porcelain") == "?? new.txt\n" * is_dropped + "?? other"


async def test_a_refused_discard_is_not_recorded(rig, shell, repo):
    result = await work(shell, "touch new")
    with sessions.lock(Path(result.session_file)), pytest.raises(Refusal, match="another Pi"):
        await shell.request(requests.Discard((result.id,)))
    assert (await shell.row(result.id)).worktree == result.worktree


async def test_an_empty_worktree_that_went_while_nobody_listened_is_not_to_review(
    rig, shell, repo, monkeypatch
):
    row = await shell.launch(isolation="worktree")
    pause = Pause(rig, monkeypatch, jobs.InspectWorktree, "git")
    await pause.within(rig.child().finishes())
    rig.kill_supervisor()
    pause.go.set()
    await asyncio.sleep(2)
    await rig.restart()
    assert (await shell.result(row.id)).worktree.pruned


async def test_an_edit_by_hand_at_any_step_of_a_removal_is_kept(rig, shell, repo, monkeypatch):
    for step in itertools.count():
        result, steps = await work(shell, f"touch {step}", f"child-{step}"), itertools.count()
        file, written = Path(result.worktree.path, "by-hand"), []

        async def between_steps(stepped, step=step, steps=steps, file=file, written=written):
            if isinstance(stepped.job, jobs.LookLast) and next(steps) == step * 3:
                with suppress(FileNotFoundError):
                    file.touch()
                    written.append(file)

        with monkeypatch.context() as patch:
            rig.interleave(patch, between_steps)
            await merge(shell, result.id, remove=True)
        assert file.exists() == bool(written)
        if not written:
            break
    assert step > 2


async def test_a_removal_that_was_killed_halfway_is_finished_later(rig, shell, repo, monkeypatch):
    result = await work(shell, "touch new")

    async def between_steps(stepped):
        if isinstance(stepped.job, jobs.LookLast) and not Path(result.worktree.path).exists():
            stepped.kill()

    rig.interleave(monkeypatch, between_steps)
    await merge(shell, result.id, remove=True)
    await shell.request(requests.Prune(None, 0, deletes=True))
    assert "subagent" not in rig.git("worktree", "list") + rig.git("branch")
    assert list(rig.home.agent_dir.glob("subagent-worktrees/*")) == []
