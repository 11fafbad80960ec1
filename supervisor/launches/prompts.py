"""The words that a child is given."""

from pi_subagents.supervisor.store.records import Launch


def from_user(words: str) -> str:
    return f"[From the user] {words}"


def first_prompt(launch: Launch) -> str:
    spec, worktree = launch.spec, launch.worktree
    parts = [from_user(spec.task) if spec.by_human and spec.process.resume else spec.task]
    for task in spec.unseen_tasks:
        parts.append(f"You were interrupted before you could read this earlier task:\n\n{task}")
    parts.append(spec.role)
    if spec.check:
        parts.append(f"When you finish, this check is run and must pass: {spec.check.command}")
    if worktree:
        parts.append(
            f"You work in a git worktree of your own, {worktree.path}, on the branch"
            f" {worktree.branch}. It began as a copy of {worktree.checkout}, uncommitted work"
            " included, so a path there in your task means the same path here. Change nothing"
            " outside it. You may commit there; never merge, stash or reset."
        )
    return "\n\n".join(filter(None, parts))
