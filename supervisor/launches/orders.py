"""A child's standing orders: what it must know in every request, whatever its task."""

import json

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.protocol.child import Orders
from pi_subagents.supervisor.store.records import Launch

_WORKTREE_RULES = (
    "You work in a git worktree. Change nothing outside it. You may commit there; never merge,"
    " stash or reset."
)


def standing(parts: Parts, launch: Launch) -> Orders:
    spec, worktree = launch.spec, parts.worktrees.of(launch)
    shared, own = [_role(parts, launch).strip()], []
    if spec.schema:
        schema = json.dumps(spec.schema, ensure_ascii=False)
        shared.append(f"End with subagent_done. Its data must match this JSON Schema: {schema}")
    if spec.check:
        own.append(f"When you finish, this check is run and must pass: {spec.check.command}")
    if spec.reviewer:
        own.append("When you finish, a reviewer reads your report and your changes.")
    if worktree:
        shared.append(_WORKTREE_RULES)
        own.append(_place(launch, worktree))
    elif parts.worktree_steps.rules_for(launch):  # It is in the worktree of a child above it.
        own.append(f"Your working directory is {launch.cwd}.")
    if spec.process.fork and spec.process.fork.keeps_cache:  # Its system prompt is its parent's.
        shared, own = [], [*shared, *own]
    return Orders("\n\n".join(filter(None, shared)), tuple(filter(None, map(str.strip, own))))


def _role(parts: Parts, launch: Launch) -> str:
    """A resume that is stored in format 2 or before has none of its own."""
    spec = launch.spec
    if spec.role or not spec.process.resume:
        return spec.role
    earlier = (each.spec for each in parts.store.all_in(launch.session.path))
    return next((e.role for e in earlier if e.role and e.process.agent == spec.process.agent), "")


def _place(launch: Launch, worktree: Worktree) -> str:
    step = launch.spec.step.worktree_of
    earlier = f" It holds the work of {step.name}." if step else ""
    below = "" if launch.cwd == worktree.path else f" Your working directory is {launch.cwd}."
    return (
        f"You work in a git worktree, {worktree.path}, on the branch {worktree.branch}. It"
        f" began as a copy of {worktree.checkout}, uncommitted work included, so a path there in"
        f" your task means the same path here.{earlier}{below}"
    )
