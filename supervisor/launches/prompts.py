"""What a child is given as it starts: its first prompt and its assignment."""

import hashlib
import time
from pathlib import Path

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.batches import handover
from pi_subagents.supervisor.calls.authors import from_model, from_user
from pi_subagents.supervisor.context_budget import size_of
from pi_subagents.supervisor.launches.child.asks import SILENCE
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.protocol.child import (
    Assignment,
    Confinement,
    Isolation,
    LaunchEntry,
    Orders,
)
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.store.records import Launch, Parking, filled
from pi_subagents.supervisor.text import duration, one_line

_FORK = (
    "You are the fork, and that is your only task. You cannot delegate. The original conversation"
    " sees only your report, so end with a complete one."
)


def assignment(launch: Launch, orders: Orders, isolation: Isolation | None) -> Assignment:
    spec, restrictions = launch.spec.process, launch.spec.process.restrictions
    entry = LaunchEntry(
        name=spec.name,
        agent=spec.agent,
        model=spec.model.reference,
        thinking=spec.thinking,
        cwd=launch.cwd,
        session=launch.session.path,
        title=launch.spec.title,
        tools=restrictions.tools,
        sandbox=restrictions.sandbox,
    )
    turns = launch.spec.limits.max_turns
    confinement = Confinement(restrictions.sandbox, daemon.command(daemon.SANDBOX))
    return Assignment(
        entry,
        turns and max(1, turns - launch.stats_so_far.turns),
        confinement if restrictions.is_confined else None,
        read_only=restrictions.is_read_only,
        check=launch.spec.check,
        is_reviewed=launch.spec.reviewer is not None,
        schema=launch.spec.schema,
        orders=orders,
        fork=spec.fork,
        isolation=isolation,
        servers=launch.spec.servers,
    )


async def first_prompt(parts: Parts, launch: Launch, orders: Orders, advice: str) -> str:
    """`advice` is what the set-up of its worktree has to say."""
    if launch.parking:
        return _after_parking(launch.parking)
    task = *_task(launch), *orders.own, advice
    return "\n\n".join(filter(None, (*task, await _earlier_reports(parts, launch))))


async def _earlier_reports(parts: Parts, launch: Launch) -> str:
    members = (e for step in launch.spec.step.after for e in parts.store.members(step.label))
    if not (before := handover.due(launch, members)):
        return ""
    whole, room = handover.whole(before), handover.room_in(launch.spec.process.model)
    if size_of(whole) <= room:
        return whole
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:12]
    path = Path(launch.session.path).with_name(f"{digest}.given.md")
    if not path.exists():  # The members of a group share it.
        await parts.runners.ready(launch.client)
        await parts.runners.run(launch.client, jobs.SaveReports({str(path): whole}))
    return handover.cut(before, room, str(path))


def _task(launch: Launch) -> list[str]:
    spec = launch.spec
    # An item may come from a model's call, or from an earlier step's list.
    task = filled(spec.template, from_model(spec.process.item or ""), spec.placeholders)
    paragraphs = [from_user(task) if spec.by_human and spec.process.resume else task]
    if spec.process.fork:
        paragraphs.append(_FORK)
    for unseen in spec.unseen_tasks:
        paragraphs.append(
            f"You were interrupted before you could read this earlier task:\n\n{unseen}"
        )
    for question in spec.silence:
        paragraphs.append(f'The user did not answer this: "{one_line(question, 2000)}" {SILENCE}')
    if spec.users_words:
        paragraphs += ["Earlier, this came for you, and you had not read it:", *spec.users_words]
    return paragraphs


def _after_parking(parking: Parking) -> str:
    why = "your model was unavailable" if parking.outage else "you waited for the user"
    slept = f"You were paused for {duration(time.time() - parking.at)} while {why}."
    rest = "Your background processes were stopped. Go on from where you were, and repeat nothing."
    return "\n\n".join(filter(None, (slept, parking.answer, rest)))
