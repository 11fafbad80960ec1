"""The words that a child is given."""

import json
import time

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.store.records import Launch, Parking
from pi_subagents.supervisor.text import duration

_FORK = (
    "You are the fork, and that is your only task. You cannot delegate. The original conversation"
    " sees only your report, so end with a complete one."
)


def from_user(words: str) -> str:
    return f"[From the user] {words}"


def first_prompt(launch: Launch, worktree: Worktree | None, reports: str, advice: str) -> str:
    """`advice` is what the set-up of its worktree has to say."""
    if launch.parking:
        return _after_parking(launch.parking)
    spec = launch.spec
    task = from_user(spec.task) if spec.by_human and spec.process.resume else spec.task
    parts = [task]
    if spec.process.fork:
        parts.append(_FORK)
    for unseen in spec.unseen_tasks:
        parts.append(f"You were interrupted before you could read this earlier task:\n\n{unseen}")
    parts.append(spec.role)
    if spec.schema:
        schema = json.dumps(spec.schema, ensure_ascii=False)
        parts.append(f"End with subagent_done. Its data must match this JSON Schema: {schema}")
    if spec.check:
        parts.append(f"When you finish, this check is run and must pass: {spec.check.command}")
    if worktree:
        step = spec.step.worktree_of
        earlier = f" It holds the work of {step.name}." if step else ""
        parts.append(
            f"You work in a git worktree, {worktree.path}, on the branch {worktree.branch}. It"
            f" began as a copy of {worktree.checkout}, uncommitted work included, so a path there"
            f" in your task means the same path here.{earlier} Change nothing outside it. You may"
            f" commit there; never merge, stash or reset. {advice}".strip()
        )
    return "\n\n".join(filter(None, (*parts, reports)))


def _after_parking(parking: Parking) -> str:
    why = "your model was unavailable" if parking.outage else "you waited for the user"
    slept = f"You were paused for {duration(time.time() - parking.at)} while {why}."
    rest = "Your background processes were stopped. Go on from where you were, and repeat nothing."
    return "\n\n".join(filter(None, (slept, parking.answer, rest)))
