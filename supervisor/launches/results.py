"""The notes of a result, and how much of a report a model is given."""

from collections.abc import Iterable, Sequence

from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.runner.jobs import Leftovers
from pi_subagents.supervisor.store.records import Launch, Stage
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


def closing_notes(unanswered: Iterable[str], leftovers: Leftovers) -> list[str]:
    notes = [f'Nobody answered its question: "{one_line(each, 2000)}"' for each in unanswered]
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


def history_notes(launch: Launch) -> list[str]:
    notes = [
        f"The parent's model, not the user, answered {e}." for e in launch.checkpoint.decisions
    ]
    if launch.spec.moved_from:
        notes.append(
            f"It was moved from {launch.spec.moved_from} to {launch.spec.process.model.reference}."
        )
    if launch.stage is Stage.PARKED and launch.parking and launch.parking.outage:
        notes.append(f"It was parked for this: {launch.parking.outage.error}")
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
