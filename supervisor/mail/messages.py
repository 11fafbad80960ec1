"""The messages that a parent is sent, and the lifecycle events that its extensions hear."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor import text
from pi_subagents.supervisor.batches.steps import outdated
from pi_subagents.supervisor.data import Ask, Json, Result, Row, State
from pi_subagents.supervisor.launches import results, rows
from pi_subagents.supervisor.launches.child.asks import Closed
from pi_subagents.supervisor.mail import result_words
from pi_subagents.supervisor.mail.result_words import worded as worded
from pi_subagents.supervisor.pi.messages import Usage
from pi_subagents.supervisor.protocol.events import AgentLifecycle, AgentStatus, Mail, UsageEntry
from pi_subagents.supervisor.store.records import Ending, Launch, Outage, ParentSession

_NAMED_OUTDATED = 10


def result_for_model(launch: Launch, ending: Ending) -> Result:
    """The result with a report that fits a model's context, and a path to the rest."""
    result = rows.result(launch, ending)
    if (start := results.start_of_long(ending.report)) is None:
        return result
    path = ending.report_file or launch.session.path
    return replace(result, report=f"{start}\n\n[The report is cut here. All of it is in {path}]")


def handle(launch: Launch) -> str:
    """What names it on a command line. A child's commands may run where no name is known."""
    return launch.id if launch.spec.parent_launch else launch.name


def handle_in_result(launch: Launch) -> str:
    """Nothing, if its batch's tally is to give the commands once for all."""
    step = launch.spec.step
    return "" if step.batch and not step.resumed_singly else handle(launch)


def result(launch: Launch, ending: Ending) -> Mail:
    details, bill = result_for_model(launch, ending), ending.stats.usage + launch.delegated
    is_only_a_ping = ending.ping is not None and ending.report == ending.ping
    provider, _, model = ending.stats.model.partition("/")
    named = handle_in_result(launch)
    words = worded(replace(details, report="") if is_only_a_ping else details, named)
    if ending.ping is not None:
        words += "\nIt ended with a message for you, so its task may be unfinished."
    if ending.passed_to:
        words = f"{launch.name} completed, and reported to {ending.passed_to}."
        goes_on = details.worktree and details.worktree.in_use  # A later result tells of it.
        work = "" if goes_on else result_words.work(details, named)
        words = " ".join(filter(None, (words, *ending.ran_without, work)))
    usage = UsageEntry("subagent", provider, model, bill, f"{launch.name} ({launch.id})")
    billed, fields = usage if bill != Usage() else None, msgspec.to_builtins(details)
    ended = lifecycle(launch, _final_status(ending), ending.at)
    return Mail(launch.id, "subagent_result", words, fields, usage=billed, lifecycle=ended)


def tally_id(last_launch: str) -> str:
    return f"tally-{last_launch}"


def standing(members: Sequence[Launch], ended: Sequence[Row], name: str) -> str:
    """Of a batch, or of the group in it that has this name."""
    spec = members[0].spec
    return result_words.standing(ended, name, spec.step.batch if spec.parent_launch else name)


def batch_ended(last: Launch, members: Sequence[Launch], ended: Sequence[Row]) -> Mail:
    words = standing(members, ended, name := last.spec.step.batch_name)
    words = "\n".join([words, *list(outdated(members).values())[:_NAMED_OUTDATED]])
    if any(each.ending and each.ending.passed_to for each in members):
        words += "\nstatus with a child's name gives a report that went to a later step."
    details = {"id": last.spec.step.batch, "name": name, "sessionFile": last.session.path}
    return Mail(tally_id(last.id), "subagent_batch", words, details)


def ping(launch: Launch, message: str) -> Mail:
    words = f"Subagent {launch.name} sent a message and ended:\n\n{message}"
    words += f'\n\nTo reply, use send, id "{launch.name}".'
    details = _about(launch, message=message)
    return Mail(f"ping-{launch.id}", "subagent_ping", words, details)


def parked(launch: Launch, outage: Outage) -> str:
    return (
        f"Subagent {launch.name} is parked, as others on {launch.spec.process.model.reference} may"
        f" be: {text.one_line(outage.error)}\nThey go on by themselves. Do not start them again."
    )


def question_id(ask_id: str) -> str:
    return f"ask-{ask_id}"


def closing_id(ask_id: str) -> str:
    return f"closed-{ask_id}"


def question(launch: Launch, ask: Ask) -> Mail:
    options = f"\nIt suggests: {' | '.join(ask.options)}" if ask.options else ""
    state = "It waits" if ask.blocking else "It keeps working meanwhile"
    words = (
        f"Subagent {launch.name} asks:\n\n{ask.question}{options}\n\n"
        f'{state}. Answer with subagent send, id "{launch.name}".'
    )
    details = _about(launch, message=ask.question, expectsReply=True, askId=ask.id)
    return Mail(question_id(ask.id), "subagent_ping", words, details)


def question_closed(launch: Launch, closed: Closed) -> Mail:
    answer = f"The user answered: {closed.answer}" if closed.by else "It closed with no answer."
    words = f"Subagent {launch.name} asked: {closed.ask.question}\n{answer}"
    details = _about(launch, answer=answer)
    return replace(note(launch, words), id=closing_id(closed.ask.id), details=details)


def note(launch: Launch, words: str) -> Mail:
    return Mail(f"note-{secrets.token_hex(16)}", "subagent_note", words, _about(launch))


def lifecycle(launch: Launch, status: AgentStatus, at: float) -> AgentLifecycle:
    report_to = launch.spec.report_to
    return AgentLifecycle(
        version=2,
        event_id=f"{launch.id}:{status}",
        run_id=launch.id,
        agent_id=launch.session.session_id or launch.id,
        parent_session_id=report_to.session_id if isinstance(report_to, ParentSession) else "",
        status=status,
        timestamp=datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds"),
        metadata=launch.spec.metadata,
    )


def _final_status(ending: Ending) -> AgentStatus:
    if ending.error == "interrupted":
        return "interrupted"
    if ending.status in (State.CANCELLED, State.TIMED_OUT):
        return "stopped"
    return "completed" if ending.status is State.COMPLETED else "failed"


def _about(launch: Launch, **more: object) -> Json:
    return {"id": launch.id, "name": launch.name, **more, "sessionFile": launch.session.path}
