"""Fetches diffs and reports a few at a time, so that the first can be read while the rest come."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pi_subagents.app.console.screens.review.subject import Work
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Diff, FileChange, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.transcripts.transcript import Transcript


@dataclass(frozen=True)
class _Read:
    state: object
    """What the work was like when this was asked for."""
    diff: Diff


class Reading:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._read: dict[tuple[str, str], _Read] = {}
        """By a work's key and the snapshot that the diff starts from, if that is not its base."""
        self._reports: dict[str, str] = {}

    def diff(self, work: Work, since: str = "") -> Diff | None:
        read = self._read.get((work.key, since))
        return read.diff if read else None

    def snapshot(self, work: Work) -> str:
        return diff.snapshot if (diff := self.diff(work)) else ""

    def report(self, row: Row) -> str:
        return self._reports.get(row.id, "")

    def is_fresh(self, work: Work, since: str = "") -> bool:
        read = self._read.get((work.key, since))
        if read is None or read.state != _state_of(work):
            return False
        return not since or read.diff.snapshot in ("", self.snapshot(work))

    def outdate(self, keys: Collection[str]) -> None:
        self._read |= {at: _Read(None, e.diff) for at, e in self._read.items() if at[0] in keys}

    async def read(self, wanted: Sequence[tuple[Work, str]]) -> None:
        """Each work at most once."""
        isolated = {work.row.id: since for work, since in wanted if work.row.existing_worktree}
        found, error = {}, ""
        try:
            diffs = await self._client.diffs(*isolated, since=isolated) if isolated else []
            found = {each.child: each for each in diffs}
        except Refusal as refusal:
            if wanted[1:]:  # It may be about only one of them.
                for each in wanted:
                    await self.read([each])
                return
            error = str(refusal)
        for work, since in wanted:
            row = work.row
            if not row.worktree:
                diff = await asyncio.to_thread(_edits, row)
            else:
                diff = found.get(row.id) or Diff(row.id, row.name, error=error)
            for other in filter(None, (*work.steps, work.judge)):
                await self._read_report(other)
            self._read[work.key, since] = _Read(_state_of(work), diff)

    async def _read_report(self, row: Row) -> None:
        if row.id not in self._reports and (row.reported_by or not row.live):
            with suppress(Refusal):
                self._reports[row.id] = (await self._client.wait(row.reported_by or row.id)).report


def _state_of(work: Work) -> object:
    tree = work.row.worktree
    rows = [(row.id, row.live) for row in (work.row, *work.steps, work.judge) if row]
    return rows, tree and (tree.in_use, tree.pruned, tree.diffstat, tree.merged_at)


def _edits(row: Row) -> Diff:
    try:
        transcript = Transcript(Path(row.session_file))
        transcript.read_all()
        edits = [block for _, block in transcript.scan(transcript.span) if block.syntax == "diff"]
    except (Refusal, OSError) as error:
        return Diff(row.id, row.name, error=str(error))
    files = (
        FileChange(e.argument, _count("+", e.body), _count("-", e.body), e.body) for e in edits
    )
    return Diff(row.id, row.name, files=tuple(files))


def _count(mark: str, patch: str) -> int:
    return f"\n{patch}".count(f"\n{mark}")
