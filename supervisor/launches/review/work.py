"""What a reviewer is to judge: the child's tasks, its report and its changes."""

import asyncio
import hashlib
import os
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import msgspec

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.calls.authors import from_user
from pi_subagents.supervisor.context_budget import size_of
from pi_subagents.supervisor.data import Diff, FileChange, Worktree, dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import checks
from pi_subagents.supervisor.launches.child import replay
from pi_subagents.supervisor.launches.child.outcome import Facts
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.locations import project_of, repository_root
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.worktrees import in_place


@dataclass(frozen=True)
class Work:
    tasks: tuple[str, ...]
    """That of each of its launches, and what it was told meanwhile, the oldest first."""
    report: str
    last_words: str
    """The part of its report that is new in this round."""
    top: str
    """The folder from which its files are named."""
    checkout: str = ""
    """The one that its worktree is a copy of."""
    data: str = ""
    passed_check: str = ""
    is_fork: bool = False
    files: tuple[FileChange, ...] = ()
    why_no_diff: str = ""
    edited: tuple[str, ...] = ()
    """The files that it called `edit` or `write` for, if its folder is not its own."""
    is_shared: bool = False
    """Others may have changed its folder too."""
    changed_before: tuple[str, ...] = ()
    """Those of its files that had uncommitted changes when it began."""
    lacks_earlier_work: bool = False
    snapshot: str = ""
    is_since_last_round: bool = False

    @property
    def digest(self) -> str:
        """Of what was asked and what was done. A child that changed no file has only its words."""
        done = (self.snapshot, self.files) if self.files else (self.last_words, self.data)
        judged = dumps((self.tasks, done)).encode()
        return "" if self.why_no_diff else hashlib.sha256(judged).hexdigest()

    @property
    def patches(self) -> list[str]:
        return [_patch(each) for each in self.files]


async def note_beginning(parts: Parts, child: Launch) -> None:
    """Before a child with no worktree starts, so that what is already there is not its work."""
    if child.spec.reviewer and _changes_a_checkout(child):
        first = _first_unapproved(_launches(parts, child))
        if not await asyncio.to_thread(replay.has_begun, first):
            with suppress(Refusal):  # Its reviewer is then told that there is no diff.
                await _run_in_place(parts, child, _beside(first, "began.json"))


async def of(parts: Parts, child: Launch, facts: Facts, edited: Collection[str]) -> Work:
    given = _launches(parts, child)
    told = (text for each in given for text in (each.spec.task, *each.checkpoint.told))
    work = Work(
        tasks=tuple(dict.fromkeys(each.removeprefix(from_user("")) for each in told)),
        report=facts.findings.report(facts.given_report),
        last_words=facts.given_report or facts.findings.last,
        top=project_of(child.cwd),
        data=dumps(facts.data.value) if facts.data else "",
        passed_check=facts.check.command if facts.check else "",
        is_fork=any(each.spec.process.fork for each in given),
    )
    if worktree := parts.worktrees.of(child):
        diff = await _of_worktree(parts, child, worktree)
        work = replace(work, checkout=worktree.checkout)
        return replace(work, files=diff.files, snapshot=diff.snapshot, why_no_diff=diff.error)
    if child.spec.process.restrictions.is_read_only:
        return work
    own = sorted(os.path.relpath(os.path.realpath(each), work.top) for each in edited)
    work = replace(work, edited=tuple(own), is_shared=True)
    if not _changes_a_checkout(child):
        return replace(work, why_no_diff="Its folder is in no git checkout.")
    first = _first_unapproved(given)
    work = replace(work, lacks_earlier_work=first.id != given[0].id)
    try:
        found = await _in_place(parts, child, _beside(first, "began.json"))
    except Refusal as error:
        return replace(work, why_no_diff=str(error))
    files = sorted(found.files, key=lambda each: each.path not in own)  # In case not all fit.
    return replace(work, files=tuple(files), changed_before=found.changed_before)


