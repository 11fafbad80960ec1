"""Which standing orders each process of a child is given."""

import asyncio

from msgspec.structs import replace

from tests.support import release


async def test_siblings_share_all_but_their_checks_and_worktrees(rig, repo):
    parent = await rig.pi()
    options = {"isolation": "worktree", "check": "make", "schema": {"type": "object"}}
    await parent.start("fix", "Fix {item}.", each=["a", "b"], **options)
    await asyncio.sleep(1)
    one, other = rig.child("fix-a"), rig.child("fix-b")
    assert one.orders == other.orders
    assert str(rig.root) not in one.orders
    assert one.prompts[0] == "\n\n".join(["Fix a.", *one.assignment["orders"]["own"]])
    assert "must pass: make" in one.prompts[0]
    assert one.cwd in one.prompts[0]


async def test_a_reviewer_has_its_body_in_a_later_round_too(rig, shell):
    rig.define("strict", body="Mind the style.")
    await shell.launch(review="strict")
    for _round in range(2):
        await rig.child().finishes()
        await asyncio.sleep(1)
        reviewer = rig.child("test-worker-review")
        assert reviewer.orders.startswith("Mind the style.")
        await reviewer.gives({"approved": False, "findings": ["No."]})
        await asyncio.sleep(1)


async def test_a_child_of_the_second_release_has_them_in_a_resume(rig):
    release.unpack_second(rig)
    shell = await rig.shell()
    await shell.launch(sessionFile=(await shell.row("unmerged")).session_file)
    await asyncio.sleep(1)
    child = rig.child("unmerged")
    assert child.orders.startswith("Do the task yourself")
    assert child.orders.endswith("never merge, stash or reset.")
    assert child.cwd in child.assignment["orders"]["own"][0]


async def test_a_resume_that_an_earlier_release_queued_has_the_first_launchs_body(rig, shell):
    rig.settings(maxConcurrent=1)
    first = await shell.launch("old")
    await rig.child("old").finishes()
    await shell.launch("in-the-way")
    queued = await shell.launch(sessionFile=first.session_file)
    stored = rig.supervisor.launches[queued.id]
    rig.supervisor.store.update(replace(stored, spec=replace(stored.spec, role="")))
    await rig.restart()
    await asyncio.sleep(30)
    assert rig.supervisor.launches[queued.id].spec.role == ""
    assert rig.child("old").orders.startswith("Do the task yourself")
    assert rig.child("old").is_at_work
