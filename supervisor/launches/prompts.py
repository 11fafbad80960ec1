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
    if worktree:
        parts.append(
            f"You work in a git worktree of your own, {worktree.path}, on the branch"
            f" {worktree.branch}. Change nothing outside it. You may commit there; never merge."
        )
    return "\n\n".join(filter(None, parts))
