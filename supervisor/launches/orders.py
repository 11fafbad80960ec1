"""A child's standing orders: what it must know in every request, whatever its task."""

import json

from pi_subagents.supervisor.calls.authors import from_model
from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.protocol.child import Orders
from pi_subagents.supervisor.store.records import Launch

_WRITERS_RULES = (
    "You work in a git worktree. Change nothing outside it. You may commit there; never merge,"
    " stash or reset."
)
_READERS_RULES = "You work in a git worktree, and only read it."


def standing(parts: Parts, launch: Launch) -> Orders:
    spec, worktree = launch.spec, parts.worktree_steps.binding(launch)
    shared, own = [spec.role.strip()], []
    if spec.schema:
        # A model may have written it, and Pi puts the orders between tags.
        schema = json.dumps(spec.schema, ensure_ascii=False).replace("</", r"<\/")
        shared.append(f"End with subagent_done. Its data must match this JSON Schema: {schema}")
    if spec.check:
        command = from_model(spec.check.command)
        own.append(f"When you finish, this check is run and must pass: {command}")
    if spec.reviewer:
        own.append("When you finish, a reviewer reads your report and your changes.")
    if worktree:
        shared.append(_READERS_RULES if spec.process.restrictions.is_read_only else _WRITERS_RULES)
        own.append(_place(launch, worktree))
    if spec.process.fork and spec.process.fork.keeps_cache:  # Its system prompt is its parent's.
        shared, own = [], [*shared, *own]
    return Orders("\n\n".join(filter(None, shared)), tuple(filter(None, map(str.strip, own))))


def _place(launch: Launch, worktree: Worktree) -> str:
    step = launch.spec.step.worktree_of
    earlier = f" It holds the work of {step.name}." if step else ""
    below = "" if launch.cwd == worktree.path else f" Your working directory is {launch.cwd}."
    return (
        f"You work in a git worktree, {worktree.path}, on the branch {worktree.branch}. It"
        f" began as a copy of {worktree.checkout}, uncommitted work included, so in your task"
        f" read {worktree.checkout}/x as {worktree.path}/x.{earlier}{below}"
    )
