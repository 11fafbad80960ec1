"""The two ends of a launch in words: the prompt that starts it, and its result."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor import text
from pi_subagents.supervisor.children import sweep
from pi_subagents.supervisor.children.outcome import Outcome
from pi_subagents.supervisor.children.plan import Origin, Plan
from pi_subagents.supervisor.data import Result, Row, State, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import worktree as worktrees

REPORT_BYTES = 50 * 1024
REPORT_LINES = 2_000


@dataclass
class Stopwatch:
    elapsed: float = 0
    active: float = 0
    _since: float | None = None
    _waiting: bool = False

    def note(self, now: float, running: bool, waiting: bool) -> None:
        passed = 0 if self._since is None else now - self._since
        self.elapsed += passed
        self.active += 0 if self._waiting else passed
        self._since, self._waiting = now if running else None, waiting


def from_user(words: str) -> str:
    return f"[From the user] {words}"


def prompt(plan: Plan, origin: Origin, worktree: Worktree | None) -> str:
    task = from_user(plan.task) if origin.by_human and plan.boot.resume else plan.task
    parts = [task, plan.role]
    if worktree:
        parts.append(
            f"You work in a git worktree of your own, {worktree.path}, on the branch"
            f" {worktree.branch}. Change nothing outside it. You may commit there; never merge."
        )
    return "\n\n".join(filter(None, parts))


def closing_notes(unanswered: Iterable[str], leftovers: sweep.Leftovers) -> tuple[str, ...]:
    notes = [f'Nobody answered its question: "{text.one_line(each, 2000)}"' for each in unanswered]
    if doomed := sweep.names(leftovers.doomed):
        notes.append(f"Its background processes are stopped with it: {listing(doomed, 10)}.")
    if spared := sweep.names(leftovers.spared):
        notes.append(f"Left running, since others may use them: {listing(spared, 10)}.")
    return tuple(notes)


def survivors(left: sweep.Leftovers) -> str:
    return f"{listing(sweep.names(left.doomed), 10)} outlived SIGKILL."


async def conclude(
    row: Row, task: str, outcome: Outcome, clock: Stopwatch, awaited: bool, env: Mapping[str, str]
) -> tuple[Row, Result]:
    """The finished row and the result. An empty worktree is removed here."""
    worktree, notes = row.worktree, outcome.notes
    if worktree:
        try:
            worktree = await worktrees.settle(worktree, env)
        except Refusal as error:
            worktree = replace(worktree, dirty=True)
            notes += (f"Its worktree could not be inspected, so it is kept. {error}",)
    row = replace(
        row,
        state=outcome.status,
        ended_at=time.time(),
        latest=text.one_line(outcome.error_message or outcome.ping or outcome.report),
        worktree=worktree,
        pid=None,
        tool="",
        tool_argument="",
        asks=(),
        waiting_on=(),
        overlap="",
    )
    return row, Result(
        id=row.id,
        name=row.name,
        task=task,
        agent=row.agent,
        status=outcome.status,
        exit_code=outcome.exit_code,
        elapsed=round(clock.elapsed * 1000),
        active=round(clock.active * 1000),
        output_tokens=row.output_tokens,
        session_file=row.session_file,
        report=outcome.report or outcome.ping or "",
        mode="background",
        delivery_state="awaited" if awaited else "detached",
        is_async=not awaited,
        notes=notes,
        cost=row.cost,
        context_tokens=row.context_tokens,
        context_window=row.context_window,
        error=outcome.error,
        error_message=outcome.error_message,
        timed_out=outcome.status is State.TIMED_OUT,
        worktree=worktree,
    )


def for_model(result: Result) -> Result:
    """The result with a report that fits a model's context, and a path to the rest."""
    whole = result.report.encode(errors="replace")
    if len(whole) <= REPORT_BYTES and whole.count(b"\n") < REPORT_LINES:
        return result
    start = b"\n".join(whole[:REPORT_BYTES].split(b"\n")[:REPORT_LINES]).decode(errors="ignore")
    path = Path(result.session_file).with_name(f"{result.name}-{result.id}.report.md")
    try:
        path.touch(mode=0o600)
        path.write_bytes(whole)
    except OSError:
        path = Path(result.session_file)
    return replace(result, report=f"{start}\n\n[The report is cut here. All of it is in {path}]")


def headline(result: Result) -> str:
    figures = f"{text.duration(result.elapsed / 1000)}, {text.dollars(result.cost)}"
    return f"Subagent {result.name} ({result.id}): {result.status} ({figures})."


def worded(result: Result) -> str:
    report = result.report
    if report and result.status is not State.COMPLETED:
        report = f"Its last text:\n{report}"
    footer = [*result.notes, f"Session, to read or resume: {result.session_file}"]
    if result.worktree:
        footer.insert(-1, worktrees.describe(result.worktree))
    opening = " ".join(filter(None, (headline(result), result.error_message)))
    return "\n\n".join(filter(None, (opening, report, "\n".join(footer))))
