"""Whose work a review is about, as the board has it now."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pi_subagents.app.console.board import Board
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.widgets.child_list import Item


@dataclass(frozen=True)
class Work:
    """One worktree, or the edits of a child that has none."""

    row: Row
    """That of the child that wrote it."""
    steps: tuple[Row, ...] = ()
    """Those that have ended there since, and so could only read."""
    judge: Row | None = None

    @property
    def key(self) -> str:
        return self.row.session_file

    @property
    def path(self) -> str:
        """What is remembered of its review is kept under this."""
        return self.row.worktree.path if self.row.worktree else self.row.session_file

    @property
    def is_changing(self) -> bool:
        return self.row.live or bool(self.row.worktree and self.row.worktree.in_use)

    @property
    def is_unmerged(self) -> bool:
        tree = self.row.existing_worktree
        return tree is not None and not tree.merged

    @property
    def is_ready(self) -> bool:
        return self.is_unmerged and bool(self.row.worktree and self.row.worktree.ready)

    @property
    def contest(self) -> str:
        """The same for rivals, and empty for any other."""
        tree = self.row.worktree
        return (tree.judge or self.row.batch or "rivals") if tree and tree.has_rivals else ""


class Subject:
    def __init__(
        self, board: Board, row: Row, heading: Item | None = None, *, is_alone: bool = False
    ) -> None:
        """`row` is the chosen one, or with a `heading` any under it."""
        self._board, self._row, self._heading, self._is_alone = board, row, heading, is_alone
        self._known = {row.session_file: row}
        """The board lacks old rows, and is emptied when the console reconnects."""
        self._order: dict[str, int] = {}

    def only(self, work: Work) -> "Subject":
        alone = Subject(self._board, work.row, is_alone=True)
        alone._known |= self._known
        return alone

    def instead(self, rows: Sequence[Row]) -> "Subject":
        keys = tuple(row.session_file for row in rows)
        other = Subject(self._board, rows[0], Item("", 0, keys, title="Unmerged"))
        other._known |= dict(zip(keys, rows, strict=True))
        return other

    def widen(self) -> bool:
        """To the chosen child's batch, if it has one."""
        if self._heading or self._is_alone or not self._row.batch:
            return False
        self._heading = Item(self._row.batch, 0)
        return True

    @property
    def title(self) -> str:
        """For several works."""
        return (self._heading and self._heading.title) or self._row.batch_name or "Rivals"

    @property
    def first(self) -> str:
        """The key of the work to begin with, if one was chosen."""
        tree = None if self._heading else self._chosen().worktree
        return tree.writer.session_file if tree else ""

    async def fetch_missing(self, client: Client) -> None:
        with suppress(Refusal):
            if self._row.batch and not (self._heading and self._heading.title):
                members = await client.members(self._row.batch)
                self._order = {row.session_file: index for index, row in enumerate(members)}
                self._known |= {row.session_file: row for row in members}
            for tree in filter(None, [row.worktree for row in self._members()]):
                if tree.writer.session_file not in self._known:
                    writer = await client.find(tree.writer.id)
                    self._known[writer.session_file] = writer

    def works(self) -> list[Work]:
        members = self._members()
        there: dict[str, list[Row]] = defaultdict(list)
        for row in self._known.values():
            if row.worktree:
                there[row.worktree.path].append(row)
        isolated = {row.worktree.path: row for row in members if row.worktree}
        works = [self._work_in(row, there[path]) for path, row in isolated.items()]
        if self._heading and self._heading.title:  # A session's whole past would bury the rest.
            works = [each for each in works if each.is_unmerged or each.key in self._order]
        works = works or [Work(row) for row in members if not row.worktree] or [Work(self._row)]
        for each in works:
            self._order.setdefault(each.key, len(self._order))
        return sorted(works, key=lambda each: self._order[each.key])

    def _chosen(self) -> Row:
        """A reviewer stands for the child that it judges."""
        row = self._known[self._row.session_file]
        return self._known.get(row.reviews, row)

    def _members(self) -> list[Row]:
        self._known |= self._board.rows
        rows, chosen = self._known.values(), self._chosen()
        if self._heading and self._heading.title:
            return [self._known[key] for key in self._heading.members if key in self._known]
        if self._heading:
            return [row for row in rows if row.batch == self._row.batch]
        judge = chosen.worktree.judge if chosen.worktree else chosen.session_file
        rivals = [row for row in rows if judge and row.worktree and row.worktree.judge == judge]
        return rivals if rivals and not self._is_alone else [chosen]

    def _work_in(self, member: Row, there: list[Row]) -> Work:
        assert member.worktree
        writer = self._known.get(member.worktree.writer.session_file, member)
        ended = writer.ended_at or float("inf")
        later = (row for row in there if row is not writer and (row.ended_at or 0) >= ended)
        steps = tuple(row for row in later if not row.reviews)
        return Work(writer, steps, self._known.get(member.worktree.judge))
