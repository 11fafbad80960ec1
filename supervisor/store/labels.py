"""The labels by which launches that belong together are found."""

import os

from pi_subagents.supervisor.store.records import Launch


def of_set(name_or_id: str) -> str:
    """Of a batch or a group."""
    return f"set:{name_or_id}"


def of_step(batch: str, index: int) -> str:
    return f"step:{batch}:{index}"


def position(step_label: str) -> int:
    """Of its entry in the call."""
    return int(step_label.rpartition(":")[2] or 0)


def of_key(digest: str) -> str:
    return f"key:{digest}"


def of_review(child: Launch) -> str:
    return f"review:{child.review_began_in}:{child.session.session_id}"


def of_text(digest: str) -> str:
    return f"text:{digest}"


def of_worktree(path: str) -> str:
    return f"worktree:{os.path.basename(path)}"


def of(launch: Launch) -> set[str]:
    step = launch.spec.step
    labels = {of_set(name) for name in (step.batch, step.batch_name, step.group) if name}
    if step.label:
        labels.add(step.label)
    if launch.spec.key:
        labels.add(of_key(launch.spec.key))
    if launch.spec.round:
        labels.add(launch.spec.round.label)
    if launch.workplace:
        labels.add(of_worktree(launch.workplace.worktree))
    return labels
