"""The parts of a launch's spec that make it a step: its group, its check and its fork."""

import shlex
from dataclasses import replace

from msgspec import structs

from pi_subagents.supervisor.agents.definition import Definition
from pi_subagents.supervisor.agents.models import NO_WISH
from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.batches import groups
from pi_subagents.supervisor.calls.faults import BadField, mended_as
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.forking import Conversation
from pi_subagents.supervisor.planning.resuming import ResumedSession
from pi_subagents.supervisor.protocol.child import Check
from pi_subagents.supervisor.store.records import LaunchSpec, Step


def step(entry: CallEntry, name: str, resumed: ResumedSession | None) -> Step:
    """A child that is resumed by itself stays in its batch."""
    own = entry.step or Step()
    if resumed and entry.each:
        raise BadField("A resume is one child. Leave out each.", replace(entry, each=(), step=None))
    if resumed and own == Step() and resumed.step != Step():
        return structs.replace(resumed.step, resumed_singly=True, has_begun=resumed.has_begun)
    if entry.each:
        return structs.replace(own, group=name, batch_name=own.batch_name or name)
    return own


def check(
    entry: CallEntry, definition: Definition, spec: LaunchSpec, earlier: Check | None, folder: str
) -> Check | None:
    """A project's command is no more trusted than a model's."""
    if entry.check:
        command, by_user = entry.check, spec.by_human
    elif earlier:
        command, by_user = earlier.command, earlier.by_user
    else:
        command, by_user = definition.check, definition.scope != "project"
    if not command:
        return None
    with mended_as(replace(entry, check="")):
        if not by_user and not spec.process.restrictions.tools.permits("bash"):
            raise Refusal("A check needs bash, which this child lacks.")
        if entry.each or spec.process.item:
            command = groups.with_variable(command)
    moving = f"cd {shlex.quote(f'./{folder}')} || exit\n" if folder else ""
    return Check(moving + command, by_user=by_user)


def like_its_parent(
    entry: CallEntry, definition: Definition, conversation: Conversation | None
) -> CallEntry:
    """A fork has its conversation's model, whatever the pool says."""
    if conversation is None:
        fault = "A fork needs a conversation that is saved in a file."
        raise BadField(fault, replace(entry, fork=False))
    model = "" if entry.model.lower() in NO_WISH else entry.model
    if model or definition.model:
        return entry
    thinking = entry.thinking or definition.thinking or conversation.thinking
    return replace(entry, model=conversation.model, thinking=thinking)


def as_fork(
    spec: LaunchSpec,
    entry: CallEntry,
    definition: Definition,
    conversation: Conversation,
    notes: list[str],
) -> LaunchSpec:
    process = spec.process
    differences = {
        "fewer tools": entry.tools
        or definition.tools != Tools()
        or definition.sandbox == "read-only"
        or definition.extensions
        or definition.without_extension_tools,
        "another model": (process.model.reference, process.thinking)
        != (conversation.model, conversation.thinking),
        "another folder": spec.isolated or process.cwd != conversation.cwd,
        "a check": spec.check,
        "a review": spec.reviewer,
        "data to give": spec.schema,
    }
    found = [words for words, differs in differences.items() if differs]
    if found:
        notes.append(f"It has {found[0]}, so the provider's cache will not serve it.")
    process = structs.replace(
        process,
        fork=structs.replace(conversation.fork, keeps_cache=not found),
        delegates=False,
        restrictions=process.restrictions & Restrictions(Tools(deny=("subagent",))),
    )
    return structs.replace(spec, process=process)
