"""What a child waits for in `subagent_done`: the user's check, and the validation of its data."""

import json
from collections.abc import Iterable

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.agents.restrictions import Restrictions, stricter
from pi_subagents.supervisor.batches import groups
from pi_subagents.supervisor.data import Json, Ran, Validated, dumps
from pi_subagents.supervisor.drivers.events import CheckEdge, CheckWanted
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.worktrees.making import dependencies


def shell(command: str, children: Iterable[Restrictions]) -> tuple[str, ...]:
    """A user's check runs what these children wrote, so it is confined as they are."""
    mode = stricter("none", *(each.sandbox for each in children if each.is_confined))
    sandbox = () if mode == "none" else (*daemon.command(daemon.SANDBOX), "run", mode)
    return (*sandbox, "sh", "-c", command)


async def answer(parts: Parts, launch: Launch, wanted: CheckWanted | CheckEdge, said: str) -> str:
    """`said` is the child's last text."""
    if isinstance(wanted, CheckEdge):
        await parts.worktree_steps.note_check(launch, has_ended=wanted.has_ended)
        return dumps(None)
    if wanted.arguments:
        return dumps(await _validate(parts, launch, wanted.arguments, said))
    return dumps(await _run(parts, launch))


async def _run(parts: Parts, launch: Launch) -> Ran:
    if not (check := launch.spec.check) or not check.by_user:
        return Ran(None, "The user has set no check.")
    limits = launch.spec.process.restrictions
    argv = shell(check.command, [limits])
    try:
        await parts.runners.ready(launch.client)
        env = parts.runners.secrets(launch.client).env | {MARKER: launch.id}
        env |= groups.environment(launch.spec.process.item)
        if worktree := parts.worktrees.of(launch):
            env = dependencies.environment(worktree, env)
        job = jobs.RunCheck(argv, launch.cwd, env, limits.is_confined and limits.is_read_only)
        return await parts.runners.run(launch.client, job)
    except Refusal as error:
        return Ran(None, str(error))


def candidates(given: Json, said: str) -> tuple[object, ...]:
    """A model may put its data beside the field, in its report, or in plain text."""
    beside = {key: value for key, value in given.items() if key != "report"}
    elsewhere = filter(None, (beside, given.get("report"), said))
    return (given["data"],) if "data" in given else tuple(elsewhere)


async def _validate(parts: Parts, launch: Launch, arguments: str, said: str) -> Validated:
    try:
        found = candidates(dict(json.loads(arguments)), said)
        await parts.runners.ready(launch.client)
        job = jobs.Validate(launch.spec.schema or {}, found)
        return await parts.runners.run(launch.client, job)
    except (Refusal, ValueError, TypeError, RecursionError) as error:
        return Validated(None, str(error))
