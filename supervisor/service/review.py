"""What a human does with a child's work: look at it, merge it, discard it, or take it over."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.children import seat
from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents import resuming
from pi_subagents.supervisor.parents.registry import Registry
from pi_subagents.supervisor.worktrees import worktree as worktrees
from pi_subagents.supervisor.worktrees.changes import changes
from pi_subagents.supervisor.worktrees.merge import merge


async def act(row: Row, action: str, env: Mapping[str, str], registry: Registry) -> object:
    if row.kept_worktree is None:
        raise Refusal(f"{row.name} has no worktree.")
    if action == "changes":
        return await changes(row.kept_worktree, env)
    if action not in ("merge", "discard"):
        raise Refusal("A review's action is changes, merge or discard.")
    shared, path = registry.shared, Path(row.session_file)
    await _until_vacant(row, registry)
    launch = shared.store.by_file(row.session_file)
    worktree = launch.row.kept_worktree if launch else None
    if launch is None or worktree is None:
        raise Refusal(f"{row.name} left nothing in its worktree.")
    path.touch()  # The user may have deleted the transcript; the work is still theirs.
    with seat.lock(path):
        if action == "merge":
            done = await merge(worktree, env)
            worktree = replace(worktree, merged=True)
        else:
            worktree = await worktrees.remove(worktree, env, force=True)
            done = f"Removed {worktree.path} and the branch {worktree.branch}."
    row = replace(launch.row, worktree=worktree)
    _, result = shared.store.by_id(row.id) or (None, None)
    shared.store.save(replace(launch, row=row), result)
    shared.audience.changed(row, row.project, urgent=True)
    verb = "merged" if action == "merge" else "discarded"
    registry.tell_parent(row, f"The user {verb} the work of your subagent {row.name}. {done}")
    return done


async def reopening(row: Row, registry: Registry) -> tuple[str, list[str]]:
    """A finished child's session file, and the options that keep its model and restrictions."""
    shared, path = registry.shared, Path(row.session_file)
    await _until_vacant(row, registry)
    past = resuming.recall(path, shared.store)
    if past.worktree and past.worktree.pruned:
        raise Refusal(f"{row.name}'s worktree was removed. Resume it to get a new one.")
    model = ["--model", row.model, "--thinking", row.thinking]
    return row.session_file, ["--session", row.session_file, *model, *past.bounds.arguments(())]


async def _until_vacant(row: Row, registry: Registry) -> None:
    """Waits only for a cleanup. A long wait is the client's, where it can be called off."""
    shared, path = registry.shared, Path(row.session_file)

    def is_live() -> bool:
        return any(child.seat.path == path for child in shared.children.values())

    await shared.until(lambda: is_live() or path not in shared.seats)
    if is_live():
        raise Refusal(f"{row.name} is still running. Stop it first, or wait for it to end.")
