"""Completes an ending with all that the child's own messages do not show."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.launches.review import verdicts, wording
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.jobs import Leftovers
from pi_subagents.supervisor.store.records import Ending, Launch
from pi_subagents.supervisor.text import one_line

REPORT_BYTES = 50 * 1024
REPORT_LINES = 2_000
_MOST_NAMED = 200


def start_of_long(report: str) -> str | None:
    """The part that fits a model's context, or None if all of it does."""
    whole = report.encode(errors="replace")
    if len(whole) <= REPORT_BYTES and whole.count(b"\n") < REPORT_LINES:
        return None
    return b"\n".join(whole[:REPORT_BYTES].split(b"\n")[:REPORT_LINES]).decode(errors="ignore")


async def completed(parts: Parts, launch: Launch, ending: Ending, leftovers: Leftovers) -> Ending:
    """With the report on its worktree, which is removed if it holds nothing."""
    known = parts.runners.known_secrets(launch.client)
    notes = [*ending.ran_without, *ending.notes, *_process_notes(leftovers)]
    notes += _history_notes(launch)
    report, message = ending.report or ending.ping or "", ending.error_message
    report_file = await _save_if_long(parts, launch, report)
    steps = parts.worktree_steps
    if cause := await steps.conclude(launch, ending.status, stays=bool(leftovers.lasting)):
        cause = secrets.mask_error(cause, known)
        notes.append(f"Its worktree could not be inspected, so it is kept. {cause}")
    message = secrets.mask_error(message, known) if message else None
    verdict = verdicts.of(replace(launch, ending=ending))
    return replace(
        ending,
        at=time.time(),
        summary=one_line(wording.summary(verdict) if verdict else message or ending.ping or report),
        report=report,
        report_file=report_file,
        error_message=message,
        processes=leftovers.lasting,
        notes=tuple(secrets.mask(note, known) for note in notes),
        worktree=parts.worktrees.of(launch),
    )


async def _save_if_long(parts: Parts, launch: Launch, report: str) -> str | None:
    if start_of_long(report) is not None:
        path = Path(launch.session.path).with_name(f"{launch.name}-{launch.id}.report.md")
        with suppress(Refusal):
            await parts.runners.run(launch.client, jobs.SaveReports({str(path): report}))
            return str(path)
    return None


def _process_notes(leftovers: Leftovers) -> list[str]:
    notes = []
    if leftovers.stopped:
        notes.append(stopped_note(leftovers.stopped))
    if leftovers.lasting:
        names = listing((each.name for each in leftovers.lasting), 10)
        notes.append(f"It left these running, and the user can stop them in the console: {names}.")
    if piped := [each.name for each in leftovers.lasting if each.is_piped]:
        notes.append(
            f"{listing(piped, 10)} may die at its next output, which nothing reads. Start it again"
            " with its output sent to a file."
        )
    if leftovers.unmatched:
        names = listing((f'"{one_line(each, 80)}"' for each in leftovers.unmatched), 10)
        notes.append(f"No process matched {names}, which it named to keep running.")
    if leftovers.spared:
        notes.append(f"Left running, since others may use them: {listing(leftovers.spared, 10)}.")
    return notes


def _history_notes(launch: Launch) -> list[str]:
    spec, checkpoint = launch.spec, launch.checkpoint
    notes = [f'Nobody answered its question: "{one_line(e, 2000)}"' for e in checkpoint.unanswered]
    notes += [f"The parent's model, not the user, answered {e}." for e in checkpoint.decisions]
    if spec.moved_from:
        notes.append(f"It was moved from {spec.moved_from} to {spec.process.model.reference}.")
    if launch.outage:
        notes.append(f"It was parked for this: {launch.outage.error}")
    return notes


def stopped_note(names: Sequence[str]) -> str:
    return (
        f"Its background processes are stopped with it: {listing(names, _MOST_NAMED)}."
        " The user can spare a program by adding its name to the keepProcesses setting."
    )


def not_yet_named(stopped: Iterable[str], named: Iterable[str]) -> list[str]:
    """By pid, since a daemon may have changed its name meanwhile."""
    pids = {each.rpartition(" ")[2] for each in named}
    return [each for each in stopped if each.rpartition(" ")[2] not in pids]