async def since(parts: Parts, child: Launch, work: Work, snapshot: str) -> Work:
    """For a reviewer that has seen the rest. Only a worktree keeps its earlier states."""
    if snapshot and (worktree := parts.worktrees.of(child)):
        diff = await _of_worktree(parts, child, worktree, snapshot)
        if not diff.error:
            return replace(work, files=diff.files, is_since_last_round=True)
    return work


async def changed_since(parts: Parts, child: Launch, snapshot: str) -> list[str]:
    """The files of its worktree. In a checkout, a change may be anybody's."""
    if not snapshot or not (worktree := parts.worktrees.of(child)):
        return []
    diff = await _of_worktree(parts, child, worktree, snapshot)
    if diff.error:
        raise Refusal(diff.error)
    return [each.path for each in diff.files]


async def save_if_long(parts: Parts, child: Launch, work: Work, room: int) -> str:
    """The file that holds the whole diff, if that is more than `room` bytes."""
    if size_of(whole := "".join(work.patches)) <= room:
        return ""
    path = _beside(child, "diff")
    await parts.runners.run(child.client, jobs.SaveReports({path: whole}))
    return path


def _launches(parts: Parts, child: Launch) -> list[Launch]:
    """All of its session up to this one, apart from side chats."""
    stored = parts.store.all_in(child.session.path)
    return [*(each for each in stored if not each.spec.private and each.id != child.id), child]


def _first_unapproved(launches: Sequence[Launch]) -> Launch:
    """Work stays in the diff until it has been approved, through any number of resumes."""
    open_ones = takewhile(lambda e: e.spec.reviewer and not e.has_completed, reversed(launches))
    return [launches[-1], *open_ones][-1]


def _patch(file: FileChange) -> str:
    hunks = file.patch if file.patch.endswith("\n") or not file.patch else f"{file.patch}\n"
    return f"--- a/{file.renamed_from or file.path}\n+++ b/{file.path}\n{hunks}"


async def _of_worktree(parts: Parts, child: Launch, worktree: Worktree, since: str = "") -> Diff:
    await parts.runners.ready(child.client)
    wanted = jobs.WantedDiff(child.id, child.name, worktree, since)
    job = jobs.ListChanges((wanted,), parts.runners.secrets(child.client).env)
    return (await parts.runners.run(child.client, job))[0]


def _changes_a_checkout(child: Launch) -> bool:
    if child.workplace or child.spec.process.restrictions.is_read_only:
        return False
    return repository_root(Path(child.cwd).resolve()) is not None


async def _in_place(parts: Parts, child: Launch, began: str) -> in_place.Changes:
    if not os.path.isfile(began) or not os.path.getsize(began):
        raise Refusal("How its folder stood when it began is not known.")
    path = _beside(child, "changes.json")
    try:
        await _run_in_place(parts, child, path, began)
        return await asyncio.to_thread(lambda: loads(Path(path).read_bytes(), in_place.Changes))
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"Its changes cannot be read: {error}") from error
    finally:
        with suppress(OSError):
            os.remove(path)


async def _run_in_place(parts: Parts, child: Launch, output: str, *arguments: str) -> None:
    """git may run a filter that the child has written, so it is confined as a check is."""
    limits = child.spec.process.restrictions
    command = shlex.join((*daemon.command(in_place.__name__), *arguments))
    argv = ("sh", "-c", 'umask 077; exec "$@" >"$0"', output, *checks.shell(command, [limits]))
    await parts.runners.ready(child.client)
    env = parts.runners.secrets(child.client).env | {MARKER: child.id}
    job = jobs.RunCheck(argv, child.cwd, env, is_read_only=False)
    if (ran := await parts.runners.run(child.client, job)).exit_code != 0:
        raise Refusal(ran.output[-500:])


def _beside(child: Launch, kind: str) -> str:
    """A prune deletes it with the session file."""
    return f"{child.session.path}.{child.id}.{kind}"
